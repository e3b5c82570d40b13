"""Tests on longer strings and on other data, each beside the same runs' own test scores."""

from collections.abc import Sequence
from typing import Any

from pdabench.analysis.lengths import grouped_by_test, metrics_over_length
from pdabench.analysis.settings import Setting
from pdabench.analysis.statistics import mean_of
from pdabench.pages.report.all_scores import marked, terms_of
from pdabench.pages.table import Link, Table
from pdabench.runs.finished import FinishedRun

_OWN = "own test"
_TERMS = {_OWN: "The score of the same runs on their own test split, at the lengths of training."}


def view_link(run: FinishedRun, text: str) -> Link:
    return Link(text, f"run-{run.key()[:12]}")


def other_tests_table(settings: Sequence[Setting]) -> Table:
    records: list[dict[str, Any]] = []
    for setting in settings:
        for side, runs in setting.sides.items():
            known = {note for run in runs for note in run.result.notes.values()}
            for tested in grouped_by_test(runs):
                tests = [test for _, test in tested]
                notes = {k: text for t in tests for k, text in t.notes.items() if text not in known}
                records += [
                    {
                        "setting": setting.side_label(side),
                        "other data": tests[0].label,
                        "metric": marked(setting.first, metric),
                        "notes": " ".join(notes.values()),
                        "test": mean_of((test.test for test in tests), metric),
                        "baseline": mean_of((test.baseline for test in tests), metric),
                        "seeds": len(tests),
                        _OWN: mean_of((run.result.test for run, _ in tested), metric),
                    }
                    for metric in dict.fromkeys(
                        [*metrics_over_length(setting.first), "excess_cross_entropy"]
                    )
                    if metric in tests[0].test
                ]
    if not any(record["notes"] for record in records):
        records = [{k: v for k, v in record.items() if k != "notes"} for record in records]
    order = ["setting", "metric", _OWN, "test", "baseline", "seeds"]
    return Table.of("other_tests", records, page_order=order, terms=_terms(settings))


def other_tests_by_run(settings: Sequence[Setting]) -> Table:
    records = [
        {
            "setting": view_link(run, setting.side_label(side)),
            "seed": run.config.seed,
            "metric": marked(run, metric),
            _OWN: run.result.test.get(metric),
            "other test": test.test[metric],
            "baseline": test.baseline.get(metric),
            "other data": test.label,
        }
        for setting in settings
        for side, runs in setting.sides.items()
        for run in runs
        for test in run.other_tests
        for metric in metrics_over_length(run)[: 1 if run.config.definition.has_language else None]
        if metric in test.test
    ]
    order = ["setting", "seed", _OWN, "other test", "baseline"]
    return Table.of("other_tests_by_run", records, page_order=order, terms=_terms(settings))


def _terms(settings: Sequence[Setting]) -> dict[str, str]:
    tested = (run for setting in settings for run in setting.runs if run.other_tests)
    return terms_of((run, metric) for run in tested for metric in metrics_over_length(run)) | _TERMS
