"""FLaRe's negative examples, which need no automaton: random strings, and edited accepted ones."""

from collections.abc import Callable

import numpy as np

from pdabench.formal.corruption import KINDS, Filter
from pdabench.formal.strings import NO_SYMBOL, Array, Strings

_ROUNDS = 200
_INSERT, _REPLACE, _DELETE = range(3)


def random_or_edited(
    strings: Strings,
    symbols: int,
    lengths: range,
    accepts: Callable[[Strings], Array],
    usable: Filter,
    rng: np.random.Generator,
) -> tuple[Strings, Array]:
    """Return a rejected string for each of `strings`, and its index into KINDS or -1 for none.

    Each try is of either kind with equal chance, until one is rejected and `usable`.
    """
    negatives = Strings.blank(len(strings), max(strings.width, lengths[-1]))
    kinds = np.full(len(strings), -1, np.int8)
    for _ in range(_ROUNDS):
        if not len(rows := np.flatnonzero(kinds < 0)):
            break
        is_edited = rng.random(len(rows)) < 0.5
        tokens = Strings.blank(len(rows), negatives.width).tokens
        originals = strings[rows[is_edited]].widened(negatives.width)
        tokens[is_edited] = _edited(originals, symbols, lengths, rng)
        tokens[~is_edited] = _random((~is_edited).sum(), negatives.width, symbols, lengths, rng)
        candidates = Strings(tokens)
        good = np.flatnonzero(usable(candidates))
        good = good[~accepts(candidates[good])]
        negatives.tokens[rows[good]] = tokens[good]
        kinds[rows[good]] = np.where(is_edited[good], KINDS.index("edited"), KINDS.index("random"))
        if not len(good) and len(rows) == len(strings) >= _ROUNDS:
            break  # The language rejects next to nothing.
    return negatives, kinds


def _random(
    count: int, width: int, symbols: int, lengths: range, rng: np.random.Generator
) -> Array:
    sizes = rng.integers(lengths.start, lengths.stop, (count, 1))
    return np.where(np.arange(width) < sizes, rng.integers(symbols, size=(count, width)), NO_SYMBOL)


def _edited(strings: Strings, symbols: int, lengths: range, rng: np.random.Generator) -> Array:
    """Edit each string a geometric number of times, with a mean of 2, within `lengths`."""
    tokens, counts = strings.tokens.copy(), rng.geometric(0.5, len(strings))
    for done in range(counts.max(initial=0)):
        rows = np.flatnonzero(counts > done)
        tokens[rows] = _edited_once(Strings(tokens[rows]), symbols, lengths, rng)
    return tokens


def _edited_once(strings: Strings, symbols: int, lengths: range, rng: np.random.Generator) -> Array:
    sizes, each, columns = strings.lengths, np.arange(len(strings)), np.arange(strings.width)
    possible = np.stack([sizes < lengths[-1], (sizes > 0) & (symbols > 1), sizes > lengths[0]], 1)
    edit = (possible * rng.random(possible.shape)).argmax(axis=1)
    inserts, replaces, deletes = (
        (edit == kind) & possible[:, kind] for kind in (_INSERT, _REPLACE, _DELETE)
    )
    at = rng.integers(np.maximum(1, sizes + inserts))
    shifts = (columns >= at[:, None]) * (deletes.astype(int) - inserts)[:, None]
    padded = np.pad(strings.tokens, ((0, 0), (0, 1)), constant_values=NO_SYMBOL)
    tokens = np.take_along_axis(padded, columns + shifts, axis=1)
    other = (padded[each, at] + rng.integers(1, max(2, symbols), len(each))) % symbols
    written = inserts | replaces
    new = np.where(inserts, rng.integers(symbols, size=len(each)), other)
    tokens[each[written], at[written]] = new[written]
    return tokens
