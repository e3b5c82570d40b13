"""Means over seeds, with their standard deviations.

There is no confidence interval. Where a seed either solves a task or fails, the usual ones cover
the true mean far less often than they claim.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

Interval = tuple[float, float]

DEVIATION_RULE = "A figure after ± is the standard deviation over seeds."
BAR_RULE = (
    "A bar reaches one standard deviation over seeds to each side, but not past the lowest or the "
    "highest seed."
)


class Estimate(NamedTuple):
    """A mean over seeds, with their spread."""

    mean: float
    std: float | None = None
    """The sample standard deviation, or None if there is only one seed."""
    seeds: int = 1
    interval: Interval | None = None
    """The mean ± `std`, cut off at the lowest and the highest seed. So any metric can take it."""

    def text(self, digits: int = 4, scale: float = 1, signed: bool = False) -> str:
        mean = round(self.mean * scale, digits) + 0.0
        spread = "" if self.std is None else f" ± {self.std * scale:.{digits}f}"
        return f"{mean:{'+' if signed else ''}.{digits}f}{spread}"


def estimate(values: Sequence[float]) -> Estimate | None:
    """Return the mean of one value for each seed, or None if there are no values."""
    if len(values) < 2:
        return Estimate(values[0]) if values else None
    values = list(map(float, values))
    mean, std = fmean(values), stdev(values)
    interval = max(mean - std, min(values)), min(mean + std, max(values))
    return Estimate(mean, std, len(values), interval)


def mean_of(rows: Iterable[Mapping[str, Any]], column: str) -> Estimate | None:
    """Return the mean of a column, over the rows that have it."""
    return estimate([row[column] for row in rows if column in row])


def paired_difference(first: Mapping[int, float], second: Mapping[int, float]) -> Estimate | None:
    """Return the mean of `second` minus `first`, over the seeds that both have."""
    return estimate([second[seed] - first[seed] for seed in first if seed in second])
