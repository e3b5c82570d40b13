"""Layers with state that a checkpoint may lose, or with weights that are not drawn by torch."""
import random

import numpy as np
import torch
from torch import nn


def mean_so_far(x):
    return x.cumsum(1) / torch.arange(1, x.shape[1] + 1, device=x.device, dtype=x.dtype)[:, None]


class Plain(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.map = nn.Linear(d_model, d_model)

    def forward(self, x):
        return mean_so_far(self.map(x))


class CachedWaves(Plain):
    """Makes its table again whenever the length changes."""

    table = None

    def forward(self, x):
        if self.table is None or len(self.table) != x.shape[1]:
            self.table = torch.arange(x.shape[1], device=x.device)[:, None].cos().to(x.dtype)
        return mean_so_far(self.map(x) * self.table)


class GrowingBuffer(Plain):
    """Keeps its table in a buffer, and lengthens it when it must."""

    def __init__(self, d_model):
        super().__init__(d_model)
        self.register_buffer("table", torch.ones(1, 1))

    def forward(self, x):
        if len(self.table) < x.shape[1]:
            self.table = torch.arange(x.shape[1], device=x.device)[:, None].cos().to(x.dtype)
        return mean_so_far(self.map(x) * self.table[: x.shape[1]])


class Reservoir(Plain):
    """A fixed random matrix that is no buffer."""

    def __init__(self, d_model):
        super().__init__(d_model)
        self.fixed = self.draw(d_model) / d_model**0.5

    def draw(self, n):
        return torch.randn(n, n)

    def forward(self, x):
        state, states = torch.zeros_like(x[:, 0]), []
        for now in self.map(x).unbind(1):
            state = torch.tanh(3 * (now + state) @ self.fixed.to(x))
            states.append(state)
        return torch.stack(states, 1)


class NumpyReservoir(Reservoir):
    def draw(self, n):
        return torch.tensor(np.random.randn(n, n), dtype=torch.float32)


class NumpyInit(Plain):
    def __init__(self, d_model):
        super().__init__(d_model)
        self.map.weight.data = torch.tensor(np.random.randn(d_model, d_model) / 4).float()
        self.map.bias.data.fill_(random.random())


class GrowsLate(GrowingBuffer):
    def __init__(self, d_model):
        super().__init__(d_model)
        self.table = torch.arange(16)[:, None].cos()


class TransientBuffer(Reservoir):
    def __init__(self, d_model):
        Plain.__init__(self, d_model)
        self.register_buffer("fixed", self.draw(d_model), persistent=False)


class SavedReservoir(NumpyReservoir):
    def __init__(self, d_model):
        Plain.__init__(self, d_model)
        self.register_buffer("fixed", self.draw(d_model) / d_model)


class LearnsAnAttribute(Plain):
    """Keeps the size of its weights as of the last training step."""

    size = 1.0

    def forward(self, x):
        if self.training:
            self.size = self.map.weight.norm().item()
        return super().forward(x) / self.size


class Unseeded(Plain):
    def __init__(self, d_model):
        super().__init__(d_model)
        self.map.bias.data.fill_(np.random.default_rng().random())


class NumpyDropout(Plain):
    def forward(self, x):
        return super().forward(x) * (np.random.rand() + random.random() if self.training else 1)


class WarmsUp(Plain):
    """Opens a gate after some steps, which it counts in a plain attribute."""

    steps = 0

    def forward(self, x):
        self.steps += self.training and len(x) > 4
        return super().forward(x) * (1 if self.steps > 3 else 0.1)


class CachesForEvaluation(Plain):
    weight = None

    def train(self, mode=True):
        self.weight = None if mode else self.weight
        return super().train(mode)

    def forward(self, x):
        if self.training or self.weight is None:
            weight = self.map.weight.tanh()
            self.weight = None if self.training else weight.detach()
        else:
            weight = self.weight
        return mean_so_far(x @ weight + self.map.bias)
