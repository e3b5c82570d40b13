"""The layouts of a file with a string on each line. Its first lines decide which one it has."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from pdabench.data.string_tables import LABEL_HEADING, LABELS, STRING_HEADING, Columns, columns_of
from pdabench.data.tables import json_object
from pdabench.errors import InputError, warn
from pdabench.formal.corruption import KINDS
from pdabench.util.text import read_lines

LINES_THAT_SHOW_THE_LAYOUT = 200

_TRUE_OR_FALSE = re.compile(r"(?:(.*?)\s+)?(TRUE|FALSE)\s*", re.IGNORECASE)
# The number of strings and of symbols. FlexFringe may name attributes after either.
_COUNTS = re.compile(r"(\d{1,12})(:\S*)?\s+\d+(:\S*)?")
_ABBADINGO_LABELS = {"1": True, "0": False, "-1": None, "?": None}


class Line(NamedTuple):
    number: int
    words: list[str]
    accepted: bool | None = None
    kind: str = "given"
    is_whole: bool = False
    """It has every token, so one that lacks a `<reduce>` is wrong rather than abbreviated."""
    states: Sequence[str] = ()
    """The states after its last symbols, if the file gives them."""


def parse_lines(
    texts: Iterable[str],
    name: str,
    symbols: Collection[str],
    keep_blank: bool = False,
    look_ahead: int = LINES_THAT_SHOW_THE_LAYOUT,
) -> Iterator[Line]:
    """Yield each line's string with any label. In plain text, a blank line is the empty string."""
    lines = enumerate(texts, start=1)
    opening = list(islice(lines, look_ahead))
    while not any(text.strip() for _, text in opening[-look_ahead:]):
        if (line := next(lines, None)) is None:
            break
        opening.append(line)
    shown = [text for _, text in opening if text.strip()]
    first, everything = shown[0].strip() if shown else "", chain(opening, lines)
    filled = ((number, text) for number, text in everything if text.strip())
    if first.startswith("{") and ('"tokens"' in first or json_object(first)):
        yield from (_json_line(number, text, name) for number, text in filled)
    elif _is_true_or_false(first):
        yield from (_true_or_false(number, text, name) for number, text in filled)
    elif _COUNTS.fullmatch(first) and (length_at := _column_of_lengths(shown[1:])) is not None:
        yield from _counted_lines(filled, length_at, name)
    elif len(shown) > 1 and all(_has_a_sign(text, symbols) for text in shown):
        yield from (_signed(number, text, name) for number, text in filled)
    elif columns := columns_of([text for text in shown if text.strip(" \t,;")], symbols, name):
        rows = ((number, text) for number, text in everything if text.strip(" \t,;"))
        yield from (_row(*row, columns, name) for row in islice(rows, columns.header_lines, None))
    else:
        for number, text in everything:
            words = text.split()
            if words[:1] == ["IN:"]:
                end = words.index("OUT:") if "OUT:" in words else None
                yield Line(number, words[1:end], True)
            elif words or keep_blank or not first.startswith("IN:"):
                yield Line(number, words)


def typed_lines(stream: IO[bytes], name: str, symbols: Collection[str]) -> Iterator[Line]:
    """Yield lines for a command that answers each. From a pipe, none waits for the next."""
    look_ahead = LINES_THAT_SHOW_THE_LAYOUT if stream.seekable() and not stream.isatty() else 1
    return parse_lines(read_lines(stream, name), name, symbols, True, look_ahead)


def _row(number: int, text: str, columns: Columns, name: str) -> Line:
    if (cells := columns.cells(text)) is None or not columns.fits(text):
        raise InputError(
            f"{name}:{number}: expected a string and a label such as 0 or 1, as on the other lines"
        )
    accepted = None if columns.label_at is None else LABELS[cells[columns.label_at].lower()]
    states = () if columns.states_at is None else cells[columns.states_at].split()
    return Line(number, cells[columns.string_at].split(), accepted, states=states)


def _column_of_lengths(texts: Sequence[str]) -> int | None:
    """Return 1 for Abbadingo's lines, which begin with a label, and 0 for PAutomaC's."""
    rows = [text.split() for text in texts]
    fitting = [sum(_gives_its_length(words, at) for words in rows) for at in (0, 1)]
    return int(fitting[1] >= fitting[0]) if max(fitting) > 0.75 * len(rows) else None


def _gives_its_length(words: Sequence[str], at: int) -> bool:
    return len(words) > at and words[at].partition(":")[0] == str(len(words) - at - 1)


def _counted_lines(lines: Iterator[tuple[int, str]], length_at: int, name: str) -> Iterator[Line]:
    """Read Abbadingo's format, or PAutomaC's, whose strings are all accepted."""
    promised, count = int(re.findall(r"\d+", next(lines)[1])[0]), 0
    for number, text in lines:
        words, count = text.split(), count + 1
        if not _gives_its_length(words, length_at):
            layout = "a label, a length" if length_at else "a length"
            raise InputError(f"{name}:{number}: expected {layout} and that many symbols")
        if length_at and words[0] not in _ABBADINGO_LABELS:
            raise InputError(
                f"{name}:{number}: the label must be 1, 0, or -1 for unknown, not {words[0][:20]}"
            )
        accepted = _ABBADINGO_LABELS[words[0]] if length_at else True
        yield Line(number, words[length_at + 1 :], accepted, is_whole=True)
    if count != promised:
        warn(f"{name}: its first line promises {promised:,} strings, and it has {count:,}")


def _has_a_sign(text: str, symbols: Collection[str]) -> bool:
    return (sign := text.split(" ")[0]) in ("+", "-") and sign not in symbols


def _signed(number: int, text: str, name: str) -> Line:
    """Read a line of the Stamina competition: + or -, and the symbols."""
    sign, *words = text.split()
    if sign not in ("+", "-"):
        raise InputError(f"{name}:{number}: expected + or - first, as on the other lines")
    return Line(number, words, sign == "+")


def _is_true_or_false(text: str) -> bool:
    pattern = r".*(\t(?i:TRUE|FALSE)|\S +(TRUE|FALSE))|TRUE|FALSE"
    return bool(re.fullmatch(pattern, text)) and text.count("\t") <= 1


def _true_or_false(number: int, text: str, name: str) -> Line:
    """Read a line in MLRegTest's layout."""
    if (match := _TRUE_OR_FALSE.fullmatch(text)) is None:
        raise InputError(f"{name}:{number}: expected a string, a tab, and TRUE or FALSE")
    return Line(number, (match[1] or "").split(), match[2].upper() == "TRUE")


def _json_line(number: int, text: str, name: str) -> Line:
    if (record := json_object(text)) is None:
        raise InputError(f"{name}:{number}: not valid JSON, or no object")
    string = record["tokens"] if "tokens" in record else _value_under(STRING_HEADING, record)
    if not isinstance(string, list | str):
        raise InputError(
            f'{name}:{number}: expected an object with a list of "tokens", or a "text"'
        )
    label = record["accepted"] if "accepted" in record else _value_under(LABEL_HEADING, record)
    if label is not None and str(label).lower() not in LABELS:
        raise InputError(f'{name}:{number}: the label, such as "accepted", must be true or false')
    accepted = None if label is None else LABELS[str(label).lower()]
    kind = record["corruption"] if record.get("corruption") in KINDS else "given"
    if isinstance(string, str):
        return Line(number, string.split(), accepted, kind)
    return Line(number, list(map(str, string)), accepted, kind, is_whole=True)


def _value_under(heading: re.Pattern[str], record: dict[str, Any]) -> Any:
    return next((value for key, value in record.items() if heading.fullmatch(key)), None)
