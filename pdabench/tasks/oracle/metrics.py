"""The metrics, overall and by slot, depth, length and kind of corruption."""

import math
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from pdabench.data.examples import DEPTH, MASK, NEXT, SLOTS, TOP, Batch
from pdabench.formal.corruption import KINDS
from pdabench.models.heads import Scores

# Each metric is a ratio of two sums: its own, and the one named here.
DENOMINATORS = {
    "classification_accuracy": "strings",
    "recognize_loss": "strings",
    "lm_accuracy": "entries",
    "lm_forbidden_mass": "entries",
    "symbol_accuracy": "entries",
    "close_accuracy": "open_entries",
    "symbol_loss": "entries",
    "state_accuracy": "entries",
    "state_loss": "entries",
    "stack_accuracy": "slots",
    "stack_occupied": "occupied_slots",
    "stack_exact": "entries",
    "stack_loss": "slots",
}
HEAD_METRICS = {
    "recognize": ("classification_accuracy",),
    "symbol": (
        "lm_accuracy",
        "lm_forbidden_mass",
        "close_accuracy",
        "closing_memory",
        "symbol_accuracy",
        "perplexity",
        "excess_cross_entropy",
    ),
    "state": ("state_accuracy",),
    "stack": ("stack_accuracy", "stack_occupied", "stack_exact"),
}
STRING_KINDS = ("accepted", *KINDS)

# Hewitt et al.'s share of the closing brackets' probability that the right one must have.
_CONFIDENT = 0.8
_SUMS = tuple(dict.fromkeys([*DENOMINATORS, *DENOMINATORS.values()]))

Sums = dict[str, Tensor]
"""What each entry, or each string, adds to each sum. `slot_right` has a row for each slot,
and `closings` a column for each closing bracket."""


def symbol_sums(
    scores: Scores, batch: Batch, mask_table: Tensor, closers: range, with_memory: bool = False
) -> Sums:
    """`closers` are the codes of the closing brackets, in the order of the stack symbols."""
    assert scores.probabilities is not None
    best, probabilities, masks = scores.best[0], scores.probabilities[0], batch.entries[MASK]
    with torch.autocast(best.device.type, enabled=False):
        forbidden = (~mask_table).to(probabilities.dtype) @ probabilities
    sums = {
        "symbol_loss": scores.losses[0],
        "symbol_accuracy": best == batch.entries[NEXT],
        "lm_accuracy": mask_table.flatten().index_select(0, masks * mask_table.shape[1] + best),
        "lm_forbidden_mass": forbidden.gather(0, masks[None])[0],
    }
    if closers:
        top = batch.entries[TOP]
        likeliest = probabilities[None, closers.start : closers.stop].max(1).indices[0]
        sums |= {"close_accuracy": likeliest + 1 == top, "open_entries": top > 0}
        if with_memory:
            sums["closings"] = _closings(
                probabilities[closers.start : closers.stop], batch, closers
            )
    return sums


def _closings(probabilities: Tensor, batch: Batch, closers: range) -> Tensor:
    """For each closing bracket: the symbols since it opened, and whether it was foreseen."""
    following = batch.entries[NEXT].view(batch.inputs.shape)
    scored = batch.scored.view(following.shape) > 0
    opens = scored & (following < closers.start)
    closes = scored & ~opens & (following < closers.stop)
    levels = (opens.long() - closes.long()).cumsum(1) + closes
    # In the order of string, level and time, each bracket comes just before its partner.
    strings, times = (opens | closes).nonzero().T
    order = (strings * following.shape[1] + levels[strings, times]).argsort(stable=True)
    opened, closed = (strings * following.shape[1] + times)[order].view(-1, 2).T
    right = probabilities[following.flatten()[closed] - closers.start, closed]
    return torch.stack([closed - opened - 1, right > _CONFIDENT * probabilities[:, closed].sum(0)])


def stack_sums(best: Tensor, batch: Batch) -> Sums:
    targets = batch.entries[SLOTS:]
    right = (best == targets).float()
    count = right.sum(0)
    return {
        "slot_right": right,
        "stack_accuracy": count,
        "slots": torch.full_like(count, len(targets)),
        "stack_exact": count == len(targets),
        "stack_occupied": (right * targets.bool()).sum(0),
        "occupied_slots": batch.entries[DEPTH],
    }


class OracleMetrics(Metric):
    """Sums in float64, where counts stay exact up to 2⁵³, and divides only in `compute`."""

    full_state_update = False
    by_depth: Tensor
    by_length: Tensor
    by_kind: Tensor
    by_distance: Tensor
    by_slot_and_depth: Tensor

    def __init__(self, heads: Collection[str], slots: int, longest: int, **options: Any) -> None:
        super().__init__(**options)
        self.heads = heads
        shapes = {
            "by_depth": (len(_SUMS), slots + 1),
            "by_length": (len(_SUMS), longest + 1),
            "by_kind": (len(_SUMS), len(STRING_KINDS)),
            "by_distance": (2, longest + 1),
            "by_slot_and_depth": (slots, slots + 1),
        }
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")
        self._rows: dict[tuple[str, ...], Tensor] = {}

    def update(self, batch: Batch, of_entries: Sums, of_strings: Sums) -> None:
        # Matrix products do the grouping, and half precision would round their counts.
        with torch.autocast(batch.scored.device.type, enabled=False):
            if of_entries:
                self._add_entries(batch, dict(of_entries))
            if of_strings:
                rows, values = self._stack({"strings": batch.present, **of_strings})
                values = (values * batch.present).double()
                self._add(self.by_depth, rows, batch.depths, values)
                self._add(self.by_length, rows, batch.lengths, values)
                self._add(self.by_kind, rows, batch.kinds, values)

    def _add_entries(self, batch: Batch, sums: Sums) -> None:
        slot_right, scored = sums.pop("slot_right", None), batch.scored.float()
        if (closings := sums.pop("closings", None)) is not None:
            counts = torch.stack([torch.ones_like(closings[1]), closings[1]])
            self.by_distance.index_add_(1, closings[0], counts.double())
        rows, values = self._stack({"entries": scored, **sums})
        at_depth = scored.new_zeros(self.by_depth.shape[1], len(scored))
        at_depth.scatter_(0, batch.entries[None, DEPTH], scored[None])
        self.by_depth.index_add_(0, rows, (values @ at_depth.T).double())
        if slot_right is not None:
            self.by_slot_and_depth += slot_right @ at_depth.T
        of_strings = values.mul_(scored).view(len(rows), *batch.inputs.shape).sum(2)
        self._add(self.by_length, rows, batch.lengths, of_strings.double())

    def _stack(self, sums: Sums) -> tuple[Tensor, Tensor]:
        first = next(iter(sums.values()))
        if (names := tuple(sums)) not in self._rows:
            self._rows[names] = torch.tensor(list(map(_SUMS.index, names)), device=first.device)
        values = first.new_empty(len(sums), len(first), dtype=torch.float32)
        for row, value in zip(values, sums.values(), strict=True):
            row.copy_(value)
        return self._rows[names], values

    @staticmethod
    def _add(state: Tensor, rows: Tensor, groups: Tensor, values: Tensor) -> None:
        state.index_add_(
            0, rows, state.new_zeros(len(rows), state.shape[1]).index_add_(1, groups, values)
        )

    def compute(self) -> dict[str, Any]:
        """`scores` and `losses` overall, and `breakdown[grouping][metric][group]`."""
        overall = dict(zip(_SUMS, self.by_length.sum(1).tolist(), strict=True))
        ratios = self._ratios(overall)
        by_distance = self._by_distance()
        if by_distance:
            ratios["closing_memory"] = fmean(by_distance["closing_memory"].values())
        breakdown = {
            "by_distance": by_distance,
            "by_depth": self._grouped(self.by_depth, range(self.by_depth.shape[1])),
            "by_length": self._grouped(self.by_length, range(self.by_length.shape[1])),
            "by_kind": self._grouped(self.by_kind, STRING_KINDS),
            **(self._by_slot() if "stack" in self.heads else {}),
        }
        return {
            "scores": self._scores(ratios),
            "losses": {
                head: ratios[f"{head}_loss"] for head in self.heads if f"{head}_loss" in ratios
            },
            "breakdown": {name: table for name, table in breakdown.items() if table},
        }

    @staticmethod
    def _ratios(sums: Mapping[str, float]) -> dict[str, float]:
        ratios = {name: sums[name] / sums[of] for name, of in DENOMINATORS.items() if sums[of]}
        if (loss := ratios.get("symbol_loss")) is not None:
            ratios["perplexity"] = math.inf if loss > 700 else math.exp(loss)
        return ratios

    def _scores(self, ratios: Mapping[str, float]) -> dict[str, float]:
        wanted = (
            name for head in HEAD_METRICS if head in self.heads for name in HEAD_METRICS[head]
        )
        return {name: ratios[name] for name in wanted if name in ratios}

    def _grouped(self, state: Tensor, groups: Collection[object]) -> dict[str, dict[str, float]]:
        table: dict[str, dict[str, float]] = {}
        for group, column in zip(groups, state.T.tolist(), strict=True):
            sums = dict(zip(_SUMS, column, strict=True))
            counts = {name: round(sums[name]) for name in ("entries", "strings") if sums[name]}
            for name, value in (self._scores(self._ratios(sums)) | counts).items():
                table.setdefault(name, {})[str(group)] = value
        return table

    def _by_distance(self) -> dict[str, dict[str, float]]:
        seen = {str(d): pair for d, pair in enumerate(self.by_distance.T.tolist()) if pair[0]}
        table = {
            "closing_memory": {d: confident / count for d, (count, confident) in seen.items()},
            "closings": {d: round(count) for d, (count, _) in seen.items()},
        }
        return table if seen else {}

    def _by_slot(self) -> dict[str, dict[str, Any]]:
        """Slot s, counted from 0 at the bottom, holds a symbol at depths above s."""
        entries = self.by_depth[_SUMS.index("entries")].tolist()
        accuracy, occupied, grid = {}, {}, {}
        for slot, right in enumerate(self.by_slot_and_depth.tolist()):
            accuracy[str(slot)] = sum(right) / sum(entries)
            if held := sum(entries[slot + 1 :]):
                occupied[str(slot)] = sum(right[slot + 1 :]) / held
            grid[str(slot)] = {str(d): right[d] / count for d, count in enumerate(entries) if count}
        return {
            "by_slot": {"stack_accuracy": accuracy, "stack_occupied": occupied},
            "by_slot_and_depth": grid,
        }


class ExcessMetrics(OracleMetrics):
    """`surprisal` is what the true distribution pays for an entry of the same strings, in nats."""

    def __init__(self, slots: int, longest: int, surprisal: float, **options: Any) -> None:
        super().__init__(["symbol"], slots, longest, **options)
        self._surprisal = surprisal

    def compute(self) -> dict[str, Any]:
        excess = super().compute()["losses"]["symbol"] - self._surprisal
        return {"scores": {"excess_cross_entropy": excess}, "losses": {}, "breakdown": {}}
