"""The search over learning rates that every cell gets."""

import math
from collections.abc import Mapping
from typing import NamedTuple

MOST_WIDENINGS = 8


class Validated(NamedTuple):
    """A run's kept epoch."""

    score: float
    loss: float


Tried = Mapping[float, Validated | None]
"""For each rate, what it gave; or None if it diverged."""


def rates_around(rate: float) -> list[float]:
    """It, between the nearest of …, 0.001, 0.003, 0.01, … that differ from it by half or more."""
    power = math.floor(math.log10(rate))
    ladder = [float(f"{digit}e{power + shift}") for shift in (-1, 0, 1) for digit in (1, 3)]
    below = max((step for step in ladder if 1.5 * step <= rate), default=rate / 3)
    return [below, rate, min(step for step in ladder if step >= 1.5 * rate)]


def best_rate(tried: Tried) -> float | None:
    """By the validation score. A tie goes to a rate inside the range, and then by the loss."""
    edges = (min(tried), max(tried))
    ranks = {
        rate: (found.score, rate not in edges, -found.loss)
        for rate, found in tried.items()
        if found is not None
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def wider_rate(tried: Tried) -> float | None:
    """The next rate to try, while the best lies at an edge or all have diverged."""
    best = best_rate(tried)
    if best is None or best == min(tried):
        return rates_around(min(tried))[0]
    return rates_around(best)[-1] if best == max(tried) else None
