"""The base and source strings of interchange interventions, and the expected predictions."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pdabench.data.vocabulary import Vocabulary
from pdabench.formal.language import Language
from pdabench.interpret.probing.probed_model import Labelled

STATE = -1
"""In place of a slot's number, where it is the state that is swapped."""

# A string gets an edit of each of these lengths in turn, until one gives a trial.
_EDITS = (1,) * 12 + (2, 2, 3, 4) * 3
LONGEST_EDIT = max(_EDITS)


@dataclass(frozen=True)
class Trials:
    """Pairs of strings to try a swap on. The model reads the base, with a slot from the source.

    `wanted` and `unwanted` are (trials, time, classes), and the others are (trials, time).
    """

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
    """The positions from where the two strings start to differ in the slot, up to the swap."""
    slots: Tensor
    groups: Tensor
    """Positions of one group share their subspaces."""
    wanted: Tensor
    """For each class, whether its margin must be positive."""
    unwanted: Tensor
    """For each class, whether its margin must be negative. A class may be in neither mask."""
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
        """Return batches of trials of similar length, each trimmed to its longest."""
        lengths = self.real.sum(1)
        return [
            type(self)(*(tensor[rows, : lengths[rows].max()] for tensor in vars(self).values()))
            for rows in lengths.argsort(stable=True).split(size)
        ]

    def patched(self, carries_state: bool) -> Tensor:
        """Mask the positions to patch: the window's last if `carries_state`, or else all of it."""
        return self.window & ~self.window.roll(-1, 1) if carries_state else self.window


def groups_of(strings: Labelled, of_state: bool) -> Tensor:
    """Return the id of each position's group, as (strings, time). A group shares its subspaces.

    Positions are grouped by depth. For a slot, they are also grouped by state and by whether the
    stack just grew. This finds a stack that the model indexes from the top as well as one indexed
    from the bottom.
    """
    depths = strings.depths
    if of_state:
        return depths
    has_grown = depths > torch.nn.functional.pad(depths[:, :-1], (1, 0))
    return 2 * (strings.states * (strings.stacks.shape[2] + 1) + depths) + has_grown


def dyck_trials(strings: Labelled, k: int, carries_state: bool) -> Trials | None:
    """Return a trial for each Dyck string that is deep enough. Closing bracket j has code k + j.

    The two strings open and close at the same places, with brackets drawn independently. So they
    differ in the other slots too, and a swap that is not confined to its slot spoils those.
    """
    slots, steps = torch.arange(strings.stacks.shape[2]), torch.arange(strings.inputs.shape[1])
    # The slot must stay on the stack past the next symbol, so that the model has to remember the
    # swap. So must a second slot, to test that the swap leaves it intact.
    outlasts = torch.minimum(strings.depths, strings.depths.roll(-1, 1))
    outlasts *= outlasts > 1
    possible = (slots < outlasts[..., None]).flatten(1)
    if not (usable := possible.any(1)).any():
        return None
    moments = torch.multinomial(possible[usable].float(), 1)[:, 0]
    time, slot = moments // len(slots), moments % len(slots)
    base = strings[usable]
    rows, steps = torch.arange(len(base)), steps[: base.inputs.shape[1]]

    empty, later = base.stacks == 0, steps > time[:, None]
    # For each slot, the position before its closing bracket, or 0 if it is empty.
    closes = torch.where(empty[rows, time], 0, (empty & later[..., None]).byte().argmax(1) - 1)
    filled_at = torch.where(empty, steps[:, None], 0).cummax(1).values + 1
    opened = filled_at[rows, time, slot]
    source = _other_brackets(base, filled_at, opened, k)

    def closed_as_the_source(moved: Tensor) -> Tensor:
        """Give the base the source's closers in these slots, as a mismatch would be invalid."""
        base_closers, source_closers = (
            tokens.gather(1, closes + 1) for tokens in (base.inputs, source)
        )
        return base.inputs.scatter(
            1, closes + 1, torch.where(moved & (closes > 0), source_closers, base_closers)
        )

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
    """Return strings with the same nesting and random brackets, differing at `opened`."""
    rows, tokens = torch.arange(len(base)), base.inputs
    is_open, is_close = tokens < k, (tokens >= k) & (tokens < 2 * k)
    brackets = torch.randint(k, tokens.shape)
    brackets[rows, opened] = (tokens[rows, opened] + torch.randint(1, k, rows.shape)) % k
    closed_slot = base.depths.clamp(max=base.stacks.shape[2] - 1)
    matches = filled_at.roll(1, 1).gather(2, closed_slot[..., None])[..., 0]
    closers = k + brackets.gather(1, matches * is_close)
    return torch.where(is_open, brackets, torch.where(is_close, closers, tokens))


def automaton_trials(
    language: Language, strings: Labelled, of_state: bool, by_state_head: bool = False
) -> Trials | None:
    """Return at most one trial for each string, for any deterministic automaton.

    The source is a string of the language. The base is a copy with a few symbols changed, after
    which the two runs differ in one slot alone, or in the state alone. The swap must show in the
    valid next symbols, or `by_state_head` in a later state.
    """
    assert language.labels is not None
    vocabulary = Vocabulary(language.alphabet)
    usable_trials = []
    states = len(language.labels.states) if by_state_head else 0
    is_left = torch.ones(len(strings), dtype=torch.bool)
    for length in _EDITS:
        if not is_left.any():
            break
        source = Labelled(*(tensor[is_left] for tensor in vars(strings).values()))
        tokens = _edited(source, strings, length, len(language.alphabet))
        base = Labelled.of(language, vocabulary.decode(tokens.numpy()), tokens.shape[1])
        trials, is_usable = _paired(base, source, of_state, states)
        usable_trials.append(trials[is_usable])
        is_left[is_left.clone()] = ~is_usable
    return Trials.join(usable_trials) if not is_left.all() else None


def _edited(strings: Labelled, donors: Labelled, length: int, symbols: int) -> Tensor:
    """Replace one symbol at random, or a longer stretch by a stretch of another string."""
    steps, count = torch.arange(strings.inputs.shape[1]), len(strings)
    first = 1 + (torch.rand(count) * (strings.real.sum(1) - 1)).long()
    offsets = steps - first[:, None]
    if length == 1:
        new = torch.randint(symbols, (count, 1))
    else:
        running_text = donors.inputs[donors.inputs < symbols]
        running_text = torch.cat([running_text, running_text.new_zeros(1)])
        new = running_text[
            (torch.randint(len(running_text), (count, 1)) + offsets) % len(running_text)
        ]
    return torch.where((offsets >= 0) & (offsets < length) & strings.real, new, strings.inputs)


def _paired(base: Labelled, source: Labelled, of_state: bool, states: int) -> tuple[Trials, Tensor]:
    """Return a trial for each pair, and whether the pair has a moment at which to swap.

    The answers are the valid next symbols, or the states if `states` gives their number.
    """
    steps = torch.arange(base.inputs.shape[1])
    is_alive = base.valid.any(-1)
    is_edited = base.inputs != source.inputs
    base_answers, source_answers = (
        one_hot(s.states, states).bool() if states else s.valid for s in (base, source)
    )
    differs = is_alive & (base_answers != source_answers).any(-1)
    wanted = source_answers
    if not states:
        # The data may make a valid symbol very unlikely, as near the maximum length.
        comes_next = one_hot(source.following, source_answers.shape[2]).bool()
        wanted = source_answers & (comes_next | (is_alive[..., None] & ~base_answers))

    other_slots = base.stacks != source.stacks
    other_state = base.states != source.states
    if of_state:
        fits = other_state & ~other_slots.any(-1)
    else:
        fits = ~other_state & (other_slots.sum(-1) == 1) & (base.depths == source.depths)
    has_begun = is_edited.cumsum(1) > 0
    is_hidden = (has_begun & ~(base.is_whole & source.is_whole)).cumsum(1) > 0
    # The effect must appear after the swap position, so that the model has to remember the swap.
    fits &= is_alive & ~is_hidden & ~_any_later(is_edited) & _any_later(differs)

    time = (fits * (1 + torch.rand(fits.shape))).argmax(1, keepdim=True)
    later = (steps > time) & source.real
    if of_state:
        slots = torch.full_like(time, STATE)
    else:
        slots = other_slots.byte().argmax(-1).gather(1, time)
    trials = Trials(
        base=base.inputs,
        source=source.inputs,
        real=source.real,
        expected=base.inputs,
        after_whole=base.inputs,
        unswapped=source.inputs,
        window=has_begun & (steps <= time),
        slots=slots.expand_as(later),
        groups=groups_of(base, of_state),
        wanted=wanted,
        unwanted=~source_answers,
        differs=later & differs,
        others=later & ~differs,
    )
    return trials, fits.any(1)


def _any_later(flags: Tensor) -> Tensor:
    """Return whether any later position has its flag set, as (strings, time)."""
    return flags.cumsum(1) < flags.sum(1, keepdim=True)
