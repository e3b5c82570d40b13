import torch
from torch import nn


class RunningMean(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.map = nn.Linear(d_model, d_model)

    def forward(self, x):
        return self.map(x).cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None]
