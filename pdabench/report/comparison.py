"""Forced against latent, as numbers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pdabench.report.page import Table
from pdabench.report.pairs import DECOMPOSITIONS, Pair
from pdabench.report.statistics import Estimate, estimate, paired_difference
from pdabench.runs.finished import FinishedRun

_BY_INTEREST = (
    "stack_exact",
    "state_accuracy",
    "close_accuracy",
    "lm_accuracy",
    "classification_accuracy",
)


def headline_metric(available: Iterable[str]) -> str:
    """The metric that says most about a stack, of those that a run has; or else its first."""
    names = list(available)
    others = (
        name for name in names if not re.fullmatch("(.*_)?loss|step|format", name) or "log_" in name
    )
    return next((name for name in _BY_INTEREST if name in names), next(others, "loss"))


def by_seed(runs: Iterable[FinishedRun], metric: str) -> dict[int, float]:
    return {run.config.seed: run.result.test[metric] for run in runs if metric in run.result.test}


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    metric: str

    @property
    def marked_metric(self) -> str:
        return self.metric + " †" * (self.metric in self.pair.first.result.sees_future)

    def side(self, name: str) -> Estimate | None:
        return estimate(list(by_seed(self.pair.sides[name], self.metric).values()))

    @property
    def difference(self) -> Estimate | None:
        forced, latent = (by_seed(self.pair.sides[name], self.metric) for name in DECOMPOSITIONS)
        return paired_difference(forced, latent)

    def reference(self, name: str) -> float | None:
        """The mean `baseline` or `ceiling`. A seed counts once: its two sides share data."""
        runs = self.pair.runs
        if self.metric == "classification_accuracy":
            # Older runs have a weaker baseline, which is not averaged with the present one.
            runs = [run for run in runs if run.result.recognition_baseline] or runs
        groups = {run.config.seed: getattr(run.result, name) for run in runs}
        values = [group[self.metric] for group in groups.values() if self.metric in group]
        return fmean(values) if values else None

    def parameters(self, name: str) -> int | None:
        return next((run.result.parameters for run in self.pair.sides[name]), None)

    def record(self) -> dict[str, Any]:
        language, backbone = self.pair.names
        record: dict[str, Any] = {
            "language": language,
            "backbone": backbone,
            "settings": self.pair.details,
        }
        record |= {"metric": self.metric, "sees_future": self.marked_metric != self.metric}
        estimates = {name: self.side(name) for name in DECOMPOSITIONS} | {
            "difference": self.difference
        }
        for name, value in estimates.items():
            fields = (f"{name}_{part}" for part in ("mean", "ci95", "seeds"))
            record |= dict(zip(fields, value or (None, None, 0), strict=True))
        record |= {name: self.reference(name) for name in ("baseline", "ceiling")}
        return record | {f"{name}_parameters": self.parameters(name) for name in DECOMPOSITIONS}

    def cells(self) -> dict[str, str]:
        language, backbone = self.pair.names
        sides, difference = {name: self.side(name) for name in DECOMPOSITIONS}, self.difference
        baseline, ceiling = self.reference("baseline"), self.reference("ceiling")
        return {
            "language": language,
            "backbone": backbone,
            "settings": self.pair.details,
            "metric": self.marked_metric,
            **{name: side.text() if side else "" for name, side in sides.items()},
            "latent − forced": difference.text(signed=True) if difference else "",
            "baseline": "" if baseline is None else f"{baseline:.4f}",
            "causal best": "" if ceiling is None else f"{ceiling:.4f}",
            "seeds": " / ".join(str(side.seeds if side else 0) for side in sides.values()),
            "parameters": " / ".join(
                f"{n:,}" if (n := self.parameters(name)) else "–" for name in sides
            ),
        }


def comparison_table(name: str, comparisons: Sequence[Comparison]) -> Table:
    cells = [comparison.cells() for comparison in comparisons]
    columns = [
        c for c in cells[0] if c not in ("settings", "causal best") or any(row[c] for row in cells)
    ]
    rows = [[row[column] for column in columns] for row in cells]
    return Table(
        name, columns, rows, columns.index("metric") + 1, [c.record() for c in comparisons]
    )
