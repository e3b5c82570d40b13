"""How the symbol, state and stack losses add up: the paper's equations 5 and 6."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from pdabench.config.sections import ModelConfig

LOG_SIGMA_BOUND = 3.0
_PUBLISHED_OFFSET = 0.1


class LossWeights(nn.Module):
    """`learned` holds log σ, or with the published scale a number whose size is σ - 0.1."""

    def __init__(self, names: Iterable[str], config: ModelConfig) -> None:
        super().__init__()
        self._published = config.loss_scale == "published"
        start = 1.0 if self._published else 0.0
        uncertain = names if config.loss_weighting == "uncertainty" else ()
        self.learned = nn.ParameterDict(
            {name: nn.Parameter(torch.tensor(start)) for name in uncertain}
        )

    def sigma(self, name: str) -> Tensor:
        value: Tensor = self.learned[name]
        return value.abs() + _PUBLISHED_OFFSET if self._published else value.exp()

    def forward(self, losses: Mapping[str, Tensor], weighted: Iterable[str]) -> Tensor:
        terms = dict(losses)
        for name in weighted:
            if name in self.learned:
                sigma = self.sigma(name)
                terms[name] = losses[name] / (2 * sigma**2) + sigma.log()
            elif self._published:
                terms[name] = losses[name] / (2 * (1 + _PUBLISHED_OFFSET) ** 2)
        first, *others = terms.values()
        return sum(others, first)

    @torch.no_grad()
    def keep_in_bounds(self) -> None:
        """Clamp each σ. A loss that reaches 0 would drive it to 0, and its weight to infinity."""
        if not self._published:
            for value in self.learned.values():
                value.clamp_(-LOG_SIGMA_BOUND, LOG_SIGMA_BOUND)
