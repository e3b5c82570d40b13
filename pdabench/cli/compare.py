"""`pdabench compare`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from pdabench.cli import tables
from pdabench.cli.output import prints_to_stderr
from pdabench.cli.parsing import Parser, positive
from pdabench.cli.sweep import add_sweep_options, executor_of
from pdabench.compare.suite import SCALES, CellPlan, Suite, read_suite
from pdabench.config.fields import as_list
from pdabench.config.identity import affects_result
from pdabench.config.keys import Settings
from pdabench.errors import InputError, warn
from pdabench.provenance import provenance
from pdabench.runs.folder import RunFolder
from pdabench.runs.trust import foreign_code
from pdabench.start_up import heavy_imports
from pdabench.storage import write_json
from pdabench.sweep.trials import describe

if TYPE_CHECKING:
    from pdabench.compare.cells import Cell
    from pdabench.compare.runner import CellRuns


def _parser(summary: str) -> Parser:
    usage = "--suite NAME|FILE --backbones A,B,my.py:Mine --out DIR [--KEY VALUE]..."
    parser = Parser("compare", usage, f"{summary} Keys given here win over the suite's.")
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
    add_sweep_options(parser)
    return parser


def run(arguments: Sequence[str], summary: str) -> int:
    parser = _parser(summary)
    options = parser.read(arguments)
    executor, out = executor_of(options), Path(options.out).expanduser()
    seeds = positive("--seeds", options.seeds)
    suite = read_suite(options.suite, options.scale)
    given = parser.settings | ({"seeds": seeds} if seeds else {})
    with prints_to_stderr():
        plans = _plans(suite, options, given)
        with heavy_imports():
            from pdabench.compare import stored
            from pdabench.compare.runner import CellRuns, run_cells
            from pdabench.training.rehearsal import remembering

        shipped, earlier, runs = stored.StoredCells(), stored.EarlierCells(out), out / "runs"
        with remembering():
            known = {} if options.retrain else {plan.key: shipped.find(plan) for plan in plans}
            others = earlier.beside(suite, plans, given)
            shown = {(cell.language, cell.backbone) for cell in others}
            for cell in [] if options.retrain else shipped.others(suite, plans, given):
                others += [] if (cell.language, cell.backbone) in shown else [cell]
            for backbone, change in shipped.outdated.items():
                warn(f"the shipped results of {backbone} are not used: {change}")
            trained = {plan.key: CellRuns(plan, runs) for plan in plans if not known.get(plan.key)}
            cost = _check(list(trained.values()), options.dry_run)
            if not options.dry_run:
                run_cells(list(trained.values()), runs, executor)
            asked = [known.get(plan.key) or trained[plan.key].cell() for plan in plans]
        if reused := sum(cell.reused for cell in trained.values()):
            print(f"{reused} finished runs in {runs} are reused: today's code would repeat them")
    languages = list(dict.fromkeys(cell.language for cell in (*asked, *others)))
    cells = sorted([*asked, *others], key=lambda cell: languages.index(cell.language))
    if options.dry_run:
        _print_plan(suite, cells, cost, executor.jobs or 1, options.json)
        return 0
    if options.store:
        stored.store(asked, Path(options.store).expanduser())
    earlier.add([cell for cell in asked if not cell.is_stored])
    _report(suite, cells, parser.settings, out, options.json)
    return 1 if any(cell.error or cell.failed_tests for cell in asked) else 0


def _plans(suite: Suite, options: Any, given: Settings) -> list[CellPlan]:
    languages, backbones = (
        list(dict.fromkeys(filter(None, as_list(names))))
        for names in (options.languages, options.backbones)
    )
    if not backbones:
        raise InputError("--backbones: name at least one, such as lstm or my_model.py:MyModel")
    plans: dict[str, CellPlan] = {}
    announced: set[str] = set()
    for language in suite.chosen_languages(languages):
        for backbone in backbones:
            try:
                plan = suite.plan(language, backbone, given)
                for code in foreign_code(plan.config):
                    if code not in announced:
                        print(f"pdabench: this runs {code}")
                        announced.add(code)
                same = plans.setdefault(plan.key, plan)
            except InputError as error:
                raise InputError(f"{backbone} on {language}: {error}") from None
            if same is not plan:
                raise InputError(
                    f"{backbone} on {language} is the same as {same.backbone} on {same.language}"
                )
    return list(plans.values())


def _check(cells: Sequence["CellRuns"], with_cost: bool) -> dict[str, tuple[int, float]]:
    """For each cell's key, the runs that are left and their seconds on one core."""
    if not cells:
        return {}
    with heavy_imports():
        from pdabench.compare.checks import check_cells, run_seconds

    cost = {}
    for cell, module in zip(cells, check_cells(cells), strict=True):
        cell.parameters = module.parameter_counts()["parameters"]
        if with_cost:
            left = cell.runs_left()
            cost[cell.plan.key] = (left, left and left * run_seconds(cell.plan.config, module))
    return cost


def _summary(suite: Suite, cells: Sequence["Cell"]) -> dict[str, Any]:
    from pdabench.compare.cells import FORMAT
    from pdabench.compare.verdicts import ahead_of

    summaries = [cell.summary(ahead_of(cell, cells)) for cell in cells]
    made_by = provenance(_devices(cells)) | {"suite_version": suite.version}
    about = {"format": FORMAT, "suite": suite.name, "scale": suite.scale, "provenance": made_by}
    return about | {"cells": summaries}


def _devices(cells: Sequence["Cell"]) -> str:
    """Name the devices that trained the table's runs. The shipped results are from CPUs."""
    results = (RunFolder(Path(cell.runs[0])).finished_result() for cell in cells if cell.runs)
    devices = {result.provenance.get("device", "cpu") for result in results if result}
    return ", ".join(sorted(devices)) or "cpu"


def _print_plan(
    suite: Suite,
    cells: Sequence["Cell"],
    cost: dict[str, tuple[int, float]],
    jobs: int,
    as_json: bool,
) -> None:
    runs = sum(left for left, _ in cost.values())
    minutes = sum(seconds for _, seconds in cost.values()) / 60 / max(1, min(jobs, runs))
    if as_json:
        print(json.dumps(_summary(suite, cells) | {"estimate": {"runs": runs, "minutes": minutes}}))
        return
    table = tables.table(
        "language", "backbone", "parameters", "runs left", "minutes", text_columns=2
    )
    for cell in cells:
        left, seconds = cost.get(cell.key, ("shipped", 0))
        figures = (f"{cell.parameters:,}", str(left), f"{seconds / 60:,.1f}")
        table.add_row(cell.language, cell.backbone, *figures)
    tables.console().print(table)
    print(
        f"\n{runs} runs are left. With --jobs {jobs} they take about {minutes:,.1f} minutes, "
        "on one of this machine's cores each. A search that is widened adds a run for each rate."
    )


def _report(
    suite: Suite, cells: Sequence["Cell"], given: Settings, out: Path, as_json: bool
) -> None:
    from pdabench.compare.page import page_of
    from pdabench.compare.table import answers_of, notes_of, table_of

    changed = {key: value for key, value in given.items() if affects_result(key)}
    changes = f"In place of the suite's settings: {describe(changed)}." if changed else ""
    if changed and not any(cell.is_stored for cell in cells):
        changes += " No shipped result was made that way."
    summary = _summary(suite, cells) | {"changed": changed}
    page_of(suite, cells, changes).write(out / "compare.html", out)
    write_json(out / "compare.json", summary)
    if as_json:
        print(json.dumps(summary))
        return
    table, console = table_of(cells), tables.console()
    shown = tables.table(*table.columns, text_columns=table.text_columns)
    shown.padding = (0, 0, 0, 1)
    for number, row in enumerate(table.rows):
        styles = ("bold" if (number, column) in table.bold else "" for column in range(len(row)))
        shown.add_row(*map(Text, row, styles))
    console.print(shown)
    files = f"The page is {out / 'compare.html'}, beside the table as JSON, CSV and LaTeX."
    for paragraph in ([table.caption, changes], answers_of(cells), notes_of(cells), [files]):
        if text := "\n".join(filter(None, paragraph)):
            console.print(f"\n{text}", soft_wrap=True)
