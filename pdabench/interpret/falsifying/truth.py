"""What a language says of prefixes, which grow by a symbol at a time or are whole strings."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdabench.formal.engine import Configurations
from pdabench.formal.language import Language, PDALanguage
from pdabench.formal.strings import Array, Strings


class Truth(NamedTuple):
    """The labels of some prefixes."""

    is_valid: Array
    """Whether a prefix can be completed. Otherwise it has no labels, and is rejected."""
    states: Array
    stacks: Array
    """(prefixes, slots), from the bottom, with 0 for an empty slot."""
    allowed: Array
    """(prefixes, symbols + 1): what may follow. The last column is the end."""

    def rows(self, rows: Array | slice) -> "Truth":
        return Truth(*(column[rows] for column in self))

    @property
    def depths(self) -> Array:
        return np.count_nonzero(self.stacks, axis=1)


def truth_of(language: Language, strings: Strings) -> Truth:
    """Return the labels of all prefixes of the strings, end to end."""
    trace, sizes = language.run(strings), strings.lengths + 1
    is_valid = steps_of(strings) < trace.entries.repeat(sizes)
    allowed = trace.mask_table[trace.masks] & is_valid[:, None]
    return Truth(is_valid, trace.states, trace.stacks, allowed)


def steps_of(strings: Strings) -> Array:
    """Return the length of each prefix of the strings, end to end."""
    sizes = strings.lengths + 1
    return np.arange(sizes.sum()) - strings.starts.repeat(sizes)


@dataclass(frozen=True)
class Prefixes:
    """Valid prefixes of one length. Under an automaton, none is ever read again from its start."""

    language: Language
    tokens: Array
    configurations: Configurations | None

    @classmethod
    def empty(cls, language: Language) -> "Prefixes":
        """Return the empty prefix alone."""
        start = language.engine.initial() if isinstance(language, PDALanguage) else None
        return cls(language, Strings.blank(1, 0).tokens, start)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def rows(self, rows: Array) -> "Prefixes":
        own = None if self.configurations is None else self.configurations[rows]
        return Prefixes(self.language, self.tokens[rows], own)

    def extended(self, rows: Array, symbols: Array) -> "Prefixes":
        chosen = self.rows(rows)
        if isinstance(self.language, PDALanguage) and chosen.configurations is not None:
            self.language.engine.advance(chosen.configurations, symbols)
        tokens = np.column_stack([chosen.tokens, symbols.astype(np.int16)])
        return Prefixes(self.language, tokens, chosen.configurations)

    @cached_property
    def truth(self) -> Truth:
        if isinstance(self.language, PDALanguage) and self.configurations is not None:
            labels = self.language.engine.labels_of(self.configurations)
            return Truth(np.ones(len(self), bool), *labels)
        whole = truth_of(self.language, Strings(self.tokens))
        return whole.rows(slice(self.length, None, self.length + 1))

    def keys(self) -> Array:
        """Return numbers that are equal where the automaton's state and whole stack are."""
        now = self.configurations
        columns = self.tokens if now is None else np.column_stack([now.state, now.stack])
        # From the right, so that the empty cells of a stack that has been widened add nothing.
        keys = np.zeros(len(self), np.uint64)
        for column in columns.T[::-1]:
            keys = keys * np.uint64(1_000_003) + column.astype(np.uint64)
        return keys
