"""Elman's network: h = tanh(W x + U h + b)."""

from torch import Tensor, nn

from pdabench.models.backbones.recurrent import RecurrentWithKernel, State, TorchLayer, run_torch


class _Layer(TorchLayer):
    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        hidden = (prepared + self.recall(state[0])).tanh()
        return hidden, (hidden,)


class RNN(RecurrentWithKernel):
    """Torch's RNN, from (batch, time, input_size) to (batch, time, hidden_size)."""

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__(input_size, hidden_size)
        self.rnn = nn.RNN(input_size, hidden_size, layers, batch_first=True)

    def cells(self) -> list[_Layer]:
        return [_Layer(*weights) for weights in self.rnn.all_weights]

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return run_torch(self.rnn, inputs)
