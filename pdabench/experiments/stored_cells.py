"""Stored cells: those that ship with pdabench, and those of earlier commands in `--out`.

A stored cell is ranked only if its settings and code versions match the current ones.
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
        """Return the plan's shipped cell, if any, marked as unranked if the code has changed."""
        if (cell := self._by_key.get(plan.key)) is None:
            return None
        plan_fields = {
            n: getattr(plan, n) for n in ("language", "backbone", "changed", "conditions")
        }
        cell = cell.model_copy(update=plan_fields | {"is_stored": True})
        return cell.unranked_because(change) if (change := code_change_since(cell)) else cell

    def beside(self, suite: Suite, shown: Sequence[Cell]) -> list[Cell]:
        """Return the shipped cells of other backbones with the conditions of a cell in `shown`."""
        shown_keys, others = {cell.key for cell in shown}, list[Cell]()
        shown_rows = {
            (cell.language, cell.backbone, cell.conditions)
            for cell in shown
            if not _backbone_settings(cell)
        }
        for cell in {(cell.language, cell.conditions): cell for cell in shown}.values():
            for candidate in self.made_under(cell.conditions):
                if (
                    candidate.key in shown_keys
                    or (cell.language, candidate.backbone, cell.conditions) in shown_rows
                ):
                    continue
                with suppress(InputError):
                    plan = _plan_like(cell, suite, candidate.backbone)
                    others += filter(None, [self.find(plan)])
        return others

    def made_under(self, conditions: str) -> list[Cell]:
        """Return the shipped cells with this `conditions` digest, whatever their code version."""
        return [cell for cell in self._by_key.values() if cell.conditions == conditions]


def _plan_like(cell: Cell, suite: Suite, backbone: str) -> CellPlan:
    """Return the plan of `backbone` with the cell's language and backbone-independent overrides."""
    shared = {key: v for key, v in cell.changed.items() if not key.startswith(OF_A_BACKBONE)}
    with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
        return suite.plan(cell.language, backbone, shared)


def _row_digest(cell: Cell | CellPlan) -> str:
    """Return a digest of the cell's language, backbone, backbone settings and conditions."""
    return digest([cell.language, cell.backbone, _backbone_settings(cell), cell.conditions])


def _backbone_settings(cell: Cell | CellPlan) -> Settings:
    return {key: value for key, value in cell.changed.items() if key.startswith(OF_A_BACKBONE)}


def _digest_without_steps(cell: Cell | CellPlan) -> str:
    """Return a digest of the cell's language, backbone and overrides, ignoring `--steps`."""
    return digest([cell.language, cell.backbone, cell.changed | {"steps": None}])


def _replacement_digests(cell: Cell | CellPlan) -> set[str]:
    """Return the cell's digests. A cell that shares any of them replaces it."""
    return {_row_digest(cell), _digest_without_steps(cell), cell.key}


class EarlierCells:
    """The cells that earlier commands trained in one `--out` folder, kept in `cells.json`."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / "cells.json"
        self._cells = read_cells(self._path) if self._path.exists() else []

    def beside(self, request: Request, asked: Sequence[CellPlan]) -> list[Cell]:
        """Return the earlier cells that are still valid and that `asked` does not replace.

        With `--only`, just those of the requested backbones are returned. A cell whose backbone
        name now denotes another model is also removed, so that `add` does not save it again.
        """
        suite, names = request.suite, {plan.backbone for plan in asked}
        replaced = {place for plan in asked for place in _replacement_digests(plan)}
        shown = []
        for cell in list(self._cells):
            is_asked = cell.backbone in names
            if _replacement_digests(cell) & replaced or (request.only and not is_asked):
                continue
            runs = [self._out / "runs" / name for name in cell.runs]
            folder, row_label = (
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
                    f"{row_label} is dropped, since that name is now another model's. "
                    f"`--languages {cell.language}` trains it."
                )
            elif not _belongs_to(suite, cell):
                continue
            elif change:
                warn(f"{row_label} is left out: {change}")
            else:
                notes = [*cell.notes, *_edits_since(folder, config)]
                shown.append(cell.model_copy(update={"runs": list(map(str, runs)), "notes": notes}))
        return shown

    def add(self, suite: Suite, cells: Sequence[Cell]) -> None:
        """Save newly trained cells, replacing the earlier cells of the same rows."""
        new = [c.model_copy(update={"runs": [Path(run).name for run in c.runs]}) for c in cells]
        replaced = {_digest_without_steps(cell) for cell in new if cell.seeds}
        old = (
            c
            for c in self._cells
            if _digest_without_steps(c) not in replaced or not _belongs_to(suite, c)
        )
        kept = {_row_digest(cell): cell for cell in (*old, *new) if cell.seeds}
        write_cells(list(kept.values()), self._path, with_runs=True)


def _is_another_model(suite: Suite, language: str, cell: Cell, folder: RunFolder) -> bool:
    """Return whether the cell's backbone name would now give a different run than `folder`'s.

    `language` may be any of the suite's, because the suite may no longer list the cell's own.
    """
    try:
        current_config = suite.plan(language, cell.backbone, _backbone_settings(cell)).config
        backbone_settings = {
            key: settings_of(current_config)[key] for key in OF_A_BACKBONE if key != "model.layers"
        }
        config = validate(settings_of(folder.config()) | backbone_settings)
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
    """Yield a note for each user source file that differs from the run's copy. Imports none."""
    for user_class, copies_subfolder in backbone_places(config.model.backbone).items():
        source_folder, copies = (
            Path(user_class.source).parent if user_class.is_file else Path(),
            folder.path / copies_subfolder,
        )
        for path in copies_that_differ(copies, source_folder):
            if (source_folder / path).is_file():
                yield (
                    f"{path.name} has been edited since this row was trained. "
                    "Name it again for a new row."
                )
