"""Runs the trials of `compare`, `sweep` and `reproduce`, and shows their progress."""

import json
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pdabench.config.keys import Settings
from pdabench.config.resolve import resolve
from pdabench.config.schema import Config
from pdabench.errors import InputError, warn
from pdabench.experiments.executors.local import check_in_a_worker, run_locally
from pdabench.experiments.executors.trials import Trial, checked_trials, classes_to_send, varying
from pdabench.experiments.executors.worker import Check, run_in_this_process
from pdabench.runs.finished import SWEEP_FORMAT, SWEEP_RECORD
from pdabench.runs.folder import exclusive
from pdabench.util.process import heavy_imports, is_debugging
from pdabench.util.provenance import current_command
from pdabench.util.storage import read_json, write_json
from pdabench.util.wording import counted, duration

T = TypeVar("T")
Experiment = Callable[[], Sequence[Trial]]
"""A function that returns all trials needed so far, given those that have ended."""

SECONDS_OF_SILENCE, _SECONDS_TO_COMPILE = 30, 240
_FIRST_SECONDS_BETWEEN_LINES, _MOST_LINES = 5, 8
_SECONDS_BEFORE_AN_ESTIMATE = 120


@dataclass(frozen=True)
class Executor:
    """Runs trials, `jobs` at a time, locally or on Slurm with the sbatch options in `slurm`."""

    name: str = "local"
    jobs: int | None = None
    slurm: Mapping[str, str] = field(default_factory=dict)

    def checks_elsewhere(self, config: Config) -> bool:
        """Return whether a run's model must be checked by a worker, and not by this process.

        Other people's code is checked on the device that trains it. A login node lacks that, and
        a process that has used a GPU keeps a context there, which may leave no room for a worker.
        """
        with heavy_imports():
            from pdabench.models.building import is_foreign
            from pdabench.models.hardware import trains_on_gpu

        is_remote = self.name == "slurm" or trains_on_gpu(config.trainer.accelerator)
        return is_remote and is_foreign(config.model) and not is_debugging()

    def in_a_worker(self, work: Callable[[], T], configs: Sequence[Config], out: Path) -> T:
        """Call `work`, which builds the models of `configs`, in one worker like the trials'.

        Its value, warnings and `InputError` come back as if it had been called here.
        """
        check = Check(work, classes_to_send(configs), current_command())
        if self.name == "slurm":
            from pdabench.experiments.executors.slurm import check_on_slurm

            outcome = check_on_slurm(check, out, self.slurm)
        else:
            outcome = check_in_a_worker(check)
        value: T = outcome.unwrapped()
        return value

    def plan(self, points: Sequence[tuple[Settings, Settings]], out: Path) -> list[Trial]:
        """Return the `checked_trials` of a sweep, which are checked where they will train."""
        work = partial(checked_trials, points, out)
        try:
            configs = [resolve(settings) for _, settings in points]
        except InputError:
            # That raises the same error, and names the trial.
            return work()
        if any(map(self.checks_elsewhere, configs)):
            return self.in_a_worker(work, configs, out)
        return work()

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
            display.say(f"{counted(len(trials), 'trial')}, {len(unfinished)} still to run")
            if any(trial.config.trainer.compile for trial in unfinished):
                display.say(
                    "The first run at each size compiles its model, which can take a minute. "
                    "Setting trainer.compile to false turns that off."
                )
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
        if is_debugging():
            if self.name == "slurm":
                warn("--debug runs the trials in this process, and submits none to Slurm")
            yield from run_in_this_process(trials)
        elif self.name == "slurm":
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
        | ({"draft": True} if trial.is_draft else {})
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


class ProgressDisplay(Live):
    """Shows the running trials, their current steps and the estimated time left.

    A terminal, or a notebook that has ipywidgets, is updated live. Other output gets a line at
    growing intervals.
    """

    def __init__(self, runs: int) -> None:
        new_console = partial(Console, stderr=True, markup=False, highlight=False, emoji=False)
        console = new_console()
        if console.is_jupyter and not find_spec("ipywidgets"):
            # rich would only warn that it cannot update. A kernel sets FORCE_COLOR, which would
            # make rich take it for a terminal.
            console = new_console(force_jupyter=False, force_terminal=False)
        super().__init__(console=console, auto_refresh=False, transient=True)
        self._stall_detector, self._ended, self._left = _StallDetector(), 0, runs
        self._started_at = self._said_at = time.monotonic()
        self._seconds_between_lines = _FIRST_SECONDS_BETWEEN_LINES

    def start(self, refresh: bool = False) -> None:
        # A live display takes over standard output, and with it a debugger's prompt.
        if not is_debugging():
            super().start(refresh)

    def say(self, line: str) -> None:
        """Print a permanent line above the live display."""
        self.console.print(line.rstrip(), soft_wrap=True)

    def note_ended(self, ended: Sequence[Trial], left: int) -> None:
        """Report the trials that have just ended. `left` more are expected."""
        first, self._ended, self._left = self._ended + 1, self._ended + len(ended), left
        for number, trial in enumerate(ended, start=first):
            position = f"run {number} of {self._ended + left}"
            self.say(f"{trial.status}: {trial.folder.path.name} ({position}) {trial.cause}")

    def show(self, trials: Sequence[Trial]) -> None:
        """Report the running trials, and any that seem to hang."""
        if is_debugging():
            return
        for line in self._stall_detector.of_running(trials):
            self.say(line)
        is_due = time.monotonic() - self._said_at > self._seconds_between_lines
        if self.console.is_terminal or self.console.is_jupyter:
            self.update(Text("\n".join(self._lines(trials))), refresh=True)
        elif is_due and (lines := self._lines(trials)):
            self._said_at = time.monotonic()
            self._seconds_between_lines = min(60, 2 * self._seconds_between_lines)
            self.say("; ".join(lines))

    def _lines(self, trials: Sequence[Trial]) -> list[str]:
        labelled = zip(trials, varying(trials), strict=True)
        running = [(trial, label) for trial, label in labelled if trial.status == "running"]
        lines, done, total = [], float(self._ended), self._ended + self._left
        for number, (trial, label) in enumerate(running, start=self._ended + 1):
            step, steps = _steps_of(trial)
            done += step / steps if steps else 0
            step_text = f"step {step:,} of {steps:,}" if steps else "starting"
            lines.append(f"run {number} of {total}, {step_text}: {label or trial.name}")
        elapsed = time.monotonic() - self._started_at
        # At first the time is mostly the workers' start-up, and runs may stop far before their
        # step limit, so an estimate could be a hundred times too high.
        is_too_early = not self._ended and elapsed < _SECONDS_BEFORE_AN_ESTIMATE
        if is_too_early or not (lines and done):
            return lines[:_MOST_LINES]
        seconds = elapsed * (total - done) / done
        return [*lines[:_MOST_LINES], f"about {duration(seconds)} left"]


def _steps_of(trial: Trial) -> tuple[int, int]:
    """Return a running trial's current step and step limit, or (0, 0) before training starts."""
    try:
        heartbeat = json.loads(trial.heartbeat_path.read_bytes())
    except (OSError, ValueError):
        return 0, 0
    return heartbeat["step"], heartbeat["steps"]


class _StallDetector:
    """Detects running trials whose heartbeat file has stopped changing."""

    def __init__(self) -> None:
        self._since: dict[Path, tuple[float, float, float]] = {}
        """For each heartbeat file: its mtime, when that was first seen, and the timeout."""

    def of_running(self, trials: Sequence[Trial]) -> Iterator[str]:
        """Yield a warning for each stalled trial, and quadruple its timeout."""
        now = time.monotonic()
        for trial in trials:
            path, mtime = trial.heartbeat_path, 0.0
            if trial.status != "running":
                self._since.pop(path, None)
                continue
            with suppress(OSError):
                mtime = path.stat().st_mtime
            if path not in self._since or self._since[path][0] != mtime:
                is_compiled = trial.config.trainer.compile
                self._since[path] = (
                    mtime,
                    now,
                    _SECONDS_TO_COMPILE if is_compiled else SECONDS_OF_SILENCE,
                )
            _, seen_at, timeout = self._since[path]
            if now - seen_at > timeout:
                self._since[path] = mtime, seen_at, 4 * timeout
                yield (
                    f"{trial.name} has taken no step for {now - seen_at:.0f} s, and may hang. "
                    f"Ctrl-C stops it, and the same command resumes. It is {trial.folder.path}."
                )
