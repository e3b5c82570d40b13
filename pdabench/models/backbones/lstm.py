"""The LSTM of the paper's equation 1."""

from torch import Tensor, nn

from pdabench.models.backbones.recurrent import RecurrentWithKernel, State, TorchLayer, run_torch


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Return the new hidden vector and cell, from `gates` (..., 4 × size) in torch's order."""
    write, forget, candidate, show = gates.chunk(4, -1)
    cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


class LSTMLayer(TorchLayer):
    parts = ("", "cell")

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell = lstm_update(prepared + self.recall(state[0]), state[1])
        return hidden, (hidden, cell)


class LSTM(RecurrentWithKernel):
    """Torch's LSTM, from (batch, time, input_size) to (batch, time, hidden_size)."""

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__(input_size, hidden_size)
        self.lstm = nn.LSTM(input_size, hidden_size, layers, batch_first=True)

    def cells(self) -> list[LSTMLayer]:
        return [LSTMLayer(*weights) for weights in self.lstm.all_weights]

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        return run_torch(self.lstm, inputs)
