"""Files of cells: those that ship, those that `--store` writes, and those that `--results` reads.

Such a file is plain data. No setting in it is ever acted on, so it cannot make code run.
"""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import FORMAT, TESTS, Cell
from pdabench.errors import InputError, warn
from pdabench.experiments.cell_plan import MOST_SEEDS, CellPlan
from pdabench.experiments.executors.trials import settings_in_words
from pdabench.experiments.suite import Suite
from pdabench.models.budget import NEAR_ENOUGH
from pdabench.runs.code_versions.parts import FALSIFY, SELECTION, TRAINING, parts_of_backbone
from pdabench.runs.code_versions.stamp import change_since
from pdabench.runs.migrations import SOURCE_OF_0_2, earlier_protocol
from pdabench.util.provenance import provenance
from pdabench.util.storage import DamagedFileError, check_format, read_json, write_text
from pdabench.util.text import read_text
from pdabench.util.wording import with_texts, without_paths
from pdabench.version import __version__

_MOST_BYTES, _MOST_ROWS, _LONGEST_NAME = 20_000_000, 200, 400
_SHARED_CODE = (TRAINING, SELECTION, FALSIFY)


def write_cells(
    cells: Sequence[Cell],
    path: Path,
    about: Mapping[str, Any] | None = None,
    with_runs: bool = False,
) -> None:
    """Write a line for each cell, so that a change to one shows as one."""
    left_out = {"is_stored"} if with_runs else {"is_stored", "runs"}
    kept = (
        cell.model_dump(exclude=left_out, exclude_defaults=True) for cell in cells if cell.seeds
    )
    lines = ",\n".join(json.dumps(cell, separators=(",", ":")) for cell in kept)
    heading = json.dumps({"format": FORMAT, "pdabench": __version__, **(about or {})})
    write_text(path, f'{heading[:-1]}, "cells": [\n{lines}\n]}}\n')


def refuse_to_overwrite(path: Path) -> None:
    """Refuse a place for `store` that holds anything but an earlier file of rows."""
    if path.exists() and path.stat().st_size:
        try:
            read_cells(path)
        except InputError:
            raise InputError(f"--store: {path} exists, and is no file of results") from None


def store(cells: Sequence[Cell], suite: Suite, path: Path) -> None:
    """Write the rows for others to read, with no path of this machine."""
    made_by = {k: v for k, v in provenance("").items() if k not in ("device", "command")}
    about = {"suite": suite.name, "suite_version": suite.version, "scale": suite.scale}
    shown = [
        Cell(**with_texts(cell.model_dump(), without_paths, ["counterexample"])) for cell in cells
    ]
    write_cells(shown, path, about | {"provenance": made_by})


def read_cells(path: Path) -> list[Cell]:
    return _cells_in(read_json(path, FORMAT), path)


def _cells_in(content: Mapping[str, Any], path: Path) -> list[Cell]:
    cells = content.get("cells")
    if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
        raise DamagedFileError(f"{path} is damaged: it has no cells")
    return [Cell.read(cell, path) for cell in cells]


def others_cells(path: Path, suite: Suite, plans: Sequence[CellPlan]) -> list[Cell]:
    """Return the rows of someone else's file that were trained and tested as `plans` are."""
    try:
        parsed = json.loads(read_text(path, _MOST_BYTES))
        content = check_format(path, with_texts(parsed, _printable), FORMAT)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from None
    marks = {"runs": [], "is_stored": True, "is_asked": False, "source": _printable(path.name)}
    cells = [cell.model_copy(update=marks) for cell in _cells_in(content, path)]
    if problem := next(_problems_of(cells), ""):
        raise DamagedFileError(f"{path} is damaged: {problem}")
    outdated = earlier_protocol(content)
    if not outdated and (version := content.get("suite_version")) != suite.version:
        raise InputError(
            f"{path} is of version {version} of the suite {content.get('suite')}, and this is "
            f"version {suite.version} of {suite.name}. Rows of two versions are never ranked."
        )
    metrics = {plan.language: plan.method.metric for plan in plans}
    if not (cells := [cell for cell in cells if cell.language in metrics]):
        raise InputError(f"{path} has no row on any of these languages: {', '.join(metrics)}")
    if outdated:
        cells = [cell for cell in cells if cell.metric == metrics[cell.language]]
        return [cell.unranked_because(outdated) for cell in cells]
    causes = [_mismatch(cell, plans) for cell in cells]
    if all(causes):
        raise InputError(f"{path}: {causes[0]}")
    for cause in filter(None, causes):
        warn(f"{path}: {cause}, so it is left out")
    made_by = content.get("provenance")
    source = made_by.get("source") if isinstance(made_by, dict) else None
    fitting = (cell for cell, cause in zip(cells, causes, strict=True) if not cause)
    return [
        cell.unranked_because(change) if (change := code_change_since(cell, source)) else cell
        for cell in fitting
    ]


def code_change_since(cell: Cell, source: str | None = None) -> str:
    """Say why today's code would not make a stored cell, or return "".

    `source` is the digest of the package that made it, for a cell that names no versions.
    """
    if not cell.code and source != SOURCE_OF_0_2:
        return "it is not known which code made it"
    parts = [*_SHARED_CODE, *(cell.code or parts_of_backbone(cell.backbone))]
    change = change_since(cell.code, dict.fromkeys(parts))
    return change and f"since it was made, {change}"


def _problems_of(cells: Sequence[Cell]) -> Iterator[str]:
    """Yield what is wrong with the cells of a file that someone else wrote."""
    rows = [(cell.backbone, repr(cell.changed)) for cell in cells]
    if len(set(rows)) > _MOST_ROWS:
        yield f"it has {len(set(rows)):,} rows; the limit is {_MOST_ROWS}"
    if len({(row, cell.language) for row, cell in zip(rows, cells, strict=True)}) < len(cells):
        yield "it has two results for one backbone on one language"
    for cell, row in zip(cells, rows, strict=True):
        name, seeds = f"{cell.backbone[:40]} on {cell.language[:40]}", cell.seeds
        if not cell.backbone.strip() or len("".join(row)) > _LONGEST_NAME:
            yield f"{name} has an empty or an overlong name"
        if not 0 < len({seed.seed for seed in seeds}) == len(seeds) <= MOST_SEEDS:
            yield f"{name} must have 1 to {MOST_SEEDS} seeds, and none twice"
        for seed in seeds:
            known = seed.baselines.keys() & cell.lengths.keys() & set(TESTS)
            if "same" not in seed.scores or not seed.scores.keys() <= known:
                yield f"{name} lacks a score, a baseline or the lengths of a test"
            values = (*seed.scores.values(), *seed.baselines.values())
            if not all(0 <= v <= 1 if cell.meaning.is_share else abs(v) < 1e9 for v in values):
                yield f"{name} has a {cell.metric} that is out of range"
            if seed.steps and seed.steps > (cell.step_limit or 0):
                yield f"{name} reached its target after its step limit"
        if None in (cell.parameters, cell.lr):
            yield f"{name} lacks its parameters or its learning rate"


def _mismatch(cell: Cell, plans: Sequence[CellPlan]) -> str:
    """Say why a cell cannot be ranked with those that are asked for, or return ""."""
    name = f"{cell.backbone} on {cell.language}"
    plans = [plan for plan in plans if plan.language == cell.language]
    plan = next((plan for plan in plans if plan.conditions == cell.conditions), None)
    if plan is None or (cell.metric, cell.target) != (plan.method.metric, plan.method.stop_at):
        there = settings_in_words(cell.changed) or "the suite's"
        here = settings_in_words(plans[0].changed) or "the suite's"
        how = (
            f"{there} there, and {here} here"
            if there != here
            else "its suite file or scale differs"
        )
        return f"{name} was made under other settings ({how})"
    budget, limit = plan.config.model.parameters or 0, plan.method.steps or cell.step_limit
    if abs((cell.parameters or 0) - budget) > NEAR_ENOUGH * budget or cell.step_limit != limit:
        return f"{name} has another size or step limit than its settings give"
    return ""


def _printable(text: str) -> str:
    """Replace the characters that steer a terminal, or the direction of the text."""
    return "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in text)
