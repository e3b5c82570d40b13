"""One call of `compare`: which cells are shipped or known already, and which must be trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import FORMAT, Cell, by_language
from pdabench.analysis.variants import with_variants
from pdabench.errors import warn
from pdabench.execution.cost import seconds_of
from pdabench.execution.executor import Executor
from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.checks import check_cells
from pdabench.experiments.request import Request
from pdabench.experiments.stored_cells import EarlierCells, ShippedCells
from pdabench.experiments.suite import Suite
from pdabench.grouping import grouped_by
from pdabench.provenance import provenance
from pdabench.runs.folder import RunFolder


class SuiteComparison:
    """Compares the requested cells in the folder `out`, beside all others that were made alike.

    Making one checks every model, and trains nothing.
    """

    def __init__(self, request: Request, out: Path) -> None:
        self.request, self.out, self._plans = request, out, request.plans()
        suite, plans, shipped = request.suite, self._plans, ShippedCells()
        self._earlier = EarlierCells(out)
        self._shipped = {} if request.retrain else {p.key: shipped.find(p) for p in plans}
        untrained = (plan for plan in plans if not self._shipped.get(plan.key))
        self._runs = {plan.key: CellRuns(plan, out / "runs") for plan in untrained}
        check_cells(list(self._runs.values()))
        self._others = self._earlier.beside(suite, plans, request.only)
        if not (request.retrain or request.only):
            seeds = {key: value for key, value in request.given.items() if key == "seeds"}
            self._others += shipped.beside(suite, [*self._others, *self._asked()], seeds)
        for backbone, change in shipped.outdated.items():
            warn(f"the shipped results of {backbone} are not used: {change}")

    def run(self, executor: Executor) -> None:
        """Train and test what is missing, and keep the rows for later calls."""
        cells = self._runs.values()
        executor.run(
            lambda: [trial for runs in cells for trial in runs.trials()],
            self.out / "runs",
            runs_left=lambda: sum(runs.runs_left() for runs in cells),
        )
        self._earlier.add([cell for cell in self._asked() if not cell.is_stored])

    @property
    def reused(self) -> int:
        """How many runs had finished before this call."""
        return sum(runs.reused for runs in self._runs.values())

    def cost(self) -> dict[str, tuple[int, float]]:
        """Return for each cell's key the runs that are left, and their seconds on one core."""
        left = {key: runs.runs_left() for key, runs in self._runs.items()}
        unfinished = [key for key in left if left[key]]
        seconds = seconds_of([self._runs[key].plan.config for key in unfinished])
        each = dict(zip(unfinished, seconds, strict=True))
        return {key: (count, count * each.get(key, 0)) for key, count in left.items()}

    def _asked(self) -> list[Cell]:
        cells = (self._shipped.get(p.key) or self._runs[p.key].cell() for p in self._plans)
        return [
            cell.model_copy(update={"changed": plan.changed, "is_asked": True})
            for cell, plan in zip(cells, self._plans, strict=True)
        ]

    def cells(self) -> list[Cell]:
        """Return the whole table, by language, with the cells that were asked for first."""
        cells = with_variants([*self._asked(), *self._others], self.request.varied)
        return [cell for own in grouped_by(cells, lambda c: c.language).values() for cell in own]


def summary_of(suite: Suite, cells: Sequence[Cell]) -> dict[str, Any]:
    """Return what `compare.json` holds."""
    summaries = [own.summary(cell) for own in by_language(cells).values() for cell in own.cells]
    made_by = provenance(_devices(cells)) | {"suite_version": suite.version}
    about = {"format": FORMAT, "suite": suite.name, "scale": suite.scale, "provenance": made_by}
    return about | {"cells": summaries}


def _devices(cells: Sequence[Cell]) -> str:
    """Name the devices that trained the table's runs. The shipped results are from CPUs."""
    results = (RunFolder(Path(cell.runs[0])).finished_result() for cell in cells if cell.runs)
    devices = {result.provenance.get("device", "cpu") for result in results if result}
    return ", ".join(sorted(devices)) or "cpu"
