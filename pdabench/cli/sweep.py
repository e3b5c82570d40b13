"""`pdabench sweep`"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pdabench.cli import tables
from pdabench.cli.parsing import Parser, positive
from pdabench.config.keys import FIELDS
from pdabench.errors import InputError, warn
from pdabench.sweep.runner import Executor, run_sweep, varying
from pdabench.sweep.spec import read_sweep
from pdabench.sweep.trials import Trial, check_trials, plan_trials
from pdabench.training.tracking import kept_summary, logged_summary


def add_sweep_options(parser: Parser, needs_out: bool = True) -> None:
    parser.add_argument("--out", required=needs_out, metavar="DIR", help="the folder for the runs")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="trials at once (default: 1; all on Slurm)"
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
        "--dry_run", action="store_true", help="check and list the trials, and stop"
    )
    parser.add_settings((key for key in FIELDS if key != "run_dir"), with_config=True)


def executor_of(options: Any) -> Executor:
    pairs = [pair.partition("=") for pair in options.slurm.split()]
    if not all(key and value for key, _, value in pairs):
        raise InputError(
            f"--slurm: expected KEY=VALUE pairs with spaces between, not {options.slurm!r}"
        )
    return Executor(
        options.executor, positive("--jobs", options.jobs), {key: value for key, _, value in pairs}
    )


def run(arguments: Sequence[str], summary: str) -> int:
    usage = "FILE --out DIR [--jobs N] [--KEY VALUE]..."
    parser = Parser("sweep", usage, f"{summary} Keys given here win over the file's.")
    parser.add_argument(
        "file", metavar="FILE", help="a sweep file, or sweeps/NAME.yaml from the package"
    )
    parser.add_argument("--count", type=int, metavar="N", help="run at most this many trials")
    parser.add_argument(
        "--search_seed", type=int, default=1, metavar="N", help="seeds a random search"
    )
    add_sweep_options(parser, needs_out="--dry_run" not in arguments)
    options = parser.read(arguments)
    executor, sweep, out = (
        executor_of(options),
        read_sweep(options.file),
        Path(options.out or "runs"),
    )
    points = sweep.points(abs(options.search_seed), positive("--count", options.count))
    trials = plan_trials(sweep.overridden(points, parser.settings), out)
    if len(trials) < len(points):
        warn(f"{len(points) - len(trials)} of {len(points)} trials repeat another, and run once")
    check_trials(trials)
    if not options.dry_run:
        run_sweep(trials, out, executor)
    print_trials(trials, None if options.dry_run else sweep.metric or _usual_metric(trials))
    if not options.dry_run:
        print(f"\nCompare them with: pdabench report {shlex.quote(str(out))} --out report.html")
    return report_failures(trials)


def _usual_metric(trials: Sequence[Trial]) -> str:
    """The loss that picked the epoch. Test scores side by side would invite picking on them."""
    on_test = all(trial.config.model.select_on == "test" for trial in trials)
    return "test_epoch/loss" if on_test else "val/loss"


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
