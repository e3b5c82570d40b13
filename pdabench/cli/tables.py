"""Prints results in the terminal, and keeps standard output for them alone."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pdabench.config.identity import data_label, decomposition_label, model_label
from pdabench.config.schema import Config
from pdabench.runs.result import Scores

if TYPE_CHECKING:
    from pdabench.pages.table import Table as PageTable

_DETAILS = (
    ("by_depth", "stack_exact", "depth"),
    ("by_kind", "classification_accuracy", "kind of string"),
)
# A log has no edge, and a name that is folded over two lines cannot be searched for.
_WIDTH_OF_A_LOG = 10_000


def console() -> Console:
    width = None if sys.stdout.isatty() else _WIDTH_OF_A_LOG
    return Console(width=width, markup=False, highlight=False, emoji=False)


def table(*columns: str, text_columns: int = 1) -> Table:
    """Return an empty table. The first `text_columns` are aligned left, and the others right."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        result.add_column(
            column, justify="left" if index < text_columns else "right", overflow="fold"
        )
    return result


def title(config: Config) -> str:
    """Name a run by its data, its model and its seed."""
    parts = [model_label(config), decomposition_label(config), f"seed {config.seed}"]
    return f"{data_label(config)}: {', '.join(filter(None, parts))}"


def print_result(result: Scores, config: Config, last_line: str = "") -> None:
    heading, lines = title(config), [last_line]
    if len(config.definition.protocols) > 1:
        heading += f" ({config.protocol}{', modified' if result.modified else ''})"
    if result.modified:
        switches = ", ".join(f"{key} = {value}" for key, value in result.modified.items())
        lines.insert(0, f"Differs from the {config.protocol} protocol in: {switches}.")
    print_scores(result, heading, config.phases, lines)


def print_scores(
    result: Scores, heading: str, phases: Sequence[str] = (), last_lines: Sequence[str] = ()
) -> None:
    """Print each metric beside its baseline, then the main breakdowns and the notes."""
    out = console()
    out.print(f"\n{heading}\n", style="bold")
    columns = {"test": result.test, "baseline": result.baseline, "causal best": result.ceiling}
    columns = {name: values for name, values in columns.items() if values}
    scores = table("metric", *columns, *(["from phase"] if phases else []))
    for name, phase in result.from_phase.items():
        mark = " †" if name in result.sees_future else ""
        values = (f"{column[name]:.4f}" if name in column else "" for column in columns.values())
        scores.add_row(name + mark, *values, *([f"{phase} {phases[phase]}"] if phases else []))
    out.print(scores)
    for grouping, metric, heading in _DETAILS:
        by_group, baseline = (
            result.breakdown[side].get(grouping, {}).get(metric, {})
            for side in ("test", "baseline")
        )
        if by_group:
            detail = table(heading, metric, "baseline")
            for group, value in by_group.items():
                detail.add_row(group, f"{value:.4f}", f"{baseline[group]:.4f}")
            out.print()
            out.print(detail)

    notes = [f"† {text}" if key == "sees_future" else text for key, text in result.notes.items()]
    if result.recognition_baseline:
        notes.append(f"The baseline for recognition is {result.recognition_baseline}.")
    out.print("\n".join(["", *notes, *last_lines]).rstrip(), soft_wrap=True)


def print_table(shown: "PageTable") -> None:
    """Print one of a page's tables, with its bold cells. One too wide comes in several parts."""
    out, words = console(), sum(map(shown.holds_words, range(len(shown.columns))))
    for part, columns in enumerate(_parts_that_fit(shown, words, out.width)):
        printed = table(*(shown.columns[column] for column in columns), text_columns=words)
        printed.padding = (0, 0, 0, 0)
        for column, printed_column in zip(columns[words:], printed.columns[words:], strict=True):
            printed_column.min_width = _width_of(shown, column)
        for number, row in enumerate(shown.rows):
            styles = ("bold" if (number, column) in shown.bold else "" for column in columns)
            printed.add_row(*map(Text, (row[column] for column in columns), styles))
        if part:
            out.print()
        out.print(printed)


def _width_of(shown: "PageTable", column: int) -> int:
    return max(map(cell_len, [shown.columns[column], *(row[column] for row in shown.rows)]))


def _parts_that_fit(shown: "PageTable", names: int, width: int) -> list[list[int]]:
    """Share out a table's columns. Each part repeats the first `names`, which name the rows."""
    parts = [list(range(names))]
    for column in range(names, len(shown.columns)):
        needed = sum(_width_of(shown, other) + 1 for other in [*parts[-1], column]) - 1
        if needed > width and len(parts[-1]) > names:
            parts.append(list(range(names)))
        parts[-1].append(column)
    return parts


_OUT, _ERR = 1, 2


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Meanwhile, send whatever a user's class or its libraries print to standard error."""
    sys.stdout.flush()
    kept = os.dup(_OUT)
    os.dup2(_ERR, _OUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, _OUT)
        os.close(kept)
