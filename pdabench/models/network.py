"""The paper's figure 3: an encoder, the heads that read its vectors, and their losses' weights."""

from collections.abc import Iterable, Mapping
from typing import cast

import torch
from torch import Tensor, nn

from pdabench.config.sections import ModelConfig
from pdabench.data.spec import LanguageSpec
from pdabench.formal.layout import Layout, Windows
from pdabench.models.building import is_published_transformer
from pdabench.models.encoder import BackboneEncoder, Encoder
from pdabench.models.heads import Heads, LinearHeads, NoHead, TwoLayerHeads
from pdabench.models.pretrained import PretrainedEncoder, PretrainedProbabilities, default_texts

LOG_SIGMA_BOUND = 3.0
_PUBLISHED_OFFSET = 0.1


class LossWeights(nn.Module):
    """Sums the symbol, state and stack losses, with the weights of the paper's equations 5 and 6.

    Under uncertainty weighting, `learned` holds log σ for each loss. With `loss_scale: published`
    it holds x, where σ = |x| + 0.1.
    """

    def __init__(self, names: Iterable[str], config: ModelConfig) -> None:
        super().__init__()
        self._published = config.loss_scale == "published"
        start = 1.0 if self._published else 0.0
        uncertain = names if config.loss_weighting == "uncertainty" else ()
        self.learned = nn.ParameterDict(
            {name: nn.Parameter(torch.tensor(start)) for name in uncertain}
        )

    def sigma(self, name: str) -> Tensor:
        """Return the learned uncertainty σ of one loss."""
        value: Tensor = self.learned[name]
        return value.abs() + _PUBLISHED_OFFSET if self._published else value.exp()

    def forward(self, losses: Mapping[str, Tensor], weighted: Iterable[str]) -> Tensor:
        """Return the sum of the `losses`, of which those named in `weighted` get a weight."""
        terms = dict(losses)
        for name in weighted:
            if name in self.learned:
                sigma = self.sigma(name)
                terms[name] = losses[name] / (2 * sigma**2) + sigma.log()
            elif self._published:
                terms[name] = losses[name] / (2 * (1 + _PUBLISHED_OFFSET) ** 2)
        first, *others = terms.values()
        return sum(others, first)

    def keep_in_bounds(self) -> None:
        """Clamp each σ. A loss that reaches 0 would drive it to 0, and its weight to infinity."""
        if not self._published:
            for value in self.learned.values():
                value.detach().clamp_(-LOG_SIGMA_BOUND, LOG_SIGMA_BOUND)


def embedding_size(spec: LanguageSpec, config: ModelConfig, width: int) -> int:
    """Return the size of a token's embedding, which is the size of the backbone's input."""
    if is_published_transformer(config):
        return width
    default = 2 * (spec.vocabulary.tokens if config.sizes == "published" else len(spec.symbols))
    # A task may have thousands of symbols.
    return config.embedding_size or (min(default, width) if spec.answers else default)


def _encoder(spec: LanguageSpec, width: int, config: ModelConfig, as_is: bool) -> Encoder:
    if config.pretrained:
        encoder_class = PretrainedProbabilities if as_is else PretrainedEncoder
        return encoder_class.of(config, default_texts(spec.symbols, spec.brackets))
    embedding = embedding_size(spec, config, width)
    return BackboneEncoder.of(config, spec.vocabulary.tokens, embedding, width)


class Network(nn.Module):
    """An encoder and its heads.

    With `as_is`, a pretrained model predicts the next symbol itself, and there is no other head.
    """

    encoder: Encoder

    def __init__(
        self, spec: LanguageSpec, layout: Layout, config: ModelConfig, as_is: bool = False
    ) -> None:
        super().__init__()
        self.encoder = _encoder(spec, layout.width, config, as_is)
        if as_is:
            self.heads = nn.ModuleDict({"symbol": NoHead()})
            return
        classes, forced = spec.head_classes(config), config.decomposition == "forced"

        def heads(name: str, windows: Windows) -> Heads:
            if config.head == "linear":
                return LinearHeads(windows, classes[name], shared=forced)
            middle = 2 * max(windows.width, classes[name] if config.head_width == "max" else 0)
            return TwoLayerHeads(windows, middle, classes[name], shared=forced)

        # In this order, a forced and a latent run with one seed start alike up to the state head.
        reads = {
            "symbol": layout.whole(),
            "recognize": layout.whole(),
            "state": layout.state_part() if forced else layout.whole(),
            "stack": layout.slot_parts() if forced else layout.whole(layout.slots),
            "answer": layout.whole(),
        }
        self.heads = nn.ModuleDict({n: heads(n, w) for n, w in reads.items() if n in classes})

    def head(self, name: str) -> Heads:
        return cast(Heads, self.heads[name])

    def head_inputs(self, name: str, hidden: Tensor, verdict_at: Tensor) -> Tensor:
        """Return what a head reads of `hidden`, which is (strings, positions, width).

        That is (strings × positions, width), or for recognition the vector at each `verdict_at`.
        """
        if name != "recognize":
            return hidden.flatten(0, 1)
        return hidden.gather(1, verdict_at[:, None, None].expand(-1, 1, hidden.shape[2]))[:, 0]

    def logits(self, name: str, hidden: Tensor, verdict_at: Tensor) -> Tensor:
        """Return a head's logits, in the shape of its target with the classes last."""
        logits = self.head(name)(self.head_inputs(name, hidden, verdict_at))
        if name == "recognize":
            return logits[0].T
        by_position = torch.unflatten(logits.permute(2, 0, 1), 0, hidden.shape[:2])
        return by_position if name == "stack" else by_position[:, :, 0]


class OracleModel(nn.Module):
    """The model of the main task: the network and its loss weights."""

    def __init__(self, network: Network, config: ModelConfig) -> None:
        super().__init__()
        self.network = network
        weighted = [name for name in ("symbol", "state", "stack") if name in self.network.heads]
        self.loss_weights = LossWeights(weighted, config)
