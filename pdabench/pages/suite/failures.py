"""Shows where the user's rows fail: their counterexamples, and mistakes on long strings."""

from collections.abc import Iterator, Sequence

from pdabench.analysis.cells import Cell
from pdabench.pages.counterexamples import mistake_record
from pdabench.pages.page import Block, PageSection, StackExample
from pdabench.pages.table import Table
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import Retest
from pdabench.wording import counted

_TERMS = {
    "string": "The shortest prefix found, over all seeds, at whose end the model is wrong. "
    "[x]×n is x repeated n times.",
    "proved shortest": "Whether that seed is proved right on every shorter prefix, about what it "
    "gets wrong here.",
    "length by seed": "Each seed's shortest. With none found, a longer mistake may still exist.",
}


def failures_section(cells: Sequence[Cell], runs: dict[str, FinishedRun]) -> PageSection | None:
    """`runs` has the runs that were trained here, by their folders."""
    records = [
        {"backbone": cell.label, "language": cell.language}
        | (mistake_record(found) if (found := cell.counterexample) else {"string": "none found"})
        | {
            "length by seed": ", ".join(
                str(s.counterexample.length) if s.counterexample else "none" for s in cell.seeds
            )
        }
        for cell in cells
        if cell.seeds and not cell.sees_future
    ]
    if not records:
        return None
    table = Table.of("compare_counterexamples", records, terms=_TERMS, is_sortable=False)
    table.caption = (
        "The shortest counterexamples that pdabench falsify found. Stacks read bottom first."
    )
    section = PageSection("Where it fails", [table])
    for cell in cells:
        if blocks := list(_on_long_strings(cell, runs)):
            title = f"Mistakes of {cell.label} on long strings of {cell.language}"
            section.blocks.append(
                PageSection(title, blocks, folded=True, open=len(section.blocks) == 1)
            )
    return section


def _on_long_strings(cell: Cell, runs: dict[str, FinishedRun]) -> Iterator[Block]:
    """Yield the mistakes of the first seed that has any."""
    for run in (runs[folder] for folder in cell.runs if folder in runs):
        longer = (test for test in run.other_tests if "data.score_after" in test.settings)
        for test in (test for test in longer if test.examples):
            yield f"Seed {run.config.seed}: {_what_is_shown(test)}"
            yield from map(StackExample.of, test.examples)
            return


def _what_is_shown(test: Retest) -> str:
    earliest = test.examples[0]
    if earliest.first_mistake is None:
        return "some of its mistakes past the length of training."
    strings = counted(test.data["test"]["accepted"], "long string")
    return (
        f"the earliest mistakes about the {earliest.head} in {strings}. Each is the first in its "
        f"string, and the earliest comes after {counted(earliest.first_mistake, 'symbol')}."
    )
