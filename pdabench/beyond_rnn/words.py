"""A vector for each word of real text: its embedding, and a BiLSTM over its characters."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pdabench.models.backbones.lstm import LSTM
from pdabench.models.backbones.recurrent import reverse

_UNKNOWN, _EDGE, _FIRST_CHARACTER = range(3)
# Of a longer word, such as a link, the first and the last characters are read.
_LONGEST_SPELLING = 20


def word_spec(sentences: Iterable[Sequence[str]]) -> dict[str, Any]:
    """Return what `Words` must know of the training sentences."""
    words = [word for sentence in sentences for word in sentence]
    characters = Counter(character for word in words for character in _spelling(word))
    return {
        "word_counts": dict(sorted(Counter(map(_folded, words)).items())),
        # Those that occur once train the unknown character.
        "characters": sorted(character for character, count in characters.items() if count > 1),
    }


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word).lower()


def _spelling(word: str) -> str:
    word, half = unicodedata.normalize("NFC", word), _LONGEST_SPELLING // 2
    return word if len(word) <= _LONGEST_SPELLING else word[:half] + word[-half:]


class BiLSTM(nn.Module):
    def __init__(self, input_size: int, width: int, layers: int = 1) -> None:
        super().__init__()
        self.rightward, self.leftward = (LSTM(input_size, width, layers) for _ in range(2))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Return both directions' outputs, as (batch, time, 2 × width)."""
        leftward = reverse(self.leftward(reverse(inputs, lengths)), lengths)
        return torch.cat([self.rightward(inputs), leftward], -1)

    @staticmethod
    def summary(outputs: Tensor, lengths: Tensor) -> Tensor:
        """Return each direction's last vector: (batch, 2 × width)."""
        rightward, leftward = outputs.chunk(2, -1)
        rows = torch.arange(len(lengths), device=lengths.device)
        return torch.cat([rightward[rows, lengths - 1], leftward[:, 0]], -1)


class Words(nn.Module):
    """The embedding is of the word in lower case. In training, a word that occurs n times is taken
    for an unknown one with the probability `word_dropout` / (`word_dropout` + n).
    """

    _chances: Tensor

    def __init__(self, spec: Mapping[str, Any], width: int, word_dropout: float) -> None:
        super().__init__()
        counts, quarter = spec["word_counts"], -(-width // 4)
        self._codes = {word: code for code, word in enumerate(counts, start=1)}
        self._letters = {c: code for code, c in enumerate(spec["characters"], _FIRST_CHARACTER)}
        chances = [0.0, *(word_dropout / (word_dropout + count) for count in counts.values())]
        self.register_buffer("_chances", torch.tensor(chances), persistent=False)
        self.embedding = nn.Embedding(len(chances), width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.characters = nn.Embedding(len(self._letters) + _FIRST_CHARACTER, quarter)
        self.speller = BiLSTM(quarter, 2 * quarter)
        self.size = width + 4 * quarter

    def forward(self, words: Sequence[str]) -> Tensor:
        """Return a vector for each word, as (words, size)."""
        device = self.embedding.weight.device
        codes = torch.tensor([self._codes.get(_folded(w), _UNKNOWN) for w in words], device=device)
        if self.training:
            chances = self._chances[codes]
            codes = codes.masked_fill(torch.rand_like(chances) < chances, _UNKNOWN)
        distinct = {word: place for place, word in enumerate(dict.fromkeys(words))}
        places = torch.tensor([distinct[word] for word in words], device=device)
        return torch.cat([self.embedding(codes), self._spelled(list(distinct))[places]], -1)

    def _spelled(self, words: Sequence[str]) -> Tensor:
        rows = [[_EDGE, *(self._letters.get(c, _UNKNOWN) for c in _spelling(w))] for w in words]
        longest, device = max(map(len, rows)), self.embedding.weight.device
        codes = torch.tensor([row + [_EDGE] * (longest - len(row)) for row in rows], device=device)
        lengths = torch.tensor(list(map(len, rows)), device=device)
        return BiLSTM.summary(self.speller(self.characters(codes), lengths), lengths)
