"""Writes what a comparison leaves in its folder: the page, its exports, and `compare.json`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import FORMAT, Cell
from pdabench.errors import InputError, warn
from pdabench.experiments.comparison import SuiteComparison, summary_of
from pdabench.pages.suite.page import suite_page
from pdabench.util.storage import copy_file, read_json, write_json
from pdabench.util.wording import with_texts, without_paths


def write_comparison(comparison: SuiteComparison, cells: Sequence[Cell]) -> dict[str, Any]:
    """Write the files, and return what `compare.json` holds."""
    request, out = comparison.request, comparison.out
    summary = summary_of(request.suite, cells, comparison.steps_trained)
    summary["changed"] = with_texts(request.changed, without_paths)
    _keep_a_table_of_another_protocol(out)
    suite_page(comparison, cells, summary["provenance"]).write(out / "compare.html", out)
    write_json(out / "compare.json", summary)
    return summary


def _keep_a_table_of_another_protocol(out: Path) -> None:
    """Copy aside what format 1 wrote, since today's protocol could not write it again."""
    earlier = FORMAT
    with suppress(InputError):
        earlier = read_json(out / "compare.json", FORMAT)["format"]
    if earlier == 1:
        kept = out / f"format-{earlier}"
        for path in filter(Path.is_file, out.glob("compare*")):
            copy_file(path, kept / path.name)
        warn(f"the table in {out} was made under an earlier protocol. It is now in {kept}.")
