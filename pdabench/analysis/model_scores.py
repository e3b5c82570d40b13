"""One model's test scores over its seeds: what every ranking and verdict is made from."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pdabench.analysis.run_scores import NEAR_THE_BASELINE
from pdabench.analysis.statistics import Estimate, estimate
from pdabench.config.meaning import Meaning
from pdabench.runs.finished import FinishedRun


class Search(NamedTuple):
    """The hyperparameters that were tried for a model."""

    tried: frozenset[str] = frozenset()
    """A digest of each setting."""
    bracketed: str = ""
    """If only the rate was searched and the best lies inside its range, the other settings."""

    def is_as_good_as(self, other: "Search") -> bool:
        """Return whether neither search gave its model an advantage."""
        return self.tried == other.tried or "" != self.bracketed == other.bracketed


@dataclass(frozen=True, eq=False)
class ModelScores:
    """One metric of one model on one test, at the hyperparameters that validation picked."""

    name: str
    meaning: Meaning
    by_seed: Mapping[int, float]
    baseline: float | None = None
    converged: bool = True
    step_limit: int | None = None
    """Models that have not converged are ranked only at the same limit."""
    steps_trained: int = 0
    """The most steps that a seed took. A decay and a solved run both go past the limit."""
    solved: Collection[int] | None = None
    """The seeds that reached the target, if there is one and this test is of its lengths."""
    sees_future: bool = False
    """Whether the model is not causal, so that this metric is no prediction."""
    conditions: str = ""
    """Equal for models with the same budget, recipe and data. No others are ranked together."""
    search: Search = field(default_factory=Search)
    runs: Sequence[FinishedRun] = ()
    """The runs behind the scores, where they are at hand."""

    @cached_property
    def estimate(self) -> Estimate:
        found = estimate(list(self.by_seed.values()))
        assert found is not None
        return found

    def ranked_values(self, by_solving: bool) -> list[float]:
        """Return the seeds' scores, with higher as better. `by_solving`, those that solved tie."""
        solved, sign = (self.solved or ()) if by_solving else (), self.meaning.sign
        return [math.inf if seed in solved else sign * y for seed, y in self.by_seed.items()]

    @property
    def is_at_the_baseline(self) -> bool:
        if self.baseline is None:
            return False
        return self.meaning.sign * (self.estimate.mean - self.baseline) < NEAR_THE_BASELINE
