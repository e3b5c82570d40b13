"""Reads predictions that were made outside pdabench, and refuses those that miss the strings."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from pdabench.data.readers import Line
from pdabench.data.spec import LanguageSpec
from pdabench.data.tables import json_object
from pdabench.errors import InputError, suggest
from pdabench.formal.strings import Array
from pdabench.runs.result import Record
from pdabench.util.text import open_bytes, read_lines
from pdabench.util.wording import listed

HEAD_OF_KEY = {
    "likeliest_next": "symbol",
    "probabilities": "symbol",
    "states": "state",
    "stacks": "stack",
    "acceptance": "recognize",
}
_WRONG = -1
"""A class that no target has. `predict` writes it as `?`."""
UNANSWERED = -2
"""Stands for a null, which `predict` writes once the model has given NaN or infinity."""
_ROUNDING = 0.02


def read_predictions(
    path: Path, data_path: Path, lines: Sequence[Line], spec: LanguageSpec
) -> dict[str, Array]:
    """Return an array for each key that the predictions have.

    `acceptance` has the accepted strings and then the rejected ones. The others have a row for
    each position of the accepted strings, end to end. Where an answer is null, a probability is
    NaN and a class is `UNANSWERED`.
    """
    records = list(_records_in(path))
    if not records or not (keys := [key for key in HEAD_OF_KEY if key in records[0][1]]):
        raise InputError(
            f"{path}{':1' * bool(records)}: expected `tokens`, and any of {listed([*HEAD_OF_KEY])}"
        )
    if "acceptance" not in keys and _leaves_out_rejected(records, lines):
        lines = [line for line in lines if line.accepted]
    _check_strings(records, lines, path, data_path)
    reader, rows = _Reader(spec), {key: list[Any]() for key in keys}
    pairs = sorted(zip(records, lines, strict=True), key=lambda pair: not pair[1].accepted)
    for (number, record), line in pairs:
        try:
            if further := [key for key in HEAD_OF_KEY if key in record and key not in keys]:
                raise InputError(f"it has `{further[0]}`, which the first line lacks")
            for key in keys if line.accepted else {"acceptance"}.intersection(keys):
                rows[key] += reader.values(record, key)
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    return {key: np.array(own) for key, own in rows.items()}


def _records_in(path: Path) -> Iterator[tuple[int, Record]]:
    with open_bytes(path) as stream:
        for number, text in enumerate(read_lines(stream, str(path)), start=1):
            if not text.strip():
                continue
            if (record := json_object(text)) is None or not isinstance(record.get("tokens"), list):
                raise InputError(f"{path}:{number}: expected a JSON object with a list of `tokens`")
            yield number, record | {"tokens": list(map(str, record["tokens"]))}


def _leaves_out_rejected(records: Sequence[tuple[int, Record]], lines: Sequence[Line]) -> bool:
    rejected = {tuple(line.words) for line in lines if not line.accepted}
    return rejected.isdisjoint(tuple(record["tokens"]) for _, record in records)


def _check_strings(
    records: Sequence[tuple[int, Record]], lines: Sequence[Line], path: Path, data_path: Path
) -> None:
    counts = f"There are {len(records):,} predictions for {len(lines):,} strings."
    for (number, record), line in zip(records, lines, strict=False):
        if record["tokens"] != line.words:
            raise InputError(
                f"{path}:{number}: this is for another string than {data_path}:{line.number}, "
                f"which is `{' '.join(line.words)[:60]}`. Keep the order of the strings. {counts}"
            )
    if len(records) < len(lines):
        place = f"{data_path}:{lines[len(records)].number}"
        raise InputError(
            f"{path}:{records[-1][0] + 1}: the prediction for {place} is missing. {counts}"
        )
    if len(records) > len(lines):
        raise InputError(f"{path}:{records[len(lines)][0]}: this prediction is extra. {counts}")


class _Reader:
    """Turns one record's names into the classes of the heads."""

    def __init__(self, spec: LanguageSpec) -> None:
        self._spec = spec
        self._codes = {
            key: {"?": _WRONG} | {name: code for code, name in enumerate(names)}
            for key, names in (("states", spec.states), ("stacks", ["", *spec.stack_symbols]))
        }
        classes = enumerate(spec.vocabulary.class_names)
        self._codes["likeliest_next"] = {name: code for code, name in classes}

    def values(self, record: Record, key: str) -> list[Any]:
        if key not in record:
            raise InputError(f"`{key}` is missing, which the first line has")
        if key == "acceptance":
            if record[key] is None:
                return [np.nan]
            if not isinstance(chance := record[key], int | float) or not 0 <= chance <= 1:
                raise InputError(f"`acceptance` must be a probability, not {str(chance)[:40]}")
            return [float(chance)]
        entries = _one_for_each_position(record, key)
        answered = list(takewhile(lambda entry: entry is not None, entries))
        if any(entry is not None for entry in entries[len(answered) :]):
            raise InputError(
                f"`{key}` has an answer after the null at position {len(answered)}. A model that "
                "has given NaN has no answer from there on, so make all later entries null."
            )
        missing = [self._no_answer(key)] * (len(entries) - len(answered))
        return self._answers(record, key, answered) + missing

    def _no_answer(self, key: str) -> Any:
        if key == "probabilities":
            return [np.nan] * self._spec.vocabulary.classes
        return [UNANSWERED] * self._spec.slots if key == "stacks" else UNANSWERED

    def _answers(self, record: Record, key: str, entries: list[Any]) -> list[Any]:
        if key == "probabilities":
            return list(self._distributions(entries))
        if key != "stacks":
            return [self._code(name, key) for name in entries]
        stacks = [self._slots(stack) for stack in entries]
        return self._with_gaps(record, stacks) if "slots" in record else stacks

    def _code(self, name: Any, key: str) -> int:
        codes: Mapping[str, int] = self._codes[key]
        if str(name) not in codes:
            hint = suggest(name, [own for own in codes if own not in ("", "?")])
            raise InputError(
                f"`{key}` has {str(name)[:40]!r}, which is not of this language. {hint}"
            )
        return codes[str(name)]

    def _distributions(self, entries: list[Any]) -> Array:
        classes = self._spec.vocabulary.classes
        try:
            table = np.array(entries, np.float64).reshape(len(entries), classes)
        except (ValueError, TypeError):
            raise InputError(
                f"`probabilities` needs {classes} numbers a position: for the `symbols` of "
                "dataset.json, and then for the end"
            ) from None
        if np.isnan(table).any():
            raise InputError("`probabilities` has NaN. Give null for that position and all later.")
        sums = table.sum(1, keepdims=True)
        if not ((table >= 0).all() and (abs(sums - 1) <= _ROUNDING).all()):
            raise InputError("`probabilities` must add up to 1 at each position. Apply a softmax.")
        return table / sums

    def _slots(self, stack: Any) -> list[int]:
        if not isinstance(stack, list):
            raise InputError("`stacks` needs a list of symbols for each position, bottom first")
        codes, slots = [self._code(name, "stacks") for name in stack], self._spec.slots
        if self._spec.from_top:
            codes.reverse()
        elif len(codes) > slots:
            # A stack past the bound is wrong, however right its slots are.
            codes[slots - 1] = _WRONG
        return (codes + [0] * slots)[:slots]

    def _with_gaps(self, record: Record, stacks: list[list[int]]) -> list[list[int]]:
        """Return each position's `slots`, unless its stack has been given other symbols since."""
        entries = _one_for_each_position(record, "slots")[: len(stacks)]
        given = [self._gapped(slots) for slots in entries]
        return [
            own if [*filter(None, own)] == [*filter(None, stack)] else stack
            for own, stack in zip(given, stacks, strict=True)
        ]

    def _gapped(self, slots: Any) -> list[int]:
        if not isinstance(slots, list) or len(slots) != self._spec.slots:
            raise InputError(f"`slots` needs a list of {self._spec.slots} for each position")
        return [self._code(name, "stacks") for name in slots]


def _one_for_each_position(record: Record, key: str) -> list[Any]:
    entries, symbols = record[key], len(record["tokens"])
    if not isinstance(entries, list) or len(entries) != symbols + 1:
        has = f"has {len(entries)} entries" if isinstance(entries, list) else "is no list"
        raise InputError(
            f"`{key}` {has}, and a string of length {symbols} needs {symbols + 1}: one for the "
            "start, and one after each symbol"
        )
    return entries
