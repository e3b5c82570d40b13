"""Layers that are finite on short strings, and give NaN or infinity on long ones."""

import torch
from torch import nn

FIRST = 20
"""The position at which they begin to."""


class Finite(nn.Module):
    causal = True

    def __init__(self, input_size, hidden_size, layers):
        super().__init__()
        self.rnn = nn.GRU(input_size, hidden_size, batch_first=True)

    def forward(self, inputs, lengths):
        positions = torch.arange(inputs.shape[1], device=inputs.device)[:, None]
        return self.spoiled(self.rnn(inputs)[0], positions)

    def spoiled(self, outputs, positions):
        return outputs


class Overflows(Finite):
    def spoiled(self, outputs, positions):
        return outputs.masked_fill(positions >= FIRST, torch.nan)


class InfiniteOnce(Finite):
    """One unit at one position, which a head's sigmoids would make finite again."""

    def spoiled(self, outputs, positions):
        is_first_unit = torch.arange(outputs.shape[2], device=outputs.device) == 0
        return outputs.masked_fill((positions == FIRST) & is_first_unit, torch.inf)


class SpoilsEarlier(Overflows):
    """As in attention, a causal mask multiplies the NaN by 0, and so spreads it backwards."""

    def spoiled(self, outputs, positions):
        return (positions == positions.T).float() @ super().spoiled(outputs, positions)


class Explodes(Finite):
    """It is huge for some positions before it overflows."""

    def spoiled(self, outputs, positions):
        return outputs * 1e6 ** (positions - FIRST).clamp(min=0)
