"""Table 3, and the audit of the switches. Both are on SCAN."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.paper import scores_at_best_rate
from pdabench.analysis.settings import DECOMPOSITIONS
from pdabench.pages.chart import GREY
from pdabench.pages.paper.plotting import BACKBONE_NAMES, SIDES, grid, legend
from pdabench.pages.table import Table
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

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
    models = grouped_by(runs, lambda run: (run.config.model.backbone, run.config.model.alpha))
    dots = {
        f"{BACKBONE_NAMES.get(b, b)}, α = {alpha}": _sides(own)
        for (b, alpha), own in models.items()
    }
    figure = _dot_plot(dots)
    rows = []
    for row, ((backbone, alpha), own) in enumerate(models.items()):
        for side, runs_of_side in grouped_by(
            own, lambda run: run.config.model.decomposition
        ).items():
            stack, exact, perplexity = (
                scores_at_best_rate(runs_of_side, name)
                for name in ("stack_accuracy", "stack_exact", "perplexity")
            )
            paper = PAPER.get((backbone, alpha, side))
            rows.append(
                [
                    f"{BACKBONE_NAMES.get(backbone, backbone)}, α = {alpha}",
                    side,
                    perplexity.estimate.text(3) + " †" * bool(own[0].result.sees_future)
                    if perplexity
                    else "",
                    f"{paper[0]:.3f}" if paper else "",
                    _percent(stack),
                    f"{paper[1]:.2f}" if paper else "",
                    _percent(exact),
                    _ceiling(stack),
                    str(len(stack.runs)) if stack else "",
                ]
            )
            if paper:
                look = {
                    "marker": SIDES[side]["marker"],
                    "color": SIDES[side]["color"],
                    "markersize": 9,
                }
                figure.axes[0].plot(
                    paper[1],
                    row + _shift(side),
                    ls="",
                    mfc="none",
                    label=f"{side}, in the paper",
                    **look,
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


def audit(runs: Sequence[FinishedRun]) -> tuple[Figure, Table]:
    """Draw a row for each step from one protocol to the other. `wandb.name` names the steps."""
    steps = {
        name: _sides(own)
        for name, own in grouped_by(runs, lambda r: r.config.wandb.name or "").items()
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
    sides = grouped_by(runs, lambda run: str(run.config.model.decomposition))
    return {
        side: scores for side, own in sides.items() if (scores := scores_at_best_rate(own, _STACK))
    }


def _percent(scores: ModelScores | None) -> str:
    return scores.estimate.text(2, scale=100) if scores else ""


def _ceiling(scores: ModelScores | None) -> str:
    ceilings = [run.result.ceiling.get(_STACK) for run in scores.runs] if scores else []
    known = [ceiling for ceiling in ceilings if ceiling is not None]
    return f"{100 * sum(known) / len(known):.2f}" if known else ""


def _shift(side: str) -> float:
    return -0.16 if side == "forced" else 0.16


def _dot_plot(rows: dict[str, dict[str, ModelScores]]) -> Figure:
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
