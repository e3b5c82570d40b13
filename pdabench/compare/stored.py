"""Results that ship with a suite. One stands in for a cell only if it was made in the same way."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

from pdabench.compare.cells import FORMAT, Cell
from pdabench.compare.suite import CellPlan, Suite
from pdabench.config.keys import Settings
from pdabench.config.shipped import shipped
from pdabench.errors import PdabenchWarning
from pdabench.storage import read_json, write_text
from pdabench.version import __version__


class StoredCells:
    def __init__(self) -> None:
        paths = sorted(shipped("suites").glob("results/*.json"))
        cells = [Cell.read(c, path) for path in paths for c in read_json(path, FORMAT)["cells"]]
        self._by_key = {cell.key: cell for cell in cells}

    def find(self, plan: CellPlan) -> Cell | None:
        """With fewer seeds, the first ones are what training would give."""
        cell, seeds = self._by_key.get(plan.key), plan.method.seeds
        if cell is None or len(cell.seeds) < seeds:
            return None
        names = {"language": plan.language, "backbone": plan.backbone}
        return cell.model_copy(update=names | {"seeds": cell.seeds[:seeds], "is_stored": True})

    def others(self, suite: Suite, asked: Sequence[CellPlan], given: Settings) -> list[Cell]:
        """On the languages of `asked`, those of the backbones that it does not name."""
        keys, found = {plan.key for plan in asked}, []
        named = {plan.backbone for plan in asked}
        backbones = dict.fromkeys(cell.backbone for cell in self._by_key.values())
        for language in dict.fromkeys(plan.language for plan in asked):
            for backbone in backbones:
                with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
                    plan = suite.plan(language, backbone, given)
                if backbone not in named and plan.key not in keys and (cell := self.find(plan)):
                    found.append(cell)
        return found


def store(cells: Sequence[Cell], path: Path) -> None:
    """A line for each cell, so that a change to one shows as one."""
    kept = (cell.model_dump(exclude={"runs", "is_stored"}) for cell in cells if cell.seeds)
    lines = ",\n".join(json.dumps(cell, separators=(",", ":")) for cell in kept)
    text = f'{{"format": {FORMAT}, "pdabench": "{__version__}", "cells": [\n{lines}\n]}}\n'
    write_text(path, text)
