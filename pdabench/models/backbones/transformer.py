"""A causal Transformer as it is built today: pre-norm, GELU, and a choice of positions."""

from typing import Literal, cast, get_args

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from pdabench.errors import InputError
from pdabench.models.backbones.attention import DropoutRate, Relative, SelfAttention
from pdabench.models.backbones.positions import (
    alibi_slopes,
    random_positions,
    sinusoids,
    sinusoids_at,
)
from pdabench.models.backbones.residual import Norm, ResidualBlock, norm_layer
from pdabench.models.kernels import functions
from pdabench.models.kernels.agreement import WithKernel

Positions = Literal[
    "rotary", "sinusoidal", "none", "alibi", "scalar", "randomized", "stick_breaking"
]

# Yao et al.'s position is one feature: the index over this.
_SCALAR_UNIT = 6_000
# Past this, torch's matrix products are faster than the kernel's.
_WIDEST_FOR_KERNEL = 128


class RotaryAttention(SelfAttention):
    """The attention of a default `transformer`, as a mixer for hybrids."""

    def __init__(self, width: int, heads: PositiveInt = 4) -> None:
        super().__init__(width, heads, causal=True, dropout=0.0, relative="rotary")


class Block(ResidualBlock, WithKernel):
    """The residual block around attention, with a kernel for all of it."""

    mixer: SelfAttention

    def __init__(
        self, attention: SelfAttention, width: int, expansion: float, dropout: float, norm: Norm
    ) -> None:
        super().__init__(attention, width, expansion, dropout, norm)
        is_usual = norm == "pre" and not dropout and expansion > 0
        self._has_kernel = is_usual and width <= _WIDEST_FOR_KERNEL

    def __call__(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        if self._has_kernel and self.may_use_kernel(hidden, hidden.shape[1]):
            return self._kernel(hidden)
        return super().__call__(hidden, lengths)

    def both_ways(self, time: int) -> tuple[list[Tensor], Tensor, Tensor]:
        # Small, or else the stream would hide what the block adds to it.
        hidden = (0.1 * torch.randn(3, time, self._width)).requires_grad_()
        return [hidden], self.forward(hidden, torch.full((3,), time)), self._kernel(hidden)

    def _kernel(self, hidden: Tensor) -> Tensor:
        heads, size, relative = self.mixer.heads, self.mixer.head_size, self.mixer.relative
        breaks_stick = relative == "stick_breaking"
        return functions.transformer_block(
            functions.BlockSizes(*hidden.shape, heads, size, self._middle, breaks_stick),
            hidden,
            sinusoids(hidden.shape[1], hidden.new_empty(size)) if relative == "rotary" else None,
            alibi_slopes(heads, hidden.device) if relative == "alibi" else None,
            *self.parameters(),
        )


class Transformer(nn.Module):
    causal = True

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layers: int,
        heads: PositiveInt = 4,
        expansion: PositiveFloat = 2,
        dropout: DropoutRate = 0.0,
        norm: Norm = "pre",
        positions: Positions = "rotary",
    ) -> None:
        super().__init__()
        if positions == "scalar" and hidden_size < 2:
            raise InputError(
                "model.hidden_size: a scalar position takes a dimension, so 1 is too few"
            )
        self.positions = positions
        self.widen = nn.Linear(
            input_size, hidden_size - 1 if positions == "scalar" else hidden_size
        )
        relative = cast(Relative, positions) if positions in get_args(Relative) else None
        attentions = (
            SelfAttention(hidden_size, heads, causal=True, dropout=dropout, relative=relative)
            for _ in range(layers)
        )
        self.layers = nn.ModuleList(
            Block(attention, hidden_size, expansion, dropout, norm) for attention in attentions
        )
        self.final_norm = nn.Identity() if norm == "post" else norm_layer(norm, hidden_size)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        hidden = self._with_positions(self.widen(inputs))
        for layer in self.layers:
            hidden = layer(hidden, lengths)
        return self.final_norm(hidden)

    def _with_positions(self, hidden: Tensor) -> Tensor:
        strings, time, _ = hidden.shape
        if self.positions == "randomized" and self.training:
            return hidden + sinusoids_at(random_positions(strings, time, hidden.device), hidden)
        if self.positions in ("sinusoidal", "randomized"):
            return hidden + sinusoids(time, hidden)
        if self.positions == "scalar":
            steps = torch.arange(time, device=hidden.device) / _SCALAR_UNIT
            return torch.cat([hidden, steps[:, None].expand(strings, -1, 1)], -1)
        return hidden
