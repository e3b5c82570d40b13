"""Scores over seeds, at the learning rate that the held-out loss picks."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

from pdabench.errors import InputError
from pdabench.report.pairs import grouped
from pdabench.report.statistics import Estimate, estimate
from pdabench.runs.finished import FinishedRun

Key = TypeVar("Key", bound=Hashable)

BACKBONE_NAMES = {
    "lstm": "LSTM",
    "transformer_decoder": "decoder",
    "transformer_encoder": "encoder",
}


class Measure(NamedTuple):
    metric: str
    first_phase: bool = False
    """Read it after phase 0, rather than after the last phase that trained its head."""

    def phase(self, run: FinishedRun) -> int | None:
        if self.first_phase:
            return 0 if self.metric in run.result.phases[0].test else None
        return run.result.from_phase.get(self.metric)


class Scores(NamedTuple):
    by_seed: dict[int, float]
    runs: list[FinishedRun]

    @property
    def estimate(self) -> Estimate:
        result = estimate(list(self.by_seed.values()))
        assert result is not None
        return result


def split_by(
    runs: Iterable[FinishedRun], key: Callable[[FinishedRun], Key]
) -> dict[Key, list[FinishedRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def scores_of(runs: Sequence[FinishedRun], measure: Measure) -> Scores | None:
    """`runs` differ in their seed and learning rate alone. The held-out loss picks the rate."""
    if len(groups := grouped(runs, "seed", "model.lr")) > 1:
        raise InputError(
            f"the changed keys put unlike runs at one place in the figure, such as "
            f"{groups[0][0].folder.path} and {groups[1][0].folder.path}. Use `pdabench report`."
        )
    if not runs or (phase := measure.phase(runs[0])) is None:
        return None

    def held_out_loss(run: FinishedRun) -> float:
        kept = (row.held_out("loss") for row in run.result.kept_epochs if row.phase == phase)
        if (loss := next(kept, None)) is None:
            raise InputError(f"{run.folder.metrics_path} is damaged, and picks the learning rate")
        return loss

    # A rate at which some seeds diverged loses to one at which all finished.
    chosen = min(
        grouped(runs, "seed"), key=lambda group: (-len(group), fmean(map(held_out_loss, group)))
    )
    return Scores(
        {run.config.seed: run.result.phases[phase].test[measure.metric] for run in chosen}, chosen
    )
