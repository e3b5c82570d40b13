"""Reads from finished runs what findings need: headline metrics, validation and baselines."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from pdabench.config.meaning import Meaning, headline_metric
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

NEAR_THE_BASELINE = 0.02


def is_all_but_perfect(baseline: float, meaning: Meaning) -> bool:
    """Tell whether even a perfect model would count as being at this baseline."""
    return abs(meaning.perfect - baseline) < NEAR_THE_BASELINE


def headline_metrics(run: FinishedRun) -> list[str]:
    """Return the metrics that a run is ranked by: one for a language, or one for each system."""
    names = [name for name in run.result.test if name in run.result.from_phase]
    if run.config.definition.has_language:
        return [headline_metric(names)] if names else []
    systems = grouped_by(names, lambda name: system_of(run, name))
    firsts = {metric_without_system(run, own[0]) for own in systems.values()}
    return [name for name in names if metric_without_system(run, name) in firsts]


def metric_without_system(run: FinishedRun, metric: str) -> str:
    return metric.removeprefix(f"{system_of(run, metric)}_")


def validated(run: FinishedRun, metric: str, name: str | None = None) -> float | None:
    """Return the validation value of `metric` at the epoch whose weights were tested on it.

    With `name`, return that value of the same epoch, such as its loss.
    """
    phase = run.result.from_phase[metric]
    kept = (epoch for epoch in run.result.kept_epochs if epoch.phase == phase)
    return next((epoch.held_out(name or metric) for epoch in kept), None)


def was_trained(run: FinishedRun, metric: str) -> bool:
    return run.result.phases[run.result.from_phase[metric]].epochs > 0


def reference(runs: Sequence[FinishedRun], metric: str, name: str = "baseline") -> float | None:
    """Return the mean `baseline` or `ceiling` over seeds. Runs of one seed share their data."""
    if metric == "classification_accuracy":
        # Older runs have a weaker baseline, which is not averaged with the present one.
        runs = [run for run in runs if run.result.recognition_baseline] or runs
    groups = {run.config.seed: getattr(run.result, name) for run in runs}
    values = [group[metric] for group in groups.values() if metric in group]
    return fmean(values) if values else None


def system_of(run: FinishedRun, metric: str) -> str:
    """Return the system that a metric belongs to, or "" if the run trains only one."""
    phase = run.result.phases[run.result.from_phase[metric]].name
    is_system = not run.config.definition.has_language and metric.startswith(f"{phase}_")
    return phase if is_system else ""


def parameter_count(run: FinishedRun, metric: str) -> int:
    return run.result.system_parameters.get(system_of(run, metric), run.result.parameters)


def scores_by_seed(runs: Iterable[FinishedRun], metric: str) -> dict[int, float]:
    return {run.config.seed: run.result.test[metric] for run in runs if metric in run.result.test}
