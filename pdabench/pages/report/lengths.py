"""Draws scores against the length of the strings."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pdabench.analysis.comparisons import defines_the_test
from pdabench.analysis.lengths import CurveKind, LengthCurve, curves_of, metrics_over_length
from pdabench.analysis.settings import Setting
from pdabench.config.identity import digest
from pdabench.pages.chart import BASELINE, SHARES, Chart, Lines, Look, Series
from pdabench.pages.looks import looks_of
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
    for same in grouped_by(sides, lambda side: _data_of(side[0].first)).values():
        data, labelled = same[0][0].names[0], {}
        for setting, side in same:
            label = setting.side_label(side).removeprefix(f"{data}, ")
            labelled[label + " †" * bool(setting.first.result.sees_future)] = setting.sides[side]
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
    meanings = {m: r.config.definition.meaning(m) for r in firsts for m in metrics_over_length(r)}
    spans = [list(map(int, run.result.data.get("train", {}).get("lengths", ()))) for run in firsts]
    is_one_span = all(span and max(span) == max(spans[0]) for span in spans)
    panels = []
    for metric, meaning in meanings.items():
        curves = {label: _by_kind(runs, metric, "test") for label, runs in settings.items()}
        baselines = [_by_kind(runs, metric, "baseline") for runs in settings.values()]
        for kind in dict.fromkeys(kind for own in curves.values() for kind in own):
            by_length = kind.x_label == "length"
            panel = Lines(
                kind.title, kind.x_label, metric, y_range=SHARES if meaning.is_share else None
            )
            for label, own in curves.items():
                panel.lines += _lines(label, own.get(kind, {}), looks[label], by_length)
            bins = collected(
                p
                for own in baselines
                for curve in own.get(kind, {}).values()
                for p in curve.items()
            )
            if not any(len(line.x) > 1 for line in panel.lines):
                continue
            if points := [np.mean(bins[number], 0) for number in sorted(bins)]:
                x, y = np.array(points).T
                panel.lines.append(Series("baseline", x, y, BASELINE))
            if kind == CurveKind("") and is_one_span:
                panel.shaded = (min(spans[0]), max(spans[0]))
            panels.append(panel)
    return panels


def _by_kind(
    runs: Sequence[FinishedRun], metric: str, of: str
) -> dict[CurveKind, dict[int, LengthCurve]]:
    """Return the curves by their kind, and then by the seed."""
    found = (
        (kind, (run.config.seed, curve))
        for run in runs
        for kind, curve in curves_of(run, metric, of).items()
    )
    return {kind: dict(own) for kind, own in collected(found).items()}


def _lines(
    label: str, curves: Mapping[int, LengthCurve], look: Look, by_length: bool
) -> Iterator[Series]:
    """Yield the mean over seeds, and a line of its own for a seed with much longer strings."""
    if shared := sorted(set.intersection(*map(set, curves.values()))) if curves else []:
        points = np.array([[curve[number] for number in shared] for curve in curves.values()])
        yield Series.over_seeds(label, points[..., 0].mean(0), points[..., 1], look)
    for seed, curve in curves.items():
        if not shared or (by_length and max(curve) > shared[-1] + _BINS_BY_CHANCE):
            x, y = np.array(list(curve.values())).T
            yield Series(f"{label}, seed {seed}", x, y, look._replace(dashes=":"))
