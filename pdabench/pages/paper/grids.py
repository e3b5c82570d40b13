"""The paper's grids of small plots: a metric against m, for each language and backbone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.paper import scores_at_best_rate
from pdabench.analysis.statistics import paired_difference
from pdabench.config.identity import data_label
from pdabench.pages.chart import BLUE, GREEN, GREY, ORANGE
from pdabench.pages.paper.plotting import (
    BACKBONE_NAMES,
    clip_to_accuracies,
    grid,
    legend,
    plot_estimates,
)
from pdabench.pages.table import Table
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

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
        own = [run for run in runs if self.decomposition in (None, run.config.model.decomposition)]
        first_phase = self.before_oracle_training and metric == "classification_accuracy"
        return scores_at_best_rate(own, metric, first_phase)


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
        depths = sorted({run.config.data.bound or 0 for run in runs})
        backbones = grouped_by(runs, lambda run: run.config.model.backbone)
        baselines: dict[int, float] = {}
        for order, (backbone, own) in enumerate(backbones.items()):
            at = grouped_by(own, lambda run: depths.index(run.config.data.bound or 0))
            scores = {x: self._scores(at[x], metric) for x in sorted(at)}
            colour, marker = _LOOKS.get(backbone, (GREY, "d"))
            for second, side in enumerate(self.sides):
                # Side by side, or equal scores would hide each other.
                shift = 0.16 * (order - (len(backbones) - 1) / 2) + 0.06 * (
                    second - (len(self.sides) - 1) / 2
                )
                points = {x: found for x, by_side in scores.items() if (found := by_side[side])}
                baselines |= {x: s.baseline for x, s in points.items() if s.baseline is not None}
                look: dict[str, Any] = (
                    {"linestyle": ":", "markerfacecolor": "white"} if second else {}
                )
                label = BACKBONE_NAMES.get(backbone, backbone) + f", {side}" * (len(self.sides) > 1)
                if points:
                    estimates = {x + shift: found.estimate for x, found in points.items()}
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
        axes.set(xlim=(-0.45, len(depths) - 0.55), ylabel=metric + " †" * sees_future)
        clip_to_accuracies(axes)

    def _table(self, runs: Sequence[FinishedRun], metrics: Sequence[str]) -> Table:
        rows = []
        settings = grouped_by(
            runs, lambda r: (data_label(r.config), self.variant(r), r.config.model.backbone)
        )
        for (language, variant, backbone), own in settings.items():
            for metric in metrics:
                sides = list(self._scores(own, metric).values())
                if not (found := [side for side in sides if side]):
                    continue
                gap = paired_difference(found[0].by_seed, found[1].by_seed) if found[1:] else None
                rows.append(
                    [
                        ", ".join(filter(None, [language, variant])),
                        BACKBONE_NAMES.get(backbone, backbone),
                        metric + " †" * (metric in own[0].result.sees_future),
                        *(side.estimate.text(3) if side else "" for side in sides),
                        *[gap.text(3, signed=True) if gap else ""] * (len(sides) > 1),
                        " / ".join(f"{side.runs[0].config.model.lr:g}" for side in found),
                        " / ".join(str(len(side.runs)) for side in found),
                    ]
                )
        difference = ["difference"] * (len(self.sides) > 1)
        return Table(
            "",
            ["setting", "backbone", "metric", *self.sides, *difference, "learning rate", "seeds"],
            rows,
            3,
        )


def _without_depth(run: FinishedRun) -> str:
    return " ".join(word for word in data_label(run.config).split() if word[:2] not in ("m=", "n="))
