"""From a line of text to the codes of its symbols."""

import re
from itertools import pairwise

from pdabench.errors import InputError, suggest
from pdabench.formal.language import Language

MAX_SYMBOLS = 10_000


class Tokenizer:
    def __init__(self, language: Language) -> None:
        self.language = language
        self._codes = language.symbol_codes
        self._phrases = sorted((s for s in self._codes if " " in s), key=len, reverse=True)
        # Spaces may be left out only where that can be read in one way.
        prefix_free = not any(b.startswith(a) for a, b in pairwise(sorted(self._codes)))
        symbols = "|".join(map(re.escape, self._codes))
        self._symbol = re.compile(f"{symbols}|.") if prefix_free else None

    def encode(self, words: list[str], place: str, complete: bool = True) -> list[int]:
        """Return the symbols' codes. With `complete`, insert what people leave out: `<reduce>`."""
        if self._phrases and not set(words) & set(self._phrases):
            words = self._joined(words)
        if not all(map(self._codes.__contains__, words)):
            words = [symbol for word in words for symbol in self._cut(word, place)]
        words = self.language.complete(words) if complete else words
        if len(words) > MAX_SYMBOLS:
            raise InputError(f"{place}: longer than the limit of {MAX_SYMBOLS:,} symbols")
        return list(map(self._codes.__getitem__, words))

    def _joined(self, words: list[str]) -> list[str]:
        """Join the words that make up one terminal of a grammar, taking the longest that fits."""
        phrases = "|".join(map(re.escape, self._phrases))
        return re.findall(rf"(?:{phrases})(?!\S)|\S+", " ".join(words))

    def _cut(self, word: str, place: str) -> list[str]:
        pieces = self._symbol.findall(word) if self._symbol else [word]
        if pieces and all(piece in self._codes for piece in pieces):
            return pieces
        if all(len(symbol) == 1 for symbol in self._codes):
            word = next((piece for piece in pieces if piece not in self._codes), word)
        raise InputError(
            f"{place}: {word[:40]!r} is not a symbol of {self.language.name}. "
            f"{suggest(word, self._codes)}"
            f"{'' if self._symbol else ' Its symbols need spaces between them.'}"
        )
