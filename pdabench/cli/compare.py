"""`pdabench compare`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pdabench.cli import tables
from pdabench.cli.output import prints_to_stderr
from pdabench.cli.parsing import CommandParser, positive
from pdabench.cli.trials import add_executor_options, cost_in_words, executor_of
from pdabench.config.fields import as_list
from pdabench.config.identity import affects_result
from pdabench.config.keys import Settings
from pdabench.execution.trials import settings_in_words
from pdabench.experiments.suite import SCALES, Suite, read_suite
from pdabench.start_up import heavy_imports
from pdabench.storage import write_json

if TYPE_CHECKING:
    from pdabench.analysis.cells import Cell


def _parser(summary: str) -> CommandParser:
    usage = "--suite NAME|FILE --backbones A,B,my.py:Mine --out DIR [--KEY VALUE]..."
    parser = CommandParser(
        "compare",
        usage,
        f"{summary} Keys given here win over the suite's.",
        "pdabench compare --suite stack --backbones my_model.py:MyModel --out mine --jobs 2",
    )
    parser.add_argument("--suite", required=True, metavar="NAME|FILE", help="such as stack")
    parser.add_argument(
        "--backbones", required=True, metavar="A,B", help="built in, or file.py:Class"
    )
    parser.add_argument("--languages", default="", metavar="A,B", help="default: all the suite's")
    parser.add_argument("--seeds", type=int, metavar="N", help="default: the suite's")
    parser.add_argument("--scale", choices=SCALES, default="quick", help="default: quick")
    parser.add_argument(
        "--retrain", action="store_true", help="train every backbone, and use no shipped result"
    )
    parser.add_argument(
        "--store", metavar="FILE", help="also write the results in the form in which they ship"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    add_executor_options(
        parser, ["model.parameters", "model.lr", "trainer.max_epochs", "trainer.accelerator"]
    )
    return parser


def run(arguments: Sequence[str], summary: str) -> int:
    parser = _parser(summary)
    options = parser.read(arguments)
    executor, out = executor_of(options), Path(options.out).expanduser()
    seeds = positive("--seeds", options.seeds)
    suite = read_suite(options.suite, options.scale)
    given = parser.settings | ({"seeds": seeds} if seeds else {})
    languages, backbones = (
        list(dict.fromkeys(filter(None, as_list(names))))
        for names in (options.languages, options.backbones)
    )
    with prints_to_stderr():
        plans = suite.plans(languages, backbones, given)
        with heavy_imports():
            from pdabench.experiments.comparison import SuiteComparison
            from pdabench.experiments.stored_cells import store
            from pdabench.training.rehearsal import remembering

        with remembering():
            comparison = SuiteComparison(suite, plans, given, out, options.retrain)
            cost = comparison.cost() if options.dry_run else {}
            if not options.dry_run:
                comparison.run(executor)
            asked, cells = comparison.asked_cells(), comparison.cells()
        if reused := comparison.reused:
            runs = out / "runs"
            print(f"{reused} finished runs in {runs} are reused: today's code would repeat them")
    if options.dry_run:
        _print_plan(suite, cells, cost, executor.jobs or 1, options.json)
        return 0
    if options.store:
        store(asked, Path(options.store).expanduser())
    _report(suite, cells, parser.settings, out, options.json)
    return 1 if any(cell.error or cell.failed_tests for cell in asked) else 0


def _print_plan(
    suite: Suite,
    cells: Sequence["Cell"],
    cost: dict[str, tuple[int, float]],
    jobs: int,
    as_json: bool,
) -> None:
    from pdabench.experiments.comparison import summary_of

    runs, total = (sum(own[part] for own in cost.values()) for part in (0, 1))
    if as_json:
        minutes = total / 60 / max(1, min(jobs, runs))
        print(
            json.dumps(summary_of(suite, cells) | {"estimate": {"runs": runs, "minutes": minutes}})
        )
        return
    table = tables.table(
        "language", "backbone", "parameters", "runs left", "minutes", text_columns=2
    )
    for cell in cells:
        left, seconds = cost.get(cell.key, ("shipped", 0))
        figures = (f"{cell.parameters:,}", str(left), f"{seconds / 60:,.1f}")
        table.add_row(cell.language, cell.backbone, *figures)
    tables.console().print(table)
    print(f"\n{cost_in_words(int(runs), total, jobs)} A wider search adds a run for each rate.")


def _report(
    suite: Suite, cells: Sequence["Cell"], given: Settings, out: Path, as_json: bool
) -> None:
    from pdabench.experiments.comparison import summary_of
    from pdabench.pages.suite.page import suite_page
    from pdabench.pages.suite.table import answers_of, footnotes, suite_table

    changed = {key: value for key, value in given.items() if affects_result(key)}
    changes = f"In place of the suite's settings: {settings_in_words(changed)}." if changed else ""
    if changed and not any(cell.is_stored for cell in cells):
        changes += " No shipped result was made that way."
    summary = summary_of(suite, cells) | {"changed": changed}
    suite_page(suite, cells, changes).write(out / "compare.html", out)
    write_json(out / "compare.json", summary)
    if as_json:
        print(json.dumps(summary))
        return
    table, console = suite_table(cells), tables.console()
    tables.print_table(table)
    files = f"The page is {out / 'compare.html'}, beside the table as JSON, CSV and LaTeX."
    for paragraph in ([table.caption, changes], answers_of(cells), footnotes(cells), [files]):
        if text := "\n".join(filter(None, paragraph)):
            console.print(f"\n{text}", soft_wrap=True)
