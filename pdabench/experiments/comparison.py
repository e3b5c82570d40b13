"""One call of `compare`: which cells are shipped or known already, and which must be trained."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import FORMAT, Cell, by_language
from pdabench.analysis.suite_summary import summaries_of
from pdabench.analysis.variants import with_variants
from pdabench.errors import InputError, warn
from pdabench.execution.executor import Executor
from pdabench.execution.local import default_jobs
from pdabench.execution.trials import Trial
from pdabench.experiments.cell_cost import Cost, costs_of
from pdabench.experiments.cell_files import others_cells
from pdabench.experiments.cell_plan import CellPlan
from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.checks import check_cells
from pdabench.experiments.request import Request
from pdabench.experiments.stored_cells import EarlierCells, ShippedCells
from pdabench.experiments.suite import Suite
from pdabench.grouping import grouped_by
from pdabench.provenance import provenance
from pdabench.runs.folder import RunFolder
from pdabench.wording import without_paths


class SuiteComparison:
    """Compares the requested cells in the folder `out`, beside all others that were made alike.

    Making one checks every model, and trains nothing.
    """

    def __init__(self, request: Request, out: Path) -> None:
        self.request, self.out, self.plans = request, out, request.plans()
        suite, plans, self._all_shipped = request.suite, self.plans, ShippedCells()
        theirs = _others_rows(request.results, suite, plans)
        self._earlier = EarlierCells(out)
        self._shipped: dict[str, Cell] = {}
        self._runs: dict[str, CellRuns] = {}
        for plan in plans:
            cell = None if request.retrain else self._all_shipped.find(plan)
            if cell is None or len(cell.seeds) < plan.method.seeds:
                self._runs[plan.key] = CellRuns(plan, out / "runs", cell)
            else:
                # Its first seeds are what training that many would give.
                seeds = cell.seeds[: plan.method.seeds if "seeds" in request.given else None]
                self._shipped[plan.key] = cell.model_copy(update={"seeds": seeds})
        check_cells(list(self._runs.values()))
        self._others = self._earlier.beside(suite, plans, request.only)
        if not (request.retrain or request.only):
            self._others += self._all_shipped.beside(suite, [*self._others, *self._asked()])
        self._others += theirs
        for backbone, change in self._all_shipped.outdated.items():
            warn(f"the shipped results of {backbone} are not used: {change}")

    def run(self, executor: Executor) -> None:
        """Train and test what is missing, and keep each row for later calls as it ends."""
        cells, kept = self._runs.values(), list[Cell]()

        def needed() -> list[Trial]:
            if len(ended := [runs.cell() for runs in cells if runs.has_ended]) > len(kept):
                kept[:] = ended
                self._earlier.add(self.request.suite, ended)
            return [trial for runs in cells for trial in runs.trials()]

        if executor.name == "local" and executor.jobs is None:
            executor = replace(executor, jobs=self.default_jobs)
        executor.run(needed, self.out / "runs", lambda: sum(len(r.depths_left()) for r in cells))

    @property
    def default_jobs(self) -> int:
        """How many runs train at once on this machine, unless the user says otherwise."""
        return default_jobs([plan.config for plan in self.plans])

    @property
    def reused(self) -> int:
        """How many runs had finished before this call."""
        return sum(runs.reused for runs in self._runs.values())

    @property
    def steps_trained(self) -> int:
        return sum(runs.steps_trained() for runs in self._runs.values())

    def cost(self) -> dict[str, Cost]:
        """Return what is left to do, by each cell's key."""
        return costs_of(list(self._runs.values()), self._all_shipped)

    def _asked(self) -> list[Cell]:
        cells = (self._shipped.get(p.key) or self._runs[p.key].cell() for p in self.plans)
        return [
            cell.model_copy(update={"changed": plan.changed, "is_asked": True})
            for cell, plan in zip(cells, self.plans, strict=True)
        ]

    def cells(self) -> list[Cell]:
        """Return the whole table, by language, with the cells that were asked for first."""
        cells = with_variants([*self._asked(), *self._others], self.request.varied)
        return [cell for own in grouped_by(cells, lambda c: c.language).values() for cell in own]


def _others_rows(paths: Sequence[Path], suite: Suite, plans: Sequence[CellPlan]) -> list[Cell]:
    distinct = list({path.resolve(): path for path in paths}.values())
    if len({path.name for path in distinct}) < len(distinct):
        raise InputError("--results: two files have one name, which their rows would share")
    try:
        return [cell for path in distinct for cell in others_cells(path, suite, plans)]
    except InputError as error:
        raise InputError(f"--results: {error}") from None


def summary_of(suite: Suite, cells: Sequence[Cell], steps_trained: int = 0) -> dict[str, Any]:
    """Return what `compare.json` holds."""
    made_by = provenance(_devices(cells))
    return {
        "format": FORMAT,
        "suite": suite.name,
        "scale": suite.scale,
        "provenance": made_by
        | {"command": without_paths(made_by["command"]), "suite_version": suite.version},
        "steps_trained": steps_trained,
        "summary": [row._asdict() for row in summaries_of(cells)],
        "cells": [own.summary(cell) for own in by_language(cells).values() for cell in own.cells],
    }


def _devices(cells: Sequence[Cell]) -> str:
    """Name the devices that trained the table's runs. The shipped results are from CPUs."""
    results = (RunFolder(Path(cell.runs[0])).finished_result() for cell in cells if cell.runs)
    devices = {result.provenance.get("device", "cpu") for result in results if result}
    return ", ".join(sorted(devices)) or "cpu"
