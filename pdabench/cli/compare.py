"""`pdabench compare`, which trains and ranks backbones, and `report`, which ranks stored runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdabench.cli import tables
from pdabench.cli.parsing import CommandParser, positive
from pdabench.cli.sweeps import add_executor_options, executor_of
from pdabench.cli.tables import prints_to_stderr
from pdabench.config.sections import as_list
from pdabench.config.user_class import split_backbones
from pdabench.errors import InputError
from pdabench.experiments.request import Request, parse_backbones
from pdabench.experiments.suite import SCALES, read_suite
from pdabench.util.process import heavy_imports
from pdabench.util.wording import counted, listed
from pdabench.util.yaml_text import parse_yaml

if TYPE_CHECKING:
    from pdabench.analysis.cells import Cell
    from pdabench.experiments.comparison import SuiteComparison
    from pdabench.experiments.cost import Cost


def _compare_parser(summary: str) -> CommandParser:
    usage = "--suite NAME|FILE --backbones A,B,my.py:Mine --out DIR [--KEY VALUE]..."
    parser = CommandParser(
        "compare",
        usage,
        f"{summary} Keys given here win over the suite's.",
        "pdabench compare --suite stack --backbones my_model.py:MyModel --out mine --jobs 2",
    )
    parser.add_argument("--suite", required=True, metavar="NAME|FILE", help="such as stack")
    parser.add_argument(
        "--backbones",
        required=True,
        metavar="A,B",
        help="built in, file.py:Class or mixer:…; NAME=SPEC names the row",
    )
    parser.add_argument("--languages", default="", metavar="A,B", help="default: all the suite's")
    parser.add_argument("--seeds", type=int, metavar="N", help="default: the suite's")
    parser.add_argument("--steps", type=int, metavar="N", help="the limit; a higher one resumes")
    parser.add_argument(
        "--vary", action="append", default=[], metavar="KEY=A,B", help="a row for each value"
    )
    parser.add_argument("--only", action="store_true", help="show only the backbones named")
    parser.add_argument(
        "--scale", choices=SCALES, default="quick", help="default: quick; a draft is not ranked"
    )
    parser.add_argument(
        "--retrain", action="store_true", help="train every backbone, and use no shipped result"
    )
    parser.add_argument("--store", metavar="FILE", help="also write your rows, for others to use")
    parser.add_argument(
        "--results", action="append", default=[], metavar="FILE", help="add someone else's rows"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    add_executor_options(parser, ["model.parameters", "model.lr", "trainer.accelerator"])
    return parser


def compare_command(arguments: Sequence[str], summary: str) -> int:
    parser = _compare_parser(summary)
    options = parser.read(arguments)
    executor, out = executor_of(options), Path(options.out).expanduser()
    counts = {name: positive(f"--{name}", getattr(options, name)) for name in ("seeds", "steps")}
    languages, backbones = (
        list(dict.fromkeys(filter(None, names)))
        for names in (as_list(options.languages), split_backbones(options.backbones))
    )
    rows = parse_backbones(backbones)
    suite = read_suite(options.suite, options.scale).with_rows(rows)
    overrides = parser.settings | {name: count for name, count in counts.items() if count}
    varied, results = (
        _parse_vary(options.vary),
        [Path(name).expanduser() for name in options.results],
    )
    request = Request(
        suite,
        list(rows),
        languages,
        overrides,
        varied,
        options.only,
        options.retrain,
        results,
        rows,
    )
    suite.chosen_languages(languages)
    with prints_to_stderr():
        with heavy_imports():
            from pdabench.experiments.comparison import SuiteComparison
            from pdabench.experiments.stored_cells import refuse_to_overwrite, store
            from pdabench.pages.suite.page import write_comparison

        if store_path := options.store and Path(options.store).expanduser():
            refuse_to_overwrite(store_path)
        comparison = SuiteComparison(request, out, None if options.dry_run else executor)
        if options.dry_run:
            cells, cost = comparison.planned_cells(), comparison.cost()
        else:
            with comparison.run(executor) as cells:
                requested_cells = [cell for cell in cells if cell.is_asked]
                if store_path:
                    store(requested_cells, suite, store_path)
                result_json = write_comparison(comparison, cells)
        if reused := comparison.reused:
            runs = out / "runs"
            print(f"{reused} finished runs in {runs} are reused: today's code would repeat them")
    if options.dry_run:
        _print_plan(comparison, cells, cost, executor.jobs, options.json)
        return 0
    if options.json:
        print(json.dumps(result_json))
    else:
        _print_ranking(comparison, cells)
    return 1 if any(cell.error or cell.failed_tests for cell in requested_cells) else 0


def _parse_vary(options: Sequence[str]) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for option in options:
        key, equals, values = (part.strip() for part in option.lstrip("-").partition("="))
        if not (key and equals and values):
            raise InputError(f"--vary: expected KEY=A,B such as model.layers=1,2, not {option!r}")
        varied.setdefault(key, []).extend(parse_yaml(f"[{values}]", f"--vary {key}"))
    return varied


def _print_plan(
    comparison: "SuiteComparison",
    cells: Sequence["Cell"],
    costs: dict[str, "Cost"],
    jobs: int | None,
    as_json: bool,
) -> None:
    """Print the dry run's output: the remaining runs and their estimated time."""
    from pdabench.experiments.comparison import summary_of
    from pdabench.experiments.cost import timed_device

    suite, jobs = comparison.request.suite, jobs or comparison.default_jobs
    device = timed_device([plan.config for plan in comparison.plans])
    runs, *seconds = (sum(cost[part] for cost in costs.values()) for part in range(3))
    least, most = (total / max(1, min(jobs, runs)) for total in seconds)
    if as_json:
        estimate = {"runs": runs, "minutes": most / 60, "range": [least / 60, most / 60]}
        print(json.dumps(summary_of(suite, cells) | {"estimate": estimate}))
        return
    table = tables.table(
        "language", "backbone", "parameters", "runs left", "minutes", text_columns=2
    )
    for cell in cells:
        if cell.is_asked:
            cost = costs.get(cell.key)
            cost_columns = (
                [str(cost.runs), f"{cost.least / 60:,.1f} to {cost.most / 60:,.1f}"]
                if cost
                else ["shipped"]
            )
            table.add_row(cell.language, cell.name, f"{cell.parameters:,}", *cost_columns)
    tables.console().print(table)
    if other_names := list(dict.fromkeys(cell.name for cell in cells if not cell.is_asked)):
        print(f"\nThe table will also show {listed(other_names)}.")
    print(
        f"\nEstimated cost of {counted(int(runs), 'run')}: {least / 60:,.1f} to {most / 60:,.1f} "
        f"minutes with --jobs {jobs}, {device}. The first is for a "
        "model that solves each language as soon as the quickest known one, and the second for "
        "one that solves none."
    )
    if compiling := sum(cost.compiling for cost in costs.values()):
        print(
            f"The second includes roughly {compiling:,.0f} CPU seconds for compiling. Both were "
            "timed uncompiled, and compiled steps are usually faster."
        )


def _print_ranking(comparison: "SuiteComparison", cells: Sequence["Cell"]) -> None:
    from pdabench.pages.suite.terminal import terminal_report

    for part in terminal_report(comparison.request, cells, comparison.out):
        if isinstance(part, str):
            tables.console().print(f"{part}\n", soft_wrap=True)
        else:
            tables.print_table(part)
            print()


def report_command(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "report",
        "DIR... --out FILE.html [--export DIR]",
        summary,
        "pdabench report runs --out report.html",
    )
    parser.add_argument("folders", nargs="+", metavar="DIR", help="searched for runs, at any depth")
    parser.add_argument("--out", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument(
        "--export", metavar="DIR", help="also write the CSV, LaTeX and PDF files here"
    )
    parser.add_argument(
        "--details",
        type=int,
        default=24,
        metavar="N",
        help="settings that get charts of their own; no result is left out (default: 24)",
    )
    parser.add_argument(
        "--searched",
        metavar="KEY,KEY",
        help="the keys whose values validation picks, or none (default: the optimiser's)",
    )
    options = parser.read(arguments)

    from pdabench.pages.report.page import write_report

    searched = options.searched
    if searched is not None:
        searched = [] if searched == "none" else searched.replace(",", " ").split()
    collection = write_report(
        [Path(folder).expanduser() for folder in options.folders],
        Path(options.out).expanduser(),
        Path(options.export).expanduser() if options.export else None,
        options.details,
        searched,
    )
    left_out = (
        f"; {len(collection.problems)} others are listed as left out" if collection.problems else ""
    )
    print(f"{options.out} compares {counted(len(collection.runs), 'run')}{left_out}")
