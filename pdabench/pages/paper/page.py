"""What each name of `pdabench reproduce` draws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pdabench.analysis.statistics import BAR_RULE, DEVIATION_RULE
from pdabench.experiments.executors.trials import Trial
from pdabench.pages.chart import Chart
from pdabench.pages.page import Page
from pdabench.pages.paper.figures import (
    BEFORE_AND_AFTER,
    FORCED_ALONE,
    FORCED_AND_LATENT,
    MetricGrid,
    audit,
    table3,
)
from pdabench.pages.table import Table
from pdabench.runs.finished import FinishedRun, load_run


class PaperFigure(NamedTuple):
    """One of the paper's tables or figures, and the function that makes it from runs.

    The function leaves the chart and the table unnamed, and `paper_page` names them.
    """

    title: str
    draw: Callable[[Sequence[FinishedRun]], tuple[Chart, Table]]


def _tsne(runs: Sequence[FinishedRun]) -> tuple[Chart, Table]:
    from pdabench.pages.paper.tsne import tsne  # It alone needs torch.

    return tsne(runs)


def _size(run: FinishedRun) -> str:
    return f"layers = {run.config.model.layers}, α = {run.config.model.alpha}"


_STACK = ("stack_accuracy", "stack_exact")
_ALL = ("classification_accuracy", "lm_accuracy", "state_accuracy", *_STACK)

FIGURES = {
    "table3": PaperFigure("Table 3: parsing SCAN", table3),
    "overall": PaperFigure("Figures 6 to 9: forced decomposition", MetricGrid(_ALL, FORCED_ALONE)),
    "decomposition": PaperFigure(
        "Figures 10, 11 and 18: forced against latent",
        MetricGrid(("lm_accuracy", *_STACK), FORCED_AND_LATENT),
    ),
    "tsne": PaperFigure("Figure 12: the LSTM's hidden vectors", _tsne),
    "scale": PaperFigure(
        "Figures 13, 14, 19 and 21 to 23: larger models",
        MetricGrid((*_ALL[:2], *_STACK), FORCED_AND_LATENT, _size),
    ),
    "two_phase": PaperFigure(
        "Figures 15 to 17: recognition before and after oracle training",
        MetricGrid(_ALL[:1], BEFORE_AND_AFTER),
    ),
    "loss_weights": PaperFigure(
        "Figure 20: fixed against learned loss weights",
        MetricGrid(
            ("lm_accuracy", *_STACK),
            FORCED_AND_LATENT,
            lambda run: f"{run.config.model.loss_weighting} weights",
        ),
    ),
    "audit": PaperFigure("From the published protocol to the standard one", audit),
}


def paper_page(
    name: str, trials: Sequence[Trial], stem: str, conditions: str
) -> tuple[Page, Table]:
    """Return the page and the table of the finished trials.

    `conditions` are printed on the figure, so that they travel with it.
    """
    paper_figure = FIGURES[name]
    loaded = ((trial, load_run(trial.folder)) for trial in trials if trial.status == "done")
    # A run may be shared with another name, whose labels its stored config would then carry.
    runs = [replace(run, config=trial.config) for trial, run in loaded if run]
    remarks = [conditions]
    if len({run.config.seed for run in runs}) > 1:
        remarks += [DEVIATION_RULE, BAR_RULE]
    if len({run.config.model.lr for run in runs}) > 1:
        remarks.append("Where a model had several learning rates, the held-out loss picked one.")
    if any(run.config.data.splits == "overlapping" for run in runs):
        remarks.append("Runs with the published splits test on their training data.")
    if any(run.config.model.select_on == "test" for run in runs):
        remarks.append("Runs with the published selection pick their epoch and rate on test.")
    if len(runs) < len(trials):
        remarks.append(f"{len(trials) - len(runs)} of {len(trials)} runs failed and are missing.")
    chart, table = paper_figure.draw(runs)
    if any("†" in cell for row in table.rows for cell in row):
        remarks.append("†\xa0The encoder sees later symbols: its LM figures predict nothing.")
    caption = " ".join(remarks)
    chart = replace(chart, name=stem, title=paper_figure.title, caption=caption, stands_alone=True)
    table.name = stem
    return Page(paper_figure.title, [chart, table, caption]), table
