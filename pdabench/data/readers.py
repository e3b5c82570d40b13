"""Reads strings and their labels from a user's files or a pipe, in any of the field's formats."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pdabench.data.files import MAX_FILE_BYTES, labels_beside
from pdabench.data.splits import Split
from pdabench.data.tables import (
    LABEL_HEADING,
    LABELS,
    STRING_HEADING,
    Columns,
    columns_of,
    is_csv,
    json_object,
)
from pdabench.data.vocabulary import Tokenizer
from pdabench.errors import InputError, warn
from pdabench.formal.builtin.groups import GroupLanguage, word_problem
from pdabench.formal.corruption import KINDS
from pdabench.formal.language import Language
from pdabench.formal.strings import Array, Strings
from pdabench.util.text import lines_of, read_lines, read_text
from pdabench.util.wording import counted

LINES_THAT_SHOW_THE_LAYOUT = 200

_TRUE_OR_FALSE = re.compile(r"(?:(.*?)\s+)?(TRUE|FALSE)\s*", re.IGNORECASE)
# The number of strings and of symbols. FlexFringe may name attributes after either.
_COUNTS = re.compile(r"(\d{1,12})(:\S*)?\s+\d+(:\S*)?")
_ABBADINGO_LABELS = {"1": True, "0": False, "-1": None, "?": None}

MAX_PADDED_SYMBOLS = 500_000_000
_USE_LABELLED = "To train on the labels as they are, use data.language: labelled."
_USE_ANSWERS = "For a task with answers, use data.language: labelled and model.phases: answer."


class Line(NamedTuple):
    """One string of a file. `kind` is its corruption, if the string is a negative example."""

    number: int
    words: list[str]
    accepted: bool | None = None
    kind: str = "given"
    is_whole: bool = False
    """Whether the format lists every token, so that a missing `<reduce>` is not inserted."""
    states: Sequence[str] = ()
    """The automaton's state after each of the string's last symbols, if the file gives them."""
    has_unknown_label: bool = False
    """Whether the line's label is marked as unknown, or may be in a column that was not read."""
    targets: Sequence[str | None] = ()
    """In a task with answers, the target of each symbol; or a text with no spaces, which is the
    last symbol's target or has a character for each symbol."""
    length: int | None = None
    """In a task with answers, the length that was asked for, if the file gives it."""


def parse_lines(
    texts: Iterable[str],
    name: str,
    symbols: Collection[str],
    keep_blank: bool = False,
    look_ahead: int = LINES_THAT_SHOW_THE_LAYOUT,
) -> Iterator[Line]:
    """Yield each line's string with any label. The first `look_ahead` lines decide the format.

    In plain text, a blank line is the empty string.
    """
    lines = enumerate(texts, start=1)
    opening = list(islice(lines, look_ahead))
    while not any(text.strip() for _, text in opening[-look_ahead:]):
        if (line := next(lines, None)) is None:
            break
        opening.append(line)
    sample = [text for _, text in opening if text.strip()]
    first = sample[0].strip() if sample else ""
    all_lines = chain(opening, lines)
    filled = ((number, text) for number, text in all_lines if text.strip())
    if first.startswith("{") and ('"tokens"' in first or json_object(first)):
        yield from (_json_line(number, text, name) for number, text in filled)
    elif _is_true_or_false(first):
        yield from (_true_or_false(number, text, name) for number, text in filled)
    elif _COUNTS.fullmatch(first) and (length_at := _column_of_lengths(sample[1:])) is not None:
        yield from _counted_lines(filled, length_at, name)
    elif len(sample) > 1 and all(_has_a_sign(text, symbols) for text in sample):
        yield from (_signed(number, text, name) for number, text in filled)
    elif columns := columns_of([text for text in sample if text.strip(" \t,;")], symbols, name):
        rows = ((number, text) for number, text in all_lines if text.strip(" \t,;"))
        yield from (_row(*row, columns, name) for row in islice(rows, columns.header_lines, None))
    else:
        for number, text in all_lines:
            words = text.split()
            if words[:1] == ["IN:"]:
                end = words.index("OUT:") if "OUT:" in words else None
                yield Line(number, words[1:end], True)
            elif words or keep_blank or not first.startswith("IN:"):
                has_columns = "\t" in text.strip() or (is_csv(name) and bool({*",;"} & {*text}))
                yield Line(number, words, has_unknown_label=has_columns)


def typed_lines(
    stream: IO[bytes],
    name: str,
    symbols: Collection[str],
    parse: Callable[..., Iterator[Line]] = parse_lines,
) -> Iterator[Line]:
    """Parse the input of `annotate` or `predict`. A pipe is read without lookahead."""
    look_ahead = LINES_THAT_SHOW_THE_LAYOUT if is_a_file(stream) else 1
    return parse(read_lines(stream, name), name, symbols, True, look_ahead)


def is_a_file(stream: IO[bytes]) -> bool:
    """Return whether the stream can be read ahead. A pipe's writer may be waiting for an answer."""
    return stream.seekable() and not stream.isatty()


def in_batches(rows: Iterable[list[int]], symbols: int) -> Iterator[list[list[int]]]:
    """Yield the strings in order, in batches of about this many symbols, padding included."""
    batch: list[list[int]] = []
    longest = 1
    try:
        for row in rows:
            if batch and (len(batch) + 1) * max(longest, len(row)) > symbols:
                yield batch
                batch, longest = [], 1
            batch.append(row)
            longest = max(longest, len(row))
            if len(batch) * longest >= symbols:
                yield batch
                batch, longest = [], 1
    except InputError:
        # The lines before a bad one still get their answers.
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _row(number: int, text: str, columns: Columns, name: str) -> Line:
    """Read one row of a table of strings."""
    if (cells := columns.cells(text)) is None or not columns.fits(text):
        expected = "a string and a label such as 0 or 1"
        if columns.label_at is None:
            expected = counted(columns.width, "column")
        raise InputError(f"{name}:{number}: expected {expected}, as on the other lines")
    accepted = None if columns.label_at is None else LABELS[cells[columns.label_at].lower()]
    states = () if columns.states_at is None else cells[columns.states_at].split()
    return Line(number, cells[columns.string_at].split(), accepted, states=states)


def _column_of_lengths(texts: Sequence[str]) -> int | None:
    """Return 1 for Abbadingo's lines, which begin with a label, and 0 for PAutomaC's."""
    rows = [text.split() for text in texts]
    fitting = [sum(_gives_its_length(words, at) for words in rows) for at in (0, 1)]
    return int(fitting[1] >= fitting[0]) if max(fitting) > 0.75 * len(rows) else None


def _gives_its_length(words: Sequence[str], at: int) -> bool:
    """Return whether the word at index `at` is the number of words after it."""
    return len(words) > at and words[at].partition(":")[0] == str(len(words) - at - 1)


def _counted_lines(lines: Iterator[tuple[int, str]], length_at: int, name: str) -> Iterator[Line]:
    """Read Abbadingo's format, or PAutomaC's, whose strings are all accepted."""
    _, header = next(lines)
    promised, count = int(re.findall(r"\d+", header)[0]), 0
    for number, text in lines:
        words = text.split()
        count += 1
        if not _gives_its_length(words, length_at):
            layout = "a label, a length" if length_at else "a length"
            raise InputError(f"{name}:{number}: expected {layout} and that many symbols")
        if length_at and words[0] not in _ABBADINGO_LABELS:
            raise InputError(
                f"{name}:{number}: the label must be 1, 0, or -1 for unknown, not {words[0][:20]}"
            )
        accepted = _ABBADINGO_LABELS[words[0]] if length_at else True
        symbols = words[length_at + 1 :]
        yield Line(number, symbols, accepted, is_whole=True, has_unknown_label=accepted is None)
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
    """Read a line of JSONL, as `generate` writes it or with other usual keys."""
    if (record := json_object(text)) is None:
        raise InputError(f"{name}:{number}: not valid JSON, or no object")
    string = record["tokens"] if "tokens" in record else _value_under(STRING_HEADING, record)
    if not isinstance(string, list | str):
        raise InputError(
            f'{name}:{number}: expected an object with a list of "tokens", or a "text"'
        )
    label = record["accepted"] if "accepted" in record else _value_under(LABEL_HEADING, record)
    if label is not None and str(label).lower() not in LABELS:
        raise InputError(
            f'{name}:{number}: the label, such as "accepted", must be true or false. {_USE_ANSWERS}'
        )
    accepted = None if label is None else LABELS[str(label).lower()]
    corruption = record["corruption"] if record.get("corruption") in KINDS else "given"
    is_whole = isinstance(string, list)
    words = string.split() if isinstance(string, str) else list(map(str, string))
    return Line(number, words, accepted, corruption, is_whole, targets=record.get("targets") or ())


def _value_under(heading: re.Pattern[str], record: dict[str, Any]) -> Any:
    """Return the value of the first key that matches `heading`, or None."""
    return next((value for key, value in record.items() if heading.fullmatch(key)), None)


class FileStrings(NamedTuple):
    """The strings that were read from the files of one split."""

    split: Split
    rejected_places: list[str]
    """The file and line of each rejected string."""
    has_rejection_labels: bool
    warnings: list[str]


def read_split(files: list[Path], language: Language, needs_labels: bool = True) -> FileStrings:
    """Read the files, and check each label in them against the language.

    Unless `needs_labels`, the language `labelled` accepts every string of files with no labels.
    """
    tokenizer = Tokenizer(language)
    places, rows, labels, corruptions, states = [], [], [], [], []
    has_targets = False
    for path in files:
        for line in string_lines_in(path, language.symbol_codes if language.is_defined else ()):
            places.append(f"{path}:{line.number}")
            rows.append(_encoded(line, places[-1], tokenizer))
            labels.append(-1 if line.accepted is None else line.accepted)
            corruptions.append(KINDS.index(line.kind))
            states.append(line.states)
            has_targets |= bool(line.targets)
            needs_labels |= line.accepted is not None or line.has_unknown_label
    if not (language.is_defined or needs_labels):
        labels = [True] * len(rows)
    if len(rows) * max(map(len, rows), default=0) > MAX_PADDED_SYMBOLS:
        raise InputError(f"{files[0]}: strings × longest string passes {MAX_PADDED_SYMBOLS:,}")
    strings = Strings.from_lists(rows)
    accepted = (
        language.accepts(strings) if language.is_defined else _as_labelled(rows, labels, places)
    )
    wrong = np.flatnonzero(np.array(labels) == ~accepted)
    if len(wrong):
        verdicts = ("rejected", "accepts") if accepted[wrong[0]] else ("accepted", "rejects")
        bound = f" within data.m = {m}" if (m := language.bound) else ""
        raise InputError(
            f"{places[wrong[0]]}: labelled {verdicts[0]}, but {language.name} {verdicts[1]} it"
            f"{bound}. {len(wrong):,} of {len(rows):,} labels disagree with the automaton. "
            + _USE_LABELLED
        )
    if any(states):
        _check_states(language, strings, states, places)
    warnings = _subgroup_warnings(language, rows, files[0])
    if has_targets:
        warnings.append(f"{files[0].name}: its `targets` are not read. {_USE_ANSWERS}")
    rejected_corruptions = np.array(corruptions, np.int8)[~accepted]
    return FileStrings(
        Split(
            strings[accepted],
            strings[~accepted],
            rejected_corruptions,
            np.full(len(rejected_corruptions), -1),
        ),
        [Path(places[row]).name for row in np.flatnonzero(~accepted)],
        has_rejection_labels=0 in labels,
        warnings=warnings,
    )


def _subgroup_warnings(language: Language, rows: list[list[int]], file: Path) -> list[str]:
    """Point out words of a subgroup. The targets of S3 fit S4 too, as its first six elements."""
    if not (isinstance(language, GroupLanguage) and any(rows)):
        return []
    used = [language.alphabet[code] for code in sorted(set(chain.from_iterable(rows)))]
    reached = len(word_problem(language.name, used, language.numbering).labels.states)
    if reached == (order := len(language.labels.states)):
        return []
    return [
        f"{file.name}: its words can reach only {reached} of the {order} elements of "
        f"{language.name}, so the task is that of a smaller group. Check data.group."
    ]


def _check_states(
    language: Language, strings: Strings, file_states: list[Sequence[str]], places: list[str]
) -> None:
    """Refuse a file whose states after the last symbols are not those of the automaton."""
    if language.labels is None:
        raise InputError(f"{places[0]}: the table gives states, and {language.name} has none")
    trace, names = language.run(strings), language.labels.states
    first_fault, faults = "", 0
    for place, targets, start, count in zip(
        places, file_states, trace.starts, trace.entries, strict=True
    ):
        states = [names[state] for state in trace.states[start : start + count].tolist()]
        if targets and not targets_fit(targets, states):
            first_fault = first_fault or f"{place}: {_difference(targets, states, language.name)}"
            faults += 1
    if faults:
        advice = ""
        if isinstance(language, GroupLanguage) and faults > 1:
            order = f" and data.numbering, which is {language.numbering}"
            advice = f" Check data.group{order if language.numbering else ''}."
        raise InputError(f"{first_fault} {faults:,} of {len(places):,} lines disagree.{advice}")


def targets_fit(targets: Sequence[str], states: list[str]) -> bool:
    """Return whether a line's targets are the last of the states after each of its prefixes."""
    return states[-len(targets) :] == list(targets)


def _difference(targets: Sequence[str], states: list[str], language_name: str) -> str:
    """Say where a line's targets first differ from the states after each of its prefixes."""
    if (skipped := len(states) - len(targets)) < 0:
        return f"there are {len(targets):,} targets for {len(states) - 1:,} symbols."
    at = next(at for at, target in enumerate(targets, skipped) if target != states[at])
    return (
        f"the target after symbol {at:,} is {targets[at - skipped][:40]}, but the state of "
        f"{language_name} there is {states[at]}."
    )


def _encoded(line: Line, place: str, tokenizer: Tokenizer) -> list[int]:
    """Return a line's symbol codes. For a labelled line, an error points to `labelled`."""
    try:
        return tokenizer.encode(line.words, place, not line.is_whole)
    except InputError as error:
        if line.accepted is None or not tokenizer.language.is_defined:
            raise
        raise InputError(f"{error} {_USE_LABELLED}") from None


def _as_labelled(rows: list[list[int]], labels: list[int], places: list[str]) -> Array:
    """Return the file's labels as booleans. Refuse a missing label or conflicting labels."""
    first_with: dict[tuple[int, ...], int] = {}
    for number, (row, label) in enumerate(zip(rows, labels, strict=True)):
        if label < 0:
            raise InputError(
                f"{places[number]}: the string has no label. The language `labelled` needs a "
                "column of 0 and 1, or FLaRe's labels.txt. With model.phases: lm it also takes "
                "strings alone, one a line, if none has a label or other columns."
            )
        first = first_with.setdefault(tuple(row), number)
        if labels[first] != label:
            raise InputError(f"{places[number]}: {places[first]} gives this string the other label")
    return np.array(labels, bool)


def texts_in(path: Path) -> Iterator[str]:
    return lines_of([read_text(path, MAX_FILE_BYTES)], str(path))


def string_lines_in(path: Path, symbols: Collection[str]) -> Iterator[Line]:
    """Yield the strings of a file in any of the formats."""
    if (labels := labels_beside(path)) is not None:
        return _flare_lines(path, labels)
    return parse_lines(_without_blank_end(texts_in(path)), str(path), symbols)


def _without_blank_end(texts: Iterable[str]) -> Iterator[str]:
    """Drop trailing blank lines, which come from editors and do not mean empty strings."""
    blanks = 0
    for text in texts:
        if text.strip():
            yield from repeat("", blanks)
            yield text
            blanks = 0
        else:
            blanks += 1


def _flare_lines(path: Path, labels_path: Path) -> Iterator[Line]:
    """Read FLaRe's file of strings together with its file of labels."""
    labels = [label.strip() for label in _without_blank_end(texts_in(labels_path))]
    for number, (text, label) in enumerate(zip_longest(texts_in(path), labels), start=1):
        if label is None and not text.strip():
            continue
        # Without a final newline, a last string that is empty leaves no line behind.
        if label is None or (text is None and number < len(labels)):
            raise InputError(f"{path} and {labels_path.name} differ in length at line {number}")
        if label not in ("0", "1"):
            raise InputError(f"{labels_path}:{number}: expected 0 or 1, not {label[:20]!r}")
        yield Line(number, (text or "").split(), label == "1", is_whole=True)
