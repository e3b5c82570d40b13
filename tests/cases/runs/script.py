import json
import sys

import pdabench
from torch import nn

leak = 0.9


class Leaky(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.map = nn.Linear(d_model, d_model)

    def forward(self, x):
        return (leak * self.map(x).cumsum(1)).tanh()


print(pdabench.fit(json.loads(sys.argv[1]), {"model.backbone": pdabench.mixer(Leaky)}).path.name)
