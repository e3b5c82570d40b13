"""Cells that were trained before: those that ship, and those of earlier commands in `--out`.

One is shown only if it was made under the same settings, by code that behaves as today's does.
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
from pdabench.experiments.cell_files import read_cells, write_cells
from pdabench.experiments.cell_plan import OF_A_BACKBONE, CellPlan, behaviour_of
from pdabench.experiments.suite import Suite
from pdabench.runs.behaviour import Behaviour
from pdabench.runs.copies import backbone_places
from pdabench.runs.folder import RunFolder
from pdabench.user_code.code import meaning_of


class ShippedCells:
    """The results that ship with pdabench."""

    def __init__(self) -> None:
        paths = sorted(shipped("suites").glob("results/*.json"))
        self._by_key = {cell.key: cell for path in paths for cell in read_cells(path)}
        self._unchanged, self._changed = set[str](), set[str]()
        self.outdated: dict[str, str] = {}
        """For each backbone whose shipped results today's code would not give, the cause."""

    def find(self, plan: CellPlan, is_asked: bool = True) -> Cell | None:
        """Return the shipped cell for a plan, with all its seeds.

        To save time, a cell that was not asked for is not rehearsed if its backbone and its
        language have each behaved as they did in another cell, and in none otherwise.
        """
        if (cell := self._by_key.get(plan.key)) is None:
            return None
        parts = {f"backbone {cell.backbone}", f"language {cell.language}"}
        if is_asked or not parts <= self._unchanged or not parts.isdisjoint(self._changed):
            if change := _change_since(cell, behaviour_of(plan.at_depth(cell.deepest))):
                self.outdated.setdefault(plan.backbone, change)
                self._changed |= parts
                return None
            self._unchanged |= parts
        names = {n: getattr(plan, n) for n in ("language", "backbone", "changed", "conditions")}
        return cell.model_copy(update=names | {"is_stored": True})

    def beside(self, suite: Suite, shown: Sequence[Cell]) -> list[Cell]:
        """Return the shipped cells of all other backbones that were trained as one `shown` was."""
        keys, found = {cell.key for cell in shown}, list[Cell]()
        taken = {
            (cell.language, cell.backbone, cell.conditions) for cell in shown if not _own_keys(cell)
        }
        for cell in {(cell.language, cell.conditions): cell for cell in shown}.values():
            for alike in self.made_under(cell.conditions):
                if alike.key in keys or (cell.language, alike.backbone, cell.conditions) in taken:
                    continue
                with suppress(InputError):
                    plan = _plan_like(cell, suite, alike.backbone)
                    found += filter(None, [self.find(plan, is_asked=False)])
        return found

    def made_under(self, conditions: str) -> list[Cell]:
        """Return the shipped cells with these conditions, whatever today's code would give."""
        return [cell for cell in self._by_key.values() if cell.conditions == conditions]


def _plan_like(cell: Cell, suite: Suite, backbone: str) -> CellPlan:
    """Return the plan of another backbone under a cell's settings, but for those of its own."""
    shared = {key: v for key, v in cell.changed.items() if not key.startswith(OF_A_BACKBONE)}
    with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
        return suite.plan(cell.language, backbone, shared)


def _row_of(cell: Cell | CellPlan) -> str:
    """Return what is equal for a cell and one that takes its place in a table."""
    return digest([cell.language, cell.backbone, _own_keys(cell), cell.conditions])


def _own_keys(cell: Cell | CellPlan) -> Settings:
    return {key: value for key, value in cell.changed.items() if key.startswith(OF_A_BACKBONE)}


def _at_any_limit(cell: Cell | CellPlan) -> str:
    """Return what is equal for a cell and the same cell under another `--steps`."""
    return digest([cell.language, cell.backbone, cell.changed | {"steps": None}])


def _change_since(cell: Cell, today: Behaviour | None) -> str:
    if cell.behaviour is None or today is None or not today.is_comparable_to(cell.behaviour):
        return "it is not known which code made them"
    return today.change_since(cell.behaviour)


class EarlierCells:
    """The rows that earlier commands trained into one `--out` folder."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / "cells.json"
        self._cells = read_cells(self._path) if self._path.exists() else []

    def beside(self, suite: Suite, asked: Sequence[CellPlan], only: bool) -> list[Cell]:
        """Return those that `asked` does not replace, and whose settings the suite still gives.

        With `only`, they must be of the backbones that are asked for.
        """
        replaced, found = (
            {name for plan in asked for name in (_row_of(plan), _at_any_limit(plan), plan.key)},
            [],
        )
        names = {plan.backbone for plan in asked}
        for cell in self._cells:
            if {_row_of(cell), _at_any_limit(cell), cell.key} & replaced or (
                only and cell.backbone not in names
            ):
                continue
            if not _belongs_to(suite, cell):
                continue
            runs = [self._out / "runs" / name for name in cell.runs]
            try:
                config = RunFolder(runs[0]).config()
                deepest = validate(settings_of(config) | {"model.layers": cell.deepest})
                # That would run code which this command does not name.
                today = cell.behaviour if config.model.trust_remote_code else behaviour_of(deepest)
                change = _change_since(cell, today)
            except InputError as error:
                change = str(error)
            if change:
                warn(f"the earlier row of {cell.backbone} on {cell.language} is left out: {change}")
                continue
            notes = [*cell.notes, *_edits_since(RunFolder(runs[0]), config)]
            found.append(cell.model_copy(update={"runs": list(map(str, runs)), "notes": notes}))
        return found

    def add(self, suite: Suite, cells: Sequence[Cell]) -> None:
        """Keep newly trained cells, in place of earlier ones with their names and conditions."""
        new = [c.model_copy(update={"runs": [Path(run).name for run in c.runs]}) for c in cells]
        replaced = {_at_any_limit(cell) for cell in new if cell.seeds}
        old = (
            c for c in self._cells if _at_any_limit(c) not in replaced or not _belongs_to(suite, c)
        )
        kept = {_row_of(cell): cell for cell in (*old, *new) if cell.seeds}
        write_cells(list(kept.values()), self._path, with_runs=True)


def _belongs_to(suite: Suite, cell: Cell) -> bool:
    try:
        is_listed = cell.language in suite.languages
        return is_listed and cell.conditions == _plan_like(cell, suite, "lstm").conditions
    except InputError:
        return False


def _edits_since(folder: RunFolder, config: Config) -> Iterator[str]:
    """Compare a run's copies with the files beside the user's classes, and import none of them."""
    for named, place in backbone_places(config.model.backbone).items():
        home, copies = Path(named.source).parent if named.is_file else Path(), folder.path / place
        for copy in sorted(copies.rglob("*.py")):
            file = home / copy.relative_to(copies)
            if file.is_file() and meaning_of(file.read_bytes()) != meaning_of(copy.read_bytes()):
                yield (
                    f"{file.name} has been edited since this row was trained. "
                    "Name it again for a new row."
                )
