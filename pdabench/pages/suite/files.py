"""Writes what a comparison leaves in its folder: the page, its exports, and `compare.json`."""

from collections.abc import Sequence
from typing import Any

from pdabench.analysis.cells import Cell
from pdabench.experiments.comparison import SuiteComparison, summary_of
from pdabench.pages.suite.page import suite_page
from pdabench.storage import write_json
from pdabench.wording import with_texts, without_paths


def write_comparison(comparison: SuiteComparison, cells: Sequence[Cell]) -> dict[str, Any]:
    """Write the files, and return what `compare.json` holds."""
    request, out = comparison.request, comparison.out
    summary = summary_of(request.suite, cells, comparison.steps_trained)
    summary["changed"] = with_texts(request.changed, without_paths)
    suite_page(comparison, cells, summary["provenance"]).write(out / "compare.html", out)
    write_json(out / "compare.json", summary)
    return summary
