"""`pdabench sweep`"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pdabench.cli.parsing import CommandParser, positive
from pdabench.cli.trials import (
    add_executor_options,
    executor_of,
    print_cost,
    print_trials,
    report_failures,
)
from pdabench.errors import warn
from pdabench.experiments.executors.trials import Trial, check_trials, plan_trials
from pdabench.experiments.sweep import read_sweep


def run(arguments: Sequence[str], summary: str) -> int:
    usage = "FILE --out DIR [--jobs N] [--KEY VALUE]..."
    parser = CommandParser(
        "sweep",
        usage,
        f"{summary} Keys given here win over the file's.",
        "pdabench sweep sweeps/forced_vs_latent.yaml --out out --jobs 2",
    )
    parser.add_argument(
        "file", metavar="FILE", help="a sweep file, or sweeps/NAME.yaml from the package"
    )
    parser.add_argument("--count", type=int, metavar="N", help="run at most this many trials")
    parser.add_argument(
        "--search_seed", type=int, default=1, metavar="N", help="seeds a random search"
    )
    add_executor_options(
        parser, ["trainer.max_epochs", "wandb.mode"], needs_out="--dry_run" not in arguments
    )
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
    if options.dry_run:
        print_cost(trials, executor.jobs)
    else:
        executor.run(lambda: trials, out)
    print_trials(trials, None if options.dry_run else sweep.metric or _usual_metric(trials))
    if not options.dry_run:
        print(f"\nCompare them with: pdabench report {shlex.quote(str(out))} --out report.html")
    return report_failures(trials)


def _usual_metric(trials: Sequence[Trial]) -> str:
    """Return the loss that picked the epochs. To show test scores would invite picking on them."""
    on_test = all(trial.config.model.select_on == "test" for trial in trials)
    return "test_epoch/loss" if on_test else "val/loss"
