"""The paper's figure 3: an encoder, and heads that read its vectors."""

from typing import cast

import torch
from torch import Tensor, nn

from pdabench.config.sections import ModelConfig
from pdabench.data.spec import LanguageSpec
from pdabench.formal.layout import Layout, Windows
from pdabench.models.building import is_published_transformer
from pdabench.models.encoder import BackboneEncoder, Encoder
from pdabench.models.heads import Heads, LinearHeads, NoHead, TwoLayerHeads
from pdabench.models.loss_weights import LossWeights
from pdabench.models.pretrained import OwnProbabilities, PretrainedEncoder
from pdabench.models.spelling import default_texts


def embedding_size(spec: LanguageSpec, config: ModelConfig, width: int) -> int:
    if is_published_transformer(config):
        return width
    usual = 2 * (spec.vocabulary.tokens if config.sizes == "published" else len(spec.symbols))
    return config.embedding_size or usual


def _encoder(spec: LanguageSpec, width: int, config: ModelConfig, as_is: bool) -> Encoder:
    if config.pretrained:
        kind = OwnProbabilities if as_is else PretrainedEncoder
        return kind.of(config, default_texts(spec.symbols, spec.brackets))
    embedding = embedding_size(spec, config, width)
    return BackboneEncoder.of(config, spec.vocabulary.tokens, embedding, width)


class Network(nn.Module):
    """`as_is` is a pretrained model with its own head for the next symbol, and no others."""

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
        }
        self.heads = nn.ModuleDict({n: heads(n, w) for n, w in reads.items() if n in classes})

    def head(self, name: str) -> Heads:
        return cast(Heads, self.heads[name])

    def head_inputs(self, name: str, hidden: Tensor, verdict_at: Tensor) -> Tensor:
        """Return the vectors that a head reads: (strings × positions, width), or one for each
        string.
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
    def __init__(self, network: Network, config: ModelConfig) -> None:
        super().__init__()
        self.network = network
        weighted = [name for name in ("symbol", "state", "stack") if name in self.network.heads]
        self.loss_weights = LossWeights(weighted, config)
