"""Swaps what encodes a slot, or the state, between two strings, and sees if the model follows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pdabench.interpret.probing.probed_model import Labelled, ProbedModel
from pdabench.interpret.probing.progress import with_bar
from pdabench.interpret.probing.readouts import Readout, margins_of
from pdabench.interpret.probing.subspaces import MeanSubspaces, TrainedSubspaces
from pdabench.interpret.probing.trials import Trials
from pdabench.runs.probing import SCORES, STATE_SWAPS, interval_key, wilson_interval

_TRIALS_AT_ONCE = 64
_PASSES, _LEARNING_RATE = 3, 0.1


@dataclass(frozen=True)
class SwapExperiment:
    """Swaps of the slots, or of the state."""

    train: Trials | None
    test: Trials
    of_state: bool
    readout: Readout
    stack_symbols: int
    states: int


class _Batch(NamedTuple):
    trials: Trials
    patched: Tensor
    keys: Tensor
    """The group and the slot of each patched position."""
    differences: dict[str, Tensor]
    """For each site, the source's vectors there minus the base's."""


Change = Callable[[_Batch, Tensor], Tensor]
"""From the difference of the whole vectors to the part of it that is swapped."""


def intervene(
    model: ProbedModel,
    untrained: ProbedModel,
    strings: Labelled,
    experiment: SwapExperiment,
    head_steps: int,
) -> list[dict[str, Any]]:
    """Return a record for each place that is patched and each kind of swap.

    All is fitted to `strings`.
    """
    ours, fresh = (_Swapper(own, strings, experiment, head_steps) for own in (model, untrained))
    records, nothing = [], ours.without_a_swap()
    description = "swaps of the state" if experiment.of_state else "swaps of a slot"
    for place, sites in with_bar(list(model.sites.patched.items()), description):
        means = ours.mean_subspaces(sites)
        swaps = {
            "slot": ours.outcomes(sites, _along(means)),
            "random": ours.outcomes(sites, _at_random(means.dimensions)),
            "whole": ours.outcomes(sites, lambda _, whole: whole, is_whole=True),
            "nothing": nothing,
        }
        if experiment.train is not None:
            swaps["das"] = ours.outcomes(sites, _along(ours.search(sites, means)))
            searched = fresh.search(sites, fresh.mean_subspaces(sites))
            swaps["das_untrained"] = fresh.outcomes(sites, _along(searched))
        for swap, outcomes in swaps.items():
            dimensions = {"whole": means.vectors.shape[1], "nothing": 0}.get(swap, means.dimensions)
            name = STATE_SWAPS[swap] if experiment.of_state else swap
            record = {"site": place, "swap": name, "dimensions": dimensions}
            records.append(record | _rates(*outcomes) | {"readout": experiment.readout})
    return records


def _rates(swapped: Tensor, kept: Tensor) -> dict[str, Any]:
    rates: dict[str, Any] = {"trials": len(kept)}
    for score, flags in zip(SCORES, (swapped & kept, swapped, kept), strict=True):
        rates[score] = int(flags.sum()) / len(flags)
        rates[interval_key(score)] = wilson_interval(int(flags.sum()), len(flags))
    return rates


def _along(subspaces: MeanSubspaces | TrainedSubspaces) -> Change:
    return lambda batch, whole: subspaces.project(whole, batch.keys)


def _at_random(dimensions: int) -> Change:
    def change(batch: _Batch, whole: Tensor) -> Tensor:
        bases = torch.linalg.qr(torch.randn(len(batch.trials), whole.shape[1], dimensions)).Q
        bases = bases[batch.patched.nonzero()[:, 0]]
        return (whole[:, None] @ bases @ bases.mT)[:, 0]

    return change


class _Swapper:
    """One model in one experiment."""

    def __init__(
        self, model: ProbedModel, strings: Labelled, experiment: SwapExperiment, head_steps: int
    ) -> None:
        self._model, self._strings, self._experiment = model, strings, experiment
        self._sites = [site for sites in model.sites.patched.values() for site in sites]
        self._margins = margins_of(
            experiment.readout, model, strings, head_steps, experiment.states
        )
        self._vectors = model.vectors(strings, self._sites)
        self._train, self._test = (
            list(self._batches(trials)) for trials in (experiment.train, experiment.test)
        )

    def _batches(self, trials: Trials | None) -> Iterator[_Batch]:
        for some in trials.batches(_TRIALS_AT_ONCE) if trials else ():
            patched = some.patched(self._model.sites.carries_state)
            ours, theirs = (self._model.run(own, some.real)[1] for own in (some.base, some.source))
            differences = {site: (theirs[site] - ours[site])[patched] for site in self._sites}
            keys = torch.stack([some.groups[patched], some.slots[patched]], 1)
            yield _Batch(some, patched, keys, differences)

    def mean_subspaces(self, sites: Sequence[str]) -> MeanSubspaces:
        vectors, experiment = torch.cat([self._vectors[s] for s in sites], 1), self._experiment
        states = experiment.states if experiment.of_state else 0
        return MeanSubspaces(vectors, self._strings, experiment.stack_symbols, states)

    def search(self, sites: Sequence[str], means: MeanSubspaces) -> TrainedSubspaces:
        """Train the subspaces to make the model follow the swap, and stay right elsewhere."""
        subspaces = TrainedSubspaces(means, (batch.keys for batch in self._train))
        order = torch.cat([torch.randperm(len(self._train)) for _ in range(_PASSES)])
        optimizer = torch.optim.Adam(subspaces.parameters(), _LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(order))
        for batch in map(self._train.__getitem__, order.tolist()):
            trials = batch.trials
            # cuDNN's RNNs have no backward pass in evaluation mode, and torch's own do.
            with torch.backends.cudnn.flags(enabled=False):
                margins = self._run(batch, trials.expected, sites, _along(subspaces))
            losses = (softplus(-margins) * trials.wanted + softplus(margins) * trials.unwanted).sum(
                -1
            )
            follow, stay = (
                losses[scored].sum() / scored.sum().clamp(min=1)
                for scored in (trials.differs, trials.others)
            )
            optimizer.zero_grad()
            (follow + stay).backward()
            # A shift can take a state where the model's equations have no value.
            if torch.nn.utils.clip_grad_norm_(subspaces.parameters(), 1).isfinite():
                optimizer.step()
                schedule.step()
        return subspaces.requires_grad_(False)

    def outcomes(self, sites: Sequence[str], change: Change, is_whole: bool = False) -> Tensor:
        """Return, for each test trial, whether the model follows the swap, and whether it stays
        right.
        """
        outcomes = []
        for batch in self._test:
            tokens = batch.trials.after_whole if is_whole else batch.trials.expected
            outcomes.append(_judged(self._run(batch, tokens, sites, change), batch.trials))
        return torch.cat(outcomes, 1)

    def without_a_swap(self) -> Tensor:
        """Return whether the model follows by chance, and whether it is right when left alone."""
        outcomes = []
        for batch in self._test:
            follows, _ = _judged(self._run(batch, batch.trials.base), batch.trials)
            _, is_right = _judged(self._run(batch, batch.trials.unswapped), batch.trials)
            outcomes.append(torch.stack([follows, is_right]))
        return torch.cat(outcomes, 1)

    def _run(
        self, batch: _Batch, tokens: Tensor, sites: Sequence[str] = (), change: Change | None = None
    ) -> Tensor:
        """Return the margins of the right answers, as (trials, time, classes)."""
        shifts = {}
        if change is not None:
            differences = [batch.differences[site] for site in sites]
            changed = change(batch, torch.cat(differences, 1).float())
            parts = changed.split([part.shape[1] for part in differences], 1)
            for site, part in zip(sites, parts, strict=True):
                shifts[site] = part.new_zeros(*tokens.shape, part.shape[1])
                shifts[site][batch.patched] = part
        output = self._model.run(tokens, batch.trials.real, shifts)[0]
        return self._margins(output.flatten(0, 1)).unflatten(0, tokens.shape)


def _judged(margins: Tensor, trials: Trials) -> Tensor:
    is_right = (((margins > 0) | ~trials.wanted) & ((margins < 0) | ~trials.unwanted)).all(-1)
    return torch.stack([(is_right | ~scored).all(1) for scored in (trials.differs, trials.others)])
