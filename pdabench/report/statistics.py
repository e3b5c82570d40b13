"""Means over seeds, with Student's t intervals."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

Key = TypeVar("Key")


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


def by_key(of_each_seed: Iterable[Iterable[tuple[Key, Any]]]) -> dict[Key, list[Any]]:
    groups = defaultdict(list)
    for items in of_each_seed:
        for key, value in items:
            groups[key].append(value)
    return groups


def mean_text(rows: Sequence[Any], column: str) -> str:
    value = estimate([row[column] for row in rows if column in row])
    return value.text(3) if value else ""
