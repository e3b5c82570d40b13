"""Strings with their true probabilities, against which `excess_cross_entropy` sets a model's."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pdabench.formal.strings import Array, Strings


@dataclass(frozen=True)
class Draws:
    """Every figure is in nats a position, the end of the string included."""

    strings: Strings
    log_probabilities: Array
    entropy: float | None = None
    """Of the whole population, where it can be counted."""

    def to_arrays(self) -> dict[str, Array]:
        entropy = np.array([] if self.entropy is None else [self.entropy])
        numbers = {"draws.log_probabilities": self.log_probabilities, "draws.entropy": entropy}
        return self.strings.to_arrays("draws") | numbers

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Draws | None":
        """Read what `to_arrays` gave, or return None if the arrays hold no draws."""
        if "draws.entropy" not in arrays:
            return None
        strings = Strings.from_arrays(arrays, "draws")
        return cls(strings, arrays["draws.log_probabilities"], *arrays["draws.entropy"].tolist())

    @property
    def surprisal(self) -> float:
        return float(-self.log_probabilities.sum() / (self.strings.lengths + 1).sum())

    @property
    def surprisal_by_length(self) -> dict[int, float]:
        lengths = self.strings.lengths
        sums, counts = np.bincount(lengths, -self.log_probabilities), np.bincount(lengths)
        return {n: float(sums[n] / counts[n]) / (n + 1) for n in np.flatnonzero(counts).tolist()}
