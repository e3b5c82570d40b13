"""The ground truth for each prefix, and the logit margins of a model's answers against it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdabench.data.spec import LanguageSpec
from pdabench.errors import InputError
from pdabench.formal.engine import Configurations
from pdabench.formal.language import Language, PDALanguage
from pdabench.formal.strings import Array, Strings
from pdabench.models.encoder import BackboneEncoder, Encoder, encode_while_finite, unanswered
from pdabench.runs.counterexamples import HEAD_OF_METRIC

Head = Callable[[Tensor], Tensor]
"""Maps (prefixes, width) to logits of the shape (classifiers, classes, prefixes)."""
State = list[Tensor]
"""All tensors of all layers' states, each with the prefixes as its first dimension."""
_TRIAL_LENGTH = 48


class Truth(NamedTuple):
    """The labels of some prefixes."""

    is_valid: Array
    """Whether a prefix can be completed. Otherwise it has no labels, and is rejected."""
    states: Array
    stacks: Array
    """(prefixes, slots), from the bottom, with 0 for an empty slot."""
    allowed: Array
    """(prefixes, symbols + 1): what may follow. The last column is the end."""

    def rows(self, rows: Array | slice) -> "Truth":
        return Truth(*(column[rows] for column in self))

    @property
    def depths(self) -> Array:
        """The depth of each stack, as (prefixes,)."""
        return np.count_nonzero(self.stacks, axis=1)


def truth_of(language: Language, strings: Strings) -> Truth:
    """Return the labels of all prefixes of the strings, end to end."""
    trace, sizes = language.run(strings), strings.lengths + 1
    is_valid = steps_of(strings) < trace.entries.repeat(sizes)
    allowed = trace.mask_table[trace.masks] & is_valid[:, None]
    return Truth(is_valid, trace.states, trace.stacks, allowed)


def steps_of(strings: Strings) -> Array:
    """Return the length of each prefix of the strings, end to end."""
    sizes = strings.lengths + 1
    return np.arange(sizes.sum()) - strings.starts.repeat(sizes)


@dataclass(frozen=True)
class Prefixes:
    """A batch of valid prefixes of one length. An automaton labels them incrementally."""

    language: Language
    tokens: Array
    configurations: Configurations | None

    @classmethod
    def empty(cls, language: Language) -> "Prefixes":
        """Return the empty prefix alone."""
        start = language.engine.initial() if isinstance(language, PDALanguage) else None
        return cls(language, Strings.blank(1, 0).tokens, start)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def rows(self, rows: Array) -> "Prefixes":
        """Return these rows. A row may be taken several times."""
        configurations = None if self.configurations is None else self.configurations[rows]
        return Prefixes(self.language, self.tokens[rows], configurations)

    def extended(self, rows: Array, symbols: Array) -> "Prefixes":
        """Return these rows, each with one of the symbols appended."""
        chosen = self.rows(rows)
        if isinstance(self.language, PDALanguage) and chosen.configurations is not None:
            self.language.engine.advance(chosen.configurations, symbols)
        tokens = np.column_stack([chosen.tokens, symbols.astype(np.int16)])
        return Prefixes(self.language, tokens, chosen.configurations)

    @cached_property
    def truth(self) -> Truth:
        """The labels of the prefixes."""
        if isinstance(self.language, PDALanguage) and self.configurations is not None:
            labels = self.language.engine.labels_of(self.configurations)
            return Truth(np.ones(len(self), bool), *labels)
        whole = truth_of(self.language, Strings(self.tokens))
        return whole.rows(slice(self.length, None, self.length + 1))

    def keys(self) -> Array:
        """Hash each prefix's automaton configuration, or its tokens if there is no automaton."""
        configurations = self.configurations
        columns = (
            self.tokens
            if configurations is None
            else np.column_stack([configurations.state, configurations.stack])
        )
        # From the right, so that the empty cells of a stack that has been widened add nothing.
        keys = np.zeros(len(self), np.uint64)
        for column in columns.T[::-1]:
            keys = keys * np.uint64(1_000_003) + column.astype(np.uint64)
        return keys


class Answers(NamedTuple):
    """The right answer after a string, and the model's. A stack lists its slots from the bottom."""

    right: Any
    """For `lm_accuracy`, it is the list of all symbols that may follow."""
    predicted: Any
    """It is None once the model has given NaN or infinity."""


class Model(NamedTuple):
    """An encoder, with the heads that answer from it."""

    encoder: Encoder
    heads: Mapping[str, Head]


@dataclass
class Judge:
    """Compares the predictions of a run's models with the ground truth, as margins.

    A margin is the correct logit minus the highest wrong one, so it is negative for a mistake. It
    is minus infinity where the model outputs NaN or infinity.
    """

    language: Language
    spec: LanguageSpec
    models: Sequence[Model]

    @cached_property
    def metrics(self) -> list[str]:
        """The metrics to check. The first, which says most about the stack, is the main one."""
        heads = {head for model in self.models for head in model.heads}
        names = (name for name, head in HEAD_OF_METRIC.items() if head in heads)
        return [name for name in names if name != "close_accuracy" or self.spec.closers]

    def of_strings(self, strings: Strings, truth: Truth) -> Array:
        """Return the margins at all prefixes of the strings, as (metrics, prefixes)."""
        is_real = torch.from_numpy(np.arange(strings.lengths.max() + 1) <= strings.lengths[:, None])
        return self._margins([hidden[is_real] for hidden in self._hidden(strings)], truth)

    def of_ends(self, strings: Strings, truth: Truth) -> Array:
        """Return the margins after the last symbols of strings that are equally long."""
        return self._margins([hidden[:, -1] for hidden in self._hidden(strings)], truth)

    def after_step(self, tokens: Array, state: State, truth: Truth) -> tuple[Array, State]:
        """Return the margins after one more token, and the new state. The first state is empty."""
        hidden, state = self._stepped(torch.from_numpy(tokens).long(), state)
        return self._margins(hidden, truth), state

    def answers(self, symbols: Sequence[int], metric: str, truth: Truth) -> Answers:
        """Return the answers after a string, whose labels are the one row of `truth`.

        The model reads the string alone, since a batch may change its outputs by rounding.
        """
        strings = Strings.from_lists([symbols])
        head = HEAD_OF_METRIC[metric]
        model = next(model for model in self.models if head in model.heads)
        hidden = _encoded(model.encoder, self.spec, strings)
        logits = model.heads[head](hidden[0, -1:] if head == "recognize" else hidden[0])
        right, predicted = self._named_answers(metric, logits[..., -1], truth)
        has_failed = unanswered(hidden).any() or not logits.isfinite().all()
        return Answers(right, None if has_failed else predicted)

    def _named_answers(self, metric: str, logits: Tensor, truth: Truth) -> tuple[Any, Any]:
        """Return the right and the predicted answer by name, from (classifiers, classes) logits."""
        head, best = HEAD_OF_METRIC[metric], logits.argmax(1).tolist()
        if head == "recognize":
            return bool(truth.allowed[0, -1]), bool(best[0])
        names = self.spec.class_names(head, logits.shape[1])
        if head == "state":
            return names[truth.states[0]], names[best[0]]
        if head == "stack":
            upwards = slice(None, None, -1 if self.spec.from_top else 1)
            right, predicted = self._slots(truth)[0][upwards], best[upwards]
            return [names[code] for code in right], [names[code] for code in predicted]
        if metric == "lm_accuracy":
            return [names[code] for code in np.flatnonzero(truth.allowed[0])], names[best[0]]
        closers = self.spec.closer_classes
        likeliest = self.spec.closers[logits[0, closers.start : closers.stop].argmax()]
        return self.spec.closers[self._tops(truth)[0] - 1], likeliest

    def is_wrong(self, answers: Answers, metric: str) -> bool:
        """Return whether the model's answer is a mistake on this metric."""
        right, predicted = answers
        return bool(predicted not in right if metric == "lm_accuracy" else predicted != right)

    @cached_property
    def state_size(self) -> int | None:
        """The size of a prefix's recurrent state, or None if no `step` agrees with `forward`."""
        if not all(isinstance(model.encoder, BackboneEncoder) for model in self.models):
            return None
        strings = Strings(
            np.arange(2 * _TRIAL_LENGTH).reshape(2, -1) ** 2 // 3 % len(self.spec.symbols)
        )
        with suppress(InputError):
            if all(model.encoder.sites().carries_state for model in self.models):
                state: State = []
                for tokens in torch.from_numpy(self.spec.vocabulary.encode(strings)).T:
                    stepped, state = self._stepped(tokens, state)
                pairs = zip(stepped, self._hidden(strings), strict=True)
                if all(torch.allclose(last, whole[:, -1], atol=1e-3) for last, whole in pairs):
                    return sum(tensor[0].numel() for tensor in state)
        return None

    def _stepped(self, tokens: Tensor, state: State) -> tuple[list[Tensor], State]:
        """Feed each model one token per prefix. Return its (prefixes, width), and the state."""
        parts, hidden, after = iter(state), [], State()
        for number, model in enumerate(self.models):
            assert isinstance(model.encoder, BackboneEncoder)
            counts = self._state_parts.get(number, [])
            before = [tuple(next(parts) for _ in range(n)) for n in counts] if state else None
            output, layers = model.encoder.step(tokens, before)
            self._state_parts[number] = list(map(len, layers))
            hidden.append(output)
            after += [tensor for layer in layers for tensor in layer]
        return hidden, after

    @cached_property
    def _state_parts(self) -> dict[int, list[int]]:
        """For each model, how many tensors the state of each layer has."""
        return {}

    def _hidden(self, strings: Strings) -> list[Tensor]:
        """Return each model's vectors, as (strings, time, width)."""
        return [_encoded(model.encoder, self.spec, strings) for model in self.models]

    def _margins(self, hidden: Sequence[Tensor], truth: Truth) -> Array:
        """Return (metrics, prefixes) margins, from each model's (prefixes, width) vectors."""
        logits = {}
        for model, vectors in zip(self.models, hidden, strict=True):
            for name, head in model.heads.items():
                logits[name] = head(vectors)
                # A head's sigmoids can turn an infinite input into a finite logit.
                if not (vectors.sum() + logits[name].sum()).isfinite():
                    is_finite = vectors.isfinite().all(1) & logits[name].isfinite().all(1).all(0)
                    logits[name] = logits[name].where(is_finite, torch.nan)
        margins = np.stack(
            [self._margin(m, logits[HEAD_OF_METRIC[m]], truth) for m in self.metrics]
        )
        return np.where(np.isnan(margins), -np.inf, margins)

    def _margin(self, metric: str, logits: Tensor, truth: Truth) -> Array:
        """Return one metric's margin for each prefix, or infinity where it does not apply."""
        is_judged, classes = truth.is_valid, np.arange(logits.shape[1])[:, None]
        if metric == "stack_exact":
            is_right = self._slots(truth).T[:, None] == classes
        elif metric == "state_accuracy":
            is_right = (truth.states == classes)[None]
        elif metric == "lm_accuracy":
            is_right = truth.allowed.T[None]
        elif metric == "close_accuracy":
            closers, tops = self.spec.closer_classes, self._tops(truth)
            logits = logits[:, closers.start : closers.stop]
            is_judged = is_judged & (tops > 0)
            is_right = (tops == 1 + classes[: len(closers)])[None]
        else:
            is_right = (truth.allowed[:, -1] == classes)[None]
            is_judged = np.ones_like(is_judged)
        right = torch.from_numpy(np.ascontiguousarray(is_right))
        best_right = logits.where(right, -torch.inf).amax(1)
        best_wrong = logits.where(~right, -torch.inf).amax(1)
        return np.where(is_judged, (best_right - best_wrong).amin(0).numpy(), np.inf)

    def _slots(self, truth: Truth) -> Array:
        """Return the stacks in the order of the model's slots."""
        if not self.spec.from_top:
            return truth.stacks
        # Past the depth, these places wrap round to the slots that are empty.
        return np.take_along_axis(
            truth.stacks, truth.depths[:, None] - 1 - np.arange(self.spec.slots), 1
        )

    def _tops(self, truth: Truth) -> Array:
        """Return the top symbol of each stack, or 0 for an empty one."""
        return np.take_along_axis(truth.stacks, truth.depths[:, None] - 1, 1)[:, 0]


def _encoded(encoder: Encoder, spec: LanguageSpec, strings: Strings) -> Tensor:
    """Return the vectors after each prefix, as (strings, time, width)."""
    tokens = torch.from_numpy(spec.vocabulary.encode(strings))
    return encode_while_finite(encoder, tokens, torch.from_numpy(strings.lengths + 1))
