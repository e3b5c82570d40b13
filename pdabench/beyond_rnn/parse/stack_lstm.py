"""Dyer et al.'s Stack LSTM, with a stack of its own for each row of a batch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pdabench.models.backbones.lstm import LSTM
from pdabench.models.backbones.recurrent import step_through


class Stacks:
    """A push goes on from the state at the top. A pop only moves the pointer.

    Room is set aside for all rows at once. Recurrence 0 is the empty stack.
    """

    def __init__(self, lstm: LSTM, batch: int, like: Tensor, room: int = 8) -> None:
        self._layers, self._width = lstm.cells(), lstm.lstm.hidden_size
        self.sizes = torch.zeros(batch, dtype=torch.int64, device=like.device)
        self._rows = torch.arange(batch, device=like.device)
        self._states = like.new_zeros(batch, room + 1, len(self._layers) * 2 * self._width)
        self._elements = like.new_zeros(batch, room + 1, lstm.lstm.input_size)

    def summary(self) -> Tensor:
        """Return the last layer's hidden vector at the top."""
        return self._states[self._rows, self.sizes][:, -2 * self._width : -self._width]

    def elements(self, rows: Tensor, places: Tensor) -> Tensor:
        """Return what was pushed, at `places` (rows, count), counted from 1."""
        return self._elements[rows[:, None], places]

    def pop_to(self, rows: Tensor, sizes: Tensor) -> None:
        self.sizes = self.sizes.index_put((rows,), sizes)

    def push(self, rows: Tensor, elements: Tensor) -> None:
        below = self.sizes[rows]
        if int(below.max()) + 1 == (room := self._states.shape[1]):
            self._states, self._elements = (
                pad(cells, (0, 0, 0, room)) for cells in (self._states, self._elements)
            )
        parts = self._states[rows, below].split(self._width, 1)
        states = list(zip(parts[::2], parts[1::2], strict=True))
        after = [
            part for state in step_through(self._layers, elements, states)[1] for part in state
        ]
        self._states[rows, below + 1] = torch.cat(after, 1).to(self._states)
        self._elements[rows, below + 1] = elements.to(self._elements)
        self.sizes = self.sizes.index_put((rows,), below + 1)
