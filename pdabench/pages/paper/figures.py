"""The paper's tables and figures. They have fixed layouts, and so use matplotlib directly."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdabench.analysis.model_scores import ModelScores, scores_at_best_rate
from pdabench.analysis.settings import DECOMPOSITIONS
from pdabench.analysis.statistics import Estimate, paired_difference
from pdabench.config.identity import data_label
from pdabench.pages import chart
from pdabench.pages.chart import BLUE, GREEN, GREY, ORANGE
from pdabench.pages.sentences import marked, with_dagger
from pdabench.pages.table import Table
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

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
    widest = max(map(len, entries), default=0)
    fitting = int(figure.get_figwidth() / 0.075 / (widest + 8))
    columns = max(1, min(len(entries), fitting))
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)


def footnote(figure: Figure, text: str) -> None:
    """Print a text under a figure, which grows to hold it."""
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
    """Keep the y axis from reaching far past 0 and 1."""
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, -0.02), min(high, 1 + 0.04 * (1 - max(low, 0))))


BACKBONE_NAMES = {
    "lstm": "LSTM",
    "transformer_decoder": "decoder",
    "transformer_encoder": "encoder",
}
"""The names that the paper gives its backbones."""


_LOOKS = {
    "lstm": (BLUE, "o"),
    "transformer_decoder": (ORANGE, "s"),
    "transformer_encoder": (GREEN, "^"),
}


class Side(NamedTuple):
    """The runs that one line of a plot takes, and when it reads their recognition."""

    decomposition: str | None = None
    before_oracle_training: bool = True

    def scores(self, runs: Sequence[FinishedRun], metric: str) -> ModelScores | None:
        side_runs = [
            run for run in runs if self.decomposition in (None, run.config.model.decomposition)
        ]
        first_phase = self.before_oracle_training and metric == "classification_accuracy"
        return scores_at_best_rate(side_runs, metric, first_phase)


FORCED_ALONE = {"forced": Side("forced")}
FORCED_AND_LATENT = FORCED_ALONE | {"latent": Side("latent")}
BEFORE_AND_AFTER = {"before oracle training": Side(), "after": Side(before_oracle_training=False)}


@dataclass(frozen=True)
class MetricGrid:
    """Draws a row of plots for each metric. The first side is solid, and the second dotted."""

    metrics: Sequence[str]
    sides: dict[str, Side]
    variant: Callable[[FinishedRun], str] = lambda run: ""
    """Names what else differs between the runs. Each variant gets columns of its own."""

    def __call__(self, runs: Sequence[FinishedRun]) -> tuple[Figure, Table]:
        metrics = [
            metric for metric in self.metrics if any(metric in run.result.test for run in runs)
        ]
        columns = grouped_by(runs, lambda run: (_without_depth(run), self.variant(run)))
        across = min(len(columns), 7 if len(columns) == 7 else 4)
        bands = -(-len(columns) // across)
        figure, panels = grid(bands * len(metrics), across, 2.7, 1.9 if len(metrics) > 1 else 2.9)
        for number, (title, column) in enumerate(columns.items()):
            band, place = divmod(number, across)
            for row, metric in enumerate(metrics):
                axes = panels[band * len(metrics) + row, place]
                self._draw(axes, column, metric)
                axes.set_title(", ".join(filter(None, title)) if row == 0 else "")
        for axes in panels.flat:
            if not axes.lines:
                axes.axis("off")
        legend(figure)
        return figure, self._table(runs, metrics)

    def _scores(self, runs: Sequence[FinishedRun], metric: str) -> dict[str, ModelScores | None]:
        return {name: side.scores(runs, metric) for name, side in self.sides.items()}

    def _draw(self, axes: Axes, runs: Sequence[FinishedRun], metric: str) -> None:
        """Plot one metric against m, with a line for each backbone and side."""
        depths = sorted({run.config.data.bound or 0 for run in runs})
        backbones = grouped_by(runs, lambda run: run.config.model.backbone)
        baselines: dict[int, float] = {}
        for order, (backbone, backbone_runs) in enumerate(backbones.items()):
            by_depth = grouped_by(
                backbone_runs, lambda run: depths.index(run.config.data.bound or 0)
            )
            scores = {x: self._scores(by_depth[x], metric) for x in sorted(by_depth)}
            colour, marker = _LOOKS.get(backbone, (GREY, "d"))
            for side_index, side in enumerate(self.sides):
                # Side by side, or equal scores would hide each other.
                shift = 0.16 * (order - (len(backbones) - 1) / 2) + 0.06 * (
                    side_index - (len(self.sides) - 1) / 2
                )
                points = {x: model for x, by_side in scores.items() if (model := by_side[side])}
                baselines |= {
                    x: point.baseline for x, point in points.items() if point.baseline is not None
                }
                look: dict[str, Any] = (
                    {"linestyle": ":", "markerfacecolor": "white"} if side_index else {}
                )
                label = BACKBONE_NAMES.get(backbone, backbone)
                if len(self.sides) > 1:
                    label += f", {side}"
                if points:
                    estimates = {x + shift: model.estimate for x, model in points.items()}
                    plot_estimates(axes, estimates, label, color=colour, marker=marker, **look)
        for x, value in baselines.items():
            axes.plot(
                [x - 0.3, x + 0.3],
                [value] * 2,
                color=GREY,
                linestyle="--",
                linewidth=1,
                label="baseline",
            )
        sees_future = any(metric in run.result.sees_future for run in runs)
        axes.set_xticks(range(len(depths)), [f"m = {m}" if m else "" for m in depths])
        axes.set(xlim=(-0.45, len(depths) - 0.55), ylabel=with_dagger(metric, sees_future))
        clip_to_accuracies(axes)

    def _table(self, runs: Sequence[FinishedRun], metrics: Sequence[str]) -> Table:
        has_two_sides = len(self.sides) > 1
        settings = grouped_by(
            runs, lambda run: (data_label(run.config), self.variant(run), run.config.model.backbone)
        )
        rows = []
        for (language, variant, backbone), setting_runs in settings.items():
            for metric in metrics:
                sides = list(self._scores(setting_runs, metric).values())
                scored = [side for side in sides if side]
                if not scored:
                    continue
                row = [
                    ", ".join(filter(None, [language, variant])),
                    BACKBONE_NAMES.get(backbone, backbone),
                    marked(setting_runs[0], metric),
                    *(side.estimate.text(3) if side else "" for side in sides),
                ]
                if has_two_sides:
                    gap = (
                        paired_difference(scored[0].by_seed, scored[1].by_seed)
                        if scored[1:]
                        else None
                    )
                    row.append(gap.text(3, signed=True) if gap else "")
                row.append(" / ".join(f"{side.runs[0].config.model.lr:g}" for side in scored))
                row.append(" / ".join(str(len(side.runs)) for side in scored))
                rows.append(row)
        difference = ["difference"] if has_two_sides else []
        columns = [
            "setting",
            "backbone",
            "metric",
            *self.sides,
            *difference,
            "learning rate",
            "seeds",
        ]
        return Table("", columns, rows, 3)


def _without_depth(run: FinishedRun) -> str:
    """Return the name of a run's language, without its m or n."""
    return " ".join(word for word in data_label(run.config).split() if word[:2] not in ("m=", "n="))


# Perplexity and stack accuracy in percent, from table 3 of Shi et al. (AAAI 2022).
PAPER: dict[tuple[str, float, str], tuple[float, float]] = {
    ("lstm", 1, "forced"): (2.705, 91.30),
    ("lstm", 1, "latent"): (2.705, 16.61),
    ("lstm", 4, "forced"): (2.706, 91.30),
    ("lstm", 4, "latent"): (2.708, 35.00),
    ("transformer_decoder", 1, "forced"): (2.710, 91.02),
    ("transformer_decoder", 1, "latent"): (2.713, 76.61),
    ("transformer_decoder", 4, "forced"): (2.708, 91.30),
    ("transformer_decoder", 4, "latent"): (2.710, 90.56),
    ("transformer_encoder", 1, "forced"): (1.020, 99.84),
    ("transformer_encoder", 1, "latent"): (1.014, 72.39),
    ("transformer_encoder", 4, "forced"): (1.002, 99.99),
    ("transformer_encoder", 4, "latent"): (1.001, 99.29),
}
_STACK = "stack_accuracy"


def table3(runs: Sequence[FinishedRun]) -> tuple[Figure, Table]:
    """Draw the stack accuracy of each model and decomposition on SCAN, beside the paper's."""
    models = grouped_by(runs, lambda run: (run.config.model.backbone, run.config.model.alpha))
    names = [f"{BACKBONE_NAMES.get(backbone, backbone)}, α = {alpha}" for backbone, alpha in models]
    figure = _dot_plot(dict(zip(names, map(_sides, models.values()), strict=True)))
    rows = []
    for row, ((backbone, alpha), model_runs) in enumerate(models.items()):
        sides = grouped_by(model_runs, lambda run: run.config.model.decomposition)
        for side, side_runs in sides.items():
            published = PAPER.get((backbone, alpha, side))
            rows.append([names[row], side, *_table3_entries(side_runs, published)])
            if published:
                look: dict[str, Any] = {
                    **SIDES[side],
                    "linestyle": "",
                    "markersize": 9,
                    "markerfacecolor": "none",
                }
                figure.axes[0].plot(
                    published[1], row + _shift(side), label=f"{side}, in the paper", **look
                )
    legend(figure)
    columns = [
        "model",
        "decomposition",
        "perplexity",
        "paper's perplexity",
        "stack accuracy, %",
        "paper's, %",
    ]
    return figure, Table("", [*columns, "exact stacks, %", "causal best, %", "seeds"], rows, 2)


def _table3_entries(
    runs: Sequence[FinishedRun], published: tuple[float, float] | None
) -> list[str]:
    """Return a row's figures. `published` has the paper's perplexity and stack accuracy."""
    stack = scores_at_best_rate(runs, _STACK)
    perplexity = scores_at_best_rate(runs, "perplexity")
    sees_future = bool(runs[0].result.sees_future)
    return [
        with_dagger(perplexity.estimate.text(3), sees_future) if perplexity else "",
        f"{published[0]:.3f}" if published else "",
        _percent(stack),
        f"{published[1]:.2f}" if published else "",
        _percent(scores_at_best_rate(runs, "stack_exact")),
        _ceiling(stack),
        str(len(stack.runs)) if stack else "",
    ]


def audit(runs: Sequence[FinishedRun]) -> tuple[Figure, Table]:
    """Draw a row for each step from one protocol to the other. `wandb.name` names the steps."""
    steps = {
        name: _sides(step_runs)
        for name, step_runs in grouped_by(runs, lambda run: run.config.wandb.name or "").items()
    }
    figure = _dot_plot(steps)
    legend(figure)
    rows = [
        [
            name,
            *(_percent(sides.get(side)) for side in DECOMPOSITIONS),
            _ceiling(first),
            str(len(first.runs)),
        ]
        for name, sides in steps.items()
        for first in list(sides.values())[:1]
    ]
    return figure, Table("", ["step", "forced, %", "latent, %", "causal best, %", "seeds"], rows)


def _sides(runs: Sequence[FinishedRun]) -> dict[str, ModelScores]:
    """Return the stack accuracy of each decomposition, at its best learning rate."""
    sides = grouped_by(runs, lambda run: str(run.config.model.decomposition))
    return {
        side: scores
        for side, side_runs in sides.items()
        if (scores := scores_at_best_rate(side_runs, _STACK))
    }


def _percent(scores: ModelScores | None) -> str:
    return scores.estimate.text(2, scale=100) if scores else ""


def _ceiling(scores: ModelScores | None) -> str:
    """Return the best stack accuracy that a causal model can reach, in percent."""
    ceilings = [run.result.ceiling.get(_STACK) for run in scores.runs] if scores else []
    known = [ceiling for ceiling in ceilings if ceiling is not None]
    return f"{100 * sum(known) / len(known):.2f}" if known else ""


def _shift(side: str) -> float:
    """Return how far a side's dot is moved off its row."""
    return -0.16 if side == "forced" else 0.16


def _dot_plot(rows: dict[str, dict[str, ModelScores]]) -> Figure:
    """Plot stack accuracies, which are given by the row's name and then by the decomposition."""
    figure, ((axes,),) = grid(1, 1, 8, 0.6 + (0.42 if len(rows) < 10 else 0.26) * len(rows))
    for row, sides in enumerate(rows.values()):
        for side, scores in sides.items():
            y, look = row + _shift(side), SIDES[side] | {"linestyle": ""}
            axes.plot(100 * scores.estimate.mean, y, label=side, **look)
            if interval := scores.estimate.interval:
                axes.hlines(y, 100 * interval[0], 100 * interval[1], look["color"])
        if ceiling := _ceiling(next(iter(sides.values()), None)):
            axes.plot(
                [float(ceiling)] * 2,
                [row - 0.5, row + 0.5],
                ":",
                color=GREY,
                label="best for a causal model",
            )
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlim=(0, 102), ylim=(len(rows) - 0.5, -0.5), xlabel="stack accuracy on SCAN, %")
    return figure
