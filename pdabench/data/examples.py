"""A split's inputs and labels as tensors, from which batches are cut on the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdabench.config.schema import DataConfig
from pdabench.data.language import state_classes
from pdabench.data.splits import Split, deepest
from pdabench.formal.languages import Language
from pdabench.formal.strings import NO_SYMBOL, Array, Strings

INPUT, NEXT, MASK, TOP, DEPTH, STATE, SLOTS = range(7)
"""The columns of an entry. TOP is the stack's top; the slots run from SLOTS on, bottom first."""


class Batch(NamedTuple):
    inputs: Tensor
    """(strings, time): the start token, the symbols, and padding."""
    entries: Tensor
    """(columns, strings × time). It has no label columns in a phase that needs none."""
    scored: Tensor
    """(strings × time): 1 where the symbol, state and stack heads count, else 0."""
    present: Tensor
    """(strings): 0 for the stand-in that a device with no strings of its own runs."""
    sizes: Tensor
    """The positions that the backbone sees."""
    verdict_at: Tensor
    lengths: Tensor
    depths: Tensor
    kinds: Tensor
    """0 for an accepted string, or else 1 + the index of its corruption."""


class Examples:
    """The accepted strings come first. `longest` is the longest string of any split."""

    def __init__(self, language: Language, split: Split, data: DataConfig, longest: int) -> None:
        self.accepted, self.total = len(split.accepted), len(split.accepted) + len(split.rejected)
        trace = language.engine.run(split.accepted)
        symbols = len(language.automaton.alphabet)
        end_only = np.arange(symbols + 1) == symbols
        self.mask_table = torch.from_numpy(np.vstack([trace.mask_table, end_only]))

        self.lengths = np.concatenate([split.accepted.lengths, split.rejected.lengths])
        starts = np.cumsum(self.lengths + 1) - (self.lengths + 1)
        self.entries = _blank_entries(
            language, data, int(self.lengths.sum()) + self.total, len(self.mask_table)
        )
        labelled = self.entries[: len(trace.states)]
        _write_tokens(self.entries, Strings.join([split.accepted, split.rejected]), starts, symbols)
        labelled[:, MASK], labelled[:, STATE] = trace.masks, trace.states
        labelled[:, SLOTS:] = trace.stacks
        for slot in trace.stacks.T:
            labelled[:, DEPTH] += slot > 0
            np.copyto(labelled[:, TOP], slot, where=slot > 0, casting="unsafe")
        if data.lookahead:
            labelled[:-1, DEPTH:] = labelled[1:, DEPTH:]
            labelled[trace.starts + split.accepted.lengths, DEPTH:] = self.entries[-1, DEPTH:]

        self.sizes, self.scored, verdict_at = _extents(self.lengths, language, data, longest)
        self.scored[self.accepted :] = 0
        depths = deepest(trace)
        # A partner is filed under its source's depth, so each depth has both answers.
        rejected_depths = depths[split.sources]
        if (given := split.sources < 0).any():
            rejected_depths[given] = deepest(language.engine.run(split.rejected[given]))
        kinds = np.concatenate([np.zeros(self.accepted), split.kinds + 1])
        columns = (self.sizes, verdict_at, self.lengths, np.append(depths, rejected_depths), kinds)
        self._strings = torch.from_numpy(np.stack([starts, self.scored, *columns]).astype(np.int64))
        self._entries = torch.from_numpy(self.entries)

    def to(self, device: torch.device) -> None:
        self._entries, self._strings = self._entries.to(device), self._strings.to(device)
        self.mask_table = self.mask_table.to(device)

    def batch(self, rows: Tensor, time: int, labels: bool = True, present: bool = True) -> Batch:
        starts, scored, sizes, verdict_at, lengths, depths, kinds = self._strings[:, rows]
        steps = torch.arange(time, device=rows.device)
        at = torch.where(steps <= lengths[:, None], starts[:, None] + steps, len(self._entries) - 1)
        source = self._entries if labels else self._entries[:, : INPUT + 1]
        picked = source.index_select(0, at.flatten()).T
        entries = picked.to(torch.int64, memory_format=torch.contiguous_format)
        weights = (steps < scored[:, None] * present).flatten().float()
        counted = torch.full_like(rows, present, dtype=torch.float32)
        inputs = entries[INPUT].view(len(rows), time)
        return Batch(inputs, entries, weights, counted, sizes, verdict_at, lengths, depths, kinds)


def _blank_entries(language: Language, data: DataConfig, count: int, masks: int) -> Array:
    """`count` entries and one more, all of them padding: the end follows and the stack is empty."""
    automaton = language.automaton
    symbols, states = len(automaton.alphabet), state_classes(language, data)
    largest = max(symbols + 1, states, masks, automaton.slots, len(automaton.stack_codes))
    kind = np.uint8 if largest < 2**8 else np.int16 if largest < 2**15 else np.int32
    entries = np.zeros((count + 1, SLOTS + automaton.slots), kind)
    entries[:, INPUT], entries[:, NEXT], entries[:, MASK] = symbols + 1, symbols, masks - 1
    entries[:, STATE] = states - 1 if language.padding_state else 0
    return entries


def _write_tokens(entries: Array, strings: Strings, starts: Array, symbols: int) -> None:
    """The start token and the end class both have the code `symbols`."""
    after_a_symbol = np.ones(len(entries) - 1, bool)
    after_a_symbol[starts] = False
    entries[starts, INPUT] = symbols
    entries[:-1, INPUT][after_a_symbol] = strings.tokens[strings.tokens != NO_SYMBOL]
    entries[:-2, NEXT] = entries[1:-1, INPUT]


def _extents(
    lengths: Array, language: Language, data: DataConfig, longest: int
) -> tuple[Array, Array, Array]:
    """For each string: the positions seen, the entries scored, and where recognition reads."""
    if not data.score_padding:
        return lengths + 1, lengths + 1, lengths
    # The last position has no later token to take labels from. Only SCAN has no end token.
    end_token = not language.padding_state
    sizes = np.full_like(lengths, longest + 1 + end_token)
    return sizes, sizes - 1, lengths + end_token
