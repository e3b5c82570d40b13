"""What needs no memory: constant answers, a bigram model, and a rule for recognition.

Each is fitted on the training split and scored by the same code as the model.
"""

from collections.abc import Collection

import numpy as np
import torch

from pdabench.data.examples import NEXT, SLOTS, STATE, TOKEN, Batch, Examples
from pdabench.data.splits import Splits
from pdabench.formal.strings import Array
from pdabench.metrics.ratios import Sums
from pdabench.metrics.recognizers import best_recognizer
from pdabench.metrics.scoring import stack_sums, symbol_sums
from pdabench.models.heads import scores_of

# The training positions that are looked at: enough to settle so few parameters.
_MOST_POSITIONS = 2_000_000
_BIGRAM_PRIOR = 0.01


class Baselines:
    def __init__(self, train: Examples, splits: Splits, heads: Collection[str]) -> None:
        self._closers, self._vocabulary = train.spec.closer_classes, train.spec.vocabulary
        tokens, classes = self._vocabulary.tokens, self._vocabulary.classes
        positions, weights = _scored_positions(train)
        pairs = positions[:, TOKEN].astype(np.int64) * classes + positions[:, NEXT]
        counts = np.bincount(pairs, weights, tokens * classes) + _BIGRAM_PRIOR
        self._bigram_logits = torch.from_numpy(np.log(counts).reshape(tokens, -1).T).float()
        self._state = _commonest(positions[:, STATE], weights)
        # Each stack metric has a best constant of its own.
        slots = positions[:, SLOTS:].T
        self._stacks = {
            "stack_accuracy": [_commonest(slot, weights) for slot in slots],
            "stack_occupied": [_commonest(slot, weights * (slot > 0)) for slot in slots],
            "stack_exact": _commonest_row(positions[:, SLOTS:], weights),
        }
        self.recognizer = None
        if "recognize" in heads:
            self.recognizer = best_recognizer(
                splits["train"], splits["val"], len(train.spec.symbols)
            )

    def sums(self, batch: Batch, heads: Collection[str]) -> tuple[Sums, Sums]:
        """Return the sums of a batch on the CPU, for its positions and for its strings."""
        of_positions: Sums = {}
        if "symbol" in heads:
            logits = self._bigram_logits.index_select(1, batch.tokens.flatten())[None]
            scores = scores_of(logits, batch.flat_targets("symbol"), with_probabilities=True)
            of_positions |= symbol_sums(scores, batch, self._closers, True)
        if "state" in heads:
            of_positions["state_accuracy"] = batch.labels["state"].flatten() == self._state
        if "stack" in heads:
            for name, stack in self._stacks.items():
                sums = stack_sums(torch.tensor(stack)[:, None], batch)
                of_positions |= sums if name == "stack_accuracy" else {name: sums[name]}
        if self.recognizer is None or "recognize" not in heads:
            return of_positions, {}
        verdicts = self.recognizer.accepts(self._vocabulary.decode(batch.tokens.numpy()))
        return of_positions, {
            "classification_accuracy": torch.from_numpy(verdicts) == (batch.kinds == 0)
        }

    def occupied_by_slot(self, test: Examples) -> dict[str, float]:
        """Return `stack_occupied` for each slot, under that metric's own best constant."""
        sizes = test.lengths[: test.accepted] + 1
        steps = np.arange(sizes.sum()) - test.starts[: test.accepted].repeat(sizes)
        slots = test.table[: len(steps)][steps > test.score_after, SLOTS:].T
        answers = zip(slots, self._stacks["stack_occupied"], strict=True)
        return {
            str(number): float(np.mean(slot[slot > 0] == answer))
            for number, (slot, answer) in enumerate(answers)
            if slot.any()
        }


def _scored_positions(examples: Examples) -> tuple[Array, Array]:
    """Return the accepted strings' positions and one of padding, and how often each counts."""
    real = (examples.lengths[: examples.accepted] + 1).sum()
    kept = min(real, _MOST_POSITIONS)
    padding = max(0, examples.scored.sum() - real) * kept / real
    positions = np.vstack([examples.table[:kept], examples.table[-1:]])
    return positions, np.append(np.ones(kept), padding)


def _commonest(values: Array, weights: Array) -> int:
    return int(np.bincount(values, weights).argmax())


def _commonest_row(rows: Array, weights: Array) -> list[int]:
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        keys = keys * np.uint64(1_000_003) + column.astype(np.uint64)
    # The last row is the padding, and alone has another weight than 1.
    values, counts = np.unique(keys, return_counts=True)
    commonest = values[(counts + (weights[-1] - 1) * (values == keys[-1])).argmax()]
    row: list[int] = rows[(keys == commonest).argmax()].tolist()
    return row
