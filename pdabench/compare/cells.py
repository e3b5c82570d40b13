"""What a comparison found for one backbone on one language, as it is printed and stored."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pdabench.config.meaning import Meaning
from pdabench.config.registry import TASKS
from pdabench.report.statistics import Estimate, estimate
from pdabench.runs.behaviour import Behaviour
from pdabench.runs.result import Stored

FORMAT = 2
"""Of compare.json and of stored results."""
TESTS = ("same", "long")

Curve = list[tuple[float, float]]


def meaning_of(metric: str) -> Meaning:
    return next(task for task in TASKS.values() if task.has_language).meaning(metric)


class SearchedRate(Stored):
    lr: float
    val: float | None
    """None where a run at this rate diverged."""


class SeedResult(Stored):
    """One run at the rate that validation picked."""

    seed: int
    scores: dict[str, float]
    """For each of the tests that it has."""
    baselines: dict[str, float]
    why_not_converged: str
    by_step: Curve
    """The validation score."""
    by_length: dict[int, tuple[float, float, float]]
    """For each bin of lengths: their mean, the score and the baseline."""


class Cell(Stored):
    key: str
    language: str
    backbone: str
    metric: str
    parameters: int | None = None
    width: int | None = None
    lr: float | None = None
    search: list[SearchedRate] = []
    lengths: dict[str, tuple[int, int]] = {}
    """Of each test's shortest and longest strings."""
    seeds: list[SeedResult] = []
    sees_future: bool = False
    notes: list[str] = []
    error: str = ""
    """Why it has no result."""
    failed_tests: dict[str, str] = {}
    """Why each test that failed did so. The scores of the other test stand."""
    behaviour: Behaviour | None = None
    """What pdabench's code computed when the cell was trained."""
    conditions: str = ""
    """Equal for the cells of one language that were trained and tested alike."""
    runs: list[str] = []
    is_stored: bool = False

    @property
    def meaning(self) -> Meaning:
        return meaning_of(self.metric)

    @property
    def converged(self) -> bool:
        return bool(self.seeds) and not any(seed.why_not_converged for seed in self.seeds)

    def values(self, test: str) -> dict[int, float]:
        """By seed. Empty unless every seed has the test, so that no mean leaves a failure out."""
        if not all(test in seed.scores for seed in self.seeds):
            return {}
        return {seed.seed: seed.scores[test] for seed in self.seeds}

    def estimate(self, test: str) -> Estimate | None:
        return estimate(list(self.values(test).values()))

    def baseline(self, test: str) -> float | None:
        return fmean(seed.baselines[test] for seed in self.seeds) if self.values(test) else None

    def summary(self, ahead_of: dict[str, Sequence[str]]) -> dict[str, Any]:
        """As `--json` prints it. `ahead_of` has the backbones that it beats in each test."""
        return {
            **self.model_dump(include={"language", "backbone", "metric", "parameters", "width"}),
            "lr": self.lr,
            "converged": self.converged,
            "stored": self.is_stored,
            "runs": self.runs,
            "seeds": [seed.seed for seed in self.seeds],
            "search": [rate.model_dump() for rate in self.search],
            "tests": {test: self._test_summary(test, ahead_of[test]) for test in TESTS},
            "sees_future": self.sees_future,
            "notes": self.notes,
            "error": self.error or next(iter(self.failed_tests.values()), None),
        }

    def _test_summary(self, test: str, ahead_of: Sequence[str]) -> dict[str, Any]:
        if (found := self.estimate(test)) is None:
            return {"error": self.failed_tests[test]} if test in self.failed_tests else {}
        mean, margin, _ = found
        return {
            "mean": mean,
            "interval": None if margin is None else [mean - margin, mean + margin],
            "values": list(self.values(test).values()),
            "baseline": self.baseline(test),
            "lengths": list(self.lengths[test]),
            "ahead_of": list(ahead_of),
        }
