"""Finds what a comparison leaves open for the rows that it was asked for."""

from collections.abc import Mapping
from typing import NamedTuple

from pdabench.analysis.cells import LanguageResults


class NextSteps(NamedTuple):
    """What a further call of `compare` would need, to settle what this one leaves open."""

    seeds: int | None
    """The fewest seeds with which a difference could be significant, where none can be now."""
    too_few_seeds: list[str]
    """The languages on which that is so."""
    steps: int | None
    """The next step limit, if some seeds had not levelled off."""
    rising: list[str]
    """The languages that have such seeds."""


def next_steps(languages: Mapping[str, LanguageResults]) -> NextSteps:
    """Return the seeds and the step limit that the requested rows still need."""
    needed = {language: _seeds_needed(results) for language, results in languages.items()}
    limits = [
        (language, cell.step_limit)
        for language, results in languages.items()
        for cell in results.cells
        if cell.is_asked and not cell.is_stored and cell.step_limit
        if any(seed.is_rising for seed in cell.seeds)
    ]
    return NextSteps(
        max(needed.values(), default=0) or None,
        [language for language, seeds in needed.items() if seeds],
        2 * max(limit for _, limit in limits) if limits else None,
        list(dict(limits)),
    )


def _seeds_needed(results: LanguageResults) -> int:
    """Return the seeds that the requested rows need, or 0. `--seeds` extends no other rows."""
    asked = [cell for cell in results.cells if cell.is_asked]
    return max(
        ranking.seeds_needed([scores for cell in asked if (scores := results.scores(cell, test))])
        or 0
        for test, ranking in results.rankings.items()
    )
