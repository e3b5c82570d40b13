"""The LSTM of the paper's equation 1."""

import torch
from torch import Tensor, nn

from pdabench.models.kernels import functions, library

# Past this, torch's matrix products are faster than the kernel's.
_WIDEST_FOR_KERNEL = 256


class LSTM(nn.Module):
    causal = True

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, hidden_size, layers, batch_first=True)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        if self.lstm.hidden_size > _WIDEST_FOR_KERNEL or not library.usable(inputs):
            # Most processors have no half-precision LSTM, and torch then fails rather than widen.
            with torch.autocast("cpu", enabled=False):
                return self.lstm(inputs.type_as(self.lstm.all_weights[0][0]))[0]
        for from_input, from_output, *biases in self.lstm.all_weights:
            weight = torch.cat([from_input, from_output], dim=1)
            inputs = functions.lstm_layer(inputs, weight, biases[0] + biases[1])
        return inputs
