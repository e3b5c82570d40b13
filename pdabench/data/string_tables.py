"""Finds the layout of a table of strings: its separator, and which column holds what.

Each line is parsed by itself, since `annotate` and `predict` answer lines as they come.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pdabench.data.tables import counts_rows, is_index_heading, trimmed
from pdabench.errors import InputError

LABELS = {
    **dict.fromkeys(("1", "+1", "1.0", "+", "true", "yes", "pos", "positive"), True),
    **dict.fromkeys(("0", "-1", "0.0", "-", "false", "no", "neg", "negative"), False),
    **dict.fromkeys(("accept", "accepted", "grammatical"), True),
    **dict.fromkeys(("reject", "rejected", "ungrammatical"), False),
}
LABEL_HEADING = re.compile(r"(?i)labels?|class|accept(s|ed)?|target|y|valid|member")
STRING_HEADING = re.compile(r"(?i)strings?|text|inputs?|words?|sequences?|sentence|tokens|trace")
_STATES_HEADING = re.compile(r"(?i)targets?|states?")
_MOST_TITLES = 10
_FEWEST_LINES_WITH_SPACES = 4


class Columns(NamedTuple):
    separator: str
    string_at: int
    label_at: int | None
    width: int = 2
    header_lines: int = 0
    """How many of the first lines are a header and titles above it."""
    states_at: int | None = None

    def cells(self, text: str) -> list[str] | None:
        """Return all `width` cells of a line, or None if it has more."""
        cells = _cells(text, self.separator)
        if self.separator == " " and len(cells) == 1:  # The label of the empty string
            cells.insert(self.string_at, "")
        return cells + [""] * (self.width - len(cells)) if len(cells) <= self.width else None

    def fits(self, text: str) -> bool:
        cells = self.cells(text)
        return cells is not None and (
            self.label_at is None or cells[self.label_at].lower() in LABELS
        )


def _cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        return text.split()
    return trimmed(next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator), []))


def columns_of(texts: Sequence[str], symbols: Collection[str], name: str) -> Columns | None:
    """Return the table that most lines fit. Lines of single symbols with separators are none."""
    best, most = None, len(texts) // 2
    for separator in "\t,; ":
        if any(separator in symbol for symbol in symbols):
            continue
        if separator == " " and len(texts) < _FEWEST_LINES_WITH_SPACES:
            continue
        rows = [_cells(text, separator) for text in texts]
        if separator != " " and (wide := _wide_table(rows, separator, symbols, name)):
            return wide
        for columns in (Columns(separator, 0, 1), Columns(separator, 1, 0)):
            columns = columns._replace(header_lines=_header_lines(columns, texts))
            fitting = [columns.cells(text) or [] for text in texts if columns.fits(text)]
            strings = (cells[columns.string_at] for cells in fitting)
            count = len(fitting) + columns.header_lines
            if count > most and any(string and string not in symbols for string in strings):
                best, most = columns, count
    return best


def _header_lines(columns: Columns, texts: Sequence[str]) -> int:
    """Count the lines down to a header: one that names the labels, or has other letters."""
    assert columns.label_at is not None
    first = next((number for number, text in enumerate(texts) if columns.fits(text)), len(texts))
    used = set(
        "".join((columns.cells(text) or ["", ""])[columns.string_at] for text in texts[first:])
    )
    for count, text in enumerate(texts[: min(first, _MOST_TITLES)], start=1):
        string, label = (
            (columns.cells(text) or ["", ""])[at] for at in columns[1:3] if at is not None
        )
        is_named = STRING_HEADING.fullmatch(string) or (string[:1].isalpha() and set(string) - used)
        if LABEL_HEADING.fullmatch(label) or (is_named and label[:1].isalpha() and count == first):
            return count
    return 0


def _wide_table(
    rows: Sequence[list[str]], separator: str, symbols: Collection[str], name: str
) -> Columns | None:
    """Read a table with further columns, such as an index; or with states in place of labels."""
    for count, header in enumerate(rows[:_MOST_TITLES], start=1):
        body = [cells for cells in rows[count:] if len(cells) > 1]
        named = [cell for cell in header if cell not in symbols]
        if len(header) < 2 or not any(map(_is_heading, named)):
            continue
        if body and {len(cells) for cells in body} == {len(header) + 1}:
            header = [*header, ""]  # An index with no heading may stand last, too.
        labels = sorted(_label_columns(body), key=lambda at: not _has(LABEL_HEADING, header, at))
        labels = [at for at in labels if not _has(STRING_HEADING, header, at)]
        labels = [at for at in labels if at < len(header) and not is_index_heading(header[at])]
        if len(header) == 2 and (labels or not _STATES_HEADING.fullmatch(header[1])):
            return None
        others = [at for at in range(len(header)) if at not in labels[:1]]
        strings = [at for at in others if STRING_HEADING.fullmatch(header[at])]
        strings = strings or [at for at in others if not is_index_heading(header[at])]
        states = next((at for at in others if _STATES_HEADING.fullmatch(header[at])), None)
        # Only a heading tells a column of labels from one of seeds that happen to be 0 and 1.
        is_label = bool(labels) and (_has(LABEL_HEADING, header, labels[0]) or states is None)
        unread = any(_has(LABEL_HEADING, header, at) for at in others if at != states)
        if len(strings) != 1 or unread:
            raise InputError(
                f"{name}: of these {len(header)} columns, one must be named string, and one label "
                "with values such as 0 and 1"
            )
        return Columns(
            separator, strings[0], labels[0] if is_label else None, len(header), count, states
        )
    if (
        len(rows) > 2
        and {len(cells) for cells in rows} == {3}
        and counts_rows([c[0] for c in rows])
    ):
        return Columns(separator, 1, 2, 3) if 2 in _label_columns(rows) else None
    return None


def _is_heading(cell: str) -> bool:
    return len(cell) > 1 and bool(LABEL_HEADING.fullmatch(cell) or STRING_HEADING.fullmatch(cell))


def _has(heading: re.Pattern[str], header: Sequence[str], at: int) -> bool:
    return at < len(header) and bool(heading.fullmatch(header[at]))


def _label_columns(rows: Sequence[Sequence[str]]) -> Iterator[int]:
    counts = Counter(at for cells in rows for at, c in enumerate(cells) if c.lower() in LABELS)
    return (at for at, count in sorted(counts.items(), reverse=True) if count > 0.9 * len(rows))
