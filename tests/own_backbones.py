"""Backbones as users write them: two sound ones, and one for each fault."""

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


class Stock(nn.Module):
    """It takes only some widths, has a frozen part, and a gate that starts at 0."""

    causal = False

    def __init__(self, input_size, hidden_size, layers):
        super().__init__()
        self.widen = nn.Linear(input_size, hidden_size)
        self.fixed = nn.Linear(hidden_size, hidden_size).requires_grad_(False)
        self.gate = nn.Parameter(torch.zeros(()))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(hidden_size, 4, 8, batch_first=True) for _ in range(layers)
        )

    def forward(self, inputs, lengths):
        hidden = self.fixed(self.widen(inputs))
        padding = torch.arange(inputs.shape[1]) >= lengths[:, None]
        for layer in self.layers:
            hidden = hidden + self.gate * layer(hidden, src_key_padding_mask=padding)
        return hidden


class Plain(nn.Module):
    causal = True

    def __init__(self, input_size, hidden_size, layers):
        super().__init__()
        self.linear = nn.Linear(input_size, hidden_size)
        self.add_parts(hidden_size)

    def add_parts(self, width):
        pass

    def forward(self, inputs, lengths):
        return self.finish(self.linear(inputs), lengths)

    def finish(self, hidden, lengths):
        return hidden


class InAList(Plain):
    def add_parts(self, width):
        self.more = [nn.Linear(width, width)]

    def finish(self, hidden, lengths):
        return self.more[0](hidden)


class MadeInForward(Plain):
    def finish(self, hidden, lengths):
        return nn.Linear(hidden.shape[2], hidden.shape[2])(hidden)


class Unused(Plain):
    def add_parts(self, width):
        self.spare = nn.Linear(width, width)


class Detached(Plain):
    def finish(self, hidden, lengths):
        return hidden.detach()


class Peeks(Plain):
    def finish(self, hidden, lengths):
        return hidden + 0.001 * hidden.roll(-1, 1)


class PeeksBehindAGate(Plain):
    def add_parts(self, width):
        self.gate = nn.Parameter(torch.zeros(()))

    def finish(self, hidden, lengths):
        return hidden + self.gate * hidden.roll(-1, 1)


class KnowsTheLength(Plain):
    def finish(self, hidden, lengths):
        return hidden / lengths[:, None, None]


class BatchNormed(Plain):
    def add_parts(self, width):
        self.norm = nn.BatchNorm1d(width)

    def finish(self, hidden, lengths):
        return self.norm(hidden.tanh().mT).mT


class ReadsPadding(Plain):
    causal = False

    def finish(self, hidden, lengths):
        return hidden + hidden.mean(1, keepdim=True)


class CountsPadding(Plain):
    def finish(self, hidden, lengths):
        return hidden / hidden.shape[1]


class MixesStrings(Plain):
    """As a torch LSTM does without batch_first."""

    def finish(self, hidden, lengths):
        return hidden.cumsum(0)


class TimeFirst(Plain):
    def finish(self, hidden, lengths):
        return hidden.transpose(0, 1)


class ReturnsAPair(Plain):
    def finish(self, hidden, lengths):
        return hidden, None


class Crashes(Plain):
    def finish(self, hidden, lengths):
        return hidden @ torch.ones(999)


class Undeclared(Plain):
    causal = None
