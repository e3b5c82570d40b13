"""Shows where the user's rows fail: their counterexamples, and mistakes on long strings."""

from collections.abc import Iterator, Sequence

from pdabench.analysis.cells import Cell, SeedResult
from pdabench.pages.counterexamples import mistake_record
from pdabench.pages.page import Block, PageSection, StackExample
from pdabench.pages.table import Table
from pdabench.runs.counterexamples import SearchOutcome
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import Retest
from pdabench.util.wording import counted, listed

_TERMS = {
    "string": "The shortest prefix found, over all seeds, at whose end the model is wrong. "
    "[x]×n is x repeated n times.",
    "proved shortest": "Whether that seed is proved right on every shorter prefix, about what it "
    "gets wrong here.",
    "length by seed": "Each seed's shortest. With none found, a longer mistake may still exist. "
    "A search is not possible if the model sees later symbols or no prefix has a right answer, "
    "and is not run after a seed diverges or its test fails.",
}


def failures_section(cells: Sequence[Cell], runs: dict[str, FinishedRun]) -> PageSection | None:
    """`runs` has the runs that were trained here, by their folders."""
    records = [
        {"backbone": cell.label, "language": cell.language}
        | (mistake_record(cell.counterexample) if cell.counterexample else _no_mistake(cell))
        | {"length by seed": ", ".join(map(_length_of, cell.seeds, cell.search_outcomes))}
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


def _no_mistake(cell: Cell) -> dict[str, str]:
    outcomes = set(cell.search_outcomes)
    if outcomes == {"none found"}:
        return {"string": "none found"}
    texts = [f"search {outcome}" for outcome in sorted(outcomes - {"none found"})]
    return {"string": listed(texts, "or") + (" on some seeds" if "none found" in outcomes else "")}


def _length_of(seed: SeedResult, outcome: SearchOutcome) -> str:
    if seed.counterexample:
        return str(seed.counterexample.length)
    return "none" if outcome == "none found" else outcome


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
