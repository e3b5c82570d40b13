"""Runs what is unfinished of a sweep, shows its progress and records how each trial ended."""

import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from pdabench.errors import InputError
from pdabench.runs.finished import SWEEP_FORMAT, SWEEP_RECORD
from pdabench.runs.folder import exclusive
from pdabench.storage import read_json, write_json
from pdabench.sweep.local import run_locally
from pdabench.sweep.trials import Trial, describe

SECONDS_OF_SILENCE = 30
_LIVE_ROWS = 20


@dataclass(frozen=True)
class Executor:
    name: str = "local"
    jobs: int | None = None
    slurm: Mapping[str, str] = field(default_factory=dict)

    def run(self, trials: Sequence[Trial], out: Path) -> Generator[None, None, None]:
        if self.name == "slurm":
            from pdabench.sweep.slurm import run_on_slurm

            yield from run_on_slurm(trials, self.jobs, out, self.slurm)
        else:
            yield from run_locally(trials, self.jobs or 1)


def run_sweep(trials: Sequence[Trial], out: Path, executor: Executor) -> None:
    """Afterwards each trial's status is `done` or `failed`."""
    if not (waiting := [trial for trial in trials if trial.status == "waiting"]):
        return
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    console.print(f"{len(trials)} trials, of which {len(waiting)} are to run")
    live = Live(console=console, auto_refresh=False, transient=True)
    silence = _Silence()
    with exclusive(out), live, closing(executor.run(waiting, out)) as ticks:
        _record(trials, out)
        for _ in ticks:
            if ended := [trial for trial in waiting if trial.status in ("done", "failed")]:
                waiting = [trial for trial in waiting if trial.status in ("waiting", "running")]
                _record(trials, out)
            for trial in ended:
                line = (
                    f"{trial.status}: {trial.folder.path.name} ({len(waiting)} left) {trial.cause}"
                )
                console.print(line.rstrip(), soft_wrap=True)
            for line in silence.of_running(waiting):
                console.print(line, soft_wrap=True)
            if console.is_terminal:
                live.update(_progress_table(trials), refresh=True)


class _Silence:
    """Notices a trial that runs and takes no step, as one that hangs does."""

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


def varying(trials: Sequence[Trial]) -> list[str]:
    """For each trial, the parameters in which the trials differ, as text."""
    keys = dict.fromkeys(key for trial in trials for key in trial.parameters)
    differ = [key for key in keys if len({repr(t.parameters.get(key)) for t in trials}) > 1]
    return [
        describe(
            {key.rpartition(".")[2]: t.parameters[key] for key in differ if key in t.parameters}
        )
        for t in trials
    ]


def _record(trials: Sequence[Trial], out: Path) -> None:
    """For the report, which would not otherwise see a trial that never made its folder."""
    ours = {t.folder.path.name: {"status": t.status, "cause": t.cause} for t in trials}
    write_json(out / SWEEP_RECORD, {"format": SWEEP_FORMAT, "trials": _recorded(out) | ours})


def _recorded(out: Path) -> dict[str, dict[str, str]]:
    path = out / SWEEP_RECORD
    return read_json(path, SWEEP_FORMAT).get("trials", {}) if path.exists() else {}


def recorded_causes(out: Path) -> dict[str, str]:
    """By its folder's name, why each trial failed when it last ran."""
    return {name: trial.get("cause", "") for name, trial in _recorded(out).items()}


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
