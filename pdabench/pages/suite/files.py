"""Writes what a comparison leaves in its folder: the page, its exports, and `compare.json`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import Cell
from pdabench.config.identity import affects_result
from pdabench.config.keys import Settings
from pdabench.execution.trials import settings_in_words
from pdabench.experiments.comparison import summary_of
from pdabench.experiments.request import Request
from pdabench.pages.suite.page import suite_page
from pdabench.storage import write_json


def write_comparison(request: Request, cells: Sequence[Cell], out: Path) -> dict[str, Any]:
    """Write the files, and return what `compare.json` holds."""
    summary = summary_of(request.suite, cells) | {"changed": _changed(request)}
    suite_page(request.suite, cells, changes_in_words(request, cells)).write(
        out / "compare.html", out
    )
    write_json(out / "compare.json", summary)
    return summary


def changes_in_words(request: Request, cells: Sequence[Cell]) -> str:
    if not (changed := _changed(request)):
        return ""
    is_alone = not (request.only or request.retrain or any(cell.is_stored for cell in cells))
    alone = " No shipped result was made that way." * is_alone
    return f"In place of the suite's settings: {settings_in_words(changed)}.{alone}"


def _changed(request: Request) -> Settings:
    return {k: v for k, v in request.given.items() if affects_result(k) and k != "seeds"}
