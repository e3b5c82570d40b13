"""What a swap is tried on: pairs of strings, and what the model should then predict."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

STATE = -1
"""In place of a slot's number, where it is the state that is swapped."""


@dataclass(frozen=True)
class Trials:
    """Each tensor starts with (trials, time). The model reads the base, with the source's slot."""

    base: Tensor
    source: Tensor
    real: Tensor
    expected: Tensor
    """The base up to the swap, and then what may follow if the swap works."""
    after_whole: Tensor
    """Likewise, if the whole vector is swapped."""
    unswapped: Tensor
    """A string of the language, on which the model's own accuracy is scored."""
    window: Tensor
    """The positions from where the slot came to differ up to the moment of the swap."""
    slots: Tensor
    groups: Tensor
    """Positions of one group share their subspaces."""
    wanted: Tensor
    """For each class, whether the model must say yes to it."""
    unwanted: Tensor
    """Whether it must say no. A class may be neither."""
    differs: Tensor
    """The later positions at which the swap changes what is wanted."""
    others: Tensor
    """The other later positions that are scored."""

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Join trials that have the same number of positions."""
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.base)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(tensor[rows] for tensor in vars(self).values()))

    def batches(self, size: int) -> list[Self]:
        """Return batches of strings of like length, each cut to its longest."""
        lengths = self.real.sum(1)
        return [
            type(self)(*(tensor[rows, : lengths[rows].max()] for tensor in vars(self).values()))
            for rows in lengths.argsort(stable=True).split(size)
        ]

    def patched(self, carries_state: bool) -> Tensor:
        """Mark where to patch: at one moment if the model `carries_state`, or else throughout."""
        return self.window & ~self.window.roll(-1, 1) if carries_state else self.window
