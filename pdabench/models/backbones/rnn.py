"""Elman's network: h = tanh(W x + U h + b)."""

import torch
from torch import Tensor, nn

from pdabench.models.backbones.recurrent import RecurrentWithKernel, State, TorchLayer, run_torch
from pdabench.models.kernels import functions


class _Layer(TorchLayer):
    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        hidden = (prepared + self.recall(state[0])).tanh()
        return hidden, (hidden,)


class RNN(RecurrentWithKernel):
    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__(input_size, hidden_size)
        self.rnn = nn.RNN(input_size, hidden_size, layers, batch_first=True)

    def cells(self) -> list[_Layer]:
        return [_Layer(*weights) for weights in self.rnn.all_weights]

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return run_torch(self.rnn, inputs)

    def _kernel(self, inputs: Tensor) -> Tensor:
        """Run the stack RNN's kernel, with no stacks."""
        no_controls = (inputs.new_empty(0),) * 2
        for from_input, from_output, *biases in self.rnn.all_weights:
            weights = (torch.cat([from_input, from_output], dim=1), biases[0] + biases[1])
            inputs = functions.stack_rnn_layer(inputs, (0, 0, 0, 0), *weights, *no_controls)
        return inputs
