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
    length_log_probabilities: Array
    """Of the length of each string."""
    entropy: float | None = None
    """Of the whole population, where it can be counted."""

    def to_arrays(self) -> dict[str, Array]:
        entropy = np.array([] if self.entropy is None else [self.entropy])
        numbers = {"draws.log_probabilities": self.log_probabilities, "draws.entropy": entropy}
        numbers["draws.length_log_probabilities"] = self.length_log_probabilities
        return self.strings.to_arrays("draws") | numbers

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Draws | None":
        """Read what `to_arrays` gave, or return None if the arrays hold no draws."""
        if "draws.entropy" not in arrays:
            return None
        strings = Strings.from_arrays(arrays, "draws")
        logs = arrays["draws.log_probabilities"], arrays["draws.length_log_probabilities"]
        return cls(strings, *logs, *arrays["draws.entropy"].tolist())

    @property
    def surprisal(self) -> float:
        return float(-self.log_probabilities.sum() / (self.strings.lengths + 1).sum())

    @property
    def surprisal_by_length(self) -> dict[int, float]:
        """For each length, the surprisal of a symbol if that length is known beforehand."""
        lengths = self.strings.lengths
        sums = np.bincount(lengths, self.length_log_probabilities - self.log_probabilities)
        symbols = np.bincount(lengths, lengths)
        return {n: float(sums[n] / symbols[n]) for n in np.flatnonzero(symbols).tolist()}
