"""The page of a comparison: the verdicts, the table, and the curves behind them."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from pdabench.compare import convergence, verdicts
from pdabench.compare.cells import Cell
from pdabench.compare.suite import Suite
from pdabench.compare.table import NOT_CONVERGED, answers_of, by_language, notes_of, table_of
from pdabench.report.lengths import LOOKS
from pdabench.report.page import Page, Picture, Section
from pdabench.report.plotting import GREY, grid, legend, styled

_COLUMNS = 3
_TEXT_WIDTH = 6.5
"""Of a paper, in inches."""

Draw = Callable[[Axes, Cell, dict[str, Any]], None]


def page_of(suite: Suite, cells: Sequence[Cell], changes: str) -> Page:
    """`changes` says which of the suite's settings the user replaced."""
    page = Page(f"Backbones on the suite {suite.name}, at the scale {suite.scale}")
    page.blocks += filter(None, [suite.description, changes])
    page.blocks += [
        Section("Who is ahead", [*answers_of(cells)]),
        Section("Scores", [table_of(cells)]),
    ]
    if notes := notes_of(cells):
        page.blocks.append(Section("Notes", [*notes]))
    if drawn := [cell for cell in cells if cell.seeds]:
        for title, name, text, draw in _FIGURES:
            with styled():
                picture = Picture.of(_panels(drawn, draw), f"compare_{name}", title)
            page.blocks.append(Section(title, [text, picture]))
    search = (
        "On each language, all backbones have the same strings, budget of parameters and recipe. "
        "The first seed tries the same learning rates, and more while the best lies at an edge. "
        "Its validation score picks the rate for the other seeds."
    )
    page.blocks.append(Section("Method", [search, convergence.RULE, verdicts.RULE]))
    return page


def _panels(cells: Sequence[Cell], draw: Draw) -> Figure:
    languages = by_language(cells)
    looks = dict(zip(dict.fromkeys(cell.backbone for cell in cells), cycle(LOOKS)))
    columns = min(_COLUMNS, len(languages))
    figure, panels = grid(-(-len(languages) // columns), columns, _TEXT_WIDTH / columns, 2.1)
    for axes in panels.flat[len(languages) :]:
        axes.remove()
    for (language, own), axes in zip(languages.items(), panels.flat, strict=False):
        for cell in own:
            draw(axes, cell, looks[cell.backbone] | {"label": cell.backbone})
        axes.set(title=language, ylabel=own[0].metric, ylim=(-0.02, 1.04))
        if unsettled := [cell.backbone for cell in own if not cell.converged]:
            text = "\n".join(f"{NOT_CONVERGED} {name}" for name in unsettled)
            axes.text(0.98, 0.02, text, ha="right", va="bottom", size=7, transform=axes.transAxes)
    legend(figure)
    return figure


def _over_length(axes: Axes, cell: Cell, look: dict[str, Any]) -> None:
    bins = sorted(set.intersection(*(set(seed.by_length) for seed in cell.seeds)))
    points = np.array([[seed.by_length[n] for n in bins] for seed in cell.seeds])
    points = points.reshape(len(cell.seeds), -1, 3)
    (lengths, scores, baseline), by_seed = points.mean(0).T, points[..., 1]
    if not axes.lines:
        axes.plot(lengths, baseline, ":", color=GREY, label="baseline")
        axes.axvspan(*cell.lengths["same"], color=GREY, alpha=0.12, linewidth=0)
    axes.plot(lengths, scores, **look)
    spread = (by_seed.min(0), by_seed.max(0))
    axes.fill_between(lengths, *spread, color=look["color"], alpha=0.15, linewidth=0)
    axes.set_xlabel("length")


def _over_steps(axes: Axes, cell: Cell, look: dict[str, Any]) -> None:
    for seed in cell.seeds:
        axes.plot(*np.array(seed.by_step).T, linewidth=0.9, marker=".", markersize=2, **look)
    axes.set_xlabel("step")


def _over_rates(axes: Axes, cell: Cell, look: dict[str, Any]) -> None:
    rates = [searched.lr for searched in cell.search]
    scores = np.array([searched.val for searched in cell.search], float)
    axes.plot(rates, scores, marker="o", markevery=[rate == cell.lr for rate in rates], **look)
    axes.set(xlabel="learning rate", xscale="log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.tick_params(axis="x", labelsize=7, labelrotation=45)
    # The usual labels of a logarithmic axis are formulas, which the style switches off.
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)


_FIGURES: list[tuple[str, str, str, Draw]] = [
    (
        "Test scores over length",
        "lengths",
        "A line is the mean over seeds, and its band their range. The lengths of training are "
        f"shaded. {NOT_CONVERGED} names those that have not converged.",
        _over_length,
    ),
    ("Validation scores over training", "training", "A line is one seed.", _over_steps),
    (
        "Validation scores over learning rates",
        "search",
        "A dot marks the rate that was picked. A rate that diverged is left out.",
        _over_rates,
    ),
]
