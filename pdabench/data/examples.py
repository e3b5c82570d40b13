"""A split's tokens and labels as one table, from which batches are gathered on the device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pdabench.data.batching import BatchPlan, Origin
from pdabench.data.spec import LanguageSpec
from pdabench.data.splits import Split
from pdabench.formal.language import Language
from pdabench.formal.strings import NO_SYMBOL, Array, Strings, Trace
from pdabench.util.grouping import grouped_by

IGNORED = -100
"""The target value that torch's losses and `pdabench.metrics` ignore."""

TOKEN, NEXT, MASK, TOP, DEPTH, STATE, SLOTS = range(7)
"""The table's columns. TOP is the stack's top; the slots run from SLOTS on."""
ANSWER = STATE
"""A task has no states, so this column holds 1 + its answer, or 0 where none is asked for."""

# Batches are prepared ahead, about this many positions at a time. Those of one width are then
# gathered together, and no training step in between empties the processor's cache.
_POSITIONS_AT_ONCE = 50_000


class PositionFacts(NamedTuple):
    """Per-position data for the metrics. All but `mask_table` are (strings × positions)."""

    masks: Tensor
    """Indices into `mask_table`, (masks, classes), which marks the valid next symbols."""
    mask_table: Tensor
    tops: Tensor
    depths: Tensor


class Batch(NamedTuple):
    """Padded strings with their labels, as `OracleModule` takes them."""

    tokens: Tensor
    """(strings, positions): the start token, the symbols, and padding."""
    lengths: Tensor
    """(strings): the number of positions that the encoder sees."""
    labels: dict[str, Tensor]
    """Like `targets`, but with a valid class and not -100 at the unscored positions."""
    scored: Tensor
    """(strings, positions): 1 where the symbol, state, stack and answer heads count, else 0."""
    labelled: Tensor
    """Like `scored`, but also 1 at the early positions that `data.score_after` leaves out."""
    present: Tensor
    """(strings): 1, or 0 for the dummy string of a device whose share of the batch is empty."""
    verdict_at: Tensor
    """(strings): the position at which recognition reads."""
    symbol_counts: Tensor
    """(strings): the number of symbols, or in a task the length that was asked for."""
    depths: Tensor
    """(strings): the maximum stack depth. A negative example has that of its source string."""
    kinds: Tensor
    """(strings): 0 for an accepted string, or else 1 + the index of its corruption."""
    facts: PositionFacts | None
    origin: Origin

    @property
    def targets(self) -> dict[str, Tensor]:
        """Each head's right classes, with -100 wherever `scored` is 0.

        `symbol`, `state` and `answer` are (strings, positions), `stack` is (strings, positions,
        slots), and `recognize` is (strings). One is absent if the phase or the language lacks it.
        """
        unscored = {2: self.scored == 0, 3: (self.scored == 0)[..., None], 1: self.present == 0}
        return {head: t.masked_fill(unscored[t.ndim], IGNORED) for head, t in self.labels.items()}

    @property
    def allowed(self) -> Tensor:
        """The LM mask, (strings, positions, classes). It allows nothing where `scored` is 0."""
        assert self.facts is not None
        masks = self.facts.mask_table[self.facts.masks].unflatten(0, self.tokens.shape)
        return masks & (self.scored > 0)[..., None]

    def with_slots(self, slots: int) -> "Batch":
        """Keep only the top `slots` of an unbounded stack's labels, and clamp depths to match."""
        if not self.origin.spec.get("from_top") or self.origin.spec["slots"] == slots:
            return self
        labels = {h: t[..., :slots] if h == "stack" else t for h, t in self.labels.items()}
        facts = self.facts and self.facts._replace(depths=self.facts.depths.clamp(max=slots))
        return self._replace(labels=labels, facts=facts, depths=self.depths.clamp(max=slots))

    def flat_targets(self, head: str) -> Tensor:
        """Return a head's labels as (classifiers, strings × positions), or (1, strings)."""
        target = self.labels[head]
        return target.permute(2, 0, 1).flatten(1) if target.ndim == 3 else target.reshape(1, -1)


class Examples:
    """The tokens and labels of a split, as a table with a row for each position of each string.

    The accepted strings come first. `longest` is the length that `data.score_padding` pads to.
    Only positions past `score_after` are scored.
    """

    def __init__(
        self,
        language: Language,
        spec: LanguageSpec,
        split: Split,
        longest: int,
        needs_masks: bool,
        score_after: int = -1,
    ) -> None:
        self.score_after = score_after
        self.accepted, self.total = len(split.accepted), len(split.accepted) + len(split.rejected)
        self.spec, vocabulary = spec, spec.vocabulary
        if needs_masks or language.labels:
            trace = language.run(split.accepted)
        else:
            trace = Trace.allowing_all(split.accepted, len(spec.symbols))
        end_only = np.arange(vocabulary.classes) == vocabulary.end
        self.mask_table = torch.from_numpy(np.vstack([trace.mask_table, end_only]))

        self.lengths = np.concatenate([split.accepted.lengths, split.rejected.lengths])
        self.starts = np.cumsum(self.lengths + 1) - (self.lengths + 1)
        self.table = _blank_table(spec, int(self.lengths.sum()) + self.total, len(self.mask_table))
        """A row for each position of each string, and a last one for padding."""
        self._write_tokens(Strings.join([split.accepted, split.rejected]))
        self._write_labels(trace, split.accepted.lengths)

        self.sizes, self.scored, verdict_at = _extents(self.lengths, spec, longest)
        self.scored[self.accepted :] = 0
        self.reported_lengths = np.append(split.accepted.reported_lengths, split.rejected.lengths)
        self.predictions = self.scored
        """For each string, the number of positions that a loss adds up."""
        if spec.answers:
            self._write_answers(split.accepted)
        self.deepest = depths = trace.deepest
        # A negative example is filed under its source's depth, so each depth has both answers.
        rejected_depths = depths[split.sources]
        has_no_source = split.sources < 0
        if has_no_source.any():
            rejected_depths[has_no_source] = language.deepest(split.rejected[has_no_source])
        kinds = np.concatenate([np.zeros(self.accepted), split.kinds + 1])
        columns = [
            self.starts,
            self.scored,
            self.sizes,
            verdict_at,
            self.lengths,
            self.reported_lengths,
        ]
        columns += [np.append(depths, rejected_depths).clip(max=spec.slots), kinds]
        self._strings = torch.from_numpy(np.stack(columns).astype(np.int64))
        self._table = torch.from_numpy(self.table)

    def to(self, device: torch.device) -> None:
        self._table, self._strings = self._table.to(device), self._strings.to(device)
        self.mask_table = self.mask_table.to(device)

    def batch(self, rows: Tensor, positions: int, origin: Origin, present: bool = True) -> Batch:
        """Gather the strings in `rows`, padded to `positions`. Unless `present`, mask them out."""
        of_strings = self._strings.index_select(1, rows)
        starts, scored, sizes, verdict_at, lengths, reported, depths, kinds = of_strings.unbind()
        steps, shape = torch.arange(positions, device=rows.device), (len(rows), positions)
        at = torch.where(steps <= lengths[:, None], starts[:, None] + steps, len(self._table) - 1)
        is_labelled = origin.objectives != ("recognize",)
        source = self._table if is_labelled else self._table[:, : TOKEN + 1]
        picked = source.index_select(0, at.flatten()).T
        columns = picked.to(torch.int64, memory_format=torch.contiguous_format)
        targets, facts = {}, None
        if "recognize" in origin.objectives:
            targets["recognize"] = (kinds == 0).long()
        if is_labelled:
            facts = PositionFacts(columns[MASK], self.mask_table, columns[TOP], columns[DEPTH])
            if not self.spec.answers:
                targets["symbol"] = columns[NEXT].view(shape)
            if self.spec.states:
                targets["state"] = columns[STATE].view(shape)
            if self.spec.slots:
                targets["stack"] = columns[SLOTS:].view(-1, *shape).permute(1, 2, 0)
        has_label = steps < scored[:, None] * present
        if self.spec.answers:
            answers = columns[ANSWER].view(shape)
            targets["answer"] = (answers - 1).clamp(min=0)
            has_label &= answers > 0
        labelled = has_label.float()
        weights = labelled * (steps > self.score_after) if self.score_after >= 0 else labelled
        return Batch(
            tokens=columns[TOKEN].view(shape),
            lengths=sizes,
            labels=targets,
            scored=weights,
            labelled=labelled,
            present=torch.full_like(rows, present, dtype=torch.float32),
            verdict_at=verdict_at,
            symbol_counts=reported,
            depths=depths,
            kinds=kinds,
            facts=facts,
            origin=origin,
        )

    def _write_tokens(self, strings: Strings) -> None:
        table, vocabulary = self.table[:-1], self.spec.vocabulary
        after_a_symbol = np.ones(len(table), bool)
        after_a_symbol[self.starts] = False
        table[self.starts, TOKEN] = vocabulary.start
        table[:, TOKEN][after_a_symbol] = strings.tokens[strings.tokens != NO_SYMBOL]
        table[:-1, NEXT] = table[1:, TOKEN]
        table[self.starts + self.lengths, NEXT] = vocabulary.end

    def _write_answers(self, strings: Strings) -> None:
        """Put each answer at the position after its symbol."""
        assert strings.targets is not None
        # On two dimensions, `np.nonzero` is several times slower.
        rows, places = np.divmod(np.flatnonzero(strings.has_target), strings.width)
        self.table[self.starts[rows] + 1 + places, ANSWER] = strings.targets[rows, places] + 1
        self.predictions = np.bincount(rows, minlength=len(strings))

    def _write_labels(self, trace: Trace, lengths: Array) -> None:
        """Fill in the masks, states and stacks of the accepted strings, which have `lengths`."""
        spec = self.spec
        labelled = self.table[: len(trace.states)]
        labelled[:, MASK], labelled[:, STATE] = trace.masks, trace.states
        labelled[:, SLOTS:] = trace.stacks
        for slot in trace.stacks.T:
            labelled[:, DEPTH] += slot > 0
            np.copyto(labelled[:, TOP], slot, where=slot > 0, casting="unsafe")
        if spec.from_top:
            depth, slots = labelled[:, DEPTH, None].astype(np.int32), np.arange(spec.slots)
            # Past the depth, these places wrap round to the slots that are empty.
            labelled[:, SLOTS:] = trace.stacks[np.arange(len(depth))[:, None], depth - 1 - slots]
        if spec.lookahead:
            labelled[:-1, DEPTH:] = labelled[1:, DEPTH:]
            labelled[trace.starts + lengths, DEPTH:] = self.table[-1, DEPTH:]


@dataclass(frozen=True, kw_only=True)
class StringBatches(BatchPlan):
    """Gathers batches of strings from a table of `Examples`, on the device."""

    examples: Examples
    part_of: Origin | None = None
    """For a stage of an epoch, the origin that its batches have in place of their own."""

    def cut(self, plan: list[Array], device: torch.device) -> Iterator[Batch]:
        if not plan:
            return
        self.examples.to(device)
        filled = [rows if len(rows) else np.zeros(1, np.int64) for rows in plan]
        on_device = torch.from_numpy(np.concatenate(filled)).to(device)
        pieces = on_device.split([len(rows) for rows in filled])
        positions = [int(self.sizes[rows].max()) for rows in filled]
        bursts = (
            np.cumsum([len(rows) for rows in filled] * np.array(positions)) // _POSITIONS_AT_ONCE
        )
        origin = self.part_of or self.origin
        for burst in grouped_by(range(len(plan)), bursts.__getitem__).values():
            ready: dict[int, Batch] = {}
            alike = grouped_by(burst, lambda index: (positions[index], len(plan[index]) > 0))
            for (width, present), indices in alike.items():
                rows = torch.cat([pieces[index] for index in indices])
                joined = self.examples.batch(rows, width, origin, present)
                parts = _split(joined, [len(filled[index]) for index in indices])
                ready.update(zip(indices, parts, strict=True))
            yield from (ready[index] for index in burst)


def _split(batch: Batch, counts: list[int]) -> list[Batch]:
    """Split a batch into batches of so many strings each."""
    if len(counts) == 1:
        return [batch]
    fields: dict[str, Sequence[Any]] = {
        name: value.split_with_sizes(counts)
        for name, value in batch._asdict().items()
        if isinstance(value, Tensor)
    }
    labels = (label.split_with_sizes(counts) for label in batch.labels.values())
    fields["labels"] = [
        dict(zip(batch.labels, parts, strict=True)) for parts in zip(*labels, strict=True)
    ]
    if facts := batch.facts:
        sizes = [count * batch.tokens.shape[1] for count in counts]
        masks, tops, depths = (
            x.split_with_sizes(sizes) for x in (facts.masks, facts.tops, facts.depths)
        )
        fields["facts"] = [*map(PositionFacts, masks, repeat(facts.mask_table), tops, depths)]
    return [
        batch._replace(**dict(zip(fields, parts, strict=True)))
        for parts in zip(*fields.values(), strict=True)
    ]


def _blank_table(spec: LanguageSpec, positions: int, masks: int) -> Array:
    """Return `positions` + 1 rows of padding, in which the end follows and the stack is empty."""
    vocabulary, states = spec.vocabulary, spec.state_classes
    largest = max(
        vocabulary.padding, states, masks, spec.slots, len(spec.stack_symbols), len(spec.answers)
    )
    dtype = np.uint8 if largest < 2**8 else np.int16 if largest < 2**15 else np.int32
    table = np.zeros((positions + 1, SLOTS + spec.slots), dtype)
    table[:, TOKEN], table[:, NEXT], table[:, MASK] = vocabulary.padding, vocabulary.end, masks - 1
    table[:, STATE] = states - 1 if spec.padding_state else 0
    return table


def _extents(lengths: Array, spec: LanguageSpec, longest: int) -> tuple[Array, Array, Array]:
    """Return, for each string, the positions seen, those scored, and where recognition reads."""
    if not spec.score_padding:
        return lengths + 1, lengths + 1, lengths
    # The last position has no later token to take labels from. Only SCAN has no end token.
    end_token = not spec.padding_state
    sizes = np.full_like(lengths, longest + 1 + end_token)
    return sizes, sizes - 1, lengths + end_token


class LabelledStrings(Dataset[dict[str, Any]]):
    """A split as a torch Dataset, for a user's DataLoader or training loop.

    An item has `symbols`, `accepted`, `tokens` with the start token first, and for an accepted
    string the labels at each position: `symbol`, `allowed`, and any `state` and `stack`. In a task
    the only label is `answer`.
    """

    def __init__(self, batches: StringBatches) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return self._batches.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        batch = self.collate([{"index": index}])
        tokens, accepted = batch.tokens[0], bool(batch.kinds[0] == 0)
        symbols = self._batches.examples.spec.vocabulary.spell(tokens.tolist())
        item = {"index": index, "symbols": symbols, "accepted": accepted, "tokens": tokens}
        if accepted:
            labels = batch.targets
            if "symbol" in labels:
                labels["allowed"] = batch.allowed
            item |= {name: value[0] for name, value in labels.items() if name != "recognize"}
        return item

    def collate(self, items: Sequence[Mapping[str, Any]]) -> Batch:
        """Pad items into a batch for `OracleModule`. Give it to a DataLoader as `collate_fn`."""
        return next(
            self._batches.cut([np.array([item["index"] for item in items])], torch.device("cpu"))
        )
