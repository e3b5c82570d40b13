"""The GRU, in two variants that differ in where the reset gate is applied.

`torch` applies it after the recurrent matrix product, and `slides` (Cho et al.) before.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pdabench.models.backbones.recurrent import RecurrentWithKernel, State, TorchLayer, run_torch


class _ResetAfter(TorchLayer):
    """Torch's layer, whose reset gate acts on the hidden vector's matrix product."""

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        inputs, recalled = prepared.chunk(3, -1), self.recall(state[0]).chunk(3, -1)
        reset, keep = (inputs[0] + recalled[0]).sigmoid(), (inputs[1] + recalled[1]).sigmoid()
        candidate = (inputs[2] + reset * recalled[2]).tanh()
        hidden = candidate + keep * (state[0] - candidate)
        return hidden, (hidden,)


class _ResetBefore(TorchLayer):
    """Cho et al.'s layer, whose reset gate acts on the hidden vector itself."""

    def prepare(self, inputs: Tensor) -> Tensor:
        self._weights = self.from_hidden.split(2 * self.from_hidden.shape[1])
        return linear(inputs, self.from_input, self.input_bias + self.hidden_bias)

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        (hidden,), (to_gates, to_candidate) = state, self._weights
        gates, candidate = prepared.split(len(to_gates), -1)
        reset, update = torch.addmm(gates, hidden, to_gates.T).sigmoid().chunk(2, -1)
        candidate = torch.addmm(candidate, reset * hidden, to_candidate.T).tanh()
        hidden = hidden + update * (candidate - hidden)
        return hidden, (hidden,)


class GRU(RecurrentWithKernel):
    """Maps (batch, time, input_size) to (batch, time, hidden_size), in either variant."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layers: int,
        variant: Literal["torch", "slides"] = "torch",
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.gru = nn.GRU(input_size, hidden_size, layers, batch_first=True)
        self.variant = variant

    def cells(self) -> list[TorchLayer]:
        layer = _ResetAfter if self.variant == "torch" else _ResetBefore
        return [layer(*weights) for weights in self.gru.all_weights]

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        if self.variant == "torch":
            return run_torch(self.gru, inputs)
        return super().forward(inputs, lengths)
