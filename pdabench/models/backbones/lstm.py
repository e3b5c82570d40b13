"""The LSTM of the paper's equation 1."""

from typing import Any

import torch
from torch import Tensor, nn

from pdabench.models.backbones.recurrent import Recurrent, State, TorchLayer, run_torch
from pdabench.models.kernels import functions
from pdabench.models.kernels.agreement import WithKernel

# Past this, torch's matrix products are faster than the kernel's.
_WIDEST_FOR_KERNEL = 256


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new hidden vector and cell, from gates in torch's order."""
    write, forget, candidate, show = gates.chunk(4, -1)
    cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


class LSTMLayer(TorchLayer):
    parts = ("", "cell")

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell = lstm_update(prepared + self.recall(state[0]), state[1])
        return hidden, (hidden, cell)


class LSTM(Recurrent, WithKernel):
    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, hidden_size, layers, batch_first=True)

    def cells(self) -> list[LSTMLayer]:
        return [LSTMLayer(*weights) for weights in self.lstm.all_weights]

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        return run_torch(self.lstm, inputs)

    def __call__(self, inputs: Tensor, *lengths: Any, **options: Any) -> Tensor:
        is_narrow = self.lstm.hidden_size <= _WIDEST_FOR_KERNEL
        if is_narrow and self.may_use_kernel(inputs, inputs.shape[1]):
            return self._kernel(inputs)
        return super().__call__(inputs, *lengths, **options)

    def both_ways(self, time: int) -> tuple[list[Tensor], Tensor, Tensor]:
        inputs = (3 * torch.randn(3, time, self.lstm.input_size)).requires_grad_()
        lengths = torch.tensor([time, time // 2, 1])
        return [inputs], self.forward(inputs, lengths), self._kernel(inputs)

    def _kernel(self, inputs: Tensor) -> Tensor:
        for from_input, from_output, *biases in self.lstm.all_weights:
            weight = torch.cat([from_input, from_output], dim=1)
            inputs = functions.lstm_layer(inputs, weight, biases[0] + biases[1])
        return inputs
