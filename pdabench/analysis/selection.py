"""Picks hyperparameters on validation scores. Every command picks by this one rule."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")


class Validation(NamedTuple):
    """What one setting of the hyperparameters reached on the validation set."""

    score: float | None
    """Higher is better. It is None if the metric is not scored during training."""
    loss: float
    seeds: int = 1


ByRate = Mapping[float, Validation | None]
"""For each learning rate that was tried, its validation, or None if it diverged."""


def pick(tried: Mapping[Key, Validation | None], preferred: Collection[Key] = ()) -> Key | None:
    """Return the setting with the best score, or None if every one diverged.

    A tie goes to more seeds, then to a `preferred` setting, and then to the lower loss. Where there
    is no score, the loss alone decides.
    """

    def rank(key: Key, found: Validation) -> tuple[float, ...]:
        if found.score is None:
            return -math.inf, -found.loss
        return found.score, found.seeds, key in preferred, -found.loss

    ranks = {key: rank(key, found) for key, found in tried.items() if found is not None}
    return max(ranks, key=ranks.__getitem__, default=None)


def best_rate(tried: ByRate) -> float | None:
    """Return the learning rate to use. A tie goes to one inside the range, so a search can end."""
    return pick(tried, preferred=sorted(tried)[1:-1])


def wider_rate(tried: ByRate) -> float | None:
    """Return the next rate to try if the best lies at an edge or all diverged, and else None."""
    best = best_rate(tried)
    if best is None or best == min(tried):
        return rates_around(min(tried))[0]
    return rates_around(best)[-1] if best == max(tried) else None


def rates_around(rate: float) -> list[float]:
    """Return this learning rate between its two neighbours on the 1-3-10 grid.

    A neighbour differs from it by a factor of at least 1.5.
    """
    power = math.floor(math.log10(rate))
    grid = [float(f"{digit}e{power + shift}") for shift in (-1, 0, 1) for digit in (1, 3)]
    below = max((step for step in grid if 1.5 * step <= rate), default=rate / 3)
    return [below, rate, min(step for step in grid if step >= 1.5 * rate)]
