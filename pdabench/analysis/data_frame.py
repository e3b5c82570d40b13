"""Finished runs as one tidy table."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from pdabench.analysis.comparisons import SEARCHED, comparisons_of
from pdabench.config.identity import affects_result
from pdabench.config.keys import Settings, flatten, spread_arguments
from pdabench.runs.finished import FinishedRun
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import Record, Scores, kept_values

_COLUMNS = ("run", "language", "backbone", "seed", "test", "metric", "value", "baseline")


def results_table(runs: Sequence[FinishedRun]) -> pd.DataFrame:
    """Return a row for each run, test and metric, and a column for each config key that varies."""
    settings = [_settings_of(run) for run in runs]
    keys = dict.fromkeys(key for run_settings in settings for key in run_settings)
    varying = [
        key for key in keys if len({repr(run_settings.get(key)) for run_settings in settings}) > 1
    ]
    passed_over = _passed_over(runs)
    rows = [
        {
            "run": str(run.folder.path),
            "language": run.config.definition.data_name(run.config),
            "backbone": run.name,
            "seed": run.config.seed,
            **{key: run_settings.get(key) for key in varying},
            **row,
            "picked": run.trial.get("picked", run.folder not in passed_over),
        }
        for run, run_settings in zip(runs, settings, strict=True)
        for row in _rows_of(run)
    ]
    table = pd.DataFrame(rows, columns=[*_COLUMNS, *varying, "picked", "sees_future", "notes"])
    return table.astype({"value": float, "baseline": float})


def _passed_over(runs: Sequence[FinishedRun]) -> set[RunFolder]:
    """Return the runs at whose hyperparameters `report` shows no model."""
    comparisons = comparisons_of(runs, (), SEARCHED)
    models = [model for comparison in comparisons for model in comparison.models]
    candidates = [candidate for model in models for candidate in model.search.candidates]
    tried = {run.folder for candidate in candidates for run in candidate.runs}
    return tried - {run.folder for model in models for run in model.runs}


def _settings_of(run: FinishedRun) -> Settings:
    """Return the keys that a run's task takes, with values that pandas can group by."""
    settings = spread_arguments(flatten(run.config.stored()))
    return {
        key: _hashable(value)
        for key, value in settings.items()
        if affects_result(key) and key != "seed"
    }


def _hashable(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return repr(value) if isinstance(value, list | dict) else value


def _rows_of(run: FinishedRun) -> Iterator[Record]:
    """Yield a run's rows for validation, for its test split and for each further test."""
    kept = kept_values(run.result.kept_epochs)
    validation = {
        name.removeprefix("val/"): value for name, value in kept.items() if name.startswith("val/")
    }
    yield from _rows("val", validation, {}, run.result)
    yield from _rows("test", run.result.test, run.result.baseline, run.result)
    for other in run.other_tests:
        yield from _rows(other.label, other.test, other.baseline, other)


def _rows(
    test: str, values: dict[str, float], baselines: dict[str, float], scores: Scores
) -> Iterator[Record]:
    notes = " ".join(text for key, text in scores.notes.items() if key != "sees_future")
    for metric, value in values.items():
        row = {"test": test, "metric": metric, "value": value, "baseline": baselines.get(metric)}
        yield row | {"sees_future": metric in scores.sees_future, "notes": notes}
