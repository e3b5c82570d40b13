"""Shows the progress of trials on standard error."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pdabench.experiments.executors.trials import Trial, varying
from pdabench.util.wording import duration

SECONDS_OF_SILENCE, _SECONDS_TO_COMPILE = 30, 240
_FIRST_SECONDS_BETWEEN_LINES, _MOST_LINES = 5, 8


class ProgressDisplay(Live):
    """Shows the running trials, their current steps and the estimated time left.

    A terminal or notebook is updated live. Other output gets a line at growing intervals.
    """

    def __init__(self, runs: int) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        super().__init__(console=console, auto_refresh=False, transient=True)
        self._stall_detector, self._ended, self._left = _StallDetector(), 0, runs
        self._started_at = self._said_at = time.monotonic()
        self._seconds_between_lines = _FIRST_SECONDS_BETWEEN_LINES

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
        if not (lines and done):
            return lines[:_MOST_LINES]
        seconds = (time.monotonic() - self._started_at) * (total - done) / done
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
