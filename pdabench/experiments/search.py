"""The search that every cell of a suite gets, as a pure function of the runs that have ended."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pdabench.analysis.selection import ByRate, Validation, best_rate, wider_rate

MOST_WIDENINGS = 8


class RunKey(NamedTuple):
    rate: float
    seed: int


class SearchState(NamedTuple):
    """How far a cell has got."""

    needed: list[RunKey]
    """All the runs that it needs so far, whether they have ended or not."""
    tried: ByRate
    """The rates whose first seed has ended."""
    picked: float | None = None
    """The rate for the scored seeds, once the search is over and unless all rates diverged."""


def search(
    ended: Mapping[RunKey, Validation | None], rates: Sequence[float], seeds: Sequence[int]
) -> SearchState:
    """Return what a cell needs, given the runs that have `ended`. One that diverged has None.

    The first seed trains at each of `rates`, and at further ones while the best lies at an edge.
    The other seeds then train at the best. A rate at which any seed diverges is out.
    """
    needed, out, first = [RunKey(rate, seeds[0]) for rate in rates], set[float](), seeds[0]
    while True:
        searched = sorted(key for key in needed if key.seed == first)
        tried = {k.rate: None if k.rate in out else ended[k] for k in searched if k in ended}
        if len(tried) < len(searched):
            return SearchState(needed, tried)
        if len(tried) < len(rates) + MOST_WIDENINGS and (wider := wider_rate(tried)):
            needed.append(RunKey(wider, first))
        elif (best := best_rate(tried)) is None:
            return SearchState(needed, tried)
        else:
            needed += (others := [RunKey(best, seed) for seed in seeds[1:]])
            if not any(key in ended and ended[key] is None for key in others):
                return SearchState(needed, tried, best)
            out.add(best)
