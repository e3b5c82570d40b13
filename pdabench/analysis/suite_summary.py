"""One number for each backbone over a suite, with the interval of Agarwal et al. (2021)."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pdabench.analysis.cells import Cell
from pdabench.analysis.run_scores import is_all_but_perfect
from pdabench.grouping import grouped_by
from pdabench.wording import listed

_RESAMPLES = 2_000
# Rules on n-grams and counts recognise some languages almost perfectly. Scaled from such a
# baseline, one language's last digit would outweigh all the others. Half the strings are accepted.
_CHANCE = {"classification_accuracy": 0.5}


class RowSummary(NamedTuple):
    backbone: str
    languages: int
    """On how many it has a result."""
    solved: float | None
    """The mean share of its seeds that reached the target."""
    score: float | None
    """None if a language failed, since a mean without it would flatter the backbone."""
    interval: list[float] | None


def summary_rule(cells: Sequence[Cell]) -> str:
    """Say how the score of these cells is made."""
    tested = [cell for cell in cells if cell.scores("long")]
    zeros = {"chance" if cell.metric in _CHANCE else "the baseline" for cell in tested}
    zero = zeros.pop() if len(zeros) == 1 else "the baseline, or for recognition chance,"
    left_out = sorted({cell.language for cell in tested if _zero_of(cell) is None})
    rule = (
        "A backbone's score is its mean over the languages that have longer strings, each scaled "
        f"so that {zero} is 0 and a perfect model 1. Its 95% interval comes from a bootstrap over "
        "the seeds of each language."
    )
    if left_out:
        rule += f" It leaves out {listed(left_out)}, where the baseline is all but perfect."
    return rule


def score_of_the_baseline(cells: Sequence[Cell]) -> float:
    """Return what the baseline itself scores. That is 0 on all but recognition."""
    by_language: dict[str, list[float]] = {}
    for cell in cells:
        if (scores := cell.scores("long")) and scores.baseline is not None:
            by_language.setdefault(cell.language, []).extend(_scaled(cell, [scores.baseline]))
    return fmean([fmean(own) for own in by_language.values() if own] or [0])


def summaries_of(cells: Sequence[Cell]) -> list[RowSummary]:
    """Return each row's summary. Those over more languages come first, and then the better."""
    rows = [_summary_of(own) for own in grouped_by(cells, lambda cell: cell.name).values()]
    return sorted(rows, key=lambda r: (-r.languages, r.score is None, -(r.score or r.solved or 0)))


def _summary_of(cells: Sequence[Cell]) -> RowSummary:
    trained = [cell for cell in cells if cell.seeds]
    solved = fmean(cell.solved / len(cell.seeds) for cell in trained) if trained else None
    summary = RowSummary(cells[0].name, len(trained), solved, None, None)
    has_gaps = any(cell.error or cell.failed_tests or cell.sees_future for cell in cells)
    seeds = (_scaled(c, s.by_seed.values()) for c in trained if (s := c.scores("long")))
    if has_gaps or not (scaled := [own for own in seeds if len(own)]):
        return summary
    summary = summary._replace(score=fmean(own.mean() for own in scaled))
    if min(map(len, scaled)) < 2:
        return summary
    rng = np.random.default_rng(0)
    means = np.mean([rng.choice(own, (_RESAMPLES, len(own))).mean(1) for own in scaled], axis=0)
    return summary._replace(interval=np.quantile(means, [0.025, 0.975]).tolist())


def _scaled(cell: Cell, values: Iterable[float]) -> np.ndarray:
    if (zero := _zero_of(cell)) is None:
        return np.zeros(0)
    return (np.array(list(values)) - zero) / (cell.meaning.perfect - zero)


def _zero_of(cell: Cell) -> float | None:
    """Return the value on `long` that scores 0, or None if it leaves no room for a scale."""
    scores = cell.scores("long")
    zero = _CHANCE.get(cell.metric, scores.baseline if scores else None)
    return None if zero is None or is_all_but_perfect(zero, cell.meaning) else zero
