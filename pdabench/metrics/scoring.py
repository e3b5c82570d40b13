"""The metrics, overall and by slot, depth, length, position, distance and kind of corruption."""

import math
from collections.abc import Collection
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from pdabench.data.batching import Origin
from pdabench.data.examples import Batch
from pdabench.formal.corruption import KINDS
from pdabench.metrics.ratios import NON_FINITE_FROM, Evaluation, Ratio, Ratios, Sums
from pdabench.models.heads import HeadScores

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
_COUNTS = {"recognize": ("strings",), "symbol": ("entries", "closings")}
_EXCESS, _GIVEN_LENGTH = "excess_cross_entropy", "loss_given_length"
STRING_KINDS = ("accepted", *KINDS)

# Hewitt et al.'s share of the closing brackets' probability that the right one must have.
_CONFIDENT = 0.8
# Each is the sum of its own name, over the sum named here.
_DENOMINATORS = {
    "classification_accuracy": "strings",
    "lm_accuracy": "positions",
    "lm_forbidden_mass": "positions",
    "symbol_accuracy": "positions",
    "close_accuracy": "open_positions",
    "state_accuracy": "positions",
    "stack_accuracy": "slots",
    "stack_occupied": "occupied_slots",
    "stack_exact": "positions",
}
_RATIOS = {name: Ratio(name, bottom) for name, bottom in _DENOMINATORS.items()}
_RATIOS["perplexity"] = Ratio("symbol_loss", "positions", is_exponent=True)
_RATIOS[_GIVEN_LENGTH] = Ratio(_GIVEN_LENGTH, "symbols")
_LOSS_UNITS = {
    "recognize": "strings",
    "symbol": "positions",
    "state": "positions",
    "stack": "slots",
}
# The losses, each with the sum that counts its predictions.
_LOSSES = {f"{head}_loss": unit for head, unit in _LOSS_UNITS.items()} | {_GIVEN_LENGTH: "symbols"}
# As in `score`, no probability counts as less than 1e-30, so that a perplexity stays finite.
_WORST_LOSS = -math.log(1e-30)


def symbol_sums(
    scores: HeadScores, batch: Batch, closers: range, with_memory: bool = False
) -> Sums:
    """Return each position's sums. `closers` are the closing brackets' classes, in stack order."""
    assert scores.probabilities is not None and batch.facts is not None
    best, probabilities = scores.best[0], scores.probabilities[0]
    masks, mask_table, top, _ = batch.facts
    with torch.autocast(best.device.type, enabled=False):
        forbidden = (~mask_table).to(probabilities.dtype) @ probabilities
    sums = {
        "symbol_loss": scores.losses[0],
        "symbol_accuracy": best == batch.labels["symbol"].flatten(),
        "lm_accuracy": mask_table.flatten().index_select(0, masks * mask_table.shape[1] + best),
        "lm_forbidden_mass": forbidden.gather(0, masks[None])[0],
    }
    if batch.origin.surprisal_by_length is not None:
        # Where the length is known, the model chooses among the symbols alone and not the end.
        goes_on = batch.labels["symbol"].flatten() < len(probabilities) - 1
        of_symbols = probabilities[:-1].sum(0).clamp(min=torch.finfo(probabilities.dtype).tiny)
        sums |= {_GIVEN_LENGTH: (scores.losses[0] + of_symbols.log()) * goes_on, "symbols": goes_on}
    if closers:
        likeliest = probabilities[None, closers.start : closers.stop].max(1).indices[0]
        sums |= {"close_accuracy": likeliest + 1 == top, "open_positions": top > 0}
        if with_memory:
            sums["closings"] = _closings(
                probabilities[closers.start : closers.stop], batch, closers
            )
    return sums


def _closings(probabilities: Tensor, batch: Batch, closers: range) -> Tensor:
    """Return each closing bracket's distance from its opening, and if it was foreseen."""
    following = batch.labels["symbol"]
    is_accepted = batch.kinds[:, None] == 0
    opens = is_accepted & (following < closers.start)
    closes = is_accepted & ~opens & (following < closers.stop)
    levels = (opens.long() - closes.long()).cumsum(1) + closes
    # In the order of string, level and time, each bracket comes just before its match.
    strings, times = (opens | closes).nonzero().T
    order = (strings * following.shape[1] + levels[strings, times]).argsort(stable=True)
    opened, closed = (strings * following.shape[1] + times)[order].view(-1, 2).T
    opened, closed = (own[batch.scored.flatten()[closed] > 0] for own in (opened, closed))
    right = probabilities[following.flatten()[closed] - closers.start, closed]
    return torch.stack([closed - opened - 1, right > _CONFIDENT * probabilities[:, closed].sum(0)])


def stack_sums(best: Tensor, batch: Batch) -> Sums:
    """Return each position's sums for the stack. `slot_right` has a row for each slot."""
    assert batch.facts is not None
    targets = batch.flat_targets("stack")
    right = (best == targets).float()
    count = right.sum(0)
    return {
        "slot_right": right,
        "stack_accuracy": count,
        "slots": torch.full_like(count, len(targets)),
        "stack_exact": count == len(targets),
        "stack_occupied": (right * targets.bool()).sum(0),
        "occupied_slots": batch.facts.depths,
    }


def with_mistakes_at(unanswered: Tensor, sums: Sums) -> Sums:
    """Return the sums with the worst possible value wherever the model has no answer.

    No other loss exceeds that value, since a state grows huge before it overflows.
    """
    replaced = dict(sums)
    for name, values in sums.items():
        if name in _LOSSES:
            worst = _WORST_LOSS * sums.get(_LOSSES[name], torch.ones_like(values))
            replaced[name] = torch.where(unanswered, worst, values.minimum(worst))
        elif name in _DENOMINATORS or name == "slot_right":
            replaced[name] = values.masked_fill(unanswered, name == "lm_forbidden_mass")
    return replaced


def part_of(evaluation: Evaluation, head: str) -> Evaluation:
    """Return the scores and the breakdowns that belong to one head."""
    names = (*HEAD_METRICS[head], *_COUNTS.get(head, ("entries",)))
    part = Evaluation({name: value for name, value in evaluation.scores.items() if name in names})
    for grouping, table in evaluation.breakdown.items():
        if grouping.startswith("by_slot"):
            part.breakdown |= {grouping: table} if head == "stack" else {}
        elif own := {name: table[name] for name in names if name in table}:
            part.breakdown[grouping] = own
    return part


class OracleMetrics(Ratios):
    by_length: Tensor
    by_depth: Tensor
    by_position: Tensor
    by_distance: Tensor
    by_slot_and_depth: Tensor
    first_unanswered: Tensor

    def __init__(self, heads: Collection[str], origin: Origin, slots: int, **options: Any) -> None:
        self.heads, self._surprisal = heads, origin.surprisal
        self._surprisal_by_length, self._given_length = (
            origin.surprisal_by_length,
            origin.given_length,
        )
        absent = () if origin.spec.get("has_masks", True) else ("lm_accuracy", "lm_forbidden_mass")
        names = (name for head in HEAD_METRICS if head in heads for name in HEAD_METRICS[head])
        self._reported = [name for name in names if name not in absent]
        super().__init__(
            {name: _RATIOS[name] for name in (*self._reported, _GIVEN_LENGTH) if name in _RATIOS},
            {head: Ratio(f"{head}_loss", _LOSS_UNITS[head]) for head in heads},
            # Stored results call positions entries.
            {"entries": "positions", "strings": "strings"},
            {
                "by_length": range(origin.longest + 1),
                "by_depth": range(slots + 1),
                "by_kind": STRING_KINDS,
                **({"by_position": range(origin.longest + 1)} if origin.given_length else {}),
            },
            **options,
        )
        self.add_table("by_distance", 2, origin.longest + 1)
        self.add_table("by_slot_and_depth", slots, slots + 1)
        # Where padding is read, a string also has a position for its end token.
        self.add_table("first_unanswered", len(HEAD_METRICS), origin.longest + 2)

    def count_unanswered(self, head: str, batch: Batch, unanswered: Tensor) -> None:
        """Count each string at its first position with no answer, unless that is padding."""
        first = (~unanswered).sum(1)
        counts = batch.present * (first < batch.lengths)
        table = self.first_unanswered[list(HEAD_METRICS).index(head)]
        table.index_add_(0, first.clamp(max=len(table) - 1), counts.double())

    def update(self, batch: Batch, of_positions: Sums, of_strings: Sums) -> None:  # type: ignore[override]
        # Matrix products do the grouping, and half precision would round their counts.
        with torch.autocast(batch.scored.device.type, enabled=False):
            if of_positions:
                self._add_positions(batch, of_positions)
            if of_strings:
                sums = {name: value * batch.present for name, value in of_strings.items()}
                groups = {"by_length": batch.symbol_counts, "by_depth": batch.depths}
                super().update(sums | {"strings": batch.present}, by_kind=batch.kinds, **groups)

    def _add_positions(self, batch: Batch, sums: Sums) -> None:
        assert batch.facts is not None
        scored = batch.scored.flatten().float()
        if (closings := sums.get("closings")) is not None:
            counts = torch.stack([torch.ones_like(closings[1]), closings[1]])
            self.by_distance.index_add_(1, closings[0], counts.double())
        rows, values = self.stack({"positions": scored, **sums}, torch.float32)
        at_depth = scored.new_zeros(self.by_depth.shape[1], len(scored))
        at_depth.scatter_(0, batch.facts.depths[None], scored[None])
        self.by_depth.index_add_(0, rows, (values @ at_depth.T).double())
        if "slot_right" in sums:
            self.by_slot_and_depth += sums["slot_right"] @ at_depth.T
        values = values.mul_(scored).view(len(rows), *batch.tokens.shape)
        self.add("by_length", rows, batch.symbol_counts, values.sum(2).double())
        if self._given_length:
            at_each = values.sum(1)[:, : self.by_position.shape[1]].double()
            self.by_position[rows, : at_each.shape[1]] += at_each

    def compute(self) -> Evaluation:
        evaluation = Ratios.compute(self)
        scores = evaluation.scores
        if self._surprisal is not None and "symbol" in self.heads:
            scores[_EXCESS] = evaluation.losses["symbol"] - self._surprisal
        if self._surprisal_by_length is not None:
            # These are the unfiltered draws, which serve this one metric.
            losses = evaluation.breakdown.get("by_length", {}).get(_GIVEN_LENGTH, {})
            table = {n: ours - self._surprisal_by_length[int(n)] for n, ours in losses.items()}
            if self._given_length:
                symbols = self.by_length[self.names.index("symbols")].tolist()
                scores[_EXCESS] = fmean(table.values(), [symbols[int(n)] for n in table])
            breakdown = {"by_length": {_EXCESS: table}} | self._non_finite_from([_EXCESS])
            return Evaluation({_EXCESS: scores[_EXCESS]}, breakdown=breakdown)
        if by_distance := self._by_distance():
            evaluation.breakdown["by_distance"] = by_distance
            scores["closing_memory"] = fmean(by_distance["closing_memory"].values())
        if "stack" in self.heads:
            evaluation.breakdown |= self._by_slot()
        evaluation.scores = {name: scores[name] for name in self._reported if name in scores}
        evaluation.breakdown |= self._non_finite_from(evaluation.scores)
        return evaluation

    def _non_finite_from(self, metrics: Collection[str]) -> dict[str, dict[str, Any]]:
        tables: dict[str, dict[str, int]] = {}
        for names, counts in zip(
            HEAD_METRICS.values(), self.first_unanswered.tolist(), strict=True
        ):
            if strings := {str(position): round(n) for position, n in enumerate(counts) if n}:
                tables |= {name: strings for name in names if name in metrics}
        return {NON_FINITE_FROM: tables} if tables else {}

    def _by_distance(self) -> dict[str, dict[str, float]]:
        seen = {str(d): pair for d, pair in enumerate(self.by_distance.T.tolist()) if pair[0]}
        table = {
            "closing_memory": {d: confident / count for d, (count, confident) in seen.items()},
            "closings": {d: round(count) for d, (count, _) in seen.items()},
        }
        return table if seen else {}

    def _by_slot(self) -> dict[str, dict[str, Any]]:
        """Break the scores down by slot.

        Slot s, from 0 at the bottom, is filled at depths above s.
        """
        positions = self.by_depth[self.names.index("positions")].tolist()
        accuracy, occupied, grid = {}, {}, {}
        for slot, right in enumerate(self.by_slot_and_depth.tolist()):
            accuracy[str(slot)] = sum(right) / sum(positions)
            if held := sum(positions[slot + 1 :]):
                occupied[str(slot)] = sum(right[slot + 1 :]) / held
            grid[str(slot)] = {
                str(d): right[d] / count for d, count in enumerate(positions) if count
            }
        return {
            "by_slot": {"stack_accuracy": accuracy, "stack_occupied": occupied},
            "by_slot_and_depth": grid,
        }
