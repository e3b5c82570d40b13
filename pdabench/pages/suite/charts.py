"""The charts of a comparison: a panel for each language, and a line for each row."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pdabench.analysis.cells import Cell
from pdabench.grouping import grouped_by
from pdabench.pages.chart import BASELINE, SHARES, Chart, Lines, Look, Series
from pdabench.pages.suite import captions

Draw = Callable[[Lines, Cell, Look], None]


def suite_charts(cells: Sequence[Cell], looks: Mapping[str, Look]) -> list[Chart]:
    limit, target = captions.limit_in_words(cells), captions.targets_in_words(cells)
    seeds, metrics = captions.seeds_in_words(cells), captions.metrics_in_words(cells)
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
            "Test scores over length",
            _over_length,
            f"The mean over {seeds}, trained for up to {limit}. A band is their range. The "
            "lengths of training are shaded, and beyond them only later positions count.",
        ),
        (
            "training",
            "Validation scores over training",
            _over_steps,
            f"The median over {seeds}, each held at its last score once it has ended. The "
            f"limit is {limit}, after which the rate decays.",
        ),
        (
            "search",
            "Validation scores over learning rates",
            _over_rates,
            f"The search's own seed at the picked depth, within {limit}. A marker shows the picked "
            "rate. A rate that diverged is left out.",
        ),
    ]
    changes = captions.changes_in_words(cells)
    return [
        Chart(
            f"compare_{name}",
            title,
            _panels(cells, draw, looks),
            caption=f"{about} {changes}".strip(),
        )
        for name, title, draw, about in charts
    ]


def _panels(cells: Sequence[Cell], draw: Draw, looks: Mapping[str, Look]) -> list[Lines]:
    panels = []
    for language, own in grouped_by(cells, lambda cell: cell.language).items():
        panel = Lines(
            language, "", own[0].metric, y_range=SHARES if own[0].meaning.is_share else None
        )
        for cell in own:
            draw(panel, cell, looks[cell.label])
        panels.append(panel)
    return panels


def _solved(panel: Lines, cell: Cell, look: Look) -> None:
    panel.x_label, panel.y_label, panel.y_range = "step", "share of seeds solved", SHARES
    reached = sorted(seed.steps for seed in cell.seeds if seed.steps)
    steps = sorted({0, *reached, max([cell.step_limit or 0, *reached])})
    shares = np.searchsorted(reached, steps, side="right") / len(cell.seeds)
    panel.lines.append(Series(cell.label, steps, shares, look, is_stepped=True))


def _over_length(panel: Lines, cell: Cell, look: Look) -> None:
    panel.x_label = "length"
    curves = [seed.by_length for seed in cell.seeds if not seed.has_diverged]
    if not curves or not (bins := sorted(set.intersection(*map(set, curves)))):
        return
    points = np.array([[curve[n] for n in bins] for curve in curves])
    x, _, baseline = points.mean(0).T
    if not panel.lines:
        panel.lines.append(Series("baseline", x, baseline, BASELINE))
        panel.shaded = cell.lengths["same"]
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
