"""The encoder, which maps tokens to one vector per position: the model without its heads.

From the first position where a model gives NaN or infinity, it counts as having no answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from pdabench.config.sections import ModelConfig
from pdabench.kernels.agreement import WithProgram
from pdabench.models.backbones.hugging_face import HuggingFaceBody
from pdabench.models.backbones.recurrent import Activations
from pdabench.models.building import backbone_maker
from pdabench.models.compiling import CompiledBackbone
from pdabench.models.hardware import CPU, Hardware
from pdabench.models.tracing import Sites, States, Tracer

_MOST_ONE_HOT_TOKENS = 64


class Encoder(nn.Module, ABC):
    """Maps tokens to a vector for each position.

    `tokens` is (batch, positions), from a `Vocabulary`, and `lengths` counts the real ones. Outputs
    and activations have one row for each position, where its symbol ends, even if the encoder
    spells a symbol as several tokens.
    """

    @property
    @abstractmethod
    def causal(self) -> bool:
        """Whether no output depends on a later symbol."""

    @abstractmethod
    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Return the vectors that the heads read: (batch, positions, width)."""

    @abstractmethod
    def sites(self) -> Sites:
        """Return the names of the activations that probes read and interventions modify."""

    @abstractmethod
    def trace(
        self, tokens: Tensor, lengths: Tensor, shifts: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Activations]:
        """Return the output of `forward` and each site's activations, with `shifts` added."""

    @abstractmethod
    def untrained(self) -> "Encoder":
        """Return a randomly initialised copy of the architecture, as a control for probes."""

    def check_length(self, tokens: Tensor) -> None:
        """Refuse strings that are too long for the model."""


class BackboneEncoder(Encoder):
    """An embedding followed by a backbone: the paper's figure 3 without the heads."""

    def __init__(
        self,
        make_parts: Callable[[], tuple[nn.Embedding, nn.Module]],
        tanh: bool = False,
        scale: float = 1,
    ) -> None:
        super().__init__()
        self.embedding, self.backbone = make_parts()
        self._make_parts, self._tanh, self._scale = make_parts, tanh, scale
        self._tracer: Tracer | None = None
        self._hardware = CPU

    @classmethod
    def of(cls, config: ModelConfig, tokens: int, embedding: int, width: int) -> "BackboneEncoder":
        """Build the encoder that a config names, for a vocabulary of `tokens` tokens."""
        make_parts = partial(_embedding_and_backbone, config, tokens, embedding, width)
        return cls(make_parts, config.output_tanh, config.output_scale)

    @property
    def causal(self) -> bool:
        return bool(self.backbone.causal)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        backbone, table = self.backbone, self.embedding.weight
        if (
            isinstance(backbone, WithProgram)
            and tokens.is_cpu
            and (kernel := backbone.kernel_on_tokens(tokens, table))
        ):
            return self._rescale(kernel.on_tokens(tokens, table, lengths))
        hidden = backbone(self._embed(tokens.to(table.device)), lengths.to(table.device))
        return self._rescale(hidden.to(tokens.device))

    def forward_compiled(
        self, backbone: CompiledBackbone, tokens: Tensor, lengths: Tensor, positions: int
    ) -> Tensor:
        """Do what `forward` does, through the compiled backbone and at this many positions.

        Shorter batches are padded, since a loop in Python is compiled anew for each length.
        """
        inputs = self._embed(nn.functional.pad(tokens, (0, positions - tokens.shape[1])))
        if not backbone.takes(inputs):
            return self(tokens, lengths)
        return self._rescale(backbone(inputs, lengths)[:, : tokens.shape[1]])

    def move_to(self, hardware: Hardware) -> "BackboneEncoder":
        """Compute on this hardware from now on. Outputs come back to the tokens' device."""
        self._hardware = hardware
        return hardware.place(self)

    def check_length(self, tokens: Tensor) -> None:
        if isinstance(self.backbone, HuggingFaceBody):
            self.backbone.check_length(tokens.shape[1])

    def sites(self) -> Sites:
        return self._traced().sites

    def trace(
        self, tokens: Tensor, lengths: Tensor, shifts: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Activations]:
        device, tracer = self.embedding.weight.device, self._traced()
        moved = {name: shift.to(device) for name, shift in (shifts or {}).items()}
        output, sites = tracer(self.embedding(tokens.to(device)), lengths.to(device), moved)
        activations = {name: self._brought_back(value, tokens) for name, value in sites.items()}
        return self._rescale(output.to(tokens.device)), activations

    def _brought_back(self, activations: Tensor, tokens: Tensor) -> Tensor:
        return (activations.float() if self._hardware.half else activations).to(tokens.device)

    def step(self, tokens: Tensor, states: States | None) -> tuple[Tensor, States]:
        """Map one token of each string, (batch,), to (batch, width) and the next states.

        This needs a backbone whose `sites` carry a state. The first `states` are None.
        """
        inputs = self.embedding(tokens.to(self.embedding.weight.device))
        output, states = self._traced().step(inputs, states)
        return self._rescale(output.to(tokens.device)), states

    def untrained(self) -> "BackboneEncoder":
        return BackboneEncoder(self._make_parts, self._tanh, self._scale).move_to(self._hardware)

    @torch.no_grad()
    def _traced(self) -> Tracer:
        if self._tracer is None:
            tokens = torch.arange(10).view(2, 5) % self.embedding.num_embeddings
            example = self.embedding(tokens.to(self.embedding.weight.device))
            self._tracer = Tracer(self.backbone, example)
        return self._tracer

    def _rescale(self, hidden: Tensor) -> Tensor:
        """Apply `model.output_tanh` and `model.output_scale`."""
        if self._tanh:
            hidden = hidden.tanh()
        return hidden if self._scale == 1 else hidden * self._scale

    def _embed(self, tokens: Tensor) -> Tensor:
        table = self.embedding.weight
        if len(table) > _MOST_ONE_HOT_TOKENS or not torch.is_grad_enabled():
            return nn.functional.embedding(tokens, table)
        # With few tokens, the gradient of a matrix product is faster than that of a lookup.
        one_hot = torch.eye(len(table), dtype=table.dtype, device=table.device)
        return nn.functional.embedding(tokens, one_hot) @ table


def _embedding_and_backbone(
    config: ModelConfig, tokens: int, embedding: int, width: int
) -> tuple[nn.Embedding, nn.Module]:
    return nn.Embedding(tokens, embedding), backbone_maker(config)(embedding, width)


def encode_while_finite(encoder: Encoder, tokens: Tensor, lengths: Tensor) -> Tensor:
    """Return the encoder's vectors, set to NaN from each string's first non-finite position on.

    Attention and chunked scans mask later positions by multiplying by 0, so one NaN also corrupts
    earlier positions. For a causal model, bisection finds the longest prefix that stays finite, and
    its vectors are used.
    """
    hidden = encoder(tokens, lengths)
    if hidden.sum().isfinite():
        return hidden
    hidden = hidden.clone()
    failing = _has_failed(hidden, lengths).nonzero()[:, 0]
    # Each search holds some rows, a prefix length known to be finite, and one known not to be.
    searches = []
    if encoder.causal:
        hidden[failing] = torch.nan
        searches.append((failing, 0, tokens.shape[1]))
    while searches:
        rows, finite, spoiled = searches.pop()
        if not len(rows) or spoiled - finite == 1:
            continue
        middle = (finite + spoiled) // 2
        cut_lengths = lengths[rows].clamp(max=middle)
        vectors = encoder(tokens[rows, : int(cut_lengths.max())], cut_lengths)
        fails = _has_failed(vectors, cut_lengths)
        hidden[rows[~fails], : vectors.shape[1]] = vectors[~fails]
        searches += [(rows[fails], finite, middle), (rows[~fails], middle, spoiled)]
    return hidden.masked_fill(unanswered(hidden)[..., None], torch.nan)


def unanswered(*outputs: Tensor) -> Tensor:
    """Return (strings, positions): true from the first position where an output is not finite.

    Each output is (strings, positions, ...).
    """
    is_finite = torch.stack([output.isfinite().flatten(2).all(2) for output in outputs]).all(0)
    return (~is_finite).cumsum(1) > 0


def unanswered_by_head(head: str, hidden: Tensor, outputs: Tensor, verdict_at: Tensor) -> Tensor:
    """Return `unanswered` for a head, whose logits or losses can overflow before its inputs do.

    `outputs` is (strings, positions, ...), or for recognition (strings, ...).
    """
    if head != "recognize":
        return unanswered(hidden, outputs)
    has_reached_verdict = _positions(hidden) >= verdict_at[:, None]
    return unanswered(hidden) | (unanswered(outputs[:, None]) & has_reached_verdict)


def _has_failed(hidden: Tensor, lengths: Tensor) -> Tensor:
    """Return (strings,): whether a vector at a real position is not finite."""
    return (unanswered(hidden) & (_positions(hidden) < lengths[:, None])).any(1)


def _positions(hidden: Tensor) -> Tensor:
    return torch.arange(hidden.shape[1], device=hidden.device)
