"""The paper's figure 3: an embedding, a backbone, and heads that read its hidden vector."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from pdabench.config.schema import ModelConfig
from pdabench.formal.layout import Layout, Windows
from pdabench.models.building import backbone_maker, is_published_transformer
from pdabench.models.heads import Heads

_MOST_ONE_HOT_TOKENS = 64


@dataclass(frozen=True)
class Sizes:
    layout: Layout
    tokens: int
    embedding: int
    classes: dict[str, int]
    """For each head that exists: symbol, recognize, and perhaps state and stack."""


class Network(nn.Module):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        layout, forced = sizes.layout, config.decomposition == "forced"
        embedding = layout.width if is_published_transformer(config) else sizes.embedding
        self.embedding = nn.Embedding(sizes.tokens, embedding)
        self.backbone = backbone_maker(config)(embedding, layout.width)
        self._output_tanh, self._output_scale = config.output_tanh, config.output_scale

        def heads(name: str, windows: Windows) -> Heads:
            classes = sizes.classes[name]
            middle = 2 * max(windows.width, classes if config.head_width == "max" else 0)
            return Heads(windows, middle, classes, shared=forced)

        # In this order, a forced and a latent run with one seed start alike up to the state head.
        reads = {
            "symbol": layout.whole(),
            "recognize": layout.whole(),
            "state": layout.state_part() if forced else layout.whole(),
            "stack": layout.slot_parts() if forced else layout.whole(layout.slots),
        }
        self.heads = nn.ModuleDict({n: heads(n, w) for n, w in reads.items() if n in sizes.classes})

    @property
    def causal(self) -> bool:
        return bool(self.backbone.causal)

    def head(self, name: str) -> Heads:
        return cast(Heads, self.heads[name])

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """From (batch, time) to the hidden vectors, (batch, time, width)."""
        return self.rescale(self.backbone(self._embed(tokens), lengths))

    def rescale(self, hidden: Tensor) -> Tensor:
        """From the backbone's output to what the heads read."""
        if self._output_tanh:
            hidden = hidden.tanh()
        return hidden if self._output_scale == 1 else hidden * self._output_scale

    def _embed(self, tokens: Tensor) -> Tensor:
        table = self.embedding.weight
        if len(table) > _MOST_ONE_HOT_TOKENS or not torch.is_grad_enabled():
            return nn.functional.embedding(tokens, table)
        # With few tokens, the gradient of a matrix product is faster than that of a lookup.
        one_hot = torch.eye(len(table), dtype=table.dtype, device=table.device)
        return nn.functional.embedding(tokens, one_hot) @ table
