"""Trials on Dyck. The two strings open and close at the same places, with brackets drawn apart.

So they differ in the other slots too, and a swap that is not confined to its slot spoils those.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pdabench.interpret.probing.probed_model import Labelled
from pdabench.interpret.probing.subspaces import groups_of
from pdabench.interpret.probing.trials import Trials


def dyck_trials(strings: Labelled, k: int, carries_state: bool) -> Trials | None:
    """Return a trial for each string that is deep enough. Closing bracket j has the code k + j."""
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
    rows, steps = torch.arange(len(base)), steps[: base.inputs.shape[1]]

    empty, later = base.stacks == 0, steps > time[:, None]
    # For each slot, the position before its closing bracket, or 0 if it is empty.
    closes = torch.where(empty[rows, time], 0, (empty & later[..., None]).byte().argmax(1) - 1)
    filled_at = torch.where(empty, steps[:, None], 0).cummax(1).values + 1
    opened = filled_at[rows, time, slot]
    source = _other_brackets(base, filled_at, opened, k)

    def closed_as_the_source(moved: Tensor) -> Tensor:
        """The base, with these slots' closers changed: a wrong closer would derail the model."""
        ours, theirs = (tokens.gather(1, closes + 1) for tokens in (base.inputs, source))
        return base.inputs.scatter(1, closes + 1, torch.where(moved & (closes > 0), theirs, ours))

    expected = closed_as_the_source(slots == slot[:, None])
    differs = steps == closes[rows, slot][:, None]
    # What the very next symbol closes was read out before the swap, in a recurrent model.
    is_scored = torch.zeros_like(later).scatter(1, closes, True) & later
    wanted = one_hot(expected.roll(-1, 1), 2 * k + 2)[..., k : 2 * k].bool()
    return Trials(
        base=base.inputs,
        source=source,
        real=base.real,
        expected=expected,
        after_whole=closed_as_the_source((slots >= slot[:, None]) | carries_state),
        unswapped=base.inputs,
        window=(steps >= opened[:, None]) & ~later,
        slots=slot[:, None].expand_as(later),
        groups=groups_of(base, of_state=False),
        wanted=wanted,
        unwanted=~wanted,
        differs=differs,
        others=is_scored & ~differs,
    )


def _other_brackets(base: Labelled, filled_at: Tensor, opened: Tensor, k: int) -> Tensor:
    """Return a string of the same shape, whose bracket at `opened` is sure to be another."""
    rows, tokens = torch.arange(len(base)), base.inputs
    is_open, is_close = tokens < k, (tokens >= k) & (tokens < 2 * k)
    kinds = torch.randint(k, tokens.shape)
    kinds[rows, opened] = (tokens[rows, opened] + torch.randint(1, k, rows.shape)) % k
    closed_slot = base.depths.clamp(max=base.stacks.shape[2] - 1)
    matches = filled_at.roll(1, 1).gather(2, closed_slot[..., None])[..., 0]
    closers = k + kinds.gather(1, matches * is_close)
    return torch.where(is_open, kinds, torch.where(is_close, closers, tokens))
