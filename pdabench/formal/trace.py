"""What a language says of each position of many strings."""

from dataclasses import dataclass

import numpy as np

from pdabench.formal.strings import Array, Strings


@dataclass(frozen=True)
class Trace:
    """The labels of many strings, end to end. String i owns the entries from `starts[i]`.

    Entry t of a string describes the moment after t symbols and the ε-moves that follow them.
    Only the first `entries[i]` are filled: those of the prefixes that can still be completed.
    """

    accepted: Array
    starts: Array
    entries: Array
    states: Array
    """Indices into the automaton's `state_labels`."""
    stacks: Array
    """(entries, slots), bottom first: 0 is an empty slot and i + 1 is `slot_labels[i]`."""
    masks: Array
    """Rows of `mask_table`."""
    mask_table: Array
    """(distinct masks, symbols + 1): what may follow. The last column is the end of the string."""
    depths: Array | None = None
    """Of a stack with no bound, of which `stacks` has only the top."""

    @property
    def deepest(self) -> Array:
        """The depth of each string's deepest stack."""
        depths = self.depths
        if depths is None:
            depths = np.count_nonzero(self.stacks, axis=1).astype(np.int16)
        return np.maximum.reduceat(depths, self.starts) if len(self.starts) else depths

    @classmethod
    def allowing_all(cls, strings: Strings, symbols: int) -> "Trace":
        masks = np.zeros((strings.lengths + 1).sum(), np.uint8)
        return cls.without_labels(strings, masks, np.ones((1, symbols + 1), bool))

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
