"""Draws scores against the length of the strings."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

import numpy as np

from pdabench.analysis.lengths import curve_of, metrics_over_length
from pdabench.analysis.settings import Setting
from pdabench.grouping import collected, grouped_by
from pdabench.pages.chart import BASELINE, LOOKS, SHARES, Chart, Lines, Look, Series
from pdabench.runs.finished import FinishedRun
from pdabench.wording import file_name

ABOUT = (
    "A line is the mean over seeds, and its band their range. Neighbouring lengths are pooled, and "
    "those of training are shaded."
)


def length_charts(sides: Sequence[tuple[Setting, str]]) -> Iterator[Chart]:
    """Yield a chart for each data set. Each of `sides` is a setting and one decomposition."""
    for data, same in grouped_by(sides, lambda side: side[0].names[0]).items():
        for first in range(0, len(same), len(LOOKS)):
            runs = {
                setting.side_label(side).removeprefix(f"{data}, ")
                + " †" * bool(setting.first.result.sees_future): setting.sides[side]
                for setting, side in same[first : first + len(LOOKS)]
            }
            if panels := length_panels(runs):
                yield Chart(file_name("lengths", data), f"Test scores by length on {data}", panels)


def length_panels(settings: Mapping[str, Sequence[FinishedRun]]) -> list[Lines]:
    firsts = [runs[0] for runs in settings.values()]
    meanings = {m: r.config.definition.meaning(m) for r in firsts for m in metrics_over_length(r)}
    spans = [list(map(int, run.result.data.get("train", {}).get("lengths", ()))) for run in firsts]
    is_one_span = all(span and max(span) == max(spans[0]) for span in spans)
    panels = []
    for metric, meaning in meanings.items():
        scored = [runs for runs in settings.values() if len(curve_of(runs[0], metric)) > 1]
        if not scored:
            continue
        by_length = metric != "closing_memory"
        across = "length" if by_length else "distance to the opening bracket"
        panel = Lines("", across, metric, y_range=SHARES if meaning.is_share else None)
        for (label, runs), look in zip(settings.items(), cycle(LOOKS)):
            panel.lines += _lines(label, runs, metric, look)
        baselines = (curve_of(run, metric, "baseline") for runs in scored for run in runs)
        bins = collected(point for curve in baselines for point in curve.items())
        if points := [np.mean(bins[number], 0) for number in sorted(bins)]:
            x, y = np.array(points).T
            panel.lines.append(Series("baseline", x, y, BASELINE))
        if by_length and is_one_span:
            panel.shaded = (min(spans[0]), max(spans[0]))
        panels.append(panel)
    return panels


def _lines(label: str, runs: Sequence[FinishedRun], metric: str, look: Look) -> Iterator[Series]:
    """Yield the mean over seeds, and a line of its own for a seed that had further tests."""
    curves = {run.config.seed: curve for run in runs if (curve := curve_of(run, metric))}
    if shared := sorted(set.intersection(*map(set, curves.values()))) if curves else []:
        points = np.array([[curve[number] for number in shared] for curve in curves.values()])
        yield Series.over_seeds(label, points[..., 0].mean(0), points[..., 1], look)
    tests = [{test.key for test in run.other_tests if test.changes_length_alone} for run in runs]
    for run, own in zip(runs, tests, strict=True):
        if own - set.intersection(*tests) and (seed := run.config.seed) in curves:
            x, y = np.array(list(curves[seed].values())).T
            yield Series(f"{label}, seed {seed}", x, y, look._replace(dashes="-."))
