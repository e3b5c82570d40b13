"""Finds what a comparison leaves open for the user's rows, and what would settle it."""

from collections.abc import Mapping
from typing import NamedTuple

from pdabench.analysis.cells import LanguageResults
from pdabench.analysis.ranking import Ranking

# A smaller lead is not worth further seeds.
_GAP = 0.05
_MOST_SEEDS = 100


class NextSteps(NamedTuple):
    seeds: int | None
    """How many seeds to train next, if more would help."""
    undecided: list[str]
    """The languages on which they would."""
    steps: int | None
    """The next step limit, if a higher one would help."""
    rising: list[str]


def next_steps(languages: Mapping[str, LanguageResults]) -> NextSteps:
    needed = {
        language: max(map(_seeds_for, results.rankings.values()))
        for language, results in languages.items()
        if any(cell.is_asked and not cell.is_stored for cell in results.cells)
    }
    limits = {
        language: cell.step_limit
        for language, results in languages.items()
        for cell in results.cells
        if cell.is_asked and not cell.is_stored and cell.step_limit
        if any(seed.is_rising for seed in cell.seeds)
    }
    return NextSteps(
        max(needed.values(), default=0) or None,
        [language for language, seeds in needed.items() if seeds],
        2 * max(limits.values()) if limits else None,
        list(limits),
    )


def _seeds_for(ranking: Ranking) -> int:
    """Return the seeds without which no lead can show, or else twice those that have shown none."""
    if fewest := ranking.seeds_that_would_do():
        return fewest
    hers = (m for pair in ranking.open_pairs(_GAP) for m in pair if not m.is_a_given_rival)
    seeds = max((len(model.by_seed) for model in hers), default=0)
    return min(_MOST_SEEDS, 2 * seeds) if seeds < _MOST_SEEDS else 0
