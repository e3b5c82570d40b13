"""The report's curves over length, from each run's test split and its tests on other lengths."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from pdabench.report.comparison import Comparison, headline_metric
from pdabench.report.page import Picture, Section, Table
from pdabench.report.pairs import Pair
from pdabench.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, SKY, grid, legend
from pdabench.report.statistics import by_key, mean_text
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import Retest

Curve = dict[int, np.ndarray]
"""For each bin, its mean length and score."""

_FEWEST_CLOSINGS = 20
LOOKS = [
    {"color": colour, "linestyle": dashes}
    for dashes in ("-", "--")
    for colour in (BLUE, ORANGE, GREEN, PINK, SKY, "black")
]


def length_section(pairs: Sequence[Pair]) -> Section:
    section = Section(
        "Scores against length",
        [
            "Thick lines are means and thin ones seeds, with neighbouring lengths pooled. The "
            "lengths of training are shaded. To add longer strings: "
            "pdabench test RUN --data.min_length 200 --data.max_length 400"
        ],
    )
    sides = [(pair, side) for pair in pairs for side, runs in pair.sides.items() if runs]
    for data, same in by_key([((pair.names[0], (pair, side)) for pair, side in sides)]).items():
        for first in range(0, len(same), len(LOOKS)):
            if (figure := length_figure(same[first : first + len(LOOKS)])) is not None:
                number = len(section.blocks)
                picture = Picture.of(figure, f"lengths_{number}", f"Scores by length on {data}")
                section.blocks.append(Section(data, [picture], folded=True, open=number == 1))
    if rows := list(_other_test_rows(pairs)):
        columns = ["setting", "other data", "metric", "notes", "test", "baseline", "seeds"]
        if not any(row[3] for row in rows):
            columns, *rows = ([*row[:3], *row[4:]] for row in (columns, *rows))
        table = Table("other_tests", columns, rows, columns.index("test"))
        section.blocks.append(Section("Tests on other data", [table], folded=True))
    return section


def _metrics_of(run: FinishedRun) -> list[str]:
    scores = run.result.test
    if not run.config.definition.has_language:
        systems = by_key([((phase, name) for name, phase in run.result.from_phase.items())])
        return [name for names in systems.values() for name in names[: 1 + (len(systems) == 1)]]
    names = (headline_metric(scores), "close_accuracy", "closing_memory")
    return [name for name in dict.fromkeys(names) if name in scores]


def _other_test_rows(pairs: Sequence[Pair]) -> Iterator[list[str]]:
    for pair in pairs:
        for side, runs in pair.sides.items():
            label = pair.side_label(side)
            tests = by_key(((test.key, test) for test in run.other_tests) for run in runs)
            for same in sorted(tests.values(), key=lambda same: same[0].label):
                data, notes = same[0].label, _own_notes(same, runs)
                for name in (*_metrics_of(pair.first), "excess_cross_entropy"):
                    if name in same[0].test:
                        ours, baselines = [t.test for t in same], [t.baseline for t in same]
                        cells = [mean_text(ours, name), mean_text(baselines, name), str(len(same))]
                        yield [label, data, Comparison(pair, name).marked_metric, notes, *cells]


def _own_notes(tests: Sequence[Retest], runs: Sequence[FinishedRun]) -> str:
    """Those that the runs' own tests do not have."""
    known = {note for run in runs for note in run.result.notes.values()}
    notes = {key: text for test in tests for key, text in test.notes.items() if text not in known}
    return " ".join(notes.values())


def length_figure(sides: Sequence[tuple[Pair, str]]) -> Figure | None:
    """Settings on the same data, side by side. Each is a pair and one of its decompositions."""
    runs = [pair.sides[side] for pair, side in sides]
    names = dict.fromkeys(name for own in runs for name in _metrics_of(own[0]))
    metrics = [name for name in names if any(len(curve_of(own[0], name)) > 1 for own in runs)]
    if not metrics:
        return None
    figure, (panels,) = grid(1, len(metrics), max(3.5, 7 / len(metrics)), 2.3 + 0.06 * len(sides))
    spans = [list(map(int, own[0].result.data.get("train", {}).get("lengths", ()))) for own in runs]
    for axes, metric in zip(panels, metrics, strict=True):
        for (pair, side), own, look in zip(sides, runs, cycle(LOOKS)):
            lines = [line for run in own if (line := curve_of(run, metric))]
            for line in lines if len(lines) > 1 else ():
                axes.plot(*np.array(list(line.values())).T, linewidth=0.5, alpha=0.45, **look)
            means = _mean_curve(lines)
            label = pair.side_label(side).removeprefix(f"{pair.names[0]}, ")
            label += " †" * bool(pair.first.result.sees_future)
            axes.plot(*means.T, label=label, linewidth=1.8, **look)
        scored = next(own for own in runs if curve_of(own[0], metric))
        baselines = _mean_curve([curve_of(run, metric, "baseline") for run in scored])
        axes.plot(*baselines.T, ":", color=GREY, label="baseline" if len(baselines) else None)
        by_length = metric != "closing_memory"
        if by_length and all(span and max(span) == max(spans[0]) for span in spans):
            axes.axvspan(min(spans[0]), max(spans[0]), color=GREY, alpha=0.12, linewidth=0)
        across = "length" if by_length else "distance, in strings of all lengths"
        axes.set(xlabel=across, ylabel=metric)
    legend(figure)
    return figure


def _mean_curve(lines: Sequence[Curve]) -> np.ndarray:
    """Only where every seed has a point, so that the mean is always over the same runs."""
    bins = sorted(by_key(line.items() for line in lines).items())
    return np.array([np.mean(ps, 0) for _, ps in bins if len(ps) == len(lines)]).reshape(-1, 2)


def curve_of(run: FinishedRun, metric: str, of: str = "test") -> Curve:
    """Points from the run's own test split and its tests at other lengths, pooled in bins."""
    grouping = "by_distance" if metric == "closing_memory" else "by_length"
    counted = {"closing_memory": "closings", "classification_accuracy": "strings"}
    points = []
    others = (test.breakdown for test in run.other_tests if test.changes_length_alone)
    for breakdown in (run.result.breakdown, *others):
        table = breakdown.get(of, {}).get(grouping, {})
        counts = table.get(counted.get(metric, "entries"), {})
        points += [(int(x), y, counts.get(x, 1)) for x, y in table.get(metric, {}).items()]
    # Bins widen with the length, since long strings are spread thinly.
    bins = by_key([((int(np.log(point[0] + 8) * 12), point) for point in sorted(points))])
    tables = {number: np.array(rows) for number, rows in bins.items()}
    fewest = _FEWEST_CLOSINGS if metric == "closing_memory" else 0
    return {
        n: np.average(t[:, :2], 0, t[:, 2]) for n, t in tables.items() if t[:, 2].sum() >= fewest
    }
