"""Shows on standard error how the trials are getting on."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from pdabench.errors import InputError
from pdabench.execution.trials import Trial, varying

SECONDS_OF_SILENCE = 30
_LIVE_ROWS = 20


class ProgressDisplay(Live):
    """A line for each trial that ends, and in a terminal a live table of all."""

    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        super().__init__(console=console, auto_refresh=False, transient=True)
        self._silence = _Silence()

    def say(self, line: str) -> None:
        self.console.print(line.rstrip(), soft_wrap=True)

    def show(self, trials: Sequence[Trial], ended: Sequence[Trial]) -> None:
        """Report the trials that have just `ended`, and any that seem to hang."""
        left = sum(not trial.has_ended for trial in trials)
        for trial in ended:
            self.say(f"{trial.status}: {trial.folder.path.name} ({left} left) {trial.cause}")
        for line in self._silence.of_running(trials):
            self.say(line)
        if self.console.is_terminal:
            self.update(_progress_table(trials), refresh=True)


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
                self._since[path] = beat, now, SECONDS_OF_SILENCE
            _, seen, patience = self._since[path]
            if now - seen > patience:
                self._since[path] = beat, seen, 4 * patience
                yield (
                    f"{trial.name} has taken no step for {now - seen:.0f} s, and may hang. "
                    f"Ctrl-C stops it, and the same command resumes. It is {trial.folder.path}."
                )


def _progress_table(trials: Sequence[Trial]) -> Table:
    counts = Counter(trial.status for trial in trials)
    caption = ", ".join(f"{count} {status}" for status, count in counts.items())
    table = Table("trial", "status", "epoch", "loss", box=box.SIMPLE_HEAD, caption=caption)
    order = ("running", "failed", "waiting", "done")
    rows = sorted(
        zip(trials, varying(trials), strict=True), key=lambda row: order.index(row[0].status)
    )
    for trial, label in rows[:_LIVE_ROWS]:
        cells = ["", ""]
        with suppress(InputError):
            if trial.status == "running" and (history := trial.folder.history()):
                last = history[-1]
                cells = [f"{last['phase_name']} {last['epoch'] + 1}", f"{last['train/loss']:.4f}"]
        table.add_row(label or trial.folder.path.name, trial.status, *cells)
    return table
