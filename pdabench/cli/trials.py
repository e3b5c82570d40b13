"""The options and the output that `compare`, `sweep` and `reproduce` share."""

import sys
from collections.abc import Sequence
from typing import Any

from pdabench.cli import tables
from pdabench.cli.parsing import CommandParser, positive
from pdabench.config.keys import FIELDS
from pdabench.errors import InputError
from pdabench.experiments.executors.executor import Executor
from pdabench.experiments.executors.trials import Trial, varying
from pdabench.training.tracking import kept_summary, logged_summary
from pdabench.util.wording import counted


def add_executor_options(
    parser: CommandParser, shown: Sequence[str], needs_out: bool = True
) -> None:
    parser.add_argument("--out", required=needs_out, metavar="DIR", help="the folder for the runs")
    parser.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help="trials at once (default: 1, or all on Slurm; `compare` on a GPU takes up to 16)",
    )
    parser.add_argument(
        "--executor", choices=["local", "slurm"], default="local", help="default: local"
    )
    parser.add_argument(
        "--slurm",
        default="",
        metavar="'K=V ...'",
        help="sbatch options, such as 'partition=gpu gpus_per_node=1 time=60'",
    )
    parser.add_argument(
        "--dry_run", action="store_true", help="check the trials, estimate their cost, and stop"
    )
    parser.add_settings((key for key in FIELDS if key != "run_dir"), shown, with_config=True)


def executor_of(options: Any) -> Executor:
    pairs = [pair.partition("=") for pair in options.slurm.split()]
    if not all(key and value for key, _, value in pairs):
        raise InputError(
            f"--slurm: expected KEY=VALUE pairs with spaces between, not {options.slurm!r}"
        )
    return Executor(
        options.executor, positive("--jobs", options.jobs), {key: value for key, _, value in pairs}
    )


def print_trials(trials: Sequence[Trial], metric: str | None) -> None:
    table = tables.table("folder", "parameters", "status", *filter(None, [metric]), text_columns=3)
    for trial, label in zip(trials, varying(trials), strict=True):
        score = [_score(trial, metric)] if metric else []
        table.add_row(trial.folder.path.name, label, trial.status, *score)
    tables.console().print(table)


def report_failures(trials: Sequence[Trial]) -> int:
    """List the failed trials, and return the exit status."""
    failed = [trial for trial in trials if trial.status == "failed"]
    if failed:
        print(f"\n{len(failed)} of {len(trials)} trials failed. The same command tries them again.")
    for trial in failed:
        print(f"  {trial.folder.path.name}: {trial.cause}")
    return 1 if failed else 0


def _score(trial: Trial, metric: str) -> str:
    if trial.status != "done" or (result := trial.folder.result()) is None:
        return ""
    value = (kept_summary(result.kept_epochs) | logged_summary(result)).get(metric)
    mark = " †" if metric.rpartition("/")[2] in result.sees_future else ""
    return f"{value:.4f}{mark}" if isinstance(value, int | float) else ""


def cost_in_words(runs: int, seconds: float, jobs: int | None, device: str) -> str:
    """Say how long the runs take, given the sum of their seconds."""
    minutes = seconds / 60 / max(1, min(jobs or 1, runs))
    time = f"{minutes:,.1f} minutes" if minutes < 120 else f"{minutes / 60:,.1f} hours"
    return (
        f"Estimated cost of {counted(runs, 'run')}: about {time} with --jobs {jobs or 1}, "
        f"{device}, if no phase stops early."
    )


def print_cost(trials: Sequence[Trial], jobs: int | None) -> None:
    if waiting := [trial.config for trial in trials if trial.status == "waiting"]:
        from pdabench.experiments.executors.cost import seconds_of, timed_device

        seconds, device = sum(seconds_of(waiting)), timed_device(waiting)
        print(cost_in_words(len(waiting), seconds, jobs, device), file=sys.stderr)
