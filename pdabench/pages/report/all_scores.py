"""The tables of every setting and metric, whether validation picked it or not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pdabench.analysis.run_scores import parameter_count, reference, scores_by_seed
from pdabench.analysis.settings import DECOMPOSITIONS, Setting
from pdabench.analysis.statistics import Estimate, estimate, paired_difference
from pdabench.pages.table import Table
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import SEES_FUTURE


def marked(run: FinishedRun, metric: str) -> str:
    """Return a metric's name, with a † if the run's model sees the symbols that it predicts."""
    return metric + " †" * (metric in run.result.sees_future)


def terms_of(scored: Iterable[tuple[FinishedRun, str]]) -> dict[str, str]:
    """Return the explanation of each metric, under the name that the tables give it."""
    return {
        marked(run, metric): SEES_FUTURE
        if metric in run.result.sees_future
        else run.config.definition.meaning(metric).explanation
        for run, metric in scored
    }


def _figures_of(value: Estimate | None) -> dict[str, Any]:
    if value is None:
        return {"mean": None, "std": None, "seeds": 0}
    return {"mean": value.mean, "std": value.std, "seeds": value.seeds}


@dataclass(frozen=True)
class SettingScores:
    """One metric of one setting, with its forced and its latent side."""

    setting: Setting
    metric: str

    @property
    def marked_metric(self) -> str:
        return marked(self.setting.first, self.metric)

    def side(self, name: str) -> Estimate | None:
        return estimate(list(scores_by_seed(self.setting.sides[name], self.metric).values()))

    @property
    def difference(self) -> Estimate | None:
        forced, latent = (
            scores_by_seed(self.setting.sides[name], self.metric) for name in DECOMPOSITIONS
        )
        return paired_difference(forced, latent)

    def reference(self, name: str) -> float | None:
        return reference(self.setting.runs, self.metric, name)

    def parameters(self, name: str) -> int | None:
        return next((run.result.parameters for run in self.setting.sides[name]), None)

    def record(self) -> dict[str, Any]:
        language, backbone = self.setting.names
        record: dict[str, Any] = {
            "language": language,
            "backbone": backbone,
            "settings": self.setting.details,
        }
        record |= {"metric": self.metric, "sees_future": self.marked_metric != self.metric}
        estimates = {name: self.side(name) for name in DECOMPOSITIONS} | {
            "difference": self.difference
        }
        for name, value in estimates.items():
            record |= {f"{name}_{part}": figure for part, figure in _figures_of(value).items()}
        record |= {name: self.reference(name) for name in ("baseline", "ceiling")}
        return record | {f"{name}_parameters": self.parameters(name) for name in DECOMPOSITIONS}

    def cells(self) -> dict[str, str]:
        language, backbone = self.setting.names
        sides, difference = {name: self.side(name) for name in DECOMPOSITIONS}, self.difference
        baseline, ceiling = self.reference("baseline"), self.reference("ceiling")
        return {
            "language": language,
            "backbone": backbone,
            "settings": self.setting.details,
            "metric": self.marked_metric,
            **{name: side.text() if side else "" for name, side in sides.items()},
            "latent − forced": difference.text(signed=True) if difference else "",
            "baseline": "" if baseline is None else f"{baseline:.4f}",
            "causal best": "" if ceiling is None else f"{ceiling:.4f}",
            "seeds": " / ".join(str(side.seeds if side else 0) for side in sides.values()),
            "parameters": " / ".join(
                f"{n:,}" if (n := self.parameters(name)) else "–" for name in sides
            ),
            "paired seeds": str(difference.seeds if difference else 0),
        }


def sides_by_setting(name: str, all_scores: Sequence[SettingScores]) -> Table:
    cells = [scores.cells() for scores in all_scores]
    columns = [
        c for c in cells[0] if c not in ("settings", "causal best") or any(row[c] for row in cells)
    ]
    rows = [[row[column] for column in columns] for row in cells]
    terms = terms_of((c.setting.first, c.metric) for c in all_scores)
    terms["seeds, parameters"] = "They read forced / latent."
    if "causal best" in columns:
        terms["causal best"] = "The most that a model which sees no later symbol can get."
    records = [scores.record() for scores in all_scores]
    return Table(name, columns, rows, columns.index("metric") + 1, records, terms=terms)


def task_table(task: str, settings: Sequence[Setting]) -> Table:
    """Return the table of all metrics for a task that has no forced and latent runs."""
    all_scores = [
        SettingScores(setting, metric)
        for setting in settings
        for metric in setting.first.result.test
    ]
    records: list[dict[str, Any]] = []
    rows = []
    for scores in all_scores:
        if (mean := scores.side("forced")) is None:
            continue
        names = {"setting": scores.setting.label, "metric": scores.marked_metric}
        count = parameter_count(scores.setting.first, scores.metric)
        references = {name: scores.reference(name) for name in ("baseline", "ceiling")}
        records.append(names | _figures_of(mean) | references | {"parameters": count})
        cells = ("" if value is None else f"{value:.4f}" for value in references.values())
        rows.append([*names.values(), mean.text(), *cells, str(mean.seeds), f"{count:,}"])
    columns = ["setting", "metric", "test", "baseline", "best possible", "seeds", "parameters"]
    terms = terms_of((c.setting.first, c.metric) for c in all_scores)
    return Table(task, columns, rows, 2, records, terms=terms)
