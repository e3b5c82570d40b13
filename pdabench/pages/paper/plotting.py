"""What the paper's figures share. They have fixed layouts, and so use matplotlib directly."""

import textwrap
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdabench.analysis.statistics import Estimate
from pdabench.pages import chart
from pdabench.pages.chart import GREY

SIDES: dict[str, dict[str, Any]] = {
    side: {"color": look.colour, "marker": look.marker, "linestyle": look.dashes}
    for side, look in chart.SIDES.items()
}


def grid(
    rows: int, columns: int, width: float = 2.9, height: float = 2.2, **options: Any
) -> tuple[Figure, Any]:
    """Return a figure and its (rows, columns) axes, each of this size in inches."""
    figure = Figure((max(4.5, columns * width), rows * height + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def legend(figure: Figure) -> None:
    """Give the figure one legend for all its axes."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    columns = max(
        1,
        min(
            len(entries),
            int(figure.get_figwidth() / 0.075 / (max(map(len, entries), default=0) + 8)),
        ),
    )
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)


def footnote(figure: Figure, text: str) -> None:
    lines = textwrap.wrap(text, int(figure.get_figwidth() * 17))
    figure.set_figheight(figure.get_figheight() + 0.14 * len(lines))
    figure.supxlabel("\n".join(lines), fontsize=7.5, color=GREY)


def plot_estimates(axes: Axes, points: Mapping[Any, Estimate], label: str, **style: Any) -> None:
    """Draw a line through the means, each with its error bar."""
    means = [point.mean for point in points.values()]
    axes.plot(list(points), means, label=label, **style)
    for x, point in points.items():
        if point.interval:
            axes.vlines(x, *point.interval, style["color"], linewidth=1, alpha=0.6)


def clip_to_accuracies(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, -0.02), min(high, 1 + 0.04 * (1 - max(low, 0))))


BACKBONE_NAMES = {
    "lstm": "LSTM",
    "transformer_decoder": "decoder",
    "transformer_encoder": "encoder",
}
"""The names that the paper gives its backbones."""
