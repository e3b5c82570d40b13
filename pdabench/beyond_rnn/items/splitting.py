"""Splits of items. A seeded hash of its input gives each item its split, 80/10/10."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from pdabench.beyond_rnn.items.batches import Item, hash_of
from pdabench.config.schema import Config
from pdabench.config.sections import DataConfig
from pdabench.data.files import FilesBySplit, find_files
from pdabench.data.splits import NAMES, POOL, cut
from pdabench.errors import InputError, warn

T = TypeVar("T", bound=Item)

_TENTHS = ("train",) * 8 + ("val", "test")
# A split that owns a tenth of many items is missed so often with a chance of 1e-9.
_TRIES = 200
_MOST_MISSES_IN_A_ROW = 50


class TooFewExamplesError(InputError):
    """A split has none of the examples that can be drawn."""


def split_of(item: Item, seed: int) -> str:
    """Return the split that the hash of an item's input puts it in."""
    return _TENTHS[hash_of(item.key, seed) % 10]


def rng_of(config: Config, split: str) -> np.random.Generator:
    """Return the generator that draws a split's items."""
    return np.random.default_rng([config.data_seed, NAMES.index(split)])


def draw(
    config: Config, split: str, drawers: Iterable[Callable[[], T]], count: int | None = None
) -> list[T]:
    """Call each drawer until it gives an item of this split, so that its length is kept."""
    items, misses = list[T](), 0
    count = getattr(config.data, f"{split}_size") if count is None else count
    for drawer in drawers:
        tries = (drawer() for _ in range(_TRIES))
        item = next((item for item in tries if split_of(item, config.data_seed) == split), None)
        if item:
            items.append(item)
        misses = 0 if item else misses + 1
        if len(items) == count or misses == _MOST_MISSES_IN_A_ROW:
            break
    if len(items) < count:
        raise TooFewExamplesError(
            f"the {split} split is empty: there are too few distinct examples to keep the splits "
            "apart. Raise data.max_length."
        )
    return items


def files_of(config: Config) -> FilesBySplit:
    """Return the files of each split under a config's `data.path`."""
    assert config.data.path is not None
    return find_files(config.data.path, config.definition.file_kind)


def given_splits(config: Config, read: Callable[[Sequence[Path]], list[T]]) -> dict[str, list[T]]:
    """Return the examples of each split that `data.path` has. A pool is `train`."""
    files = files_of(config)
    if not files.keys() & {POOL, "train"}:
        raise InputError(f"data.path: {config.data.path} has no training file")
    return {
        "train" if name == POOL else name: within_lengths(read(paths), config.data)
        for name, paths in files.items()
    }


def within_lengths(items: list[T], data: DataConfig) -> list[T]:
    """Keep the items from `data.min_length` to `data.max_length`, and warn if a file loses any."""
    longest = np.inf if data.max_length is None else data.max_length
    kept = [item for item in items if (data.min_length or 0) <= item.length <= longest]
    if data.path and len(kept) < len(items):
        warn(
            f"data.path: {len(items) - len(kept):,} examples are outside data.min_length and "
            "data.max_length, and are left out"
        )
    return kept


def completed(
    parts: Mapping[str, list[T]], seed: int, key: Callable[[T], bytes] = lambda item: item.key
) -> dict[str, list[T]]:
    """Cut each missing split as a tenth of `train`, keeping items with one `key` together.

    Hash order makes the first few a fair sample.
    """
    splits = {}
    for name, items in parts.items():
        hashes = np.array([hash_of(key(item), seed) for item in items], np.uint64)
        missing = [other for other in NAMES if other not in parts and name == "train"]
        for part, rows in cut(hashes, missing).items():
            splits[name if part == "train" else part] = [items[row] for row in rows.tolist()]
    return {name: splits.get(name, []) for name in NAMES}
