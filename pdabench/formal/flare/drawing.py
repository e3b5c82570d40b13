"""A distribution that is given by a function which draws one string."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pdabench.formal.distribution import Distribution
from pdabench.formal.strings import Array, Strings


@dataclass(frozen=True)
class Drawn(Distribution):
    alphabet: Sequence[str]
    has_length: Callable[[int], bool]
    draw_one: Callable[[int, np.random.Generator], Iterable[str]]

    def has_strings(self, longest: int) -> Array:
        return np.array([self.has_length(length) for length in range(longest + 1)])

    def draw(self, lengths: Array, rng: np.random.Generator) -> Strings:
        code_of = {symbol: code for code, symbol in enumerate(self.alphabet)}.__getitem__
        drawn = (self.draw_one(length, rng) for length in lengths.tolist())
        return Strings.from_lists([list(map(code_of, symbols)) for symbols in drawn])


def word(symbols: str, length: int, rng: np.random.Generator) -> str:
    """Draw a word uniformly from these characters."""
    characters = np.frombuffer(symbols.encode(), np.uint8)
    return characters[rng.integers(len(symbols), size=length)].tobytes().decode()


def bits(length: int, rng: np.random.Generator) -> str:
    return word("01", length, rng)
