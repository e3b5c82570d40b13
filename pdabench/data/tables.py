"""Reads the rows of a table as corpora, spreadsheets and pandas write them."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from pdabench.errors import InputError

PlacedLine = tuple[str, str]
"""Its place, as FILE:NUMBER, and its text."""
Row = tuple[str, list[str]]
"""Its place and its cells. A blank row has none, and no row ends in an empty cell."""

_LINES_LOOKED_AT = 200
_INDEX_HEADING = re.compile(r"(?i)|unnamed: ?0|index|idx|id|#|no\.?|row")


def separator_of(lines: Sequence[PlacedLine]) -> str | None:
    """Return the comma or semicolon that parts the cells of a CSV file, and None for any other."""
    name = lines[0][0].rpartition(":")[0] if lines else ""
    texts = [text for _, text in lines[:_LINES_LOOKED_AT] if text.strip()]
    if ".csv" not in PurePath(name.lower()).suffixes:
        return None
    unquoted = [re.sub('"[^"]*"', "", text) for text in texts]
    # A tie goes to the rarer sign, since a sentence may have commas of its own.
    separator = max("\t;,", key=lambda sign: sum(sign in text for text in unquoted))
    return None if separator == "\t" else separator


def csv_rows(lines: Sequence[PlacedLine], separator: str) -> list[Row]:
    import pandas as pd

    # Excel reads the separator from such a line.
    texts = ["" if re.fullmatch("sep=.", text) else text for _, text in lines]
    try:
        table = pd.read_csv(
            io.StringIO("\n".join(texts) + "\n"),
            sep=separator,
            names=range(1 + max(text.count(separator) for text in texts)),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        name = lines[0][0].rpartition(":")[0]
        raise InputError(f"{name}: not valid CSV: {str(error).strip()}") from None
    rows, number = [], 0
    for cells in table.to_numpy().tolist():
        rows.append((lines[number][0], trimmed([cell.replace("\n", " ") for cell in cells])))
        number += 1 + sum(cell.count("\n") for cell in cells)
    return rows


def trimmed(cells: Sequence[str]) -> list[str]:
    """Strip the cells, and drop the empty ones at the end. Only ASCII's spaces count."""
    kept = [cell.strip(" \t") for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def unquoted(cell: str) -> str:
    """Undo a spreadsheet's quotes around a cell. Any other quotes are part of the text."""
    try:
        (text,) = next(csv.reader([cell], delimiter="\t", strict=True))
    except (csv.Error, ValueError):
        return cell
    return text.strip(" ")


def is_index_heading(heading: str) -> bool:
    return bool(_INDEX_HEADING.fullmatch(heading))


def counts_rows(values: Sequence[str]) -> bool:
    """Return whether a column numbers its rows, from 0 or from 1."""
    numbers = [str(number) for number in range(len(values) + 1)]
    return list(values) in (numbers[:-1], numbers[1:])


def json_object(text: str) -> dict[str, Any] | None:
    """Return the object on a line of JSON, or None if the line is anything else."""
    try:
        value = json.loads(text) if text.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
    return value or None
