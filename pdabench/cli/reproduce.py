"""`pdabench reproduce`"""

import sys
from collections.abc import Sequence
from pathlib import Path

from pdabench.cli import tables
from pdabench.cli.parsing import Parser
from pdabench.cli.sweep import add_sweep_options, executor_of, print_trials, report_failures
from pdabench.config.identity import affects_result
from pdabench.config.resolve import validate
from pdabench.config.shipped import shipped
from pdabench.errors import InputError, suggest
from pdabench.report.paper.experiments import EXPERIMENTS, draw
from pdabench.sweep.runner import run_sweep
from pdabench.sweep.spec import read_sweep
from pdabench.sweep.trials import Trial, check_trials, describe, plan_trials


def run(arguments: Sequence[str], summary: str) -> int:
    usage = "NAME --out DIR [--scale quick|full] [--protocol standard|published] [--jobs N]"
    parser = Parser("reproduce", usage, f"{summary} Names that share DIR share their runs.")
    parser.add_argument("name", metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument(
        "--scale", choices=["quick", "full"], default="quick", help="default: quick"
    )
    add_sweep_options(parser)
    options = parser.read(arguments)
    name, out, given, executor = (
        options.name,
        Path(options.out),
        parser.settings,
        executor_of(options),
    )
    if name not in EXPERIMENTS:
        raise InputError(f"{name!r} is not an experiment. {suggest(name, EXPERIMENTS)}")
    protocol = validate({"protocol": given.pop("protocol", "standard")}).protocol
    both = EXPERIMENTS[name].spans_protocols

    suffix = "_quick" if options.scale == "quick" else ""
    sweep = read_sweep(str(shipped("sweeps") / "paper" / f"{name}{suffix}.yaml"))
    points = [point for point in sweep.points() if both or point["protocol"] == protocol]
    trials = plan_trials(sweep.overridden(points, given), out / "runs")
    check_trials(trials)
    if options.scale == "full" or options.dry_run:
        _print_cost(trials)
    if options.dry_run:
        print_trials(trials, None)
        return report_failures(trials)
    run_sweep(trials, out / "runs", executor)

    if any(trial.status == "done" for trial in trials):
        stem = "-".join([name, *[protocol] * (not both), options.scale])
        changed = describe({key: value for key, value in given.items() if affects_result(key)})
        conditions = [
            f"Protocol: {protocol}." * (not both),
            sweep.description,
            f"Changed: {changed}." * bool(changed),
        ]
        page, numbers = draw(name, trials, stem, " ".join(filter(None, conditions)))
        page.write(out / f"{stem}.html", export=out)
        table = tables.table(*numbers.columns, text_columns=numbers.text_columns)
        for row in numbers.rows:
            table.add_row(*row)
        tables.console().print(table)
        print(
            f"\n{page.blocks[-1]}\n"
            f"The page is {out / stem}.html, with its PDF, PNG, CSV and LaTeX beside it."
        )
    return report_failures(trials)


def _print_cost(trials: Sequence[Trial]) -> None:
    if waiting := [trial.config for trial in trials if trial.status == "waiting"]:
        from pdabench.sweep.cost import TYPICAL_EPOCHS, estimate_hours

        typical, longest = estimate_hours(waiting)
        print(
            f"Estimated cost of {len(waiting):,} runs on this machine's CPU: "
            f"about {typical:,.1f} hours at {TYPICAL_EPOCHS} epochs a phase, "
            f"and {longest:,.1f} hours if none stops early.",
            file=sys.stderr,
        )
