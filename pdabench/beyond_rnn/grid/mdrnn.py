"""One layer of a multi-dimensional RNN or LSTM, in any number of dimensions."""

import math
from functools import lru_cache
from itertools import compress, product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad


class MDRNN(nn.Module):
    """From (batch, *sides, features) to (batch, *sides, directions × width).

    A point reads the point before it along each dimension. Those all lie on the anti-diagonal
    before its own, so a whole anti-diagonal, in all directions, is one step.
    """

    def __init__(
        self, dimensions: int, features: int, width: int, lstm: bool, all_directions: bool
    ) -> None:
        super().__init__()
        self._lstm, self._width = lstm, width
        corners = list(product((False, True), repeat=dimensions))[: None if all_directions else 1]
        self._flips = [list(compress(range(1, dimensions + 1), corner)) for corner in corners]
        # The gates are input, a forget gate for each dimension, candidate and output.
        gates, self.outputs = width * (dimensions + 3 if lstm else 1), width * len(corners)

        def weights(rows: int, fan_in: int) -> nn.Parameter:
            empty = torch.empty(len(corners), rows, gates)
            return nn.Parameter(empty.uniform_(-(fan_in**-0.5), fan_in**-0.5))

        self.from_input, self.bias = weights(features, features), weights(1, width)
        self.from_neighbours = weights(dimensions * width, dimensions * width)

    def forward(self, inputs: Tensor) -> Tensor:
        batch, *sides, _ = inputs.shape
        order, restore, befores = _diagonals(tuple(sides), inputs.device)
        turned = torch.stack([inputs.flip(flips) for flips in self._flips]).flatten(2, -2)
        # (directions, points × batch, gates), with the points in the order of the scan.
        points = turned.transpose(1, 2)[:, order].flatten(1, 2)
        driven = torch.baddbmm(self.bias, points, self.from_input)
        hidden = cell = driven.new_zeros(len(self._flips), 0, batch, self._width)
        outputs = []
        pieces = driven.split([before.shape[1] * batch for before in befores], 1)
        for piece, before in zip(pieces, befores, strict=True):
            neighbours = torch.cat(_at(hidden, before), -1).flatten(1, 2)
            gates = torch.baddbmm(piece, neighbours, self.from_neighbours).unflatten(1, (-1, batch))
            hidden, cell = _lstm(gates, _at(cell, before)) if self._lstm else (gates.tanh(), cell)
            outputs.append(hidden)
        scanned = torch.cat(outputs, 1)[:, restore].transpose(1, 2).unflatten(2, sides)
        return torch.cat([h.flip(f) for h, f in zip(scanned, self._flips, strict=True)], -1)


def _at(diagonal: Tensor, before: Tensor) -> tuple[Tensor, ...]:
    """Return, for each dimension, the neighbours' values. Place 0 is outside the grid."""
    padded = pad(diagonal, (0, 0, 0, 0, 1, 0))
    return padded.index_select(1, before.flatten()).chunk(len(before), 1)


def _lstm(gates: Tensor, cells: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    write, *forgets, candidate, show = gates.sigmoid().chunk(len(cells) + 3, -1)
    kept, total = forgets[0] * cells[0], forgets[0]
    for forget, cell in zip(forgets[1:], cells[1:], strict=True):
        kept, total = torch.addcmul(kept, forget, cell), total + forget
    # Forget gates that sum to more than 1 would let a cell grow exponentially along a diagonal.
    # One sigmoid serves all gates, since 2 σ(x) - 1 is tanh(x / 2).
    cell = torch.addcmul(kept / total.clamp(min=1), write, 2 * candidate - 1)
    return show * cell.tanh(), cell


@lru_cache(maxsize=16)
def _diagonals(sides: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the points by anti-diagonal; the inverse order; and for each anti-diagonal,
    (dimensions, points): 1 + the place of each point's neighbour on the one before, or 0 if it has
    none.
    """
    coordinates = np.indices(sides).reshape(len(sides), -1)
    diagonal = coordinates.sum(0)
    order, counts = np.argsort(diagonal, kind="stable"), np.bincount(diagonal)
    places = order.argsort() - (counts.cumsum() - counts)[diagonal]
    strides = np.array([math.prod(sides[axis + 1 :]) for axis in range(len(sides))])
    neighbours = np.maximum(np.arange(len(order)) - strides[:, None], 0)
    before = np.where(coordinates > 0, 1 + places[neighbours], 0)[:, order]
    tensors = [torch.from_numpy(array).to(device) for array in (order, order.argsort(), before)]
    return tensors[0], tensors[1], list(tensors[2].split(counts.tolist(), 1))
