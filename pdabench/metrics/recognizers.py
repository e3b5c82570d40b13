"""The baseline for recognition: the best, on validation, of rules that need no memory."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pdabench.data.splits import Split
from pdabench.formal.strings import NO_SYMBOL, Array, Strings

# A longer window spans the default stack, and holds whole short strings by heart.
LONGEST_NGRAM = 5

_MOST_STRINGS = 50_000
_MOST_SYMBOLS_FOR_DIFFERENCES = 24
_MOST_BIGRAMS_COUNTED = 64


class Recognizer(NamedTuple):
    name: str
    accepts: Callable[[Strings], Array]


def best_recognizer(train: Split, val: Split, symbols: int) -> Recognizer:
    """Fit each rule on `train`, and return the best on `val`. A tie goes to the simplest."""
    rules = [
        _tree("the symbols", train, lambda strings: _count_features(strings.tokens, symbols)),
        *(_seen_ngrams(train.accepted, symbols, n) for n in range(1, LONGEST_NGRAM + 1)),
        _tree("the bigrams", train, _bigram_counter(train.accepted, symbols)),
    ]

    def right(rule: Recognizer) -> int:
        return int(rule.accepts(val.accepted).sum() + (~rule.accepts(val.rejected)).sum())

    return max(rules, key=right)


def _tree(counted: str, train: Split, features_of: Callable[[Strings], Array]) -> Recognizer:
    # Imported here because it takes a second, and most phases do not need it.
    from sklearn.tree import DecisionTreeClassifier

    parts = (train.accepted[:_MOST_STRINGS], train.rejected[:_MOST_STRINGS])
    features = np.vstack([features_of(part) for part in parts])
    tree = DecisionTreeClassifier(min_samples_leaf=20, random_state=0)
    tree.fit(features, np.arange(len(features)) < len(parts[0]))
    return Recognizer(
        f"a decision tree on the counts of {counted}",
        lambda strings: tree.predict(features_of(strings)),
    )


def _bigram_counter(accepted: Strings, symbols: int) -> Callable[[Strings], Array]:
    """Return a counter of each common bigram, and of all that no accepted string has."""
    counts = np.bincount(_ngrams(accepted[:_MOST_STRINGS], symbols, 2).ravel())
    counts[0] = 0  # Padding
    seen = np.flatnonzero(counts)
    commonest = seen[np.argsort(-counts[seen], kind="stable")[:_MOST_BIGRAMS_COUNTED]]
    # The last two columns are for the rare bigrams and the unseen ones.
    width = len(commonest) + 2
    column_of = np.full((symbols + 1) ** 2, width - 1)
    column_of[seen] = width - 2
    column_of[commonest] = np.arange(len(commonest))

    def features(strings: Strings) -> Array:
        codes = _ngrams(strings, symbols, 2)
        cells = np.arange(len(strings))[:, None] * width + column_of[codes]
        table = np.bincount(cells[codes > 0], minlength=len(strings) * width)
        return table.reshape(-1, width).astype(np.float32)

    return features


def _count_features(tokens: Array, symbols: int) -> Array:
    """Return the counts, with the parities and differences that a tree could not form from them."""
    counts = np.column_stack([(tokens == symbol).sum(axis=1) for symbol in range(symbols)])
    pairs = combinations(range(symbols if symbols <= _MOST_SYMBOLS_FOR_DIFFERENCES else 0), 2)
    opposite = ((symbol, symbol + symbols // 2) for symbol in range(symbols // 2))
    differences = [np.abs(counts[:, a] - counts[:, b]) for a, b in sorted({*pairs, *opposite})]
    features = np.column_stack([counts, counts % 2, counts.sum(axis=1), *differences])
    return features.astype(np.float32)


def _seen_ngrams(accepted: Strings, symbols: int, n: int) -> Recognizer:
    starts = range(0, len(accepted), _MOST_STRINGS)
    pieces = (_ngrams(accepted[first : first + _MOST_STRINGS], symbols, n) for first in starts)
    seen = np.unique(np.concatenate([[0], *map(np.unique, pieces)]))
    return Recognizer(
        f"rejecting any {n}-gram that no accepted training string has",
        lambda strings: np.asarray(np.isin(_ngrams(strings, symbols, n), seen).all(axis=1)),
    )


def _ngrams(strings: Strings, symbols: int, n: int) -> Array:
    """Return (strings, width + n - 1) codes. Before the start and after the end is digit 0."""
    digits = np.pad(strings.tokens - NO_SYMBOL, ((0, 0), (n - 1, n - 1)))
    count = strings.width + n - 1
    codes = np.zeros((len(strings), count), np.int64)
    for offset in range(n):
        codes = codes * (symbols + 1) + digits[:, offset : offset + count]
    return codes
