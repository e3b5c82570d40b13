"""The positional encodings, self-attention and dropout that the Transformers share."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import dropout, logsigmoid, scaled_dot_product_attention

from pdabench.kernels import library
from pdabench.kernels.agreement import WithProgram

DropoutRate = Annotated[float, Field(ge=0, le=0.99)]
Relative = Literal["rotary", "alibi", "stick_breaking"]
"""The relative position schemes, applied inside attention. The last two need a causal model."""

_MOST_SCORES_AT_ONCE = 2**22

# Randomized positional encodings. These bounds let training strings of 40 symbols cover every
# position that a test string can have.
_LATEST_START = 2_048
_WIDEST_MEAN_GAP = 32


def sinusoids(length: int, like: Tensor) -> Tensor:
    """Return sinusoidal positional encodings (the paper's equation 4), as (length, width).

    The width is the last dimension of `like`, which also gives the dtype and the device.
    """
    return sinusoids_at(torch.arange(length, device=like.device), like)


def sinusoids_at(positions: Tensor, like: Tensor) -> Tensor:
    """Return sinusoidal encodings of these positions, as (*positions.shape, like.shape[-1])."""
    width = like.shape[-1]
    angles = positions[..., None] * sinusoid_rates(width, like.device)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :width].to(like.dtype)


def sinusoid_rates(width: int, device: torch.device) -> Tensor:
    """Return the angular frequency of each pair of dimensions, as (ceil(width / 2),)."""
    return 10_000 ** (torch.arange(0, width, 2, device=device) / -width)


def random_positions(strings: int, length: int, device: torch.device) -> Tensor:
    """Sample increasing positions with a random start and spacing, as (strings, length).

    Ruoss et al. sort `length` draws from a fixed range. Their spacing then gives away where the
    string ends, which a language model must not know. Here no draw depends on the length.
    """
    starts = torch.randint(_LATEST_START, (strings, 1), device=device)
    mean_gaps = _WIDEST_MEAN_GAP ** torch.rand(strings, 1, device=device)
    extra = (2 * (mean_gaps - 1) * torch.rand(strings, length, device=device)).round()
    return starts + (1 + extra.long()).cumsum(1)


def alibi_slopes(heads: int, device: torch.device) -> Tensor:
    """Return the ALiBi slope of each head (Press et al.): 2^(-8/heads) and its powers."""
    return 2 ** (torch.arange(1, heads + 1, device=device) * (-8 / heads))


def rotate(qkv: Tensor) -> Tensor:
    """Apply rotary position embeddings (RoPE, Su et al.) to the queries and the keys.

    `qkv` is (batch, time, query or key or value, heads, size).
    """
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


class SelfAttention(WithProgram):
    """Multi-head attention. Heads have any size, so their number need not divide the width."""

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        causal: bool,
        dropout: float,
        relative: Relative | None = None,
        head_size: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__(width, width)
        self.heads, self.causal, self.dropout, self.relative = heads, causal, dropout, relative
        self.head_size = head_size or -(-width // heads)
        if relative == "rotary":
            self.head_size += self.head_size % 2
        self.qkv = nn.Linear(width, 3 * heads * self.head_size, bias)
        self.out = nn.Linear(heads * self.head_size, width, bias)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Map (batch, time, width) to the same. No real position attends to the padding."""
        query, key, value = self._project(inputs).permute(2, 0, 3, 1, 4)
        if self.relative in ("alibi", "stick_breaking"):
            heads = self._attend_by_distance(query, key, value)
        else:
            real = torch.arange(inputs.shape[1], device=inputs.device) < lengths[:, None]
            mask = None if self.causal else real[:, None, None]
            heads = scaled_dot_product_attention(
                query, key, value, mask, self.drop_rate, self.causal
            )
        return self.out(heads.transpose(1, 2).flatten(2))

    def _attend_by_distance(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Compute ALiBi or stick-breaking attention, in chunks of queries to limit memory.

        The arguments and the result are (batch, heads, time, head size).
        """
        steps, parts = torch.arange(key.shape[2], device=key.device), []
        at_once = max(1, _MOST_SCORES_AT_ONCE // key.shape[:3].numel())
        # The last queries see the most keys. In reverse order, each chunk can reuse the memory that
        # the previous one freed.
        for first in reversed(range(0, len(steps), at_once)):
            end = first + at_once
            scores = query[:, :, first:end] @ key[:, :, :end].mT * self.head_size**-0.5
            distances = steps[first:end, None] - steps[:end]
            weigh = _alibi_weights if self.relative == "alibi" else _stick_breaking_weights
            weights = dropout(weigh(scores, distances), self.drop_rate)
            parts.append(weights.to(value.dtype) @ value[:, :, :end])
        return torch.cat(parts[::-1], 2)

    @property
    def drop_rate(self) -> float:
        """The dropout probability in the current mode: 0 in evaluation."""
        return self.dropout if self.training else 0.0

    def rotary_rates(self) -> Tensor:
        """Return the RoPE angular frequency of each pair of a head's dimensions."""
        return sinusoid_rates(self.head_size, torch.device("cpu"))

    def slopes(self) -> list[float]:
        """Return each head's ALiBi slope, or zeros if ALiBi is not used."""
        if self.relative != "alibi":
            return [0.0] * self.heads
        return alibi_slopes(self.heads, torch.device("cpu")).tolist()

    def _project(self, inputs: Tensor) -> Tensor:
        """Return queries, keys and values as (batch, time, 3, heads, head size)."""
        qkv = self.qkv(inputs).unflatten(-1, (3, self.heads, self.head_size))
        return rotate(qkv) if self.relative == "rotary" else qkv


def _alibi_weights(scores: Tensor, distances: Tensor) -> Tensor:
    """Return ALiBi attention weights from `scores` (batch, heads, queries, keys)."""
    penalties = alibi_slopes(scores.shape[1], scores.device)[:, None, None] * distances
    return (scores - penalties.masked_fill(distances < 0, torch.inf)).softmax(-1)


def _stick_breaking_weights(scores: Tensor, distances: Tensor) -> Tensor:
    """Return stick-breaking attention weights (Tan et al.).

    From the nearest earlier key backwards, each takes sigmoid(score) of the remaining weight.
    """
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    is_earlier = distances > 0
    log_left = (logsigmoid(-scores) * is_earlier).flip(-1).cumsum(-1).flip(-1)
    # A key's own factor of 1 - sigmoid, times exp(score), is its sigmoid.
    return (scores + log_left).masked_fill(~is_earlier, -torch.inf).exp()


class Dropout(nn.Dropout):
    """Dropout that cuts each 64-bit random number into four, since sampling dominates on a CPU."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.p and library.usable(inputs)):
            return dropout(inputs, self.p, self.training)
        bits = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: inputs.numel()].view(inputs.shape).float()
        dropped = round(self.p * 2**16)
        return inputs * draws.ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))
