"""How the strings of a given length are drawn, where they are not counted and drawn uniformly."""

from abc import ABC, abstractmethod

import numpy as np

from pdabench.formal.strings import Array, Strings


class Distribution(ABC):
    @abstractmethod
    def has_strings(self, longest: int) -> Array:
        """Return a boolean for each length from 0 to `longest`."""

    @abstractmethod
    def draw(self, lengths: Array, rng: np.random.Generator) -> Strings:
        """Return one string of each of these lengths."""

    def log_probabilities_given_length(self, strings: Strings) -> Array | None:
        """Return each string's log-probability among those of its length, or None if unknown."""
        return None

    def check_cost(self, count: int, lengths: Array) -> None:  # noqa: B027
        """Refuse `count` strings of these lengths, if labelling them would take too long."""
