"""The paper's tables and figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pdabench.analysis.model_scores import ModelScores, scores_at_best_rate
from pdabench.analysis.settings import DECOMPOSITIONS
from pdabench.analysis.statistics import Estimate, paired_difference
from pdabench.config.identity import data_label
from pdabench.pages.chart import (
    BASELINE,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    SHARES,
    SIDES,
    Chart,
    Dot,
    Dots,
    Lines,
    Look,
    Series,
)
from pdabench.pages.sentences import marked, with_dagger
from pdabench.pages.table import Table
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

BACKBONE_NAMES = {
    "lstm": "LSTM",
    "transformer_decoder": "decoder",
    "transformer_encoder": "encoder",
}
"""The names that the paper gives its backbones."""


_LOOKS = {
    "lstm": (Look(BLUE, "-", "o"), Look(BLUE, ":", "x")),
    "transformer_decoder": (Look(ORANGE, "-", "s"), Look(ORANGE, ":", "+")),
    "transformer_encoder": (Look(GREEN, "-", "^"), Look(GREEN, ":", "*")),
}
"""Each backbone's look on the first side of a figure, and on the second."""
_OTHER_LOOKS = (Look(GREY, "-", "d"), Look(GREY, ":", "p"))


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
    """Draws each metric against m, with a row of panels for each language."""

    metrics: Sequence[str]
    sides: dict[str, Side]
    variant: Callable[[FinishedRun], str] = lambda run: ""
    """Names what else differs between the runs. Each variant gets rows of its own."""

    def __call__(self, runs: Sequence[FinishedRun]) -> tuple[Chart, Table]:
        metrics = [
            metric for metric in self.metrics if any(metric in run.result.test for run in runs)
        ]
        groups = grouped_by(runs, lambda run: (_without_depth(run), self.variant(run)))
        panels = [
            self._panel(", ".join(filter(None, names)), group, metric)
            for names, group in groups.items()
            for metric in metrics
        ]
        columns = len(metrics) if len(metrics) > 1 else 3
        return Chart("", "", panels, columns), self._table(runs, metrics)

    def _scores(self, runs: Sequence[FinishedRun], metric: str) -> dict[str, ModelScores | None]:
        return {name: side.scores(runs, metric) for name, side in self.sides.items()}

    def _panel(self, title: str, runs: Sequence[FinishedRun], metric: str) -> Lines:
        """Return one metric against m, with a line for each backbone and side."""
        depths = sorted({run.config.data.bound or 0 for run in runs})
        sees_future = any(metric in run.result.sees_future for run in runs)
        panel = Lines(title, "", with_dagger(metric, sees_future), y_range=SHARES)
        panel.x_ticks = {x: f"m = {m}" if m else "" for x, m in enumerate(depths)}
        backbones = grouped_by(runs, lambda run: run.config.model.backbone)
        baselines = {}
        for order, (backbone, backbone_runs) in enumerate(backbones.items()):
            by_depth = grouped_by(
                backbone_runs, lambda run: depths.index(run.config.data.bound or 0)
            )
            for side_index, (name, side) in enumerate(self.sides.items()):
                # Side by side, or equal scores would hide each other.
                shift = 0.2 * (order - (len(backbones) - 1) / 2)
                shift += 0.08 * (side_index - (len(self.sides) - 1) / 2)
                points = []
                for x in sorted(by_depth):
                    if scores := side.scores(by_depth[x], metric):
                        points.append((x + shift, scores.estimate))
                        if scores.baseline is not None:
                            baselines[x] = scores.baseline
                label = BACKBONE_NAMES.get(backbone, backbone)
                if len(self.sides) > 1:
                    label += f", {name}"
                look = _LOOKS.get(backbone, _OTHER_LOOKS)[side_index]
                if points:
                    panel.lines.append(Series.of_estimates(label, points, look))
        for x, value in baselines.items():
            panel.lines.append(Series("baseline", [x - 0.35, x + 0.35], [value, value], BASELINE))
        panel.note = "" if panel.lines else "not scored"
        return panel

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


def table3(runs: Sequence[FinishedRun]) -> tuple[Chart, Table]:
    """Draw the stack accuracy of each model and decomposition on SCAN, beside the paper's."""
    models = grouped_by(runs, lambda run: (run.config.model.backbone, run.config.model.alpha))
    names = [f"{BACKBONE_NAMES.get(backbone, backbone)}, α = {alpha}" for backbone, alpha in models]
    rows, dots = [], list[Dot]()
    for row, ((backbone, alpha), model_runs) in enumerate(models.items()):
        dots += _stack_dots(row, _sides(model_runs))
        sides = grouped_by(model_runs, lambda run: run.config.model.decomposition)
        for side, side_runs in sides.items():
            published = PAPER.get((backbone, alpha, side))
            rows.append([names[row], side, *_table3_entries(side_runs, published)])
            if published:
                look = SIDES[side]._replace(marker="x" if side == "forced" else "+")
                dots.append(Dot(f"{side}, in the paper", row, Estimate(published[1] / 100), look))
    columns = [
        "model",
        "decomposition",
        "perplexity",
        "paper's perplexity",
        "stack accuracy, %",
        "paper's, %",
        "exact stacks, %",
        "causal best, %",
        "seeds",
    ]
    return _stack_chart(names, dots), Table("", columns, rows, 2)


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


def audit(runs: Sequence[FinishedRun]) -> tuple[Chart, Table]:
    """Draw a row for each step from one protocol to the other. `wandb.name` names the steps."""
    steps = {
        name: _sides(step_runs)
        for name, step_runs in grouped_by(runs, lambda run: run.config.wandb.name or "").items()
    }
    dots = [dot for row, sides in enumerate(steps.values()) for dot in _stack_dots(row, sides)]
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
    columns = ["step", "forced, %", "latent, %", "causal best, %", "seeds"]
    return _stack_chart(list(steps), dots), Table("", columns, rows)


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


def _stack_dots(row: int, sides: Mapping[str, ModelScores]) -> Iterator[Dot]:
    """Yield a row's dot for each decomposition, and a mark at the best for a causal model."""
    for side, scores in sides.items():
        yield Dot(side, row, scores.estimate, SIDES[side])
    if ceiling := _ceiling(next(iter(sides.values()), None)):
        yield Dot("best for a causal model", row, Estimate(float(ceiling) / 100), BASELINE)


def _stack_chart(names: Sequence[str], dots: Sequence[Dot]) -> Chart:
    return Chart("", "", [Dots(names, "stack accuracy on SCAN", dots, SHARES)])
