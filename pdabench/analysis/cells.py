"""The results of a suite. A cell is one backbone on one language, over its seeds."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pydantic import Field

from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.ranking import Ranking
from pdabench.config.keys import Settings
from pdabench.config.meaning import Meaning
from pdabench.config.registry import TASKS
from pdabench.grouping import grouped_by
from pdabench.runs.behaviour import Behaviour
from pdabench.runs.result import Stored

FORMAT = 2
"""The format of compare.json and of stored cells."""
TESTS = ("same", "long")

Curve = list[tuple[float, float]]


def metric_meaning(metric: str) -> Meaning:
    return next(task for task in TASKS.values() if task.has_language).meaning(metric)


class SearchedRate(Stored):
    lr: float
    val: float | None
    """The validation score, or None if a run at this rate diverged."""


class SeedResult(Stored):
    """One seed's run, at the learning rate that validation picked."""

    seed: int
    scores: dict[str, float]
    """Its score on each test that it has."""
    baselines: dict[str, float]
    why_not_converged: str
    by_step: Curve
    """Its validation score after each epoch, as (step, score)."""
    by_length: dict[int, tuple[float, float, float]]
    """For each bin of lengths: the mean length, the score and the baseline."""


class Cell(Stored):
    """One backbone's results on one language, as they are stored."""

    key: str
    """A digest of all the settings that affect the results."""
    language: str
    backbone: str
    """The backbone's name, as the user gave it."""
    changed: Settings = {}
    """The settings that its call gave or varied, in place of the suite's."""
    variant: str = Field(default="", exclude=True)
    """Those of them that tell it from the other rows of a table, as text."""
    metric: str
    parameters: int | None = None
    width: int | None = None
    lr: float | None = None
    search: list[SearchedRate] = []
    lengths: dict[str, tuple[int, int]] = {}
    """The lengths of each test's shortest and longest strings."""
    seeds: list[SeedResult] = []
    sees_future: bool = False
    notes: list[str] = []
    error: str = ""
    """Why the cell has no result, if it has none."""
    failed_tests: dict[str, str] = {}
    """Why each test that failed did so. The scores of the other test stand."""
    behaviour: Behaviour | None = None
    """What pdabench's code computed when the cell was trained."""
    conditions: str = ""
    """Equal for the cells of one language that were trained and tested alike."""
    runs: list[str] = []
    is_stored: bool = False
    is_asked: bool = Field(default=False, exclude=True)
    """Whether the present call names it."""

    @property
    def name(self) -> str:
        """The name of its row."""
        return f"{self.backbone} ({self.variant})" if self.variant else self.backbone

    @property
    def meaning(self) -> Meaning:
        return metric_meaning(self.metric)

    @property
    def converged(self) -> bool:
        return bool(self.seeds) and not any(seed.why_not_converged for seed in self.seeds)

    def scores(self, test: str) -> ModelScores | None:
        """Return its scores on a test, or None if any seed lacks them: no mean omits a failure."""
        if not self.seeds or not all(test in seed.scores for seed in self.seeds):
            return None
        return ModelScores(
            self.name,
            self.meaning,
            {seed.seed: seed.scores[test] for seed in self.seeds},
            baseline=fmean(seed.baselines[test] for seed in self.seeds),
            converged=self.converged,
            sees_future=self.sees_future,
            conditions=self.conditions,
        )


class LanguageResults:
    """The cells of one language, with their ranking on each test."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.cells, self.metric = cells, cells[0].metric
        self.rankings = {t: Ranking(filter(None, (c.scores(t) for c in cells))) for t in TESTS}

    def scores(self, cell: Cell, test: str) -> ModelScores | None:
        return next((m for m in self.rankings[test].models if m.name == cell.name), None)

    def summary(self, cell: Cell) -> dict[str, Any]:
        """Return a cell as `compare.json` has it."""
        return {
            **cell.model_dump(include={"language", "backbone", "metric", "parameters", "width"}),
            "backbone": cell.name,
            "changed": cell.changed,
            "lr": cell.lr,
            "converged": cell.converged,
            "stored": cell.is_stored,
            "runs": cell.runs,
            "seeds": [seed.seed for seed in cell.seeds],
            "search": [rate.model_dump() for rate in cell.search],
            "tests": {test: self._test_summary(cell, test) for test in TESTS},
            "sees_future": cell.sees_future,
            "notes": cell.notes,
            "error": cell.error or next(iter(cell.failed_tests.values()), None),
        }

    def _test_summary(self, cell: Cell, test: str) -> dict[str, Any]:
        if (scores := self.scores(cell, test)) is None:
            return {"error": cell.failed_tests[test]} if test in cell.failed_tests else {}
        mean, margin, _ = scores.estimate
        return {
            "mean": mean,
            "interval": None if margin is None else [mean - margin, mean + margin],
            "values": list(scores.by_seed.values()),
            "baseline": scores.baseline,
            "lengths": list(cell.lengths[test]),
            "ahead_of": [other.name for other in self.rankings[test].ahead_of[scores]],
        }


def by_language(cells: Sequence[Cell]) -> dict[str, LanguageResults]:
    languages = grouped_by(cells, lambda cell: cell.language)
    return {language: LanguageResults(own) for language, own in languages.items()}
