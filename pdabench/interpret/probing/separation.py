"""Measures how well the hidden vectors of different stacks lie apart."""

from sklearn.metrics import silhouette_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from pdabench.formal.strings import Array


def separation(vectors: Array, stacks: Array, strings: Array) -> tuple[float, float]:
    """Return how often a vector's nearest neighbour has its stack, and the silhouette score.

    `vectors` is (positions, width). `stacks` and `strings` name each one's stack and the string
    that it came from. Neighbours are taken from other strings.
    """
    folds = GroupKFold(min(5, len(set(strings))))
    nearest = cross_val_score(KNeighborsClassifier(1), vectors, stacks, groups=strings, cv=folds)
    return float(nearest.mean()), float(silhouette_score(vectors, stacks))
