"""Backbones and mixers as a user writes them, which run on plain torch."""

from typing import Any

import torch
from torch import Tensor, nn


class PlainGRU(nn.Module):
    causal = True

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        self.gru = nn.GRU(input_size, hidden_size, layers, batch_first=True)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Any:
        return self.gru(inputs)[0]


class Stepping(nn.Module):
    """A gated cell that steps in Python."""

    causal = True

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        self.gates = nn.Linear(input_size + hidden_size, 2 * hidden_size)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        state, outputs = inputs.new_zeros(len(inputs), self.gates.out_features // 2), []
        for now in inputs.unbind(1):
            keep, candidate = self.gates(torch.cat([now, state], 1)).chunk(2, 1)
            keep = keep.sigmoid()
            outputs.append(state := keep * state + (1 - keep) * candidate.tanh())
        return torch.stack(outputs, 1)


class GatedRecurrence(nn.Module):
    """A mixer that steps in Python: a diagonal linear recurrence with eigenvalues in (-1, 1)."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.gates, self.output = nn.Linear(d_model, 2 * d_model), nn.Linear(d_model, d_model)

    def forward(self, inputs: Tensor) -> Tensor:
        decays, values = self.gates(inputs).chunk(2, -1)
        state, states = torch.zeros_like(inputs[:, 0]), []
        for decay, value in zip(decays.tanh().unbind(1), values.unbind(1), strict=True):
            states.append(state := decay * state + value)
        return self.output(torch.stack(states, 1))


class BlockDiagonal(nn.Module):
    """A mixer that steps in Python: a linear recurrence whose matrices have 4 × 4 blocks."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        if d_model % 4:
            raise ValueError("the width must be a multiple of 4")
        self.transitions = nn.Linear(d_model, 4 * d_model)
        self.values, self.output = nn.Linear(d_model, d_model), nn.Linear(d_model, d_model)

    def forward(self, inputs: Tensor) -> Tensor:
        batch, time, _ = inputs.shape
        blocks = self.transitions(inputs).view(batch, time, -1, 4, 4)
        # Columns with an L1 norm of at most 1 keep the state from growing exponentially.
        blocks = blocks / blocks.abs().sum(-2, keepdim=True).clamp(min=1)
        values = self.values(inputs).view(batch, time, -1, 4)
        state, states = torch.zeros_like(values[:, 0]), []
        for step in range(time):
            state = torch.einsum("bnij,bnj->bni", blocks[:, step], state) + values[:, step]
            states.append(state)
        return self.output(torch.stack(states, 1).flatten(2))
