"""Kalchbrenner et al.'s translation model: grids of LSTM blocks over the source and the target.

Each target word has a row of blocks, which reads the whole source again. The grids lie on top of
each other along a third dimension, which has no cells, and read the source in turn from either end.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from pdabench.beyond_rnn.encoder_decoder import Decoder
from pdabench.models.backbones.lstm import lstm_update
from pdabench.models.backbones.recurrent import State, mirrored


class Grid(nn.Module):
    """What passes between blocks is a hidden vector and a cell, side by side: 2 × width."""

    def __init__(self, words: int, classes: int, width: int, is_lowest: bool) -> None:
        super().__init__()
        self.source_embedding = nn.Embedding(words, 2 * width)
        self.target_embedding = nn.Embedding(classes, 2 * width)
        self.gates = nn.Linear(2 * width, 8 * width)
        self.from_below = None if is_lowest else nn.Linear(2 * width, 8 * width, bias=False)

    def block(self, along: Tensor, down: Tensor, below: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run one block.

        `along` goes through the source, and `down` from one target word to the next.
        """
        (h_along, c_along), (h_down, c_down) = along.chunk(2, -1), down.chunk(2, -1)
        gates = self.gates(torch.cat([h_along, h_down], -1))
        if self.from_below is not None:
            gates = gates + self.from_below(below)
        for_along, for_down = gates.chunk(2, -1)
        along = torch.cat(lstm_update(for_along, c_along), -1)
        return along, torch.cat(lstm_update(for_down, c_down), -1)

    def forward(self, left: Tensor, top: Tensor, below: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return what each block passes along and down: (batch, rows, columns, 2 × width).

        `left` enters each row, and `top` each column. A diagonal's blocks are computed at once.
        """
        rows, columns = left.shape[1], top.shape[1]
        diagonals = [
            [(d - c) * columns + c for c in range(max(0, d - rows + 1), min(columns, d + 1))]
            for d in range(rows + columns - 1)
        ]
        order = torch.tensor([place for own in diagonals for place in own], device=left.device)
        belows: Sequence[Tensor | None] = [None] * len(diagonals)
        if below is not None:
            belows = below.flatten(1, 2)[:, order].split(list(map(len, diagonals)), 1)
        lefts, tops, along, down, passed = (
            left.split(1, 1),
            top.split(1, 1),
            left[:, :0],
            top[:, :0],
            [],
        )
        for d, (places, own_below) in enumerate(zip(diagonals, belows, strict=True)):
            # A row begins while there are more, and a column ends once they have all begun.
            along = torch.cat([*lefts[d : d + 1], along], 1)[:, : len(places)]
            down = torch.cat([down[:, int(d >= rows) :], *tops[d : d + 1]], 1)
            along, down = self.block(along, down, own_below)
            passed.append(torch.cat([along, down], -1))
        grid = torch.cat(passed, 1)[:, order.argsort()].unflatten(1, (rows, columns))
        return cast(tuple[Tensor, Tensor], grid.chunk(2, -1))


class GridDecoder(Decoder):
    """A layer is two grids. A word is predicted from the end of its row in the highest."""

    def __init__(self, words: int, classes: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        grids = (Grid(words, classes, width, is_lowest=n == 0) for n in range(2 * layers))
        self.grids = nn.ModuleList(grids)
        self.output, self.dropout = nn.Linear(2 * width, classes), nn.Dropout(dropout)

    def forward(self, source: Tensor, lengths: Tensor, previous: Tensor) -> Tensor:
        return self._rows(previous, self.start(source, lengths))[0]

    def start(self, source: Tensor, lengths: Tensor) -> State:
        """Return the lengths, and what enters each grid's columns."""
        tops = []
        for grid in cast(Sequence[Grid], self.grids):
            tops.append(self.dropout(grid.source_embedding(source)))
            source = source.gather(1, mirrored(lengths, source.shape[1]))
        return lengths, *tops

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        logits, state = self._rows(previous[:, None], state)
        return logits[:, 0], state

    def _rows(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        (lengths, *tops), below, bottoms = state, None, []
        backwards = mirrored(lengths, tops[0].shape[1])[:, None, :, None]
        for grid, top in zip(cast(Sequence[Grid], self.grids), tops, strict=True):
            along, down = grid(self.dropout(grid.target_embedding(previous)), top, below)
            hidden = torch.cat([passed.chunk(2, -1)[0] for passed in (along, down)], -1)
            below = self.dropout(hidden.gather(2, backwards.expand_as(hidden)))
            bottoms.append(down[:, -1])
        ends = along[torch.arange(len(lengths), device=lengths.device), :, lengths - 1]
        return self.output(self.dropout(ends)), (lengths, *bottoms)
