"""The search that every cell of a suite gets, as a pure function of the runs that have ended."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pdabench.analysis.selection import Validation, contenders, pick
from pdabench.experiments.cell_plan import rates_around

MOST_WIDENINGS = 4
# Runs at chance differ by about this much, which is no reason to try further rates.
_TIE = 0.005


class Choice(NamedTuple):
    """What the search chooses."""

    layers: int
    rate: float


class SearchState(NamedTuple):
    """How far a cell's search has got."""

    needed: list[Choice]
    """All the runs that it needs so far, whether they have ended or not."""
    picked: Choice | None = None
    """The choice for the scored seeds, once the search is over and unless all runs diverged."""
    is_at_an_edge: bool = False
    """Whether the picked rate is the lowest or the highest that was tried at its depth."""


def search(
    ended: Mapping[Choice, Validation | None], depths: Sequence[int], rates: Sequence[float]
) -> SearchState:
    """Return what a search needs, given the runs that have `ended`. One that diverged has None.

    It tries each rate at each depth, and a further rate while the best runs all lie at an edge.
    """
    needed = [Choice(layers, rate) for layers in depths for rate in rates]
    while all(choice in ended for choice in needed):
        tried = {choice: ended[choice] for choice in needed}
        inside = [choice for choice in needed if _wider(choice, needed) is None]
        best = pick(tried, inside, _TIE)
        is_settled = not set(inside).isdisjoint(contenders(tried, _TIE))
        if is_settled or len(needed) >= len(depths) * len(rates) + MOST_WIDENINGS:
            return SearchState(needed, best, best not in inside)
        wider = _wider(best or min(needed), needed)
        assert wider is not None
        needed.append(wider)
    return SearchState(needed)


def _wider(choice: Choice, tried: Sequence[Choice]) -> Choice | None:
    """Return the next rate outwards from one at an edge, or None for one inside."""
    rates = [other.rate for other in tried if other.layers == choice.layers]
    if min(rates) < choice.rate < max(rates):
        return None
    return choice._replace(rate=rates_around(choice.rate)[0 if choice.rate == min(rates) else -1])
