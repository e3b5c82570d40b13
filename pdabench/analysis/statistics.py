"""Means over seeds, with their 95% confidence intervals."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy import stats


class Estimate(NamedTuple):
    """A mean over seeds, with Student's t interval."""

    mean: float
    margin: float | None
    """Half the width of the 95% interval, or None if there is only one seed."""
    seeds: int

    def is_clearly_above(self, least: float) -> bool:
        """Return whether the mean is above `least`, and the whole interval above 0."""
        return self.margin is not None and self.mean > max(least, self.margin)

    def text(self, digits: int = 4, scale: float = 1, signed: bool = False) -> str:
        mean = round(self.mean * scale, digits) + 0.0
        margin = "" if self.margin is None else f" ± {self.margin * scale:.{digits}f}"
        return f"{mean:{'+' if signed else ''}.{digits}f}{margin}"


def estimate(values: Sequence[float]) -> Estimate | None:
    """Return the mean of one value for each seed, or None if there are no values."""
    if (count := len(values)) < 2:
        return Estimate(values[0], None, 1) if values else None
    margin = stats.t.ppf(0.975, count - 1) * stdev(map(float, values)) / count**0.5
    return Estimate(fmean(values), float(margin), count)


def mean_of(rows: Iterable[Mapping[str, Any]], column: str) -> Estimate | None:
    """Return the mean of a column, over the rows that have it."""
    return estimate([row[column] for row in rows if column in row])


def paired_difference(first: Mapping[int, float], second: Mapping[int, float]) -> Estimate | None:
    """Return the mean of `second` minus `first`, over the seeds that both have."""
    return estimate([second[seed] - first[seed] for seed in first if seed in second])
