"""Trials on any deterministic automaton.

The source is a string of the language. The base is a copy with a few symbols changed, after which
the two runs differ in one slot alone, or in the state alone.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pdabench.data.vocabulary import Vocabulary
from pdabench.formal.language import Language
from pdabench.interpret.probing.probed_model import Labelled
from pdabench.interpret.probing.subspaces import groups_of
from pdabench.interpret.probing.trials import STATE, Trials

# A string gets an edit of each of these lengths in turn, until one gives a trial.
_EDITS = (1,) * 12 + (2, 2, 3, 4) * 3
LONGEST_EDIT = max(_EDITS)


def automaton_trials(
    language: Language, strings: Labelled, of_state: bool, by_state_head: bool = False
) -> Trials | None:
    """Return at most one trial for each string, on the next symbols or `by_state_head`."""
    assert language.labels is not None
    vocabulary, found = Vocabulary(language.alphabet), []
    states = len(language.labels.states) if by_state_head else 0
    is_left = torch.ones(len(strings), dtype=torch.bool)
    for length in _EDITS:
        if not is_left.any():
            break
        source = Labelled(*(tensor[is_left] for tensor in vars(strings).values()))
        tokens = _edited(source, strings, length, len(language.alphabet))
        base = Labelled.of(language, vocabulary.decode(tokens.numpy()), tokens.shape[1])
        trials, is_usable = _trials(base, source, of_state, states)
        found.append(trials[is_usable])
        is_left[is_left.clone()] = ~is_usable
    return Trials.join(found) if not is_left.all() else None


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


def _trials(base: Labelled, source: Labelled, of_state: bool, states: int) -> tuple[Trials, Tensor]:
    """Return a trial for each pair, and whether it is a sound one."""
    steps = torch.arange(base.inputs.shape[1])
    is_alive, is_edited = base.valid.any(-1), base.inputs != source.inputs
    ours, theirs = (one_hot(s.states, states).bool() if states else s.valid for s in (base, source))
    differs = is_alive & (ours != theirs).any(-1)
    wanted = theirs
    if not states:
        # The data may make a valid symbol all but impossible, as near the greatest length.
        comes_next = one_hot(source.following, theirs.shape[2]).bool()
        wanted = theirs & (comes_next | (is_alive[..., None] & ~ours))

    other_slots = base.stacks != source.stacks
    other_state = base.states != source.states
    if of_state:
        fits = other_state & ~other_slots.any(-1)
    else:
        fits = ~other_state & (other_slots.sum(-1) == 1) & (base.depths == source.depths)
    has_begun = is_edited.cumsum(1) > 0
    is_hidden = (has_begun & ~(base.is_whole & source.is_whole)).cumsum(1) > 0
    # It must show after the moment of the swap, so that the model has to carry the swap on.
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
        unwanted=~theirs,
        differs=later & differs,
        others=later & ~differs,
    )
    return trials, fits.any(1)


def _any_later(flags: Tensor) -> Tensor:
    return flags.cumsum(1) < flags.sum(1, keepdim=True)
