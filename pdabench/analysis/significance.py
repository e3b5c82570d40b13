"""An exact test of ranks between two models' seeds, and its correction for the number of pairs.

Seeds on these tasks often either solve the language or stay at chance. A test of ranks assumes
nothing of that shape.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import stats

Key = TypeVar("Key")

LEVEL = 0.05
_MOST_SEEDS_FOR_EXACT = 60
# Keeps a p that is exactly at its bound from failing by rounding.
_SLACK = 1 + 1e-9


class RankTest(NamedTuple):
    p: float
    """Two-sided."""
    first_is_higher: bool


def rank_test(first: Sequence[float], second: Sequence[float]) -> RankTest:
    """Return Wilcoxon's rank-sum test, over all ways to deal out these values, ties included."""
    ranks = (2 * stats.rankdata([*first, *second])).astype(int)
    observed = int(ranks[: len(first)].sum())
    is_higher = observed > len(first) * (len(ranks) + 1)
    if len(ranks) > _MOST_SEEDS_FOR_EXACT:
        p = stats.mannwhitneyu(ranks[: len(first)], ranks[len(first) :]).pvalue
        return RankTest(float(np.nan_to_num(p, nan=1)), is_higher)
    ways = _ways_to_each_sum(tuple(sorted(ranks.tolist())), len(first))
    tail = min(ways[: observed + 1].sum(), ways[observed:].sum())
    return RankTest(min(1.0, float(2 * tail / ways.sum())), is_higher)


@lru_cache(maxsize=256)
def _ways_to_each_sum(ranks: tuple[int, ...], count: int) -> np.ndarray:
    """Count the choices of `count` ranks by their sum. SciPy would list each, far more slowly."""
    ways = np.zeros((count + 1, sum(ranks) + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    return ways[count]


def least_p(first_seeds: int, second_seeds: int) -> float:
    """Return the p of two models whose seeds do not overlap at all."""
    return min(1, 2 / math.comb(first_seeds + second_seeds, first_seeds))


class Pair(NamedTuple):
    """What is known of two models before their scores are."""

    own: int
    """How many of the two are the user's own."""
    least_p: float


def shares_of_the_level(pairs: Mapping[Key, Pair]) -> dict[Key, float]:
    """Divide the level among the pairs, from their numbers of seeds alone.

    An even share would be too small for a user's five seeds ever to decide anything. So her pairs
    first get what they need, as far as it goes, and the rest is spread evenly. A pair that cannot
    reach even the whole level gets none.
    """
    usable = {key: pair for key, pair in pairs.items() if pair.least_p <= LEVEL}
    ordered = sorted(usable, key=lambda key: (-usable[key].own, usable[key].least_p))
    needs: dict[Key, float] = {}
    for pair, alike in groupby(ordered, usable.__getitem__):
        further = dict.fromkeys(alike, pair.least_p)
        if pair.own and sum(needs.values()) + sum(further.values()) < LEVEL:
            needs |= further
    while usable:
        others = len(usable) - len(needs)
        even = (LEVEL - sum(needs.values())) / others if others else math.inf
        if not needs or min(needs.values()) > even:
            return dict.fromkeys(usable, even) | needs
        # This pair gets more from an even share.
        del needs[min(needs, key=needs.__getitem__)]
    return {}


def significant(p_values: Mapping[Key, float], shares: Mapping[Key, float]) -> set[Key]:
    """Return the pairs that Holm's weighted procedure tells apart."""
    undecided = dict(shares)
    while undecided:
        scale = _SLACK * LEVEL / sum(undecided.values())
        if not (found := [key for key in undecided if p_values[key] <= scale * undecided[key]]):
            break
        undecided = {key: share for key, share in undecided.items() if key not in found}
    return set(shares) - set(undecided)
