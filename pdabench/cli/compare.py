"""`pdabench compare`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdabench.cli import tables
from pdabench.cli.output import prints_to_stderr
from pdabench.cli.parsing import CommandParser, positive
from pdabench.cli.trials import add_executor_options, cost_in_words, executor_of
from pdabench.config.fields import as_list
from pdabench.errors import InputError
from pdabench.experiments.request import Request
from pdabench.experiments.suite import Suite
from pdabench.experiments.suite_file import SCALES, read_suite
from pdabench.start_up import heavy_imports
from pdabench.yaml_text import parse_yaml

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
        "--backbones", required=True, metavar="A,B", help="built in, file.py:Class or mixer:…"
    )
    parser.add_argument("--languages", default="", metavar="A,B", help="default: all the suite's")
    parser.add_argument("--seeds", type=int, metavar="N", help="default: the suite's")
    parser.add_argument(
        "--vary", action="append", default=[], metavar="KEY=A,B", help="a row for each value"
    )
    parser.add_argument("--only", action="store_true", help="show only the backbones named")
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
    languages, backbones = (
        list(dict.fromkeys(filter(None, as_list(names))))
        for names in (options.languages, options.backbones)
    )
    suite = read_suite(options.suite, options.scale)
    given, varied = parser.settings | ({"seeds": seeds} if seeds else {}), _varied(options.vary)
    request = Request(suite, backbones, languages, given, varied, options.only, options.retrain)
    suite.chosen_languages(languages)
    with prints_to_stderr():
        with heavy_imports():
            from pdabench.experiments.comparison import SuiteComparison
            from pdabench.experiments.stored_cells import store
            from pdabench.training.rehearsal import remembering

        with remembering():
            comparison = SuiteComparison(request, out)
            cost = comparison.cost() if options.dry_run else {}
            if not options.dry_run:
                comparison.run(executor)
            cells = comparison.cells()
        if reused := comparison.reused:
            runs = out / "runs"
            print(f"{reused} finished runs in {runs} are reused: today's code would repeat them")
    if options.dry_run:
        _print_plan(suite, cells, cost, executor.jobs or 1, options.json)
        return 0
    asked = [cell for cell in cells if cell.is_asked]
    if options.store:
        store(asked, Path(options.store).expanduser())
    _report(request, cells, out, options.json)
    return 1 if any(cell.error or cell.failed_tests for cell in asked) else 0


def _varied(options: Sequence[str]) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for option in options:
        key, equals, values = (part.strip() for part in option.lstrip("-").partition("="))
        if not (key and equals and values):
            raise InputError(f"--vary: expected KEY=A,B such as model.layers=1,2, not {option!r}")
        varied.setdefault(key, []).extend(parse_yaml(f"[{values}]", f"--vary {key}"))
    return varied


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
        table.add_row(cell.language, cell.name, *figures)
    tables.console().print(table)
    print(f"\n{cost_in_words(int(runs), total, jobs)} A wider search adds a run for each rate.")


def _report(request: Request, cells: Sequence["Cell"], out: Path, as_json: bool) -> None:
    from pdabench.pages.suite.files import changes_in_words, write_comparison
    from pdabench.pages.suite.table import answers_of, footnotes, suite_table

    summary, changes = write_comparison(request, cells, out), changes_in_words(request, cells)
    if as_json:
        print(json.dumps(summary))
        return
    table, console = suite_table(cells), tables.console()
    tables.print_table(table)
    files = f"The page is {out / 'compare.html'}, beside the table as JSON, CSV and LaTeX."
    for paragraph in ([table.caption, changes], answers_of(cells), footnotes(cells), [files]):
        if text := "\n".join(filter(None, paragraph)):
            console.print(f"\n{text}", soft_wrap=True)
