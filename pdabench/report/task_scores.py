"""The report's tables and pictures for the tasks that have no forced and latent sides."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from pdabench.report.comparison import Comparison
from pdabench.report.page import Table
from pdabench.report.pairs import Pair
from pdabench.report.plotting import grid
from pdabench.runs.result import Example


def score_table(task: str, pairs: Sequence[Pair]) -> Table:
    records: list[dict[str, Any]] = []
    rows = []
    for pair in pairs:
        for metric in pair.first.result.test:
            scores = Comparison(pair, metric)
            if (mean := scores.side("forced")) is None:
                continue
            phase = pair.first.config.phases[pair.first.result.from_phase[metric]]
            count = pair.first.result.system_parameters.get(phase, pair.first.result.parameters)
            references = {name: scores.reference(name) for name in ("baseline", "ceiling")}
            records.append(
                {"setting": pair.label, "metric": scores.marked_metric}
                | dict(zip(("mean", "ci95", "seeds"), mean, strict=True))
                | references
                | {"parameters": count}
            )
            cells = ("" if value is None else f"{value:.4f}" for value in references.values())
            rows.append(
                [
                    pair.label,
                    scores.marked_metric,
                    mean.text(),
                    *cells,
                    str(mean.seeds),
                    f"{count:,}",
                ]
            )
    columns = ["setting", "metric", "test", "baseline", "best possible", "seeds", "parameters"]
    return Table(task, columns, rows, 2, records)


def pictures(example: Example, over_time: bool) -> Figure:
    """One above the other if they run over time, or else side by side."""
    count = len(example.pictures)
    shape = (count, 1, 6.5, 1.1) if over_time else (1, count, 1.7, 1.5)
    figure, panels = grid(*shape, sharex=over_time)
    for axes, (name, values) in zip(panels.flat, example.pictures.items(), strict=True):
        aspect = "auto" if over_time else "equal"
        axes.imshow(values, "gray", vmin=0, vmax=1, aspect=aspect, interpolation="nearest")
        axes.set(title=name, yticks=[], **({} if over_time else {"xticks": []}))
        axes.set_ylabel("location" if " head " in name else "")
        axes.grid(False)
    if over_time:
        panels.flat[-1].set_xlabel("time")
        panels.flat[-1].locator_params("x", integer=True)
    return figure
