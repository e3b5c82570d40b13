"""A chart as plain data. The page draws it to fit the screen, and its PDF to fit a paper."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from pdabench.analysis.statistics import Estimate, Interval

# From Okabe and Ito's palette, safe for colour-blind readers. Shapes and dashes differ too.
BLUE, ORANGE, GREEN, PINK, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9"
BLACK, GREY = "#000000", "#666666"
SHARES = (-0.02, 1.04)
"""The range of every axis that runs from 0 to 1."""


class Look(NamedTuple):
    """How a line or a dot is drawn."""

    colour: str
    dashes: str = "-"
    """The line style as matplotlib writes it, or empty for no line."""
    marker: str = "o"
    weight: Literal["usual", "bold", "faint"] = "usual"


BASELINE = Look(GREY, ":", "|")
SIDES = {"forced": Look(BLUE), "latent": Look(ORANGE, "--", "s")}


@dataclass
class Series:
    """One line of a plot."""

    label: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float | None] | np.ndarray
    look: Look
    marked: Sequence[int] = ()
    """The indices of the points that get a marker."""
    bars: Sequence[Interval | None] = ()
    """The ends of each point's error bar."""
    band: tuple[np.ndarray, np.ndarray] | None = None
    detail: str = ""
    """What tells it from other lines with its label, such as the seed. It is shown on hover."""
    is_stepped: bool = False

    @classmethod
    def of_estimates(
        cls, label: str, points: Sequence[tuple[float, Estimate]], look: Look
    ) -> "Series":
        """Return a line through the means, each with a marker and an error bar."""
        x, means = [x for x, _ in points], [point.mean for _, point in points]
        return cls(label, x, means, look, range(len(x)), [point.interval for _, point in points])

    @classmethod
    def over_seeds(cls, label: str, x: np.ndarray, by_seed: np.ndarray, look: Look) -> "Series":
        """Return the mean of `by_seed`, which is (seeds, points), in a band of its range."""
        band = (by_seed.min(0), by_seed.max(0)) if len(by_seed) > 1 else None
        return cls(label, x, by_seed.mean(0), look, [0] if len(x) == 1 else [], band=band)


@dataclass
class Lines:
    """A panel of lines over one axis."""

    title: str
    x_label: str
    y_label: str
    lines: list[Series] = field(default_factory=list)
    y_range: tuple[float, float] | None = None
    shaded: tuple[float, float] | None = None
    x_ticks: dict[float, str] = field(default_factory=dict)
    is_logarithmic: bool = False
    note: str = ""


class Dot(NamedTuple):
    label: str
    row: int
    value: Estimate
    look: Look


@dataclass
class Dots:
    """A panel with a row for each name, of means with their error bars."""

    names: Sequence[str]
    x_label: str
    dots: Sequence[Dot]
    x_range: tuple[float, float] | None = None
    title: str = ""

    def shift(self, dot: Dot) -> float:
        """Return how far a dot is moved off its row, so that equal ones do not hide each other."""
        labels = [d.label for d in self.dots if d.row == dot.row and d.look != BASELINE]
        is_apart = dot.label in labels
        return 0.24 * (labels.index(dot.label) - (len(labels) - 1) / 2) if is_apart else 0


@dataclass
class Heatmap:
    """A panel that shows a matrix in colours."""

    title: str
    values: np.ndarray
    x_label: str = ""
    y_label: str = ""
    scale_label: str = ""
    """Without a label, the matrix is a picture in grey from 0 to 1, with its first row on top."""
    lowest: float = 0

    @property
    def shows_numbers(self) -> bool:
        return bool(self.scale_label) and self.values.shape[1] <= 7


Panel = Lines | Dots | Heatmap


@dataclass
class Chart:
    name: str
    """The name of its PDF. A chart with no name cannot be saved."""
    title: str
    panels: Sequence[Panel]
    columns: int = 3
    """The most panels side by side."""
    carries_its_pdf: bool = True
    """Whether the page holds its PDF. If not, only `--export` draws it."""
    caption: str = ""
    """What its PDF says under it, so that it stands alone."""
    kind = "chart"

    @property
    def legend(self) -> dict[str, Look]:
        """The look of each label, with the baseline last."""
        entries: dict[str, Look] = {}
        for panel in self.panels:
            if isinstance(panel, Lines):
                entries |= {line.label: line.look for line in panel.lines if len(line.x)}
            elif isinstance(panel, Dots):
                entries |= {dot.label: dot.look._replace(dashes="") for dot in panel.dots}
        return dict(sorted(entries.items(), key=lambda entry: entry[0] == "baseline"))
