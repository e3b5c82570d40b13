"""The best scores that any causal model can reach on a split whose labels look ahead.

A causal model gives one answer for each prefix. The best is the label that is commonest among the
strings that share the prefix, so these are bounds even for a model that memorised the split.
"""

import math
from collections import Counter

import numpy as np

from pdabench.data.examples import NEXT, SLOTS, STATE, TOKEN, Examples
from pdabench.formal.strings import Array


def causal_ceiling(examples: Examples) -> dict[str, float]:
    """Return the highest accuracies and the lowest perplexity."""
    count = examples.accepted
    prefixes = np.zeros(count, np.int64)
    sums: Counter[str] = Counter()
    for step in range(int(examples.scored.max())):
        rows = np.flatnonzero(examples.scored[:count] > step)
        at = np.where(step <= examples.lengths[rows], examples.starts[rows] + step, -1)
        labels = examples.table[at].astype(np.int64)
        prefixes[rows] = groups = _pair(prefixes[rows], labels[:, TOKEN])
        slots, whole_stacks = labels[:, SLOTS:].T, np.zeros(len(rows), np.int64)
        for slot in slots:
            whole_stacks = _pair(whole_stacks, slot)
            sums["stack_accuracy"] += _most_right(groups, slot)
            sums["stack_occupied"] += _most_right(groups[slot > 0], slot[slot > 0])
        sums["stack_exact"] += _most_right(groups, whole_stacks)
        sums["state_accuracy"] += _most_right(groups, labels[:, STATE])
        sums.update(positions=len(rows), slots=slots.size, occupied=int(np.count_nonzero(slots)))
        followed = _pair(groups, labels[:, NEXT])
        shares = np.bincount(followed)[followed] / np.bincount(groups)[groups]
        sums["loss"] -= np.log(shares).sum()
    totals = {"state_accuracy": "positions"}
    if sums["occupied"]:
        totals |= {
            "stack_accuracy": "slots",
            "stack_occupied": "occupied",
            "stack_exact": "positions",
        }
    ceiling = {name: sums[name] / sums[total] for name, total in totals.items()}
    return {"perplexity": math.exp(sums["loss"] / sums["positions"]), **ceiling}


def _pair(groups: Array, values: Array) -> Array:
    """Number the distinct pairs from 0."""
    return np.unique(groups * (values.max(initial=0) + 1) + values, return_inverse=True)[1]


def _most_right(groups: Array, labels: Array) -> int:
    pairs = _pair(groups, labels)
    best = np.zeros(groups.max(initial=0) + 1, np.int64)
    np.maximum.at(best, groups, np.bincount(pairs)[pairs])
    return int(best.sum())
