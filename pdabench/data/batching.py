"""Which strings share a batch, and which device takes which."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pdabench.data.examples import Batch, Examples
from pdabench.formal.strings import Array

# Evaluation keeps no gradients, so its batches can be larger than those of training.
_EVALUATION_BATCH_FACTOR = 4
# In strings × width². Below this, the overhead of a batch costs more than its padding would.
_WORK_OF_A_CALL = 1_000_000
_FEWEST_STRINGS = 16
_CPU = torch.device("cpu")


@dataclass(frozen=True, kw_only=True)
class BatchPlan(ABC):
    """Strings of like length go together, so that next to no padding is computed."""

    sizes: Array
    """For each string, the positions that a model computes."""
    tokens: Array
    """For each string, those of them that are not padding."""
    scored: int
    """The entries that a loss adds up over all strings."""
    batch_size: int
    rank: int = 0
    world_size: int = 1
    by_length: bool = True
    width: int = 1

    @property
    def strings(self) -> int:
        return len(self.sizes)

    def __len__(self) -> int:
        return -(-self.strings // self.batch_size)

    def per_batch(self) -> tuple[float, float]:
        """The scored entries and the strings that one device has in an average batch.

        Losses are divided by these constants. Dividing by a batch's own count would weight the
        tokens of short strings up, and would differ from device to device.
        """
        shares = len(self) * self.world_size
        return self.scored / shares, self.strings / shares

    def plan_epoch(self, rng: np.random.Generator) -> list[Array]:
        """The global batches, which do not depend on the number of devices."""
        rows = rng.permutation(self.strings)
        if self.by_length:
            rows = rows[np.argsort(self.sizes[rows], kind="stable")]
        # The short batch falls anywhere, or else it would always hold the longest strings.
        sizes = np.full(len(self), self.batch_size)
        sizes[rng.integers(len(self))] -= sizes.sum() - self.strings
        batches = np.split(rows, sizes.cumsum()[:-1])
        return [batches[index] for index in rng.permutation(len(batches))]

    def real_tokens(self, plan: list[Array]) -> int:
        return sum(int(self.tokens[rows].sum()) for rows in plan)

    def training(self, plan: list[Array], device: torch.device = _CPU) -> Iterator[Any]:
        """This device's share of each global batch."""
        return self._cut([rows[self.rank :: self.world_size] for rows in plan], device)

    def plan_evaluation(self) -> list[Array]:
        """This device's whole batches. No string is repeated to even the devices out."""
        rows = np.argsort(self.sizes, kind="stable")
        most = self.batch_size * _EVALUATION_BATCH_FACTOR
        enough = min(most, max(_FEWEST_STRINGS, _WORK_OF_A_CALL // self.width**2))
        sizes, ends = self.sizes[rows], [0]
        while (start := ends[-1]) < len(rows):
            # Take enough strings to be worth a call, and the others that need no more padding.
            longest = sizes[min(start + enough, len(rows)) - 1]
            ends.append(min(start + most, int(np.searchsorted(sizes, longest, side="right"))))
        batches = np.split(rows, ends[1:-1])
        return batches[self.rank :: self.world_size] or [rows[:0]]

    def evaluation(self, device: torch.device = _CPU) -> Iterator[Any]:
        return self._cut(self.plan_evaluation(), device)

    @abstractmethod
    def _cut(self, plan: list[Array], device: torch.device) -> Iterator[Any]:
        """A device with no strings still has to join the others: it runs one, with no weight."""


@dataclass(frozen=True, kw_only=True)
class Batches(BatchPlan):
    """Of labelled strings."""

    examples: Examples
    with_labels: bool

    def _cut(self, plan: list[Array], device: torch.device) -> Iterator[Batch]:
        self.examples.to(device)
        filled = [rows if len(rows) else np.zeros(1, np.int64) for rows in plan]
        on_device = torch.from_numpy(np.concatenate(filled)).to(device)
        pieces = on_device.split([len(rows) for rows in filled])
        for wanted, rows, piece in zip(plan, filled, pieces, strict=True):
            time = int(self.sizes[rows].max())
            yield self.examples.batch(piece, time, self.with_labels, present=len(wanted) > 0)
