"""One number for each backbone over a suite, with the interval of Agarwal et al. (2021)."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pdabench.analysis.cells import Cell
from pdabench.grouping import grouped_by

_RESAMPLES = 2_000
SUMMARY_RULE = (
    "A backbone's score is its mean over the languages that have longer strings, each scaled so "
    "that the baseline is 0 and a perfect model 1. Its 95% interval comes from a bootstrap over "
    "the seeds of each language."
)


class RowSummary(NamedTuple):
    backbone: str
    languages: int
    """On how many it has a result."""
    solved: float | None
    """The mean share of its seeds that reached the target."""
    score: float | None
    """None if a language failed, since a mean without it would flatter the backbone."""
    interval: list[float] | None


def summaries_of(cells: Sequence[Cell]) -> list[RowSummary]:
    """Return each row's summary. Those over more languages come first, and then the better."""
    rows = [_summary_of(own) for own in grouped_by(cells, lambda cell: cell.name).values()]
    return sorted(rows, key=lambda r: (-r.languages, r.score is None, -(r.score or r.solved or 0)))


def _summary_of(cells: Sequence[Cell]) -> RowSummary:
    trained = [cell for cell in cells if cell.seeds]
    solved = fmean(cell.solved / len(cell.seeds) for cell in trained) if trained else None
    summary = RowSummary(cells[0].name, len(trained), solved, None, None)
    has_gaps = any(cell.error or cell.failed_tests or cell.sees_future for cell in cells)
    if has_gaps or not (scaled := [own for cell in trained if len(own := _scaled(cell))]):
        return summary
    summary = summary._replace(score=fmean(own.mean() for own in scaled))
    if min(map(len, scaled)) < 2:
        return summary
    rng = np.random.default_rng(0)
    means = np.mean([rng.choice(own, (_RESAMPLES, len(own))).mean(1) for own in scaled], axis=0)
    return summary._replace(interval=np.quantile(means, [0.025, 0.975]).tolist())


def _scaled(cell: Cell) -> np.ndarray:
    scores, perfect = cell.scores("long"), float(cell.meaning.sign > 0)
    if scores is None or scores.baseline is None or scores.baseline == perfect:
        return np.zeros(0)
    return (np.array(list(scores.by_seed.values())) - scores.baseline) / (perfect - scores.baseline)
