"""What `pdabench compare` prints at its end."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pdabench.analysis.cells import Cell, by_language
from pdabench.experiments.request import Request
from pdabench.pages.page import Answer
from pdabench.pages.suite.captions import why_alone
from pdabench.pages.suite.commands import what_would_settle
from pdabench.pages.suite.sentences import answer_about, hers
from pdabench.pages.suite.table import cells_table, suite_table
from pdabench.pages.table import Table

_MOST_ROWS_IN_WORDS = 4


def terminal_report(request: Request, cells: Sequence[Cell], out: Path) -> Iterator[str | Table]:
    """Yield the tables and the paragraphs."""
    table, own = suite_table(request.suite, cells), hers(cells)
    yield table
    yield "\n".join(filter(None, [table.caption, why_alone(request, cells), *table.footnotes]))
    yield cells_table(request.suite, [cell for cell in cells if cell.is_asked])
    languages = list(by_language(cells).values())
    for label in own:
        yield _text_of(
            answer_about(label, languages, request.suite), len(own) <= _MOST_ROWS_IN_WORDS
        )
    yield f"The page is {out / 'compare.html'}, beside the table as JSON, CSV and LaTeX."
    for sentence, call in what_would_settle(request, cells, out):
        yield f"{sentence}\n  {call}"


def _text_of(answer: Answer, with_points: bool) -> str:
    lines = [f"{answer.subject}: {answer.word} {answer.sentence}".rstrip()]
    for language, text in answer.points.items() if with_points else ():
        lines.append(f"  {language}: " + str(text).replace("\n", "\n    "))
    return "\n".join(lines)
