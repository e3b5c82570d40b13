"""The parts that the Transformers share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention

from pdabench.models.kernels import functions, library
from pdabench.models.kernels.agreement import WithKernel

HEADS = 8
FEED_FORWARD = 32
DROPOUT = 0.1

# Past this, torch's attention is faster than the kernel's.
_LARGEST_HEAD_FOR_KERNEL = 64


class SelfAttention(WithKernel):
    """Heads of any size, so that the model's width need not be a multiple of their number."""

    def __init__(
        self, width: int, head_size: int, causal: bool, bias: bool = True, rotary: bool = False
    ) -> None:
        super().__init__()
        self.rotary = rotary
        self.causal, self.head_size, self.dropout = causal, head_size, DROPOUT
        self.qkv = nn.Linear(width, 3 * HEADS * head_size, bias)
        self.out = nn.Linear(HEADS * head_size, width, bias)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Positions from `lengths` on are hidden from those before them."""
        real = torch.arange(inputs.shape[1], device=inputs.device) < lengths[:, None]
        mask = None if self.causal else real[:, None, None]
        query, key, value = self._project(inputs).permute(2, 0, 3, 1, 4)
        heads = scaled_dot_product_attention(query, key, value, mask, self._rate, self.causal)
        return self.out(heads.transpose(1, 2).flatten(2))

    def __call__(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        is_narrow = self.head_size <= _LARGEST_HEAD_FOR_KERNEL
        if is_narrow and self.may_use_kernel(inputs, inputs.shape[1]):
            return self._kernel(inputs, lengths)
        return super().__call__(inputs, lengths)

    def both_ways(self, time: int) -> tuple[list[Tensor], Tensor, Tensor]:
        self.dropout = 0.0  # The two draw other random numbers.
        inputs = (3 * torch.randn(3, time, self.qkv.in_features)).requires_grad_()
        lengths = torch.tensor([time, time // 2, 1])
        real = torch.arange(time) < lengths[:, None]
        return [inputs], self.forward(inputs, lengths)[real], self._kernel(inputs, lengths)[real]

    @property
    def _rate(self) -> float:
        return self.dropout if self.training else 0.0

    def _project(self, inputs: Tensor) -> Tensor:
        """(batch, time, query or key or value, heads, size)"""
        qkv = self.qkv(inputs).unflatten(-1, (3, HEADS, self.head_size))
        return _rotate(qkv) if self.rotary else qkv

    def _kernel(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        mixed = functions.attention(self._project(inputs), lengths, self.causal, self._rate)
        return self.out(mixed)


class Dropout(nn.Dropout):
    """On a CPU, random numbers are most of dropout's cost, so each one serves four values."""

    def __init__(self) -> None:
        super().__init__(DROPOUT)

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.p and library.usable(inputs)):
            return dropout(inputs, self.p, self.training)
        bits = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: inputs.numel()].view(inputs.shape).float()
        dropped = round(self.p * 2**16)
        return inputs * draws.ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))


def sinusoids(length: int, like: Tensor) -> Tensor:
    """Equation 4, as (length, the last dimension of `like`)."""
    width = like.shape[-1]
    rates = 10_000 ** (torch.arange(0, width, 2, device=like.device) / -width)
    angles = torch.arange(length, device=like.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width].to(like.dtype)


def _rotate(qkv: Tensor) -> Tensor:
    """Su et al.'s rotary positions: turn each pair of a query's or key's dimensions by an angle."""
    time, size = qkv.shape[1], qkv.shape[-1]
    sines, cosines = (
        sinusoids(time, qkv.new_empty(size, dtype=torch.float64)).view(time, -1, 2).unbind(-1)
    )
    turn = torch.complex(cosines, sines)
    turns = torch.stack([turn, turn, torch.ones_like(turn)], 1)[:, :, None]
    # Complex numbers have no half precision.
    wide = qkv if qkv.dtype == torch.float64 else qkv.float()
    pairs = torch.view_as_complex(wide.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns.to(pairs.dtype)).flatten(-2).to(qkv.dtype)
