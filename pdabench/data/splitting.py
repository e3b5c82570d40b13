"""Cuts the splits that a user's files lack, for every task, by a seeded hash of each example."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from pdabench.data.split_names import POOL
from pdabench.formal.strings import Array

NO_TEST_FILE = {
    "no_test_file": "data.path has no test split, so one is cut from its training data."
}
_MUCH_OVERLAP = 0.15


def cut(hashes: Array, missing: Collection[str]) -> dict[str, Array]:
    """Return the rows of `train` and of each missing split, in the order of their hashes.

    A missing split takes a tenth of the distinct examples, and equal examples stay together.
    """
    order = np.argsort(hashes, kind="stable")
    distinct, ranks = np.unique(hashes[order], return_inverse=True)
    tenth, end, rows = max(1, round(len(distinct) / 10)), len(distinct), {}
    for name in ("test", "val"):
        if name in missing:
            rows[name] = order[(end - tenth <= ranks) & (ranks < end)]
            end -= tenth
    return {"train": order[ranks < end], **rows}


def rarest_tenth(hashes: Array) -> Array:
    """Mark a tenth of the rows. Repeated examples go last, since some SCAN splits rest on them."""
    distinct, counts = np.unique(hashes, return_counts=True)
    order = np.argsort(counts, kind="stable")
    taken = np.searchsorted(counts[order].cumsum(), max(1, round(len(hashes) / 10))) + 1
    return np.isin(hashes, distinct[order[:taken]])


def lacks_its_test_split(path: str, given: Collection[str]) -> bool:
    """Return whether to warn that there is no test file. One plain file is meant to be cut."""
    return "test" not in given and not (Path(path).is_file() and set(given) == {POOL})


def overlap_note(test: Array, seen: Array, split: str) -> str:
    """Say how much of a test split is in the training or validation split. Both are hashes."""
    if not len(shared := test[np.isin(test, seen)]):
        return ""
    share, distinct = len(shared) / len(test), len(np.unique(shared))
    opening = f"This run tests on its {split} data: " if share >= _MUCH_OVERLAP else ""
    repeats = f", {distinct:,} distinct ones," if distinct < len(shared) else ""
    return (
        f"{opening}{len(shared):,} of the {len(test):,} test examples ({share:.1%}){repeats} "
        f"are in the {split} split too."
    )
