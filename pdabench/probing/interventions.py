"""Swaps what encodes one slot between two Dyck strings, and sees which brackets get closed.

The two strings open and close at the same places, with brackets drawn apart. So they differ in the
other slots too, and a swap that is not confined to its slot spoils those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pdabench.probing.probed_model import Labelled, ProbedModel, whitening
from pdabench.runs.probing import SCORES, SWAPS

_RIDGE = 1e-3
_FEWEST_POSITIONS = 30
# In standard deviations. Where a slot is not encoded, sampling noise still gives it directions,
# and to swap along those would swap something else.
_LEAST_SHIFT = 0.5


@dataclass(frozen=True)
class _Trials:
    """One for each string. Closing bracket j of k has the code k + j."""

    base: Labelled
    source: Tensor
    expected: Tensor
    """The base's tokens, but with the source's bracket closing the swapped slot."""
    time: Tensor
    slot: Tensor
    opened: Tensor
    """The position at which the slot was filled."""
    closes: Tensor
    """(trials, slots): the position before each slot's closing bracket, or 0 for an empty slot."""


def intervene(model: ProbedModel, train: Labelled, test: Labelled, k: int) -> list[dict[str, Any]]:
    """A record for each place that is patched and each kind of swap."""
    records = []
    chunks = [trials for rows in test.chunks() if (trials := _trials(test[rows], k))]
    for place, sites in model.sites.patched.items() if chunks else ():
        vectors = torch.cat(list(model.vectors(train, sites).values()), 1)
        subspaces = _Subspaces(vectors, train, k)
        outcomes = [_outcomes(model, sites, subspaces, trials, k) for trials in chunks]
        for swap in SWAPS:
            swapped, kept = torch.cat([outcome[swap] for outcome in outcomes], 1)
            dimensions = {"whole": vectors.shape[1], "nothing": 0}.get(swap, k - 1)
            shares = (x.double().mean().item() for x in (swapped & kept, swapped, kept))
            records.append(
                {"site": place, "swap": swap, "dimensions": dimensions, "trials": len(kept)}
                | dict(zip(SCORES, shares, strict=True))
            )
    return records


def _trials(strings: Labelled, k: int) -> _Trials | None:
    slots, steps = torch.arange(strings.stacks.shape[2]), torch.arange(strings.inputs.shape[1])
    # The slot must outlast the next symbol, so that the model has to carry the swap on. So must
    # another, or there would be none to keep.
    outlasts = torch.minimum(strings.depths, strings.depths.roll(-1, 1))
    outlasts *= outlasts > 1
    possible = (slots < outlasts[..., None]).flatten(1)
    if not (usable := possible.any(1)).any():
        return None
    picks = torch.multinomial(possible[usable].float(), 1)[:, 0]
    time, slot, base = picks // len(slots), picks % len(slots), strings[usable]
    rows, depths, steps = torch.arange(len(base)), base.depths, steps[: base.inputs.shape[1]]

    empty, later = base.stacks == 0, (steps > time[:, None])[..., None]
    closes = torch.where(empty[rows, time], 0, (empty & later).byte().argmax(1) - 1)
    filled_at = torch.where(empty, steps[:, None], 0).cummax(1).values + 1
    opened = filled_at[rows, time, slot]

    is_open, is_close = base.inputs < k, (base.inputs >= k) & (base.inputs < 2 * k)
    kinds = torch.randint(k, base.inputs.shape)
    kinds[rows, opened] = (base.inputs[rows, opened] + torch.randint(1, k, rows.shape)) % k
    matches = filled_at.roll(1, 1).gather(2, depths.clamp(max=len(slots) - 1)[..., None])[..., 0]
    closers = k + kinds.gather(1, matches * is_close)
    source = torch.where(is_open, kinds, torch.where(is_close, closers, base.inputs))
    expected = base.inputs.clone()
    expected[rows, closes[rows, slot] + 1] = k + kinds[rows, opened]
    return _Trials(base, source, expected, time, slot, opened, closes)


class _Subspaces:
    """For each slot, the k - 1 directions along which the mean vector moves with its bracket.

    They are fitted for each depth, and apart after an opening and a closing bracket, so a stack
    that is kept from the top is found as well as one that is kept from the bottom.
    """

    def __init__(self, vectors: Tensor, strings: Labelled, k: int) -> None:
        self._vectors, self._k = vectors, k
        self._stacks, self._groups = strings.stacks[strings.real], _groups(strings, k)[strings.real]
        self._fitted: dict[int, tuple[Tensor, Tensor]] = {}

    def project(self, differences: Tensor, groups: Tensor, slots: Tensor) -> Tensor:
        """The part of each difference that lies in its slot's subspace."""
        result = torch.zeros_like(differences)
        for group, slot in torch.stack([groups, slots], 1).unique(dim=0).tolist():
            if (self._groups == group).sum() >= _FEWEST_POSITIONS:
                rows, (writes, reads) = (groups == group) & (slots == slot), self._fit(group)
                result[rows] = differences[rows] @ reads[slot] @ writes[slot]
        return result

    def _fit(self, group: int) -> tuple[Tensor, Tensor]:
        if group not in self._fitted:
            rows, depth = self._groups == group, group // 2
            vectors = self._vectors[rows]
            labels = one_hot(self._stacks[rows, :depth] - 1, self._k)[..., 1:].flatten(1).float()
            centred = vectors - vectors.mean(0)
            writes = torch.linalg.pinv(labels - labels.mean(0)) @ centred
            writes = writes.unflatten(0, (depth, -1))
            # Orthogonal once the vectors are white, so blind to what else they encode.
            white = whitening(vectors, _RIDGE)
            reads = white @ torch.linalg.pinv(writes @ white, atol=_LEAST_SHIFT)
            self._fitted[group] = writes, reads
        return self._fitted[group]


def _groups(strings: Labelled, k: int) -> Tensor:
    return 2 * strings.depths + (strings.inputs < k)


def _outcomes(
    model: ProbedModel, sites: Sequence[str], subspaces: _Subspaces, trials: _Trials, k: int
) -> dict[str, Tensor]:
    """For each swap, whether the swapped slot and whether all others were closed as expected."""
    base, steps = trials.base, torch.arange(trials.base.inputs.shape[1])
    ours, theirs = (model.run(tokens, base.real)[1] for tokens in (base.inputs, trials.source))
    # A recurrent model has its past in one state. A Transformer has it at every position so far.
    first = trials.time if model.sites.carries_state else trials.opened
    patched = (steps >= first[:, None]) & (steps <= trials.time[:, None])
    whole = torch.cat([(theirs[site] - ours[site])[patched] for site in sites], 1).float()
    slots = trials.slot[:, None].expand_as(patched)[patched]
    random = torch.linalg.qr(torch.randn(len(base), whole.shape[1], k - 1)).Q
    random = random[patched.nonzero()[:, 0]]
    changes = {
        "slot": subspaces.project(whole, _groups(base, k)[patched], slots),
        "random": (whole[:, None] @ random @ random.mT)[:, 0],
        "whole": whole,
        "nothing": torch.zeros_like(whole),
    }
    outcomes, continuations = {}, _continuations(trials, model.sites.carries_state)
    for swap, change in changes.items():
        shifts = {site: torch.zeros_like(ours[site]) for site in sites}
        parts = change.split([shift.shape[2] for shift in shifts.values()], 1)
        for shift, part in zip(shifts.values(), parts, strict=True):
            shift[patched] = part.to(shift.dtype)
        logits = model.run(continuations[swap], base.real, shifts)[0]
        closers = k + logits[..., k : 2 * k].argmax(-1)
        right = closers.gather(1, trials.closes) == trials.expected.gather(1, trials.closes + 1)
        is_swapped = torch.arange(right.shape[1]) == trials.slot[:, None]
        # What the very next symbol closes was read out before the swap, in a recurrent model.
        ignored = is_swapped | (trials.closes <= trials.time[:, None])
        outcomes[swap] = torch.stack([right[is_swapped], (right | ignored).all(1)])
    return outcomes


def _continuations(trials: _Trials, carries_state: bool) -> dict[str, Tensor]:
    """The tokens that suit each swap if it works. A wrong closer would derail the model."""
    base, at = trials.base.inputs, trials.closes + 1
    moved = (torch.arange(at.shape[1]) >= trials.slot[:, None]) | carries_state
    closers = torch.where(
        moved & (trials.closes > 0), trials.source.gather(1, at), base.gather(1, at)
    )
    whole = base.scatter(1, at, closers)
    return {"slot": trials.expected, "random": trials.expected, "whole": whole, "nothing": base}
