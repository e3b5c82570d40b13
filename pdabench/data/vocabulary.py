"""The tokens that a model reads and the classes that it predicts, for a language's symbols."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pdabench.errors import InputError
from pdabench.formal.language import Language
from pdabench.formal.strings import NO_SYMBOL, Array, Strings

END = "<end>"
"""The name of the end of a string, among the symbols that may follow."""


def refuse_reserved_symbol(language: Language) -> None:
    if END in language.alphabet:
        raise InputError(
            f"the language {language.name} has a symbol {END}, which is what predictions call the "
            "end of a string. Rename it in data.file or data.path, or leave it out if it only "
            "marks the end."
        )


def name_apart(name: str, taken: Collection[str]) -> str:
    """Return the name, in as many angle brackets as it needs to differ from those taken."""
    while name in taken:
        name = f"<{name}>"
    return name


@dataclass(frozen=True)
class Vocabulary:
    """A symbol's token and class are its index in the alphabet. The special ones follow.

    A string of T symbols has T + 1 positions: the start token's, and one after each symbol.
    """

    symbols: tuple[str, ...]

    @property
    def start(self) -> int:
        return len(self.symbols)

    @property
    def padding(self) -> int:
        return len(self.symbols) + 1

    @property
    def end(self) -> int:
        """The class that follows the last symbol. It is never an input."""
        return len(self.symbols)

    @property
    def tokens(self) -> int:
        return len(self.symbols) + 2

    @property
    def classes(self) -> int:
        return len(self.symbols) + 1

    @property
    def class_names(self) -> tuple[str, ...]:
        # A stored run may have a symbol of that name.
        return (*self.symbols, name_apart(END, self.symbols))

    def encode(self, strings: Strings) -> Array:
        """Return tokens of shape (strings, 1 + longest): the start, the symbols, and padding."""
        codes = strings.tokens[:, : strings.lengths.max(initial=0)].astype(np.int64)
        padded = np.where(codes == NO_SYMBOL, self.padding, codes)
        return np.pad(padded, ((0, 0), (1, 0)), constant_values=self.start)

    def decode(self, tokens: Array) -> Strings:
        """Return the inverse of `encode`."""
        return Strings(np.where(tokens[:, 1:] < self.start, tokens[:, 1:], NO_SYMBOL))

    def spell(self, tokens: Sequence[int]) -> list[str]:
        return [self.symbols[token] for token in tokens if token < self.start]
