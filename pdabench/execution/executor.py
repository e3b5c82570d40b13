"""The one executor, which runs the trials of `compare`, `sweep` and `reproduce`."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from pdabench.execution.local import run_locally
from pdabench.execution.progress import ProgressDisplay
from pdabench.execution.trials import Trial
from pdabench.runs.finished import SWEEP_FORMAT, SWEEP_RECORD
from pdabench.runs.folder import exclusive
from pdabench.storage import read_json, write_json

Experiment = Callable[[], Sequence[Trial]]
"""Returns all the trials that are needed so far, given those that have ended."""


@dataclass(frozen=True)
class Executor:
    """Runs trials on `jobs` workers of this machine, or on Slurm with these sbatch options."""

    name: str = "local"
    jobs: int | None = None
    slurm: Mapping[str, str] = field(default_factory=dict)

    def run(self, experiment: Experiment, out: Path) -> None:
        """Run what the experiment asks for, and ask it again each time that a trial ends."""
        trials = list(experiment())
        if not (unfinished := [trial for trial in trials if not trial.has_ended]):
            return
        with (
            exclusive(out),
            ProgressDisplay() as display,
            closing(self._ticks(trials, out)) as ticks,
        ):
            display.say(f"{len(trials)} trials, of which {len(unfinished)} are to run")
            _record(trials, out)
            for _ in ticks:
                display.show(trials, ended := [trial for trial in unfinished if trial.has_ended])
                if ended:
                    trials[:] = experiment()
                    unfinished = [trial for trial in trials if not trial.has_ended]
                    _record([*ended, *trials], out)

    def _ticks(self, trials: Sequence[Trial], out: Path) -> Generator[None, None, None]:
        """Yield whenever a status may have changed. The caller may then add to `trials`."""
        if self.name == "slurm":
            from pdabench.execution.slurm import run_on_slurm

            yield from run_on_slurm(trials, self.jobs, out, self.slurm)
        else:
            yield from run_locally(trials, self.jobs or 1)


def _record(trials: Sequence[Trial], out: Path) -> None:
    """Write each trial's status, so that the report knows of those that never made a folder."""
    ours = {t.folder.path.name: {"status": t.status, "cause": t.cause} for t in trials}
    write_json(out / SWEEP_RECORD, {"format": SWEEP_FORMAT, "trials": _recorded(out) | ours})


def _recorded(out: Path) -> dict[str, dict[str, str]]:
    path = out / SWEEP_RECORD
    return read_json(path, SWEEP_FORMAT).get("trials", {}) if path.exists() else {}


def recorded_causes(out: Path) -> dict[str, str]:
    """Return why each trial failed when it last ran, by the name of its folder."""
    return {name: trial.get("cause", "") for name, trial in _recorded(out).items()}
