"""Many strings over one alphabet as one array, and the labels of each of their positions."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NO_SYMBOL = -1
MAX_SYMBOLS = 10_000
"""The limit on the length of one string."""
_FEWEST_STRINGS_FOR_A_TABLE = 256


@dataclass(frozen=True)
class Strings:
    """`tokens` is (strings, width): indices into an alphabet, padded with NO_SYMBOL."""

    tokens: Array
    targets: Array | None = None
    """In a task with answers, (strings, width): the answer at each symbol, or NO_SYMBOL."""
    asked_lengths: Array | None = None
    """In a task with answers, (strings,): the length that each example was drawn for. The example
    may have more symbols, such as blanks on which to answer."""

    @classmethod
    def blank(cls, count: int, width: int) -> "Strings":
        """Return `count` empty strings, with room for `width` symbols in each."""
        return cls(np.full((count, width), NO_SYMBOL, np.int16))

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> "Strings":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(padded_rows(list(chain.from_iterable(rows)), lengths))

    @classmethod
    def join(cls, parts: Sequence["Strings"]) -> "Strings":
        """Concatenate sets of strings, padded to the widest."""
        width = max((part.width for part in parts), default=0)
        filled = [part.widened(width) for part in parts if len(part)] or [cls.blank(0, width)]
        columns = zip(*(part._arrays for part in filled), strict=True)
        return cls(*map(np.concatenate, columns))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], name: str) -> "Strings":
        """Rebuild the strings from the arrays that `to_arrays` returned."""
        lengths = arrays[f"{name}.lengths"]
        tokens = padded_rows(arrays[f"{name}.symbols"], lengths)
        if f"{name}.targets" not in arrays:
            return cls(tokens)
        asked_lengths = arrays[f"{name}.asked_lengths"].astype(np.int64)
        return cls(tokens, padded_rows(arrays[f"{name}.targets"], lengths), asked_lengths)

    def to_arrays(self, name: str) -> dict[str, Array]:
        """Return the symbols end to end, and the lengths, as arrays whose names begin `name`."""
        dtype = np.int8 if self.tokens.max(initial=0) < 128 else np.int16
        is_symbol = self.tokens != NO_SYMBOL
        arrays = {
            f"{name}.symbols": self.tokens[is_symbol].astype(dtype),
            f"{name}.lengths": self.lengths.astype(np.int16),
        }
        if self.targets is not None:
            arrays[f"{name}.targets"] = self.targets[is_symbol]
            arrays[f"{name}.asked_lengths"] = self.reported_lengths.astype(np.int16)
        return arrays

    def digest(self) -> str:
        """Return a digest of the codes of all strings, with any targets."""
        arrays = self.to_arrays("").values()
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def _arrays(self) -> tuple[Array, ...]:
        """The fields that these strings have, each with a row for each string."""
        if self.targets is None:
            return (self.tokens,)
        return self.tokens, self.targets, self.reported_lengths

    @property
    def reported_lengths(self) -> Array:
        """The length under which each string's scores are reported, as (strings,)."""
        return self.lengths if self.asked_lengths is None else self.asked_lengths

    @property
    def has_target(self) -> Array:
        """Whether an answer is asked for at each symbol, as (strings, width)."""
        assert self.targets is not None
        return np.not_equal(self.targets, NO_SYMBOL)

    @cached_property
    def lengths(self) -> Array:
        return np.count_nonzero(self.tokens != NO_SYMBOL, axis=1)

    @property
    def starts(self) -> Array:
        """The index of each string's first position in a `Trace`, as (strings,).

        A string has one more position than it has symbols.
        """
        return np.cumsum(self.lengths + 1) - (self.lengths + 1)

    @property
    def width(self) -> int:
        return int(self.tokens.shape[1])

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Array | slice) -> "Strings":
        return Strings(*(array[rows] for array in self._arrays))

    def widened(self, width: int) -> "Strings":
        """Return the same strings, padded to at least `width`."""
        if width <= self.width:
            return self
        padding = ((0, 0), (0, width - self.width))
        tokens = np.pad(self.tokens, padding, constant_values=NO_SYMBOL)
        if self.targets is None:
            return Strings(tokens)
        targets = np.pad(self.targets, padding, constant_values=NO_SYMBOL)
        return Strings(tokens, targets, self.asked_lengths)

    def spell(self, alphabet: Sequence[str]) -> list[list[str]]:
        """Return each string as a list of its symbols' names."""
        return [[alphabet[t] for t in row if t != NO_SYMBOL] for row in self.tokens.tolist()]

    def hashes(self, alphabet: Sequence[str], seed: int = 0) -> Array:
        """Return a uint64 for each string. It depends on the seed and the symbols' names alone."""
        if (key := (seed, *alphabet)) not in self._hashes:
            self._hashes[key] = self._hashed(alphabet, seed)
        return self._hashes[key]

    @cached_property
    def _hashes(self) -> dict[tuple[object, ...], Array]:
        return {}

    def _hashed(self, alphabet: Sequence[str], seed: int) -> Array:
        names = _digests_of(tuple(alphabet), seed)
        positions = _mix(np.arange(1, self.width + 1, dtype=np.uint64))
        total = np.full(len(self), _digest(str(seed)), np.uint64)
        if len(self) < max(len(alphabet), _FEWEST_STRINGS_FOR_A_TABLE):
            values = _mix(positions + names[self.tokens])
            return _mix(total + values.sum(axis=1, where=self.tokens != NO_SYMBOL))
        # The extra column is the one that NO_SYMBOL indexes, so padding adds nothing.
        table = np.pad(_mix(positions[:, None] + names), ((0, 0), (0, 1)))
        for values, column in zip(table, self.tokens.T, strict=True):
            total += values[column]
        return _mix(total)


def padded_rows(codes: Array | Sequence[int], lengths: Array) -> Array:
    """Cut codes that lie end to end into rows of these lengths, padded with NO_SYMBOL."""
    rows = Strings.blank(len(lengths), int(lengths.max(initial=0))).tokens
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = codes
    return rows


def distinct(hashes: Array) -> Array:
    """Return the sorted distinct values. `np.unique` is ten times slower if they rarely repeat."""
    ordered = np.sort(hashes)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


@lru_cache(maxsize=8)
def _digests_of(alphabet: tuple[str, ...], seed: int) -> Array:
    return np.array([_digest(f"{seed} {symbol}") for symbol in alphabet], np.uint64)


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _mix(values: Array) -> Array:
    """Apply the output function of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


@dataclass(frozen=True)
class Trace:
    """The labels of many strings, end to end. String i owns the entries from `starts[i]`.

    Entry t of a string describes the moment after t symbols and the ε-moves that follow them.
    Only the first `entries[i]` are filled: those of the prefixes that can still be completed.
    """

    accepted: Array
    """(strings,), as are `starts` and `entries`."""
    starts: Array
    entries: Array
    states: Array
    """(entries,): indices into the automaton's `state_labels`."""
    stacks: Array
    """(entries, slots), bottom first: 0 is an empty slot and i + 1 is `slot_labels[i]`."""
    masks: Array
    """(entries,): rows of `mask_table`."""
    mask_table: Array
    """(distinct masks, symbols + 1): what may follow. The last column is the end of the string."""
    depths: Array | None = None
    """(entries,): the whole depth of a stack with no bound, of which `stacks` has only the top."""

    @property
    def deepest(self) -> Array:
        """Each string's maximum stack depth, as (strings,)."""
        depths = self.depths
        if depths is None:
            depths = np.count_nonzero(self.stacks, axis=1).astype(np.int16)
        return np.maximum.reduceat(depths, self.starts) if len(self.starts) else depths

    @classmethod
    def allowing_all(cls, strings: Strings, symbols: int) -> "Trace":
        """Return a trace in which any symbol, and the end, may follow every prefix."""
        sizes = strings.lengths + 1
        states, masks = np.zeros((2, sizes.sum()), np.uint8)
        stacks, mask_table = np.zeros((len(masks), 0), np.uint8), np.ones((1, symbols + 1), bool)
        accepted = np.ones(len(strings), bool)
        return cls(accepted, strings.starts, sizes, states, stacks, masks, mask_table)

    @classmethod
    def without_labels(cls, strings: Strings, masks: Array, mask_table: Array) -> "Trace":
        """Return a trace of masks alone.

        `masks` has an entry for every position of every string.
        """
        sizes = strings.lengths + 1
        following = np.pad(strings.tokens, ((0, 0), (0, 1)), constant_values=-1)
        is_position = np.arange(following.shape[1]) < sizes[:, None]
        # Padding is -1, which picks the last column: the end.
        is_allowed = np.ones(following.shape, bool)
        is_allowed[is_position] = mask_table[masks, following[is_position]]
        accepted = np.all(is_allowed, axis=1)
        entries = np.where(accepted, sizes, is_allowed.argmin(axis=1) + 1)
        states, stacks = np.zeros(len(masks), np.uint8), np.zeros((len(masks), 0), np.uint8)
        return cls(accepted, strings.starts, entries, states, stacks, masks, mask_table)
