"""From images, (batch, *sides, channels), to logits: (batch, classes), and any mask's sides."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pdabench.beyond_rnn.grid.mdrnn import MDRNN
from pdabench.config.schema import Config

_POOLED_SIDE = 3


class Scanner(nn.Module):
    """An image's logits are the mean of its points'."""

    def __init__(self, config: Config, channels: int, classes: int, width: int) -> None:
        super().__init__()
        own = config.grid
        self._patch, self._segments = own.patch, own.goal == "segment"
        pixels = own.patch**own.dimensions
        self.layers, features = nn.Sequential(), channels * pixels
        for _ in range(config.model.layers):
            layer = MDRNN(
                own.dimensions, features, width, own.cell == "lstm", own.directions == "all"
            )
            self.layers.append(layer)
            features = layer.outputs
        self.output = nn.Linear(features, classes * (pixels if self._segments else 1))

    def forward(self, images: Tensor) -> Tensor:
        sides, patch = images.shape[1:-1], self._patch
        patches = pad(images, [0, 0, *(n for side in reversed(sides) for n in (0, -side % patch))])
        for axis in range(1, len(sides) + 1):
            patches = patches.unfold(axis, patch, patch)
        hidden = self.layers(patches.flatten(len(sides) + 1))
        if not self._segments:
            return self.output(hidden.flatten(1, -2).mean(1))
        logits = self.output(hidden)
        for axis, side in enumerate(sides, start=1):
            logits = logits.unflatten(-1, (patch, -1)).movedim(-2, axis + 1).flatten(axis, axis + 1)
            logits = logits.narrow(axis, 0, side)
        return logits.movedim(-1, 1)


class AveragePool(nn.Module):
    """Adaptive average pooling. Torch's own has no deterministic gradient on CUDA."""

    def forward(self, images: Tensor) -> Tensor:
        if not torch.are_deterministic_algorithms_enabled():
            pool = getattr(nn.functional, f"adaptive_avg_pool{images.ndim - 2}d")
            return pool(images, _POOLED_SIDE)
        for axis, side in enumerate(images.shape[2:], start=2):
            starts = [part * side // _POOLED_SIDE for part in range(_POOLED_SIDE)]
            ends = [-(-(part + 1) * side // _POOLED_SIDE) for part in range(_POOLED_SIDE)]
            parts = (images.narrow(axis, a, b - a) for a, b in zip(starts, ends, strict=True))
            images = torch.stack([part.mean(axis) for part in parts], axis)
        return images


class CNN(nn.Module):
    """Three convolutions of size 3: pooled to classify, or dilated to segment."""

    def __init__(self, config: Config, channels: int, classes: int, width: int) -> None:
        super().__init__()
        n, segments = config.grid.dimensions, config.grid.goal == "segment"
        convolution, pool = (getattr(nn, f"{name}{n}d") for name in ("Conv", "MaxPool"))
        layers: list[nn.Module] = []
        for number, features in enumerate((channels, width, width)):
            spread = 2**number if segments else 1
            layers += [convolution(features, width, 3, padding=spread, dilation=spread), nn.ReLU()]
            layers += [pool(2, ceil_mode=True)] if number < 2 and not segments else []
        if segments:
            layers.append(convolution(width, classes, 1))
        else:
            layers += [
                AveragePool(),
                nn.Flatten(),
                nn.Linear(width * _POOLED_SIDE**n, classes),
            ]
        self.layers = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(torch.movedim(images, -1, 1))
