"""Means over seeds, with Student's t intervals."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    mean: float
    margin: float | None
    """Half the width of the 95% interval. One seed has none."""
    seeds: int

    def text(self, digits: int = 4, scale: float = 1, signed: bool = False) -> str:
        mean = round(self.mean * scale, digits) + 0.0
        margin = "" if self.margin is None else f" ± {self.margin * scale:.{digits}f}"
        return f"{mean:{'+' if signed else ''}.{digits}f}{margin}"


def estimate(values: Sequence[float]) -> Estimate | None:
    if not values:
        return None
    count = len(values)
    if count == 1:
        return Estimate(values[0], None, 1)
    margin = stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count)
    return Estimate(float(np.mean(values)), float(margin), count)


def paired_difference(first: Mapping[int, float], second: Mapping[int, float]) -> Estimate | None:
    """`second` minus `first`, over the seeds that both have."""
    return estimate([second[seed] - first[seed] for seed in first if seed in second])
