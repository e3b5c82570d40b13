"""The charts of a comparison: a panel for each language, and a line for each row."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from pdabench.analysis.cells import Cell
from pdabench.analysis.lengths import are_of_one_length, bin_of
from pdabench.analysis.variants import variant_text
from pdabench.pages.chart import BASELINE, SHARES, Chart, Lines, Look, Series
from pdabench.pages.suite import captions
from pdabench.util.grouping import collected, grouped_by

Draw = Callable[[Lines, Cell, Look], None]

# Rows that differ in such a setting have other baselines, and may have other axes.
_OF_THE_TEST = ("data.", "long.", "metric")


def suite_charts(cells: Sequence[Cell], looks: Mapping[str, Look]) -> list[Chart]:
    limit, target = captions.limit_in_words(cells), captions.targets_in_words(cells)
    seeds, metrics = captions.seeds_in_words(cells), captions.metrics_in_words(cells)
    means = (
        f"The mean over {seeds}, {captions.training_in_words(cells)}. A band is their range, and "
        "neighbouring points are pooled."
    )
    # The two tests score different quantities, so one line through both would show a false step.
    charts: list[tuple[str, str, Draw, str]] = [
        (
            "solved",
            "Seeds solved against steps",
            _solved,
            f"The share of {seeds} whose validation {metrics} has reached {target}. The limit is "
            f"{limit}.",
        ),
        (
            "lengths",
            "Test scores over length, on longer strings",
            partial(_over_length, "long"),
            " ".join([means, *_longer_points([c for c in cells if c.scores("long")])]),
        ),
        (
            "lengths_same",
            "Test scores over length, in distribution",
            partial(_over_length, "same"),
            f"{means} A point is the score on whole strings of that length.",
        ),
        (
            "training",
            "Validation scores over training",
            _over_steps,
            f"The median over {seeds}, without any that diverged, and their range. Each is held "
            f"at its last score once it has ended. They were {captions.training_in_words(cells)}.",
        ),
        (
            "search",
            "Validation scores over learning rates",
            _over_rates,
            "The search's own seed at the picked depth. A marker shows the picked rate. A rate "
            "that diverged is left out.",
        ),
    ]
    changes = captions.changes_in_words(cells)
    return [
        Chart(f"compare_{name}", title, panels, caption=f"{about} {changes}".strip())
        for name, title, draw, about in charts
        if (panels := _panels(cells, draw, looks))
    ]


def _longer_points(cells: Sequence[Cell]) -> list[str]:
    """Say what a point on longer strings is. The kind depends on the metric and on the strings."""

    def point_of(cell: Cell) -> str:
        if cell.metric in captions.OF_WHOLE_STRINGS:
            return "on whole strings of that length"
        if _is_by_position(cell):
            return "at that position"
        return "at the positions past the length of training, in strings of that length"

    return [f"A point is the score {captions.with_exceptions(cells, point_of)}."] if cells else []


def _is_by_position(cell: Cell) -> bool:
    return cell.metric not in captions.OF_WHOLE_STRINGS and are_of_one_length(cell.lengths["long"])


def _panels(cells: Sequence[Cell], draw: Draw, looks: Mapping[str, Look]) -> list[Lines]:
    def test_of(cell: Cell) -> str:
        return variant_text(
            cell.changed, sorted(k for k in cell.changed if k.startswith(_OF_THE_TEST))
        )

    panels = []
    for language, rows in grouped_by(cells, lambda cell: cell.language).items():
        # Rows with equal conditions have one test, whether a call or a suite file gave it.
        settings = {cell.conditions: test_of(cell) for cell in reversed(rows)}
        tests = collected((settings[cell.conditions], cell) for cell in rows)
        for test, alike in tests.items():
            title = f"{language}, {test}" if test and len(tests) > 1 else language
            y_range = SHARES if alike[0].meaning.is_share else None
            panel = Lines(title, "", alike[0].metric, y_range=y_range)
            for cell in alike:
                draw(panel, cell, looks[cell.label])
            panels.append(panel)
    return [panel for panel in panels if panel.lines]


def _solved(panel: Lines, cell: Cell, look: Look) -> None:
    panel.x_label, panel.y_label, panel.y_range = "step", "share of seeds solved", SHARES
    reached = sorted(seed.steps for seed in cell.seeds if seed.steps)
    steps = sorted({0, *reached, max([cell.step_limit or 0, *reached])})
    shares = np.searchsorted(reached, steps, side="right") / len(cell.seeds)
    panel.lines.append(Series(cell.label, steps, shares, look, is_stepped=True))


def _over_length(test: str, panel: Lines, cell: Cell, look: Look) -> None:
    curves = [seed.by_length for seed in cell.seeds if not seed.has_diverged]
    if not curves or not cell.scores(test):
        return
    panel.x_label = "position" if test == "long" and _is_by_position(cell) else "length"
    # A stored curve pools both tests in the bin where they meet, so that bin belongs to neither.
    longest, shared = cell.lengths["same"][1], sorted(set.intersection(*map(set, curves)))
    places = {n: bin_of(round(curves[0][n][0])) for n in shared}
    if test == "long":
        bins = [n for n in shared if places[n] > bin_of(longest)]
    else:
        bins = [n for n in shared if places[n] < bin_of(longest + 1) or "long" not in cell.lengths]
    if not bins:
        return
    points = np.array([[curve[n] for n in bins] for curve in curves])
    x, _, baseline = points.mean(0).T
    if not panel.lines:
        panel.lines.append(Series("baseline", x, baseline, BASELINE))
    # As in the table, a seed that diverged counts at the baseline.
    scores = np.vstack([points[..., 1], *[baseline] * (len(cell.seeds) - len(curves))])
    panel.lines.append(Series.over_seeds(cell.label, x, scores, look))


def _over_steps(panel: Lines, cell: Cell, look: Look) -> None:
    panel.x_label = "step"
    if curves := [np.array(seed.by_step).T for seed in cell.seeds if seed.by_step]:
        steps = max(curves, key=lambda curve: curve[0, -1])[0]
        scores = np.array([np.interp(steps, *curve) for curve in curves])
        line = Series.over_seeds(cell.label, steps, scores, look)
        line.y = np.median(scores, axis=0)
        panel.lines.append(line)


def _over_rates(panel: Lines, cell: Cell, look: Look) -> None:
    searched = [run for run in cell.search if run.layers == cell.layers]
    rates = [run.lr for run in searched]
    picked = [number for number, rate in enumerate(rates) if rate == cell.lr]
    panel.lines.append(Series(cell.label, rates, [run.val for run in searched], look, picked))
    panel.x_label, panel.is_logarithmic = "learning rate", True
    panel.x_ticks |= {rate: f"{rate:g}" for rate in rates}
