"""The executor that runs the trials of `compare`, `sweep` and `reproduce`."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pdabench.experiments.executors.local import run_locally
from pdabench.experiments.executors.progress import ProgressDisplay
from pdabench.experiments.executors.trials import Trial
from pdabench.runs.finished import SWEEP_FORMAT, SWEEP_RECORD
from pdabench.runs.folder import exclusive
from pdabench.util.storage import read_json, write_json

Experiment = Callable[[], Sequence[Trial]]
"""A function that returns all trials needed so far, given those that have ended."""


@dataclass(frozen=True)
class Executor:
    """Runs trials, `jobs` at a time, locally or on Slurm with the sbatch options in `slurm`."""

    name: str = "local"
    jobs: int | None = None
    slurm: Mapping[str, str] = field(default_factory=dict)

    def run(
        self, experiment: Experiment, out: Path, runs_left: Callable[[], int] | None = None
    ) -> None:
        """Run the trials that `experiment` returns, calling it again whenever a trial ends.

        `runs_left` gives the progress display the number of remaining runs, including those that
        the experiment has not requested yet.
        """
        trials = list(experiment())
        if not (unfinished := [trial for trial in trials if not trial.has_ended]):
            if any(trial.is_picked is not None for trial in trials):
                _record(trials, out)
            return
        count_remaining = runs_left or (lambda: len(unfinished))
        with (
            exclusive(out),
            ProgressDisplay(max(len(unfinished), count_remaining())) as display,
            closing(self._ticks(trials, out)) as ticks,
        ):
            display.say(f"{len(trials)} trials, of which {len(unfinished)} are to run")
            _record(trials, out)
            for _ in ticks:
                if ended := [trial for trial in unfinished if trial.has_ended]:
                    trials[:] = experiment()
                    unfinished = [trial for trial in trials if not trial.has_ended]
                    _record([*ended, *trials], out)
                    display.note_ended(ended, max(len(unfinished), count_remaining()))
                display.show(trials)

    def _ticks(self, trials: Sequence[Trial], out: Path) -> Generator[None, None, None]:
        """Yield whenever a status may have changed. The caller may then add to `trials`."""
        if self.name == "slurm":
            from pdabench.experiments.executors.slurm import run_on_slurm

            yield from run_on_slurm(trials, self.jobs, out, self.slurm)
        else:
            yield from run_locally(trials, self.jobs or 1)


def _record(trials: Sequence[Trial], out: Path) -> None:
    """Save each trial's status in the sweep record, so reports see trials that have no folder."""
    recorded = _recorded(out)
    current = {
        trial.folder.path.name: {"status": trial.status, "cause": trial.cause}
        | ({"name": trial.model_name} if trial.model_name else {})
        | ({} if trial.is_picked is None else {"picked": trial.is_picked})
        | ({"search": trial.search} if trial.search else {})
        for trial in trials
    }
    if recorded | current != recorded:
        write_json(out / SWEEP_RECORD, {"format": SWEEP_FORMAT, "trials": recorded | current})


def _recorded(out: Path) -> dict[str, dict[str, Any]]:
    path = out / SWEEP_RECORD
    return read_json(path, SWEEP_FORMAT).get("trials", {}) if path.exists() else {}


def recorded_causes(out: Path) -> dict[str, str]:
    """Return why each trial failed when it last ran, by the name of its folder."""
    return {name: trial.get("cause", "") for name, trial in _recorded(out).items()}
