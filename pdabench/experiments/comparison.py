"""One call of `compare`: which cells are shipped or known already, and which must be trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import FORMAT, Cell, by_language
from pdabench.config.keys import Settings
from pdabench.errors import warn
from pdabench.execution.cost import seconds_of
from pdabench.execution.executor import Executor
from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.checks import check_cells
from pdabench.experiments.stored_cells import EarlierCells, ShippedCells
from pdabench.experiments.suite import CellPlan, Suite
from pdabench.grouping import grouped_by
from pdabench.provenance import provenance
from pdabench.runs.folder import RunFolder


class SuiteComparison:
    """Compares the planned cells in the folder `out`, beside all others that were made alike.

    `given` are the settings that replace the suite's. With `retrain`, no shipped result is used.
    Making one checks every model, and trains nothing.
    """

    def __init__(
        self, suite: Suite, plans: Sequence[CellPlan], given: Settings, out: Path, retrain: bool
    ) -> None:
        self.suite, self.out, self._plans = suite, out, plans
        self._earlier, shipped = EarlierCells(out), ShippedCells()
        self._shipped = {} if retrain else {plan.key: shipped.find(plan) for plan in plans}
        self._others = self._earlier.beside(suite, plans, given)
        shown = {(cell.language, cell.backbone) for cell in self._others}
        for cell in [] if retrain else shipped.others(suite, plans, given):
            self._others += [] if (cell.language, cell.backbone) in shown else [cell]
        for backbone, change in shipped.outdated.items():
            warn(f"the shipped results of {backbone} are not used: {change}")
        untrained = (plan for plan in plans if not self._shipped.get(plan.key))
        self._runs = {plan.key: CellRuns(plan, out / "runs") for plan in untrained}
        check_cells(list(self._runs.values()))

    def run(self, executor: Executor) -> None:
        """Train and test what is missing, and keep the rows for later calls."""
        executor.run(
            lambda: [t for r in self._runs.values() for t in r.trials()], self.out / "runs"
        )
        self._earlier.add([runs.cell() for runs in self._runs.values()])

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

    def asked_cells(self) -> list[Cell]:
        return [self._shipped.get(p.key) or self._runs[p.key].cell() for p in self._plans]

    def cells(self) -> list[Cell]:
        """Return the whole table, by language, with the cells that were asked for first."""
        languages = grouped_by([*self.asked_cells(), *self._others], lambda cell: cell.language)
        return [cell for own in languages.values() for cell in own]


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
