"""Brown clusters: the word classes under which a class bigram model is likeliest."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.special import xlogy

from pdabench.formal.strings import Array

_MOST_PASSES = 20


def brown_clusters(sentences: Sequence[Array], words: int, count: int) -> list[int]:
    """Return each word's class. Words move, one at a time, to their best class until none does.

    This exchange method has the same objective as Brown et al.'s merging, at far less cost.
    """
    text = np.concatenate([[words], *(np.append(sentence, words) for sentence in sentences)])
    bigrams = coo_array((np.ones(len(text) - 1), (text[:-1], text[1:])), (words + 1,) * 2)
    following, preceding, repeats = bigrams.tocsr(), bigrams.T.tocsr(), bigrams.diagonal()
    frequencies = np.bincount(text[1:], minlength=words + 1)
    order = np.argsort(-frequencies[:words], kind="stable")
    # The boundary between sentences keeps the last class to itself.
    classes = np.full(words + 1, count)
    classes[order] = np.arange(words) % count
    table = np.zeros((count + 1, count + 1))
    np.add.at(table, (classes[text[:-1]], classes[text[1:]]), 1)

    def neighbours(matrix: coo_array, word: int) -> Array:
        span = slice(*matrix.indptr[word : word + 2])
        counts = np.bincount(classes[matrix.indices[span]], matrix.data[span], count + 1)
        counts[classes[word]] -= repeats[word]
        return counts

    for _ in range(_MOST_PASSES):
        before = classes.copy()
        for word in order[frequencies[order] > 0]:
            own = (neighbours(following, word), neighbours(preceding, word), repeats[word])
            _move(table, classes[word], *own, sign=-1)
            gains = _gains(table, *own, frequencies[word])[:count]
            if gains.max() > gains[classes[word]] + 1e-9:
                classes[word] = gains.argmax()
            _move(table, classes[word], *own, sign=1)
        if (classes == before).all():
            break
    return np.unique(classes[:words], return_inverse=True)[1].tolist()


def _move(table: Array, home: int, after: Array, before: Array, repeats: float, sign: int) -> None:
    table[home] += sign * after
    table[:, home] += sign * before
    table[home, home] += sign * repeats


def _gains(table: Array, after: Array, before: Array, repeats: float, frequency: int) -> Array:
    """Return how the log-likelihood would grow if the word, now in no class, joined each."""

    def growth(counts: Array, more: Array | float) -> Array:
        return xlogy(counts + more, counts + more) - xlogy(counts, counts)

    own, right, left = table.diagonal(), after.nonzero()[0], before.nonzero()[0]
    pairs = growth(table[:, right], after[right]).sum(1) + growth(table[left].T, before[left]).sum(
        1
    )
    within = growth(own, after + before + repeats) - growth(own, after) - growth(own, before)
    # A class's other words still have their pairs with this one, which the table now lacks.
    return pairs + within - 2 * growth(table.sum(1) + before, frequency)
