"""Shows on standard error how the trials are getting on."""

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
    """Says which run of how many is training, at which step, and how much time is left.

    A terminal shows that all the time, and a log gets a line now and then.
    """

    def __init__(self, runs: int) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        super().__init__(console=console, auto_refresh=False, transient=True)
        self._silence, self._ended, self._left = _Silence(), 0, runs
        self._started_at = self._said_at = time.monotonic()
        self._seconds_between_lines = _FIRST_SECONDS_BETWEEN_LINES

    def say(self, line: str) -> None:
        self.console.print(line.rstrip(), soft_wrap=True)

    def note_ended(self, ended: Sequence[Trial], left: int) -> None:
        """Report the trials that have just ended. `left` more are expected."""
        first, self._ended, self._left = self._ended + 1, self._ended + len(ended), left
        for number, trial in enumerate(ended, start=first):
            place = f"run {number} of {self._ended + left}"
            self.say(f"{trial.status}: {trial.folder.path.name} ({place}) {trial.cause}")

    def show(self, trials: Sequence[Trial]) -> None:
        """Report the running trials, and any that seem to hang."""
        for line in self._silence.of_running(trials):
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
            where = f"step {step:,} of {steps:,}" if steps else "starting"
            lines.append(f"run {number} of {total}, {where}: {label or trial.name}")
        if not (lines and done):
            return lines[:_MOST_LINES]
        seconds = (time.monotonic() - self._started_at) * (total - done) / done
        return [*lines[:_MOST_LINES], f"about {duration(seconds)} left"]


def _steps_of(trial: Trial) -> tuple[int, int]:
    """Return a running trial's step and the most that it can take, or zeros before it trains."""
    try:
        beat = json.loads(trial.heartbeat_path.read_bytes())
    except (OSError, ValueError):
        return 0, 0
    return beat["step"], beat["steps"]


class _Silence:
    """Notices a running trial that takes no step, as one that hangs does."""

    def __init__(self) -> None:
        self._since: dict[Path, tuple[float, float, float]] = {}
        """By heartbeat: when it last changed, when that was seen, and how long to wait."""

    def of_running(self, trials: Sequence[Trial]) -> Iterator[str]:
        now = time.monotonic()
        for trial in trials:
            path, beat = trial.heartbeat_path, 0.0
            if trial.status != "running":
                self._since.pop(path, None)
                continue
            with suppress(OSError):
                beat = path.stat().st_mtime
            if path not in self._since or self._since[path][0] != beat:
                is_compiled = trial.config.trainer.compile
                self._since[path] = (
                    beat,
                    now,
                    _SECONDS_TO_COMPILE if is_compiled else SECONDS_OF_SILENCE,
                )
            _, seen, patience = self._since[path]
            if now - seen > patience:
                self._since[path] = beat, seen, 4 * patience
                yield (
                    f"{trial.name} has taken no step for {now - seen:.0f} s, and may hang. "
                    f"Ctrl-C stops it, and the same command resumes. It is {trial.folder.path}."
                )
