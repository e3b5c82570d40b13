"""Metrics that are ratios of sums over items, overall and by length."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from pdabench.tasks.items.batches import ItemBatch

ITEMS, SCORED, LOSS = "items", "scored", "loss"
Sums = dict[str, Tensor]
"""What each item adds to each sum. `items` and `scored` need not be given."""


class Ratio(NamedTuple):
    top: str
    bottom: str
    scale: float = 1
    is_exponent: bool = False

    def of(self, sums: Mapping[str, float]) -> float:
        value = self.scale * sums[self.top] / sums[self.bottom]
        return value if not self.is_exponent else math.inf if value > 700 else math.exp(value)


IN_BITS = 1 / math.log(2)


class RatioMetrics(Metric):
    """Sums in float64, and divides only in `compute`. A ratio with no top given is absent."""

    full_state_update = False
    totals: Tensor
    given: Tensor

    def __init__(
        self, ratios: Mapping[str, Mapping[str, Ratio]], longest: int, **options: Any
    ) -> None:
        super().__init__(**options)
        self.ratios, self.heads = ratios, list(ratios)
        used = (name for own in ratios.values() for ratio in own.values() for name in ratio[:2])
        self._names = list(dict.fromkeys([ITEMS, SCORED, LOSS, *used]))
        shape = (len(ratios), len(self._names))
        self.add_state("totals", torch.zeros(*shape, longest + 1).double(), dist_reduce_fx="sum")
        self.add_state("given", torch.zeros(shape).double(), dist_reduce_fx="sum")

    def update(self, batch: ItemBatch, head: str, sums: Sums) -> None:
        if not batch.present:
            return
        lengths, number = batch.column("length"), self.heads.index(head)
        sums = {ITEMS: torch.ones_like(lengths), SCORED: batch.column("scored"), **sums}
        for row, name in enumerate(self._names):
            if name in sums:
                self.totals[number, row].index_add_(0, lengths, sums[name].to(self.totals))
                self.given[number, row] = 1

    def compute(self) -> dict[str, Any]:
        scores, losses, by_length = dict[str, float](), {}, dict[str, dict[str, float]]()
        for head, totals, given in zip(self.heads, self.totals, self.given.tolist(), strict=True):
            overall = self._named(totals.sum(1).tolist(), given)
            scores |= self._scores(head, overall)
            if LOSS in overall:
                losses[head] = overall[LOSS] / overall[SCORED]
            for length, column in enumerate(totals.T.tolist() if totals.shape[1] > 1 else ()):
                if (sums := self._named(column, given)).get(ITEMS):
                    row = self._scores(head, sums) | {"entries": round(sums[SCORED])}
                    for name, value in row.items():
                        by_length.setdefault(name, {})[str(length)] = value
        breakdown = {"by_length": by_length} if by_length else {}
        return {"scores": scores, "losses": losses, "breakdown": breakdown}

    def _named(self, values: Sequence[float], given: Sequence[float]) -> dict[str, float]:
        return {
            n: value for n, value, known in zip(self._names, values, given, strict=True) if known
        }

    def _scores(self, head: str, sums: Mapping[str, float]) -> dict[str, float]:
        ratios = self.ratios[head].items()
        return {name: r.of(sums) for name, r in ratios if r.top in sums and sums.get(r.bottom)}
