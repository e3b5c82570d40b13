"""Cells that were trained before: those that ship, and those of earlier commands in `--out`.

One is ranked only if it was made under the same settings, by the same versions of the code.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pdabench.analysis.cells import Cell
from pdabench.config.identity import digest
from pdabench.config.keys import Settings, settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.config.shipped import shipped
from pdabench.errors import InputError, PdabenchWarning, warn
from pdabench.experiments.cell_files import code_change_since, read_cells, write_cells
from pdabench.experiments.cell_plan import OF_A_BACKBONE, CellPlan
from pdabench.experiments.request import Request
from pdabench.experiments.suite import Suite
from pdabench.runs.copies import backbone_places, copies_that_differ
from pdabench.runs.folder import RunFolder
from pdabench.training.reuse import PlannedRun


class ShippedCells:
    """The results that ship with pdabench."""

    def __init__(self) -> None:
        paths = sorted(shipped("suites").glob("results/*.json"))
        self._by_key = {cell.key: cell for path in paths for cell in read_cells(path)}

    def find(self, plan: CellPlan) -> Cell | None:
        """Return the shipped cell for a plan. It is unranked if today's code would not make it."""
        if (cell := self._by_key.get(plan.key)) is None:
            return None
        names = {n: getattr(plan, n) for n in ("language", "backbone", "changed", "conditions")}
        cell = cell.model_copy(update=names | {"is_stored": True})
        return cell.unranked_because(change) if (change := code_change_since(cell)) else cell

    def beside(self, suite: Suite, shown: Sequence[Cell]) -> list[Cell]:
        """Return the shipped cells of all other backbones that were trained as one `shown` was."""
        keys, others = {cell.key for cell in shown}, list[Cell]()
        taken = {
            (cell.language, cell.backbone, cell.conditions)
            for cell in shown
            if not _backbone_settings(cell)
        }
        for cell in {(cell.language, cell.conditions): cell for cell in shown}.values():
            for alike in self.made_under(cell.conditions):
                if alike.key in keys or (cell.language, alike.backbone, cell.conditions) in taken:
                    continue
                with suppress(InputError):
                    plan = _plan_like(cell, suite, alike.backbone)
                    others += filter(None, [self.find(plan)])
        return others

    def made_under(self, conditions: str) -> list[Cell]:
        """Return the shipped cells with these conditions, whatever today's code would give."""
        return [cell for cell in self._by_key.values() if cell.conditions == conditions]


def _plan_like(cell: Cell, suite: Suite, backbone: str) -> CellPlan:
    """Return the plan of another backbone under those of a cell's settings that all share."""
    shared = {key: v for key, v in cell.changed.items() if not key.startswith(OF_A_BACKBONE)}
    with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
        return suite.plan(cell.language, backbone, shared)


def _row_of(cell: Cell | CellPlan) -> str:
    """Return what is equal for a cell and one that takes its place in a table."""
    return digest([cell.language, cell.backbone, _backbone_settings(cell), cell.conditions])


def _backbone_settings(cell: Cell | CellPlan) -> Settings:
    return {key: value for key, value in cell.changed.items() if key.startswith(OF_A_BACKBONE)}


def _at_any_limit(cell: Cell | CellPlan) -> str:
    """Return what is equal for a cell and the same cell under another `--steps`."""
    return digest([cell.language, cell.backbone, cell.changed | {"steps": None}])


def _places_of(cell: Cell | CellPlan) -> set[str]:
    """Return digests of which a cell shares at least one with any cell that replaces it."""
    return {_row_of(cell), _at_any_limit(cell), cell.key}


class EarlierCells:
    """The rows that earlier commands trained into one `--out` folder."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / "cells.json"
        self._cells = read_cells(self._path) if self._path.exists() else []

    def beside(self, request: Request, asked: Sequence[CellPlan]) -> list[Cell]:
        """Return those that `asked` does not replace, and whose settings the suite still gives.

        Under `--only`, they must be of the backbones that are asked for. One whose name has been
        given to another model is dropped for good.
        """
        suite, names = request.suite, {plan.backbone for plan in asked}
        replaced = {place for plan in asked for place in _places_of(plan)}
        shown = []
        for cell in list(self._cells):
            is_asked = cell.backbone in names
            if _places_of(cell) & replaced or (request.only and not is_asked):
                continue
            runs = [self._out / "runs" / name for name in cell.runs]
            folder, row = (
                RunFolder(runs[0]),
                f"the earlier row of {cell.backbone} on {cell.language}",
            )
            try:
                config = folder.config()
                change = code_change_since(cell, folder.record()["source"])
            except InputError as error:
                change = str(error)
            if (
                not change
                and is_asked
                and _is_another_model(suite, asked[0].language, cell, folder)
            ):
                self._cells.remove(cell)
                warn(
                    f"{row} is dropped, since that name is now another model's. "
                    f"`--languages {cell.language}` trains it."
                )
            elif not _belongs_to(suite, cell):
                continue
            elif change:
                warn(f"{row} is left out: {change}")
            else:
                notes = [*cell.notes, *_edits_since(folder, config)]
                shown.append(cell.model_copy(update={"runs": list(map(str, runs)), "notes": notes}))
        return shown

    def add(self, suite: Suite, cells: Sequence[Cell]) -> None:
        """Keep newly trained cells, in place of earlier ones with their names and conditions."""
        new = [c.model_copy(update={"runs": [Path(run).name for run in c.runs]}) for c in cells]
        replaced = {_at_any_limit(cell) for cell in new if cell.seeds}
        old = (
            c for c in self._cells if _at_any_limit(c) not in replaced or not _belongs_to(suite, c)
        )
        kept = {_row_of(cell): cell for cell in (*old, *new) if cell.seeds}
        write_cells(list(kept.values()), self._path, with_runs=True)


def _is_another_model(suite: Suite, language: str, cell: Cell, folder: RunFolder) -> bool:
    """Return whether the cell's name would no longer make its run, so that a row would mix two.

    `language` is any of the suite's, which need not have the cell's own.
    """
    try:
        today = suite.plan(language, cell.backbone, _backbone_settings(cell)).config
        keys = {key: settings_of(today)[key] for key in OF_A_BACKBONE if key != "model.layers"}
        config = validate(settings_of(folder.config()) | keys)
        return bool(PlannedRun(config).change_since(folder))
    except InputError:
        return True


def _belongs_to(suite: Suite, cell: Cell) -> bool:
    """Return whether the suite still trains and tests the cell's language as it did."""
    try:
        is_listed = cell.language in suite.languages
        return is_listed and cell.conditions == _plan_like(cell, suite, "lstm").conditions
    except InputError:
        return False


def _edits_since(folder: RunFolder, config: Config) -> Iterator[str]:
    """Compare a run's copies with the files beside the user's classes, and import none of them."""
    for named, place in backbone_places(config.model.backbone).items():
        home, copies = Path(named.source).parent if named.is_file else Path(), folder.path / place
        for path in copies_that_differ(copies, home):
            if (home / path).is_file():
                yield (
                    f"{path.name} has been edited since this row was trained. "
                    "Name it again for a new row."
                )
