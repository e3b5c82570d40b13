"""The layouts of a file with a string on each line: plain, labelled, SCAN's, and our JSONL."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, product
from typing import IO, NamedTuple

from pdabench.errors import InputError
from pdabench.formal.corruption import KINDS
from pdabench.reading import Reading
from pdabench.text import read_lines

LINES_THAT_SHOW_THE_LAYOUT = 200

_TRUE_OR_FALSE = re.compile(r"(?:(.*?)\s+)?(TRUE|FALSE)\s*", re.IGNORECASE)
_LABELS = {
    **dict.fromkeys(("1", "+1", "1.0", "true", "yes", "accept", "accepted"), True),
    **dict.fromkeys(("0", "-1", "0.0", "false", "no", "reject", "rejected"), False),
}
_LABEL_HEADING = re.compile(r"(?i)labels?|class|accept(s|ed)?|target|y|valid|member")
_MOST_TITLES = 10
_FEWEST_LINES_WITH_SPACES = 4


class Line(NamedTuple):
    number: int
    words: list[str]
    accepted: bool | None = None
    kind: str = "given"
    is_whole: bool = False
    """It has every token, so one that lacks a `<reduce>` is wrong rather than abbreviated."""


class _Columns(NamedTuple):
    """A table of strings and labels."""

    separator: str
    label_at: int

    def cells(self, text: str) -> tuple[str, str] | None:
        """The string and the label, if the line has two columns."""
        if self.separator == " ":
            cells = text.split()
            if len(cells) == 1:  # The label of the empty string
                cells.insert(1 - self.label_at, "")
        else:
            cells = next(csv.reader([text[: csv.field_size_limit()]], delimiter=self.separator))
        if len(cells) < 2 or any(cell.strip() for cell in cells[2:]):
            return None
        return cells[1 - self.label_at].strip(), cells[self.label_at].strip()

    def row(self, text: str) -> tuple[str, bool] | None:
        cells = self.cells(text)
        if cells is None or cells[1].lower() not in _LABELS:
            return None
        return cells[0], _LABELS[cells[1].lower()]

    def header_in(self, texts: Sequence[str]) -> int:
        """How many of the first lines are a header and titles above it."""
        for count, text in enumerate(texts[:_MOST_TITLES], start=1):
            if self.row(text):
                break
            if (cells := self.cells(text)) and _LABEL_HEADING.fullmatch(cells[1]):
                return count
        return 0


def parse_lines(
    texts: Iterable[str],
    name: str,
    symbols: Collection[str],
    reading: Reading,
    keep_blank: bool = False,
    look_ahead: int = LINES_THAT_SHOW_THE_LAYOUT,
) -> Iterator[Line]:
    """The first lines decide the layout. In plain text, a blank line is the empty string."""
    lines = enumerate(texts, start=1)
    opening = list(islice(lines, look_ahead))
    while not any(text.strip() for _, text in opening[-look_ahead:]):
        if (line := next(lines, None)) is None:
            break
        opening.append(line)
    shown = [text for _, text in opening if text.strip()]
    first, everything = shown[0].strip() if shown else "", chain(opening, lines)
    if first.startswith("{") and '"tokens"' in first:
        yield from (_json_line(number, text, name) for number, text in everything if text.strip())
    elif _is_true_or_false(first):
        yield from (_true_or_false(n, text, name) for n, text in everything if text.strip())
    elif (columns := _columns_of(shown, symbols)) and reading.mends("label_column"):
        rows = ((number, text) for number, text in everything if text.strip(" \t,;"))
        header = columns.header_in([text for text in shown if text.strip(" \t,;")])
        yield from (_labelled(*row, columns, name) for row in islice(rows, header, None))
    else:
        _refuse_wide_table(first, name, symbols)
        for number, text in everything:
            words = text.split()
            if words[:1] == ["IN:"]:
                end = words.index("OUT:") if "OUT:" in words else None
                yield Line(number, words[1:end], True)
            elif words or keep_blank or not first.startswith("IN:"):
                yield Line(number, words)


def _refuse_wide_table(header: str, name: str, symbols: Collection[str]) -> None:
    cells = [cell.strip(' "') for cell in re.split("[\t,;]", header)]
    if len(cells) > 2 and any(_LABEL_HEADING.fullmatch(c) and c not in symbols for c in cells):
        raise InputError(
            f"{name}: expected a column of strings and one of labels, not {len(cells)} columns"
        )


def typed_lines(stream: IO[bytes], name: str, symbols: Collection[str]) -> Iterator[Line]:
    """For a command that answers each line. A pipe or a terminal gets each answer at once."""
    look_ahead = LINES_THAT_SHOW_THE_LAYOUT if stream.seekable() and not stream.isatty() else 1
    return parse_lines(read_lines(stream, name), name, symbols, Reading(), True, look_ahead)


def _columns_of(texts: Sequence[str], symbols: Collection[str]) -> _Columns | None:
    """The table that most lines fit. Lines of single symbols with separators are no table."""
    best, most = None, len(texts) // 2
    for separator, label_at in product("\t,; ", (1, 0)):
        if any(separator in symbol for symbol in symbols):
            continue
        if separator == " " and len(texts) < _FEWEST_LINES_WITH_SPACES:
            continue
        columns = _Columns(separator, label_at)
        strings = [row[0] for row in map(columns.row, texts) if row]
        fitting = len(strings) + columns.header_in(texts)
        if fitting > most and any(string and string not in symbols for string in strings):
            best, most = columns, fitting
    return best


def _labelled(number: int, text: str, columns: _Columns, name: str) -> Line:
    if (row := columns.row(text)) is None:
        raise InputError(
            f"{name}:{number}: expected a string and a label such as 0 or 1, as on the other lines"
        )
    return Line(number, row[0].split(), row[1])


def _is_true_or_false(text: str) -> bool:
    pattern = r".*(\t(?i:TRUE|FALSE)|\S +(TRUE|FALSE))|TRUE|FALSE"
    return bool(re.fullmatch(pattern, text)) and text.count("\t") <= 1


def _true_or_false(number: int, text: str, name: str) -> Line:
    """MLRegTest's layout."""
    if (match := _TRUE_OR_FALSE.fullmatch(text)) is None:
        raise InputError(f"{name}:{number}: expected a string, a tab, and TRUE or FALSE")
    return Line(number, (match[1] or "").split(), match[2].upper() == "TRUE")


def _json_line(number: int, text: str, name: str) -> Line:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}:{number}: not valid JSON: {error}") from None
    if not isinstance(record, dict) or not isinstance(record.get("tokens"), list):
        raise InputError(f'{name}:{number}: expected an object with a list of "tokens"')
    if record.get("accepted") not in (True, False, None):
        raise InputError(f'{name}:{number}: "accepted" must be true or false')
    kind = record["corruption"] if record.get("corruption") in KINDS else "given"
    return Line(number, list(map(str, record["tokens"])), record.get("accepted"), kind, True)
