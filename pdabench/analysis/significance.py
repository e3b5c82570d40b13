"""An exact test of ranks between two models' seeds, and its correction for the number of rows.

Seeds on these tasks often either solve the language or stay at chance. A test of ranks assumes
nothing of that shape. It asks which model's seeds tend to score higher, and not whose mean is.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

LEVEL = 0.05
# Keeps a p that is exactly at its bound from failing by rounding.
_SLACK = 1 + 1e-9


class RankTest(NamedTuple):
    p: float
    """Two-sided."""
    first_is_higher: bool


def rank_test(first: Sequence[float], second: Sequence[float]) -> RankTest:
    """Return Wilcoxon's rank-sum test, over all ways to deal out these values, ties included."""
    # Twice Mann and Whitney's U, which is a whole number: a win counts 2, and a tie 1.
    points = int(np.greater.outer(first, second).sum() * 2 + np.equal.outer(first, second).sum())
    even = len(first) * len(second)
    ties = np.unique([*first, *second], return_counts=True)[1].tolist()
    lower = second if points > even else first
    p = _two_sided_p(tuple(ties), len(lower), min(points, 2 * even - points))
    return RankTest(p, points > even)


@lru_cache(maxsize=10_000)
def _two_sided_p(ties: tuple[int, ...], count: int, points: int) -> float:
    """Return the p of a sample of `count` values that has these `points`.

    `ties` has the size of each group of equal values, from the lowest up. The groups are dealt out
    in turn, with the chance of each number of points for each size that the sample has reached.
    SciPy's exact test allows no ties, and its permutation test would list every deal.
    """
    by_size = {0: np.eye(1, points + 1)[0]}
    dealt, left = 0, sum(ties)
    for tied in ties:
        after: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(points + 1))
        for size, chances in by_size.items():
            lacking = count - size
            for taken in range(max(0, lacking - (left - tied)), min(tied, lacking) + 1):
                gain = taken * (2 * (dealt - size) + tied - taken)
                if gain <= points:
                    ways = comb(tied, taken) * comb(left - tied, lacking - taken)
                    chance = ways / comb(left, lacking)
                    after[size + taken][gain:] += chance * chances[: points + 1 - gain]
        by_size, dealt, left = after, dealt + tied, left - tied
    chances = by_size[count]
    return min(1.0, 2 * float(min(chances.sum(), 1 - chances[:-1].sum())))


def least_p(first_seeds: int, second_seeds: int) -> float:
    """Return the p of two models whose seeds do not overlap at all. No outcome has a lower one."""
    return min(1, 2 / comb(first_seeds + second_seeds, first_seeds))


def is_significant(p: float, comparisons: int) -> bool:
    """Apply Bonferroni's correction, for a row that is compared with this many others."""
    return p <= _SLACK * LEVEL / comparisons
