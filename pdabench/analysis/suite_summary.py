"""One number for each row, over the languages that it ran on."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pdabench.analysis.cells import Cell
from pdabench.analysis.run_scores import is_all_but_perfect
from pdabench.analysis.statistics import Interval, estimate
from pdabench.util.grouping import collected, grouped_by

# Rules on n-grams and counts recognise some languages almost perfectly. Scaled from such a
# baseline, one language's last digit would outweigh all the others. Half the strings are accepted.
CHANCE = {"classification_accuracy": 0.5}


class RowSummary(NamedTuple):
    backbone: str
    languages: int
    """On how many it has a result."""
    solved: float | None = None
    """The mean share of its seeds that reached the target."""
    score: float | None = None
    """None if a language failed, since a mean without it would flatter the backbone."""
    interval: Interval | None = None
    std: float | None = None
    """Of each seed's own score. It is None unless all languages have the same seeds."""
    unranked: bool = False


def score_of_the_baseline(cells: Sequence[Cell]) -> float:
    """Return what the baseline itself scores. That is 0 on all but recognition."""
    by_language = collected(
        (cell.language, _scaled(cell, scores.baseline, zero))
        for cell in cells
        if (scores := cell.scores("long")) and scores.baseline is not None
        if (zero := zero_of(cell)) is not None
    )
    return fmean([fmean(baselines) for baselines in by_language.values()] or [0])


def summaries_of(cells: Sequence[Cell]) -> list[RowSummary]:
    """Return each row's summary. Those over more languages come first, and then the better."""

    def order(row: RowSummary) -> tuple[float, ...]:
        merit = (row.solved or 0) if row.score is None else row.score
        return row.unranked, -row.languages, row.score is None, -merit

    rows = grouped_by(cells, lambda cell: cell.name).values()
    return sorted(map(_summary_of, rows), key=order)


def _summary_of(cells: Sequence[Cell]) -> RowSummary:
    trained = [cell for cell in cells if cell.seeds]
    summary = RowSummary(cells[0].name, len(trained), unranked=any(c.is_unranked for c in cells))
    if summary.unranked or not trained:
        return summary
    summary = summary._replace(solved=fmean(cell.solved / len(cell.seeds) for cell in trained))
    languages = [
        {seed: _scaled(cell, score, zero) for seed, score in scores.by_seed.items()}
        for cell in trained
        if (scores := cell.scores("long")) and (zero := zero_of(cell)) is not None
    ]
    if not languages or any(cell.error or cell.failed_tests or cell.sees_future for cell in cells):
        return summary
    summary = summary._replace(score=fmean(fmean(by_seed.values()) for by_seed in languages))
    if any(by_seed.keys() != languages[0].keys() for by_seed in languages):
        return summary
    spread = estimate([fmean(by_seed[seed] for by_seed in languages) for seed in languages[0]])
    assert spread is not None
    return summary._replace(interval=spread.interval, std=spread.std)


def _scaled(cell: Cell, score: float, zero: float) -> float:
    return (score - zero) / (cell.meaning.perfect - zero)


def zero_of(cell: Cell) -> float | None:
    """Return the value on `long` that scores 0, or None if it leaves no room for a scale."""
    scores = cell.scores("long")
    zero = CHANCE.get(cell.metric, scores.baseline if scores else None)
    return None if zero is None or is_all_but_perfect(zero, cell.meaning) else zero
