"""`pdabench reproduce`"""

from collections.abc import Sequence
from pathlib import Path

from pdabench.cli import tables
from pdabench.cli.parsing import CommandParser
from pdabench.cli.trials import (
    add_executor_options,
    executor_of,
    print_cost,
    print_trials,
    report_failures,
)
from pdabench.config.identity import affects_result
from pdabench.config.resolve import validate
from pdabench.experiments.executors.trials import check_trials, settings_in_words
from pdabench.experiments.paper import EXPERIMENTS, SPANS_PROTOCOLS, paper_trials


def run(arguments: Sequence[str], summary: str) -> int:
    usage = "NAME --out DIR [--scale quick|full] [--protocol standard|published] [--jobs N]"
    parser = CommandParser(
        "reproduce",
        usage,
        f"{summary} Names that share DIR share their runs.",
        "pdabench reproduce table3 --protocol published --out paper",
    )
    parser.add_argument("name", metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument(
        "--scale", choices=["quick", "full"], default="quick", help="default: quick"
    )
    add_executor_options(parser, ["protocol", "trainer.max_epochs"])
    options = parser.read(arguments)
    name, out, given = options.name, Path(options.out), parser.settings
    executor, both = executor_of(options), name == SPANS_PROTOCOLS
    protocol = validate({"protocol": given.pop("protocol", "standard")}).protocol
    sweep, trials = paper_trials(name, options.scale, protocol, given, out / "runs")
    check_trials(trials)
    if options.scale == "full" or options.dry_run:
        print_cost(trials, executor.jobs)
    if options.dry_run:
        print_trials(trials, None)
        return report_failures(trials)
    executor.run(lambda: trials, out / "runs")
    if any(trial.status == "done" for trial in trials):
        from pdabench.pages.paper.page import paper_page

        stem = "-".join([name, *[protocol] * (not both), options.scale])
        changed = settings_in_words(
            {key: value for key, value in given.items() if affects_result(key)}
        )
        conditions = [
            f"Protocol: {protocol}." * (not both),
            sweep.description,
            f"Changed: {changed}." * bool(changed),
        ]
        page, numbers = paper_page(name, trials, stem, " ".join(filter(None, conditions)))
        page.write(out / f"{stem}.html", export=out)
        tables.print_table(numbers)
        print(
            f"\n{page.blocks[-1]}\n"
            f"The page is {out / stem}.html, with its PDF, PNG, CSV and LaTeX beside it."
        )
    return report_failures(trials)
