"""The ways in which a Transformer is told where a token stands."""

import torch
from torch import Tensor

# Randomized positions. With these, strings of 40 symbols reach all positions that a test can have.
_LATEST_START = 2_048
_WIDEST_MEAN_GAP = 32


def sinusoids(length: int, like: Tensor) -> Tensor:
    """Return the paper's equation 4, as (length, the last dimension of `like`)."""
    return sinusoids_at(torch.arange(length, device=like.device), like)


def sinusoids_at(positions: Tensor, like: Tensor) -> Tensor:
    """Return the sinusoids of these positions, as (*positions.shape, last size of `like`)."""
    width = like.shape[-1]
    angles = positions[..., None] * sinusoid_rates(width, like.device)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :width].to(like.dtype)


def sinusoid_rates(width: int, device: torch.device) -> Tensor:
    """Return the angle per step of each pair of dimensions, as (ceil(width / 2),)."""
    return 10_000 ** (torch.arange(0, width, 2, device=device) / -width)


def random_positions(strings: int, length: int, device: torch.device) -> Tensor:
    """Draw rising whole numbers with a random start and spacing, as (strings, length).

    Ruoss et al. sort `length` draws from a fixed range. Their spacing then gives away where the
    string ends, which a language model must not know. Here no draw depends on the length.
    """
    starts = torch.randint(_LATEST_START, (strings, 1), device=device)
    mean_gaps = _WIDEST_MEAN_GAP ** torch.rand(strings, 1, device=device)
    extra = (2 * (mean_gaps - 1) * torch.rand(strings, length, device=device)).round()
    return starts + (1 + extra.long()).cumsum(1)


def alibi_slopes(heads: int, device: torch.device) -> Tensor:
    """Return Press et al.'s penalties for each step of distance: 2^(-8/heads) and its powers."""
    return 2 ** (torch.arange(1, heads + 1, device=device) * (-8 / heads))


def rotate(qkv: Tensor) -> Tensor:
    """Turn each pair of a query's or key's dimensions by an angle: Su et al.'s rotary positions.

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
