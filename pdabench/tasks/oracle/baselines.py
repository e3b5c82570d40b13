"""What needs no memory: constant answers, a bigram model, and a rule for recognition.

Each is fitted on the training split and scored by the same code as the model.
"""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from pdabench.data.examples import INPUT, NEXT, SLOTS, STATE, Batch, Examples
from pdabench.data.splits import Splits
from pdabench.formal.strings import NO_SYMBOL, Array, Strings
from pdabench.models.heads import scores_of
from pdabench.tasks.oracle.metrics import Sums, stack_sums, symbol_sums
from pdabench.tasks.oracle.recognizers import best_recognizer

# The training entries that are looked at: enough to settle so few parameters.
_MOST_ENTRIES = 2_000_000
_BIGRAM_PRIOR = 0.01


class Baselines:
    def __init__(
        self, train: Examples, splits: Splits, heads: Collection[str], closers: range
    ) -> None:
        self._closers = closers
        self._symbols = symbols = train.mask_table.shape[1] - 1
        entries, weights = _scored_entries(train)
        pairs = entries[:, INPUT].astype(np.int64) * (symbols + 1) + entries[:, NEXT]
        counts = np.bincount(pairs, weights, (symbols + 2) * (symbols + 1)) + _BIGRAM_PRIOR
        self._bigram_logits = torch.from_numpy(np.log(counts).reshape(symbols + 2, -1).T).float()
        self._state = _commonest(entries[:, STATE], weights)
        # Each stack metric has a best constant of its own.
        slots = entries[:, SLOTS:].T
        self._stacks = {
            "stack_accuracy": [_commonest(slot, weights) for slot in slots],
            "stack_occupied": [_commonest(slot, weights * (slot > 0)) for slot in slots],
            "stack_exact": _commonest_row(entries[:, SLOTS:], weights),
        }
        self.recognizer = None
        if "recognize" in heads:
            self.recognizer = best_recognizer(splits["train"], splits["val"], symbols)

    def sums(self, batch: Batch, mask_table: Tensor, heads: Collection[str]) -> tuple[Sums, Sums]:
        """The sums of a batch on the CPU, for its entries and for its strings."""
        of_entries: Sums = {}
        if "symbol" in heads:
            logits = self._bigram_logits.index_select(1, batch.entries[INPUT])[None]
            scores = scores_of(logits, batch.entries[None, NEXT], with_probabilities=True)
            of_entries |= symbol_sums(scores, batch, mask_table, self._closers, True)
        if "state" in heads:
            of_entries["state_accuracy"] = batch.entries[STATE] == self._state
        if "stack" in heads:
            for name, stack in self._stacks.items():
                sums = stack_sums(torch.tensor(stack)[:, None], batch)
                of_entries |= sums if name == "stack_accuracy" else {name: sums[name]}
        if self.recognizer is None or "recognize" not in heads:
            return of_entries, {}
        tokens = batch.inputs[:, 1:].numpy()
        verdicts = self.recognizer.accepts(
            Strings(np.where(tokens < self._symbols, tokens, NO_SYMBOL))
        )
        return of_entries, {
            "classification_accuracy": torch.from_numpy(verdicts) == (batch.kinds == 0)
        }

    def occupied_by_slot(self, test: Examples) -> dict[str, float]:
        """`stack_occupied` for each slot, under that metric's own best constant."""
        slots = _scored_entries(test, most=None)[0][:, SLOTS:].T
        answers = zip(slots, self._stacks["stack_occupied"], strict=True)
        return {
            str(number): float(np.mean(slot[slot > 0] == answer))
            for number, (slot, answer) in enumerate(answers)
            if slot.any()
        }


def _scored_entries(examples: Examples, most: int | None = _MOST_ENTRIES) -> tuple[Array, Array]:
    """The accepted strings' entries, then one of padding, weighted by how often each is scored."""
    real = (examples.lengths[: examples.accepted] + 1).sum()
    kept = min(real, most or real)
    padding = max(0, examples.scored.sum() - real) * kept / real
    entries = np.vstack([examples.entries[:kept], examples.entries[-1:]])
    return entries, np.append(np.ones(kept), padding)


def _commonest(values: Array, weights: Array) -> int:
    return int(np.bincount(values, weights).argmax())


def _commonest_row(rows: Array, weights: Array) -> list[int]:
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        keys = keys * np.uint64(1_000_003) + column.astype(np.uint64)
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    row: list[int] = rows[first[_commonest(groups, weights)]].tolist()
    return row
