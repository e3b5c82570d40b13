"""A user's backbone."""

import torch
from torch import nn


class Stepper(nn.Module):
    causal = True

    def __init__(self, input_size, hidden_size, layers, scale=1.0):
        super().__init__()
        self.cell, self.scale = nn.GRUCell(input_size, hidden_size), scale

    def step(self, inputs, state):
        state = self.cell(inputs, state)
        return self.scale * state, state

    def forward(self, inputs, lengths):
        state, outputs = None, []
        for now in inputs.unbind(1):
            output, state = self.step(now, state)
            outputs.append(output)
        return torch.stack(outputs, 1)
