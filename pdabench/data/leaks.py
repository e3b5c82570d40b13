"""Keeps the examples that a model was trained on out of its test."""

import numpy as np

from pdabench.errors import InputError, Notes
from pdabench.formal.strings import Array


def unseen_rows(test: Array, train: Array, seen_elsewhere: Array) -> tuple[Array, Notes]:
    """Mark the test examples that may be scored, and return a note if any may not.

    All three are hashes: of the data's own splits, and of what the model met in other data.
    """
    is_seen = np.isin(test, leaked(test, seen_elsewhere, train))
    if is_seen.all():
        raise InputError(
            "the model has already been trained on every example of this test split. "
            "Give both the same data.seed and sizes, or test on other data."
        )
    note = (
        f"{is_seen.sum():,} test examples are left out, since the model was trained on them "
        "before it met this data."
    )
    return ~is_seen, {"seen_elsewhere": note} if is_seen.any() else {}


def leaked(test: Array, seen: Array, own_training: Array) -> Array:
    """Return the test's hashes that a model has `seen` in other data.

    Those that are in the data's own training split too are left to `overlap_note`.
    """
    shared = test[np.isin(test, seen)]
    return shared[~np.isin(shared, own_training)] if len(shared) else shared
