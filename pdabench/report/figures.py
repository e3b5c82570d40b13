"""The figures of the report."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdabench.report.comparison import Comparison, headline_metric
from pdabench.report.pairs import Pair, distinguishing
from pdabench.report.plotting import GREY, SIDES, clip_to_accuracies, grid, legend, plot_estimates
from pdabench.runs.finished import FinishedRun
from pdabench.tasks.oracle.config import default_max_length

_MOST_CELLS_WITH_NUMBERS = 80


def overview(comparisons: Sequence[Comparison]) -> Figure:
    labels = [textwrap.fill(f"{c.pair.label}: {c.marked_metric}", 70) for c in comparisons]
    lines = max(label.count("\n") for label in labels) + 1
    figure, ((axes,),) = grid(1, 1, 10, 0.5 + (0.1 + 0.16 * lines) * len(comparisons))
    for row, comparison in enumerate(comparisons):
        for shift, (name, style) in zip((-0.14, 0.14), SIDES.items(), strict=True):
            if side := comparison.side(name):
                look = style | {"linestyle": "none"}
                axes.plot(side.mean, row + shift, label=name, **look)
                if side.margin is not None:
                    axes.hlines(
                        row + shift, side.mean - side.margin, side.mean + side.margin, look["color"]
                    )
        if (baseline := comparison.reference("baseline")) is not None:
            axes.plot(
                baseline, row, "|", color=GREY, markersize=12, markeredgewidth=2, label="baseline"
            )
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(labels) - 0.5, -0.5), xlabel="test accuracy")
    legend(figure)
    return figure


def learning_curves(pair: Pair) -> Figure:
    """A column for each phase, since seeds stop at different epochs. A line is one seed."""
    phases = pair.first.config.phases
    figure, panels = grid(2, len(phases), 3.4, 1.8, sharex="col")
    for index, (upper, lower) in enumerate(panels.T):
        for run in pair.runs:
            if not (rows := [row for row in run.history if row.phase == index]):
                continue
            side = run.config.model.decomposition
            label = side if pair.has_sides else "each seed"
            metric = headline_metric(key.rpartition("/")[2] for key in rows[0].model_extra or {})
            best = [run.result.phases[index].best_epoch] if index < len(run.result.phases) else []
            style = SIDES[side] | {"alpha": 0.75, "markevery": [e for e in best if e < len(rows)]}
            for axes, name in ((upper, "loss"), (lower, metric)):
                values = np.array([row.held_out(name) for row in rows], float)
                axes.plot([row.epoch + 1 for row in rows], values, label=label, **style)
                mark = " †" * (name in run.result.sees_future)
                axes.set_ylabel(
                    f"{run.config.model.select_on} {name}{mark}".replace("_accuracy", "")
                )
        upper.set_title(f"phase {index}: {phases[index]}")
        lower.set_xlabel("epoch")
        lower.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6, min_n_ticks=1))
    legend(figure)
    return figure


def size_families(pairs: Sequence[Pair], size: str) -> list[list[Pair]]:
    """Pairs that differ in `size`, m or k, and in nothing but the defaults that follow from it."""
    families = defaultdict(list)
    for pair in pairs:
        families[pair.first.key("seed", "model.decomposition", *_follows(pair.first, size))].append(
            pair
        )
    return [
        sorted(family, key=lambda pair: getattr(pair.first.config.data, size))
        for family in families.values()
        if len({getattr(pair.first.config.data, size) for pair in family}) == len(family) > 1
    ]


def _follows(run: FinishedRun, size: str) -> list[str]:
    data = run.config.data
    by_default = size == "m" and data.max_length == default_max_length(data.m)
    return [f"data.{size}", *["data.max_length"] * by_default]


def against_size(families: Sequence[Sequence[Pair]], size: str) -> Figure:
    columns = min(3, len(families))
    figure, panels = grid(-(-len(families) // columns), columns, 3.4, 2.5)
    for axes in panels.flat[len(families) :]:
        axes.remove()
    for family, axes in zip(families, panels.flat, strict=False):
        metric = headline_metric(family[0].first.result.test)
        points = {getattr(p.first.config.data, size): Comparison(p, metric) for p in family}
        for name, style in SIDES.items():
            if sides := {x: side for x, c in points.items() if (side := c.side(name))}:
                plot_estimates(axes, sides, name, **style)
        baselines = np.array([c.reference("baseline") for c in points.values()], float)
        axes.plot(list(points), baselines, ":", color=GREY, label="baseline")
        language, backbone = family[0].names
        language = " ".join(word for word in language.split() if not word.startswith(f"{size}="))
        rivals = [f[0].first for f in families if f[0].names == family[0].names]
        title = ", ".join(
            filter(None, [language, backbone, distinguishing(family[0].first, rivals)])
        )
        axes.set(title=textwrap.fill(title, 44), xlabel=size, xticks=list(points))
        axes.set_ylabel(points[min(points)].marked_metric)
        clip_to_accuracies(axes)
    legend(figure)
    return figure


def heat_maps(pair: Pair) -> Figure | None:
    tables = {name: _slot_by_depth(runs) for name, runs in pair.sides.items() if runs}
    if not all(table.size for table in tables.values()):
        return None
    figure, (panels,) = grid(1, len(tables), 4.2, 2.4)
    lowest = min(0.9, *(np.nanmin(table) for table in tables.values()))
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        image = axes.imshow(table, "cividis", vmin=lowest, vmax=1, origin="lower", aspect="auto")
        axes.set(title=name, xlabel="depth of the stack", ylabel="slot, from the bottom")
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for (slot, depth), value in (
            np.ndenumerate(table) if table.size <= _MOST_CELLS_WITH_NUMBERS else ()
        ):
            if not np.isnan(value):
                colour = "black" if value > (1 + lowest) / 2 else "white"
                axes.text(
                    depth, slot, f"{value:.3f}", ha="center", va="center", size=7, color=colour
                )
    figure.colorbar(image, ax=panels, label="test accuracy")
    return figure


def _slot_by_depth(runs: Sequence[FinishedRun]) -> np.ndarray:
    """The mean over the runs that have each cell."""
    tables = [run.result.breakdown.get("test", {}).get("by_slot_and_depth", {}) for run in runs]
    slots = max(map(len, tables))
    means = np.full((slots, slots + 1), np.nan)
    for slot, depth in np.ndindex(means.shape):
        cells = (table.get(str(slot), {}).get(str(depth)) for table in tables)
        if values := [cell for cell in cells if cell is not None]:
            means[slot, depth] = np.mean(values)
    return means
