"""The scores in the paper's tables and figures, at the learning rate that validation picks."""

from collections.abc import Sequence
from statistics import fmean

from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.selection import Validation, pick
from pdabench.analysis.settings import in_reading_order
from pdabench.config.identity import model_label
from pdabench.errors import InputError
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

_FREE = ("seed", "model.lr")


def best_runs(runs: Sequence[FinishedRun], phase: int) -> list[FinishedRun]:
    """Return the runs at the rate with the lowest held-out loss in `phase`.

    The runs must differ only in their seed and their learning rate.
    """
    runs = in_reading_order(runs)
    if unlike := [run for run in runs if run.key(*_FREE) != runs[0].key(*_FREE)]:
        raise InputError(
            f"the changed keys put unlike runs at one place in the figure, such as "
            f"{runs[0].folder.path} and {unlike[0].folder.path}. Use `pdabench report`."
        )
    by_rate = grouped_by(runs, lambda run: run.config.model.lr)
    seeds = max(map(len, by_rate.values()))
    # A rate with fewer runs than another is one at which some seeds diverged.
    losses = {
        rate: Validation(None, fmean(_held_out_loss(run, phase) for run in own))
        for rate, own in by_rate.items()
        if len(own) == seeds
    }
    return by_rate[pick(losses) or 0]


def _held_out_loss(run: FinishedRun, phase: int) -> float:
    kept = (row.held_out("loss") for row in run.result.kept_epochs if row.phase == phase)
    if (loss := next(kept, None)) is None:
        raise InputError(f"{run.folder.metrics_path} is damaged, and picks the learning rate")
    return loss


def scores_at_best_rate(
    runs: Sequence[FinishedRun], metric: str, first_phase: bool = False
) -> ModelScores | None:
    """Return a metric over the seeds, or None if the runs do not have it.

    It is read after the last phase that trained its head, or with `first_phase` after phase 0.
    """
    if not runs:
        return None
    phase = 0 if first_phase else runs[0].result.from_phase.get(metric)
    if phase is None or metric not in runs[0].result.phases[phase].test:
        return None
    best = best_runs(runs, phase)
    return ModelScores(
        model_label(best[0].config),
        best[0].config.definition.meaning(metric),
        {run.config.seed: run.result.phases[phase].test[metric] for run in best},
        baseline=best[0].result.baseline.get(metric),
        runs=best,
    )
