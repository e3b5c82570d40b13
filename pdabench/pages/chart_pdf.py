"""Draws a chart with matplotlib, at the width of a paper's text or of one of its columns."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pdabench.pages.chart import BASELINE, GREY, Chart, Dots, Heatmap, Lines, Look, Panel

TEXT_WIDTH, COLUMN_WIDTH = 6.5, 3.25
"""In inches."""
_TALLEST = 7.5
_CHARACTERS_AN_INCH = 14
_LINE_HEIGHT = 0.15

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eaeaea",
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,
    "svg.hashsalt": "pdabench",
    # Labels hold users' text, in which $ is a dollar sign.
    "text.parse_math": False,
}


def styled() -> Any:
    return matplotlib.rc_context(STYLE)


def rendered(figure: Figure, suffix: str) -> bytes:
    content = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(suffix)
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(content, format=suffix, dpi=130, metadata=undated)
    return content.getvalue()


def chart_pdf(chart: Chart) -> bytes:
    with styled():
        return rendered(figure_of(chart), "pdf")


def figure_of(chart: Chart) -> Figure:
    columns = min(chart.columns, len(chart.panels))
    rows, first = -(-len(chart.panels) // columns), chart.panels[0]
    entries = chart.legend
    longest = max(map(len, entries), default=0)
    is_narrow = isinstance(first, Lines) and len(chart.panels) == 1 and longest < 30
    width = COLUMN_WIDTH if is_narrow else TEXT_WIDTH
    title = _wrapped(chart.title, width)
    across = max(1, min(len(entries), int(width * _CHARACTERS_AN_INCH / (longest + 5))))
    labels = [_wrapped(label, width - 0.6) for label in entries]
    lines = title.count("\n") + 1 + -(-len(entries) // across) + "".join(labels).count("\n")
    height = rows * _height_of(first, rows) + _LINE_HEIGHT * (lines + 1)
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(title, fontsize="medium", fontweight="bold")
    for number, panel in enumerate(chart.panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set_title(_wrapped(panel.title, width / columns - 0.3))
        match panel:
            case Lines():
                _draw_lines(axes, panel)
            case Dots():
                _draw_dots(axes, panel)
            case Heatmap():
                _draw_image(axes, panel)
    if isinstance(first, Heatmap) and first.scale_label:
        figure.colorbar(figure.axes[0].images[0], ax=figure.axes, label=first.scale_label)
    if entries:
        handles = [Line2D([], [], **_style(look, look != BASELINE)) for look in entries.values()]
        figure.legend(handles, labels, loc="outside lower center", ncols=across)
    return figure


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches * _CHARACTERS_AN_INCH), max_lines=4)


def _height_of(panel: Panel, rows: int) -> float:
    if isinstance(panel, Dots):
        lines = max(_wrapped(name, 3).count("\n") + 1 for name in panel.names)
        return 0.5 + len(panel.names) * (0.08 + 0.13 * lines)
    return max(1.4, min(2, _TALLEST / rows))


def _style(look: Look, is_marked: bool = True) -> dict[str, Any]:
    marker = look.marker if is_marked else ""
    return {"color": look.colour, "linestyle": look.dashes or "none", "marker": marker}


def _draw_lines(axes: Axes, panel: Lines) -> None:
    for line in panel.lines:
        x, y, colour = np.array(line.x, float), np.array(line.y, float), line.look.colour
        axes.plot(x, y, markevery=list(line.marked), **_style(line.look))
        if line.margins:
            margins = np.array(line.margins, float)
            axes.vlines(x, y - margins, y + margins, colour, linewidth=1, alpha=0.6)
        if line.band:
            axes.fill_between(x, *line.band, color=colour, alpha=0.15, linewidth=0)
    if panel.shaded:
        axes.axvspan(*panel.shaded, color=GREY, alpha=0.12, linewidth=0)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label, ylim=panel.y_range)
    if panel.is_logarithmic:
        axes.set_xscale("log")
        axes.minorticks_off()
    if panel.x_ticks:
        axes.set_xticks(list(panel.x_ticks), list(panel.x_ticks.values()))
        if sum(map(len, panel.x_ticks.values())) > 16:
            for label in axes.get_xticklabels():
                label.set(rotation=60, horizontalalignment="right", rotation_mode="anchor")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=4, min_n_ticks=1))
    if panel.note:
        axes.text(0.98, 0.02, panel.note, ha="right", va="bottom", transform=axes.transAxes)


def _draw_dots(axes: Axes, panel: Dots) -> None:
    for dot in panel.dots:
        (mean, margin, _), y = dot.value, dot.row + panel.shift(dot)
        size: dict[str, Any] = (
            {"markersize": 10, "markeredgewidth": 2} if dot.look == BASELINE else {}
        )
        axes.plot(mean, y, **_style(dot.look), **size)
        if margin:
            axes.plot([mean - margin, mean + margin], [y, y], color=dot.look.colour)
    axes.set_yticks(range(len(panel.names)), [_wrapped(name, 3) for name in panel.names])
    axes.set(xlim=panel.x_range, ylim=(len(panel.names) - 0.5, -0.5), xlabel=panel.x_label)


def _draw_image(axes: Axes, panel: Heatmap) -> None:
    axes.imshow(
        panel.values,
        "cividis" if panel.scale_label else "gray",
        vmin=panel.lowest,
        vmax=1,
        origin="lower" if panel.scale_label else "upper",
        aspect="auto" if panel.x_label else "equal",
        interpolation="nearest",
    )
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    axes.grid(False)
    for axis, label in ((axes.xaxis, panel.x_label), (axes.yaxis, panel.y_label)):
        if label:
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        else:
            axis.set_ticks([])
    for (row, column), value in np.ndenumerate(panel.values) if panel.shows_numbers else ():
        if not np.isnan(value):
            colour = "black" if value > (1 + panel.lowest) / 2 else "white"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
