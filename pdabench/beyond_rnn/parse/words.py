"""Predicting words: the class-factored softmax, and the LSTM language model that uses it too."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, pad

from pdabench.models.backbones.lstm import LSTM


class ClassSoftmax(nn.Module):
    """p(word) = p(its class) p(word | class), which costs about √words instead of words."""

    class_of: Tensor
    place_of: Tensor

    def __init__(self, width: int, classes: Sequence[int]) -> None:
        super().__init__()
        sizes, order = np.bincount(classes), np.argsort(classes, kind="stable")
        places = order.argsort() - (sizes.cumsum() - sizes)[list(classes)]
        self._sizes = sizes.tolist()
        self.register_buffer("class_of", torch.tensor(list(classes)), persistent=False)
        self.register_buffer("place_of", torch.tensor(places.tolist()), persistent=False)
        self.classes, self.words = nn.Linear(width, len(sizes)), nn.Linear(width, len(classes))

    def forward(self, hidden: Tensor, words: Tensor) -> Tensor:
        """Return -log p of each word, from (items, width) and (items)."""
        classes = self.class_of[words]
        order = classes.argsort(stable=True)
        counts = classes.bincount(minlength=len(self._sizes)).tolist()
        groups = zip(
            *(tensor[order].split(counts) for tensor in (hidden, self.place_of[words])),
            *(tensor.split(self._sizes) for tensor in (self.words.weight, self.words.bias)),
            strict=True,
        )
        within = [
            cross_entropy(linear(h, w, b), at, reduction="none") for h, at, w, b in groups if len(h)
        ]
        between = cross_entropy(self.classes(hidden), classes, reduction="none")
        return between + torch.cat(within)[order.argsort()]


def summed_by_row(losses: Tensor, where: Tensor) -> Tensor:
    """Sum by row the `losses`, which have a value for each True in `where`, (batch, time)."""
    return losses.new_zeros(where.shape).masked_scatter(where, losses).sum(1)


class LanguageModel(nn.Module):
    """One more word, in a class of its own, starts and ends a sentence."""

    def __init__(self, classes: Sequence[int], width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self._boundary, self.dropout = len(classes), nn.Dropout(dropout)
        self.embedding, self.lstm = (
            nn.Embedding(len(classes) + 1, width),
            LSTM(width, width, layers),
        )
        self.softmax = ClassSoftmax(width, [*classes, max(classes) + 1])

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        """Return -log p of each sentence."""
        inputs = self.dropout(self.embedding(pad(words, (1, 0), value=self._boundary)))
        steps = torch.arange(inputs.shape[1], device=words.device)
        targets = torch.where(steps == lengths[:, None], self._boundary, pad(words, (0, 1)))
        real = steps <= lengths[:, None]
        hidden = self.dropout(self.lstm(inputs))
        return summed_by_row(self.softmax(hidden[real], targets[real]), real)
