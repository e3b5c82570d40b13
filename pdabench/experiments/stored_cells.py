"""Cells that were trained before: those that ship, and those of earlier commands in `--out`.

One is shown only if it was made under the same settings, by code that behaves as today's does.
"""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

from pdabench.analysis.cells import FORMAT, Cell
from pdabench.config.keys import Settings
from pdabench.config.schema import Config
from pdabench.config.shipped import shipped
from pdabench.config.user_class import UserClass
from pdabench.errors import InputError, PdabenchWarning, warn
from pdabench.experiments.suite import CellPlan, Suite, behaviour_of
from pdabench.runs.behaviour import Behaviour
from pdabench.runs.copies import BACKBONE
from pdabench.runs.folder import RunFolder
from pdabench.storage import DamagedFileError, read_json, write_text
from pdabench.user_code.code import meaning_of
from pdabench.version import __version__


class ShippedCells:
    """The results that ship with pdabench."""

    def __init__(self) -> None:
        paths = sorted(shipped("suites").glob("results/*.json"))
        self._by_key = {cell.key: cell for path in paths for cell in read_cells(path)}
        self._unchanged, self._changed = set[str](), set[str]()
        self.outdated: dict[str, str] = {}
        """For each backbone whose shipped results today's code would not give, the cause."""

    def find(self, plan: CellPlan, is_asked: bool = True) -> Cell | None:
        """Return the shipped cell for a plan. Of more seeds, the first are what training gives.

        To save time, a cell that was not asked for is not rehearsed if its backbone and its
        language have each behaved as they did in another cell, and in none otherwise.
        """
        cell, seeds = self._by_key.get(plan.key), plan.method.seeds
        if cell is None or len(cell.seeds) < seeds:
            return None
        parts = {f"backbone {cell.backbone}", f"language {cell.language}"}
        if is_asked or not parts <= self._unchanged or not parts.isdisjoint(self._changed):
            if change := _change_since(cell, plan.behaviour):
                self.outdated.setdefault(plan.backbone, change)
                self._changed |= parts
                return None
            self._unchanged |= parts
        names = {"language": plan.language, "backbone": plan.backbone}
        return cell.model_copy(update=names | {"seeds": cell.seeds[:seeds], "is_stored": True})

    def others(self, suite: Suite, asked: Sequence[CellPlan], given: Settings) -> list[Cell]:
        """Return the shipped cells of all other backbones, on the languages of `asked`."""
        keys, found = {plan.key for plan in asked}, []
        named = {plan.backbone for plan in asked}
        backbones = dict.fromkeys(cell.backbone for cell in self._by_key.values())
        for language in dict.fromkeys(plan.language for plan in asked):
            for backbone in backbones:
                with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
                    plan = suite.plan(language, backbone, given)
                is_other = backbone not in named and plan.key not in keys
                if is_other and (cell := self.find(plan, is_asked=False)):
                    found.append(cell)
        return found


def _change_since(cell: Cell, today: Behaviour | None) -> str:
    if cell.behaviour is None or today is None or not today.is_comparable_to(cell.behaviour):
        return "it is not known which code made them"
    return today.change_since(cell.behaviour)


def read_cells(path: Path) -> list[Cell]:
    if not isinstance(cells := read_json(path, FORMAT).get("cells"), list):
        raise DamagedFileError(f"{path} is damaged: it has no cells")
    return [Cell.read(cell, path) for cell in cells]


class EarlierCells:
    """The rows that earlier commands trained into one `--out` folder."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / "cells.json"
        self._cells = read_cells(self._path) if self._path.exists() else []

    def beside(self, suite: Suite, asked: Sequence[CellPlan], given: Settings) -> list[Cell]:
        """Return those that `asked` does not replace, and that were made under its conditions."""
        named, found = {(plan.language, plan.backbone) for plan in asked}, []
        for cell in self._cells:
            if (cell.language, cell.backbone) in named or cell.language not in suite.languages:
                continue
            with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
                if cell.conditions != suite.plan(cell.language, "lstm", given).conditions:
                    continue
            runs = [self._out / "runs" / name for name in cell.runs]
            try:
                config = RunFolder(runs[0]).config()
                # That would run code which this command does not name.
                today = cell.behaviour if config.model.trust_remote_code else behaviour_of(config)
                change = _change_since(cell, today)
            except InputError as error:
                change = str(error)
            if change:
                warn(f"the earlier row of {cell.backbone} on {cell.language} is left out: {change}")
                continue
            notes = [*cell.notes, *_edits_since(RunFolder(runs[0]), config)]
            found.append(cell.model_copy(update={"runs": list(map(str, runs)), "notes": notes}))
        return found

    def add(self, cells: Sequence[Cell]) -> None:
        """Keep newly trained cells, in place of earlier ones with their names and conditions."""
        new = (c.model_copy(update={"runs": [Path(run).name for run in c.runs]}) for c in cells)
        kept = {(c.language, c.backbone, c.conditions): c for c in (*self._cells, *new)}
        store(list(kept.values()), self._path, with_runs=True)


def _edits_since(folder: RunFolder, config: Config) -> list[str]:
    """Compare a run's copies with the files beside the user's class, and import none of them."""
    if (named := UserClass.named(config.model.backbone)) is None:
        return []
    home, copies = Path(named.source).parent if named.is_file else Path(), folder.path / BACKBONE
    pairs = ((copy, home / copy.relative_to(copies)) for copy in sorted(copies.rglob("*.py")))
    return [
        f"{file.name} has been edited since this row was trained. Name it again for a new row."
        for copy, file in pairs
        if file.is_file() and meaning_of(file.read_bytes()) != meaning_of(copy.read_bytes())
    ]


def store(cells: Sequence[Cell], path: Path, with_runs: bool = False) -> None:
    """Write a line for each cell, so that a change to one shows as one."""
    left_out = {"is_stored"} if with_runs else {"is_stored", "runs"}
    kept = (cell.model_dump(exclude=left_out) for cell in cells if cell.seeds)
    lines = ",\n".join(json.dumps(cell, separators=(",", ":")) for cell in kept)
    text = f'{{"format": {FORMAT}, "pdabench": "{__version__}", "cells": [\n{lines}\n]}}\n'
    write_text(path, text)
