"""The report's charts of scores against length, and its tables of tests on other data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pdabench.analysis.comparisons import defines_the_test
from pdabench.analysis.lengths import (
    CurveKind,
    LengthCurve,
    curves_of,
    grouped_by_test,
    metrics_over_length,
)
from pdabench.analysis.run_scores import seed_notes
from pdabench.analysis.settings import Setting
from pdabench.analysis.statistics import mean_of
from pdabench.config.identity import digest
from pdabench.pages.chart import BASELINE, Chart, Lines, Look, Series, axis_range, looks_of
from pdabench.pages.sentences import marked, terms_of, with_dagger
from pdabench.pages.table import Table, view_link
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import collected, grouped_by
from pdabench.util.wording import file_name

_MOST_LINES = 12
# One seed may reach this many more bins of lengths than another in the same test.
_BINS_BY_CHANCE = 3
ABOUT = (
    "A line is the mean over seeds, and its band their range. Neighbouring lengths are pooled. "
    "Shading marks the lengths of training. Tests that score other positions have panels apart."
)


def length_charts(sides: Sequence[tuple[Setting, str]]) -> Iterator[Chart]:
    """Yield a chart for each data set. Each of `sides` is a setting and one decomposition."""
    for alike in grouped_by(sides, lambda side: _data_of(side[0].first)).values():
        data, labelled = alike[0][0].names[0], {}
        for setting, side in alike:
            label = setting.side_label(side).removeprefix(f"{data}, ")
            labelled[with_dagger(label, bool(setting.first.result.sees_future))] = setting.sides[
                side
            ]
        for first in range(0, len(labelled), _MOST_LINES):
            if panels := length_panels(dict(list(labelled.items())[first : first + _MOST_LINES])):
                yield Chart(
                    file_name("lengths", data),
                    f"Test scores by length on {data}",
                    panels,
                    caption=ABOUT,
                )


def _data_of(run: FinishedRun) -> str:
    """Return what is equal for runs whose strings of one length are alike, and scored alike."""
    free = ("data.min_length", "data.max_length", "data.test_size", "data.seed")
    return digest(
        {k: v for k, v in run.identity.items() if defines_the_test(run, k) and k not in free}
    )


def length_panels(settings: Mapping[str, Sequence[FinishedRun]]) -> list[Lines]:
    """Return a panel for each metric, and a further one wherever its curves would not compare."""
    firsts, looks = [runs[0] for runs in settings.values()], looks_of(settings)
    meanings = {
        metric: run.config.definition.meaning(metric)
        for run in firsts
        for metric in metrics_over_length(run)
    }
    spans = [list(map(int, run.result.data.get("train", {}).get("lengths", ()))) for run in firsts]
    is_one_span = all(span and max(span) == max(spans[0]) for span in spans)
    panels = []
    for metric, meaning in meanings.items():
        curves = {label: _by_kind(runs, metric, "test") for label, runs in settings.items()}
        baselines = [_by_kind(runs, metric, "baseline") for runs in settings.values()]
        for curve_kind in dict.fromkeys(key for by_kind in curves.values() for key in by_kind):
            by_length = curve_kind.x_label == "length"
            panel = Lines(curve_kind.title, curve_kind.x_label, metric, y_range=axis_range(meaning))
            for label, by_kind in curves.items():
                panel.lines += _lines(label, by_kind.get(curve_kind, {}), looks[label], by_length)
            if not any(len(line.x) > 1 for line in panel.lines):
                continue
            panel.lines += _baseline(
                [curve for by_kind in baselines for curve in by_kind.get(curve_kind, {}).values()]
            )
            if curve_kind == CurveKind("") and is_one_span:
                panel.shaded = (min(spans[0]), max(spans[0]))
            panels.append(panel)
    return panels


def _baseline(curves: Sequence[LengthCurve]) -> list[Series]:
    """Return one line through the mean of these curves in each bin, unless they are empty."""
    bins = collected(point for curve in curves for point in curve.items())
    if not bins:
        return []
    x, y = np.array([np.mean(bins[number], 0) for number in sorted(bins)]).T
    return [Series("baseline", x, y, BASELINE)]


def _by_kind(
    runs: Sequence[FinishedRun], metric: str, scorer: str
) -> dict[CurveKind, dict[int, LengthCurve]]:
    """Return the curves by their kind, and then by the seed."""
    curves = (
        (curve_kind, (run.config.seed, curve))
        for run in runs
        for curve_kind, curve in curves_of(run, metric, scorer).items()
    )
    return {curve_kind: dict(by_seed) for curve_kind, by_seed in collected(curves).items()}


def _lines(
    label: str, curves: Mapping[int, LengthCurve], look: Look, by_length: bool
) -> Iterator[Series]:
    """Yield the mean over seeds, and a line of its own for a seed with much longer strings."""
    if mean := Series.over_length(label, curves.values(), look):
        yield mean
    shared = set.intersection(*map(set, curves.values())) if mean else set()
    for seed, curve in curves.items():
        if not shared or (by_length and max(curve) > max(shared) + _BINS_BY_CHANCE):
            x, y = np.array(list(curve.values())).T
            yield Series(f"{label}, seed {seed}", x, y, look._replace(dashes=":"))


_IN_DISTRIBUTION = "own test"
_TERMS = {
    _IN_DISTRIBUTION: "The score of the same runs on their own test split, "
    "at the lengths of training."
}


def other_tests_table(settings: Sequence[Setting]) -> Table:
    """Return the mean over seeds of each further test, beside the same runs' test scores."""
    records: list[dict[str, Any]] = []
    for setting in settings:
        for side, runs in setting.sides.items():
            known = {note for run in runs for note in run.result.notes.values()}
            for tested in grouped_by_test(runs):
                tests = [test for _, test in tested]
                notes = seed_notes(
                    [
                        (
                            f"seed {run.config.seed}",
                            [n for n in test.notes.values() if n not in known],
                        )
                        for run, test in tested
                    ]
                )
                records += [
                    {
                        "setting": setting.side_label(side),
                        "other data": tests[0].label,
                        "metric": marked(setting.first, metric),
                        "notes": " ".join(notes),
                        "test": mean_of((test.test for test in tests), metric),
                        "baseline": mean_of((test.baseline for test in tests), metric),
                        "seeds": len(tests),
                        _IN_DISTRIBUTION: mean_of((run.result.test for run, _ in tested), metric),
                    }
                    for metric in dict.fromkeys(
                        [*metrics_over_length(setting.first), "excess_cross_entropy"]
                    )
                    if metric in tests[0].test
                ]
    if not any(record["notes"] for record in records):
        records = [{k: v for k, v in record.items() if k != "notes"} for record in records]
    order = ["setting", "metric", _IN_DISTRIBUTION, "test", "baseline", "seeds"]
    return Table.of("other_tests", records, page_order=order, terms=_terms(settings))


def other_tests_by_run(settings: Sequence[Setting]) -> Table:
    """Return each run's score on each further test, beside its test score."""
    records = [
        {
            "setting": view_link(run, setting.side_label(side)),
            "seed": run.config.seed,
            "metric": marked(run, metric),
            _IN_DISTRIBUTION: run.result.test.get(metric),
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
    order = ["setting", "seed", _IN_DISTRIBUTION, "other test", "baseline"]
    return Table.of("other_tests_by_run", records, page_order=order, terms=_terms(settings))


def _terms(settings: Sequence[Setting]) -> dict[str, str]:
    tested = (run for setting in settings for run in setting.runs if run.other_tests)
    return terms_of((run, metric) for run in tested for metric in metrics_over_length(run)) | _TERMS
