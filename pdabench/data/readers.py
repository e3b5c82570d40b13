"""Reads the strings of a split from a user's files, and checks their labels."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdabench.data.files import MAX_FILE_BYTES, labels_beside
from pdabench.data.lines import Line, parse_lines
from pdabench.data.splits import Split
from pdabench.data.tokenizer import Tokenizer
from pdabench.errors import InputError
from pdabench.formal.corruption import KINDS
from pdabench.formal.language import Language
from pdabench.formal.strings import Array, Strings
from pdabench.util.text import lines_of, read_text

MAX_PADDED_SYMBOLS = 500_000_000
_OWN_LABELS = "To train on the labels as they are, use data.language: labelled."


class GivenStrings(NamedTuple):
    split: Split
    rejected_places: list[str]
    """The file and line of each rejected string."""
    has_labels: bool


def read_split(files: list[Path], language: Language) -> GivenStrings:
    """Read the files, and check each label in them against the language."""
    tokenizer = Tokenizer(language)
    places, rows, labels, kinds, states = [], [], [], [], []
    for path in files:
        for line in string_lines_in(path, language.symbol_codes if language.is_defined else ()):
            places.append(f"{path}:{line.number}")
            rows.append(_encoded(line, places[-1], tokenizer))
            labels.append(-1 if line.accepted is None else line.accepted)
            kinds.append(KINDS.index(line.kind))
            states.append(line.states)
    if len(rows) * max(map(len, rows), default=0) > MAX_PADDED_SYMBOLS:
        raise InputError(f"{files[0]}: strings × longest string passes {MAX_PADDED_SYMBOLS:,}")
    strings = Strings.from_lists(rows)
    accepted = (
        language.accepts(strings) if language.is_defined else _as_labelled(rows, labels, places)
    )
    if len(wrong := np.flatnonzero(np.array(labels) == ~accepted)):
        verdicts = ("rejected", "accepts") if accepted[wrong[0]] else ("accepted", "rejects")
        bound = f" within data.m = {m}" if (m := language.bound) else ""
        raise InputError(
            f"{places[wrong[0]]}: labelled {verdicts[0]}, but {language.name} {verdicts[1]} it"
            f"{bound}. {len(wrong):,} of {len(rows):,} labels disagree with the automaton. "
            + _OWN_LABELS
        )
    if any(states):
        _check_states(language, strings, states, places)
    given = np.array(kinds, np.int8)[~accepted]
    return GivenStrings(
        Split(strings[accepted], strings[~accepted], given, np.full(len(given), -1)),
        [Path(places[row]).name for row in np.flatnonzero(~accepted)],
        has_labels=0 in labels,
    )


def _check_states(
    language: Language, strings: Strings, given: list[Sequence[str]], places: list[str]
) -> None:
    """Refuse a file whose states after the last symbols are not those of the automaton."""
    if language.labels is None:
        raise InputError(f"{places[0]}: the table gives states, and {language.name} has none")
    trace, names = language.run(strings), language.labels.states
    for place, theirs, start, count in zip(places, given, trace.starts, trace.entries, strict=True):
        ours = [names[state] for state in trace.states[start : start + count]]
        if theirs and ours[-len(theirs) :] != list(theirs):
            raise InputError(
                f"{place}: the target is {' '.join(theirs)[:60]}, but the states of "
                f"{language.name} are {' '.join(ours[1:])[:60]}"
            )


def _encoded(line: Line, place: str, tokenizer: Tokenizer) -> list[int]:
    try:
        return tokenizer.encode(line.words, place, not line.is_whole)
    except InputError as error:
        if line.accepted is None or not tokenizer.language.is_defined:
            raise
        raise InputError(f"{error} {_OWN_LABELS}") from None


def _as_labelled(rows: list[list[int]], labels: list[int], places: list[str]) -> Array:
    first_with: dict[tuple[int, ...], int] = {}
    for number, (row, label) in enumerate(zip(rows, labels, strict=True)):
        if label < 0:
            raise InputError(
                f"{places[number]}: the string has no label. The language `labelled` needs a "
                "column of 0 and 1, or FLaRe's labels.txt."
            )
        if labels[first := first_with.setdefault(tuple(row), number)] != label:
            raise InputError(f"{places[number]}: {places[first]} gives this string the other label")
    return np.array(labels, bool)


def _texts_in(path: Path) -> Iterator[str]:
    return lines_of([read_text(path, MAX_FILE_BYTES)], str(path))


def string_lines_in(path: Path, symbols: Collection[str]) -> Iterator[Line]:
    if (labels := labels_beside(path)) is not None:
        return _flare_lines(path, labels)
    return parse_lines(_without_blank_end(_texts_in(path)), str(path), symbols)


def _without_blank_end(texts: Iterable[str]) -> Iterator[str]:
    """Drop the blank lines that editors leave at the end, which are no empty strings."""
    blanks = 0
    for text in texts:
        if text.strip():
            yield from [*[""] * blanks, text]
        blanks = 0 if text.strip() else blanks + 1


def _flare_lines(path: Path, labels_path: Path) -> Iterator[Line]:
    labels = [label.strip() for label in _texts_in(labels_path)]
    while labels and not labels[-1]:
        labels.pop()
    for number, (text, label) in enumerate(zip_longest(_texts_in(path), labels), start=1):
        if label is None and not text.strip():
            continue
        # Without a final newline, a last string that is empty leaves no line behind.
        if label is None or (text is None and number < len(labels)):
            raise InputError(f"{path} and {labels_path.name} differ in length at line {number}")
        if label not in ("0", "1"):
            raise InputError(f"{labels_path}:{number}: expected 0 or 1, not {label[:20]!r}")
        yield Line(number, (text or "").split(), label == "1", is_whole=True)
