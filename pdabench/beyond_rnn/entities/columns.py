"""Finds the sentences of a file in CoNLL's columns, and which columns hold words and tags."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from pdabench.data import tables
from pdabench.data.tables import PlacedLine, Row
from pdabench.errors import InputError

TAG = re.compile("O|[BIESLUM]([-_].+)?")
_DOCUMENT_MARK = re.compile(r"(?i)[-#]DOCSTART-?")
_WORD_HEADING = re.compile(r"(?i)words?|tokens?|forms?|text")
_TAG_HEADING = re.compile(
    r"(?i)((ner?|bio|iob2?|entity)[-_ ]?)?(tags?|labels?)|ner?|bio|iob2?|entity"
)
_SENTENCE_HEADING = re.compile(r"(?i)sent(ence)?[-_ ]?(id|idx|no|number|#)?")


class TagColumns(NamedTuple):
    sentences: list[list[Row]]
    word_at: int
    tag_at: int
    """Both are indices into a row's cells."""


def tag_columns(lines: Sequence[PlacedLine], chosen: Sequence[int] | None) -> TagColumns:
    """Find the sentences and the columns. `chosen` are those that the user named, from 1."""
    word_at, tag_at = (number - 1 for number in chosen or (1, 0))
    rows = _rows(lines)
    header = tables.find_header((cells for _, cells in rows), _is_header)
    names = [] if header is None else rows[header][1]
    rows = rows if header is None else rows[header + 1 :]
    if (sentence_at := _column_of(_SENTENCE_HEADING, names)) is not None:
        rows = list(_with_blank_rows(rows, sentence_at))
    blocks = (list(block) for is_filled, block in groupby(rows, _is_filled) if is_filled)
    sentences = list(filter(None, (_without_comments(block, tag_at) for block in blocks)))
    if chosen:
        return TagColumns(sentences, word_at, tag_at)
    named_word, named_tag = (_column_of(name, names) for name in (_WORD_HEADING, _TAG_HEADING))
    word_at = int(_is_numbered(sentences)) if named_word is None else named_word
    return TagColumns(sentences, word_at, tag_at if named_tag is None else named_tag)


def _rows(lines: Sequence[PlacedLine]) -> list[Row]:
    """Split lines into cells at ASCII's spaces only: in Chinese text a wide space is a word."""
    if (rows := tables.csv_rows(lines)) is not None:
        return rows
    rows = [
        (place, tables.trimmed(text.split("\t") if "\t" in text else re.findall("[^ ]+", text)))
        for place, text in lines
    ]
    quoted = [cell for _, cells in rows for cell in cells if '"' in cell]
    # A spreadsheet doubles each quote, or quotes every cell. A corpus has quotes as they come.
    if all(tables.unquoted(cell) not in (cell, "") and cell[-1] == '"' for cell in quoted) and any(
        '""' in cell or TAG.fullmatch(cell[1:-1]) for cell in quoted
    ):
        return [(place, tables.trimmed([*map(tables.unquoted, cells)])) for place, cells in rows]
    return rows


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row[1]))


def _is_header(cells: Sequence[str]) -> bool:
    if len(cells) < 2 or cells[0].startswith("#") or any(map(TAG.fullmatch, cells[1:])):
        return False
    is_tag_first = _TAG_HEADING.fullmatch(cells[0]) and any(map(_WORD_HEADING.fullmatch, cells))
    return bool(is_tag_first) or any(map(_TAG_HEADING.fullmatch, cells[1:]))


def _column_of(heading: re.Pattern[str], names: Sequence[str]) -> int | None:
    return min(tables.columns_named(heading, names), default=None)


def _with_blank_rows(rows: Sequence[Row], sentence_at: int) -> Iterator[Row]:
    """Insert a blank row wherever the column that numbers the sentences changes."""
    number = ""
    for place, cells in rows:
        if (row_number := "".join(cells[sentence_at : sentence_at + 1])) and row_number != number:
            number = row_number
            yield place, []
        yield place, cells


def _without_comments(block: list[Row], tag_at: int) -> list[Row]:
    """Drop the marks of documents, and the comments above a sentence. A word may be #."""
    rows: list[Row] = []
    for place, cells in block:
        has_tag = len(cells) > max(1, tag_at) and TAG.fullmatch(cells[tag_at])
        is_comment = not rows and not has_tag and re.match(r"#(\s|$)|#\w+ ?=", " ".join(cells))
        if not (is_comment and cells != ["#"]) and not _DOCUMENT_MARK.fullmatch(cells[0]):
            rows.append((place, cells))
    return rows


def _is_numbered(sentences: Sequence[Sequence[Row]]) -> bool:
    """Return whether the first column numbers the words, in each sentence or all through."""
    if not sentences or any(len(cells) < 3 for rows in sentences for _, cells in rows):
        return False
    firsts = [cells[0] for rows in sentences for _, cells in rows]
    return all(re.fullmatch(r"\d+([-.]\d+)?", first) for first in firsts)


def refuse_nested_tags(sentences: Sequence[Sequence[Row]]) -> None:
    """Refuse two last columns that tag the same types of entity, as GermEval's do."""
    rows = [(place, cells) for block in sentences for place, cells in block if len(cells) > 2]
    if not all(TAG.fullmatch(cells[-2]) for _, cells in rows):
        return
    outer, inner = ({cells[at][2:] for _, cells in rows if cells[at] != "O"} for at in (-2, -1))
    if outer & inner:
        place, cells = rows[0]
        raise InputError(
            f"{place}: the columns {len(cells) - 1} and {len(cells)} both hold entities. Name the "
            "word's and the tag's column with entities.columns, such as "
            f"{1 + _is_numbered(sentences)},{len(cells) - 1}."
        )
