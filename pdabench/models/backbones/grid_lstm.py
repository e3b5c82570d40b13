"""Kalchbrenner et al.'s two-dimensional Grid LSTM: cells run along depth as well as time."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from pdabench.models.backbones.lstm import LSTM, lstm_update
from pdabench.models.backbones.recurrent import Recurrence, RecurrentWithKernel, State, zeros

Priority = Literal["none", "depth", "time"]


class _Block(nn.Module, Recurrence):
    """One layer of the grid: an LSTM along time, and one along depth.

    Between layers go the depth's hidden vector and, if it has one, its cell, side by side. Both
    dimensions read the hidden vectors that enter the block. The dimension with priority comes
    second, and reads the other's new vector instead.
    """

    parts = ("", "cell")

    def __init__(self, width: int, depth_cells: bool, priority: Priority) -> None:
        super().__init__()
        self._width, self.priority = width, priority
        self.time = LSTM(width, width, 1)
        self.depth = nn.Linear(2 * width, 4 * width) if depth_cells else None

    def start(self, prepared: Tensor) -> State:
        return (zeros(prepared, self._width),) * 2

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        (along_time,) = self.time.cells()
        above = self._up(prepared, state[0]) if self.priority == "time" else None
        read = (prepared if above is None else above)[:, : self._width]
        hidden, after = along_time.step(along_time.prepare(read), state)
        if above is None:
            above = self._up(prepared, hidden if self.priority == "depth" else state[0])
        return above, after

    def forward(self, below: Tensor) -> Tensor:
        """Run the layer over all time steps at once. This is invalid if time has priority."""
        hidden = self.time(below[..., : self._width])
        if self.priority == "none":
            hidden = nn.functional.pad(hidden[:, :-1], (0, 0, 1, 0))
        return self._up(below, hidden)

    def _up(self, below: Tensor, along_time: Tensor) -> Tensor:
        """Take the step along depth, and return what the next layer reads."""
        if self.depth is None:
            return along_time
        hidden, cell = below.chunk(2, -1)
        return torch.cat(lstm_update(self.depth(torch.cat([hidden, along_time], -1)), cell), -1)


class GridLSTM(RecurrentWithKernel):
    """A Grid LSTM, whose layers share weights if `tied`. Without `depth_cells`, a stacked LSTM."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layers: int,
        tied: bool = True,
        priority: Priority = "depth",
        depth_cells: bool = True,
    ) -> None:
        super().__init__(input_size, hidden_size)
        if not depth_cells and priority != "depth":
            raise ValueError("a depth without cells needs priority: depth")
        self._width, self._layers, self._must_step = hidden_size, layers, priority == "time"
        self.widen = nn.Linear(input_size, 2 * hidden_size if depth_cells else hidden_size)
        copies = range(1 if tied else layers)
        self.blocks: Any = nn.ModuleList(_Block(hidden_size, depth_cells, priority) for _ in copies)

    def cells(self) -> list[_Block]:
        return [self.blocks[layer % len(self.blocks)] for layer in range(self._layers)]

    def enter(self, inputs: Tensor) -> Tensor:
        return self.widen(inputs)

    def leave(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self._width]

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        if self._must_step:
            return super().forward(inputs, lengths)
        return self.leave(nn.Sequential(*self.cells())(self.enter(inputs)))
