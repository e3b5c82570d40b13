"""Tasks with answers: a class that makes one example at a time, seen as a `Language`."""

import random
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from types import MethodType
from typing import Any, NamedTuple, Protocol

import numpy as np

from pdabench.errors import InputError
from pdabench.formal.language import LabelledLanguage
from pdabench.formal.strings import MAX_SYMBOLS, NO_SYMBOL, Array, Strings, Trace, padded_rows
from pdabench.util.process import garbage_collection_paused
from pdabench.util.wording import first_few

MOST_NAMES = 32_000
"""The limit on a task's symbols and on its answers, whose codes are stored as int16."""
_NO_TARGETS = {None: NO_SYMBOL, -100: NO_SYMBOL}
_ITEMS_SHOWN = 60

Example = tuple[Sequence[Any], Sequence[Any]]
"""Inputs, and a target for each: an answer, or None or -100 where nothing is asked."""


class AnswerTask(Protocol):
    """What a task's class defines. `symbols` and `answers` are lists of names, or counts."""

    symbols: Any
    answers: Any

    def sample(self, rng: np.random.Generator, length: int) -> Example: ...


class BulkTask(ABC):
    """A built-in task that makes many examples in one call, which is several times as fast."""

    symbols: Any
    answers: Any
    _symbols: Any
    _answers: Any
    """The names that the codes of `sample_many` stand for. A subclass may declare others."""

    @property
    def can_draw_in_bulk(self) -> bool:
        """Whether it has this class's `sample` and its own names, which a subclass may replace."""
        has_its_names = self.symbols is self._symbols and self.answers is self._answers
        return has_its_names and self.sample == MethodType(BulkTask.sample, self)

    @abstractmethod
    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        """Return the examples that one call of `sample` for each length would, as codes.

        Inputs and targets are int16 of shape (examples, longest), with NO_SYMBOL for none.
        """

    def sample(self, rng: np.random.Generator, length: int) -> tuple[Any, Any]:
        """Return one example: lists of names, or arrays if the symbols are numbered."""
        inputs, targets = (codes[0] for codes in self.sample_many(rng, np.array([length])))
        if not isinstance(self._symbols, Sequence):
            return inputs.astype(int), np.where(targets == NO_SYMBOL, -100, targets).astype(int)
        return (
            [self._symbols[code] for code in inputs.tolist()],
            [None if code == NO_SYMBOL else self._answers[code] for code in targets.tolist()],
        )


class _JoinedExamples(NamedTuple):
    """Examples end to end. Example i lies between the entries i and i + 1 of the ends."""

    inputs: list[Any]
    targets: list[Any]
    input_ends: list[int]
    target_ends: list[int]

    def one_by_one(self) -> Iterator[Example]:
        spans = zip(pairwise(self.input_ends), pairwise(self.target_ends), strict=True)
        for input_span, target_span in spans:
            yield self.inputs[slice(*input_span)], self.targets[slice(*target_span)]


class _Codes(NamedTuple):
    """The code of each value that an example may hold."""

    symbols: Mapping[Hashable, int]
    answers: Mapping[Hashable, int]


@dataclass(frozen=True, kw_only=True)
class AnswerLanguage(LabelledLanguage):
    """Strings that carry their own targets. It accepts every string, and has no automaton."""

    no_labels_because: str = "it is a task with answers, whose one phase is `answer`"

    def annotation(self, strings: Strings, with_stacks: bool = True) -> Trace:
        raise InputError(
            f"{self.name} is a task that draws examples with their answers, so it cannot label "
            "other strings. `pdabench generate` writes its examples."
        )


@dataclass(frozen=True, kw_only=True)
class TaskLanguage(AnswerLanguage):
    """An `AnswerLanguage` whose examples are drawn by a task's class, and checked."""

    task: AnswerTask
    running: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Returns the context in which the task's code runs."""
    rebuild: Callable[[], AnswerTask] | None = None
    """Calls the task's constructor again, as each other process and command will."""

    @classmethod
    def of(
        cls,
        name: str,
        task: Any,
        running: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> "TaskLanguage":
        """Wrap an instance of a task's class, or refuse one that lacks a part."""
        if missing := [
            part for part in ("symbols", "answers", "sample") if not hasattr(task, part)
        ]:
            raise InputError(
                f"data.language: {name} has no `{missing[0]}`. A task sets `symbols` and "
                "`answers`, and has a method `sample(rng, length)`."
            )
        symbols, answers = (
            tuple(map(str, _declared(name, task, part))) for part in ("symbols", "answers")
        )
        if len(answers) < 2:
            raise InputError(f"data.language: {name} needs at least two answers to choose from")
        return cls(name=name, symbols=symbols, answers=answers, task=task, running=running)

    @garbage_collection_paused()
    def draw(self, lengths: Array, rng: np.random.Generator) -> Strings:
        """Return one example for each of these lengths."""
        if isinstance(self.task, BulkTask) and self.task.can_draw_in_bulk:
            return self._drawn_in_bulk(self.task, lengths, rng)
        shared_generators = _state_of_shared_generators()
        with self.running():
            examples = self._sampled(lengths, rng)
        if _state_of_shared_generators() != shared_generators:
            raise self._ignores_rng("it draws from `random` or `numpy.random`")
        try:
            return self._encoded(examples, lengths)
        except (KeyError, TypeError, ValueError):
            for example, length in zip(examples.one_by_one(), lengths.tolist(), strict=True):
                self._refuse_if_faulty(example, length)
            raise

    def _drawn_in_bulk(self, task: BulkTask, lengths: Array, rng: np.random.Generator) -> Strings:
        with self.running():
            try:
                return Strings(*task.sample_many(rng, lengths), asked_lengths=lengths)
            except ValueError:
                self._sampled(lengths, rng)  # Its error names the length.
                raise

    def digest(self, lengths: Array) -> str:
        """Return a digest of examples of these lengths, which depends on no run's seed."""
        return self.draw(lengths, np.random.default_rng(0)).digest()

    def check_repeats(self, lengths: Array) -> None:
        """Refuse a task that gives other examples for the same `rng`, also once built again."""
        first = self.digest(lengths)
        if self.digest(lengths) != first:
            raise self._ignores_rng("the same `rng` gave other examples the second time")
        if self.rebuild and replace(self, task=self.rebuild()).digest(lengths) != first:
            raise InputError(
                f"data.language: {self.name} does not repeat: it gave other examples when it was "
                "built again. Give any random generator in its constructor a fixed seed."
            )

    def _ignores_rng(self, evidence: str) -> InputError:
        return InputError(
            f"data.language: {self.name} does not repeat: {evidence}. Draw all random numbers "
            "from the `rng` that `sample` gets, and keep nothing from one example to the next."
        )

    def _sampled(self, lengths: Array, rng: np.random.Generator) -> _JoinedExamples:
        """Call `sample` for each length. The examples are copied, so it may reuse its lists."""
        inputs, targets, input_ends, target_ends = examples = _JoinedExamples([], [], [0], [0])
        for length in lengths.tolist():
            try:
                example = self.task.sample(rng, length)
            except ValueError as error:
                note = f"The length was {length}. Set data.min_length if that is too short."
                error.add_note(note)
                raise
            try:
                new_inputs, new_targets = example
                inputs += new_inputs if type(new_inputs) is list else _as_list(new_inputs)
                targets += new_targets if type(new_targets) is list else _as_list(new_targets)
            except (TypeError, ValueError):
                raise InputError(
                    f"data.language: {self.name}.sample must return two sequences, inputs and "
                    f"targets, and at length {length} it returned {repr(example)[:200]}"
                ) from None
            input_ends.append(len(inputs))
            target_ends.append(len(targets))
        return examples

    @cached_property
    def _codes(self) -> _Codes:
        symbols, answers = (
            {value: code for code, value in enumerate(_declared(self.name, self.task, part))}
            for part in ("symbols", "answers")
        )
        return _Codes(symbols, answers | _NO_TARGETS)

    def _encoded(self, examples: _JoinedExamples, lengths: Array) -> Strings:
        """Encode all examples at once. An error here says only that one of them is faulty."""
        sizes = np.diff(examples.input_ends)
        if examples.input_ends != examples.target_ends or sizes.max() > MAX_SYMBOLS:
            raise ValueError("an example has a wrong length")
        strings = Strings(
            tokens=_padded_codes(examples.inputs, self._codes.symbols, sizes),
            targets=_padded_codes(examples.targets, self._codes.answers, sizes),
            asked_lengths=lengths,
        )
        if not strings.has_target.any(axis=1).all():
            raise ValueError("an example has no target")
        return strings

    def _refuse_if_faulty(self, example: Example, length: int) -> None:
        inputs, targets = example
        if len(inputs) != len(targets):
            fault = f"{len(inputs)} inputs and {len(targets)} targets. Give each input a target, "
            fault += "or None"
        elif len(inputs) > MAX_SYMBOLS:
            fault = f"{len(inputs):,} symbols, and the limit is {MAX_SYMBOLS:,}"
        elif unknown := _undeclared(inputs, self._codes.symbols):
            fault = f"the input {unknown[0]!r}, which is not among its `symbols`"
            fault += f" ({self._some_of('symbols')})"
        elif unknown := _undeclared(targets, self._codes.answers):
            fault = f"the target {unknown[0]!r}, which is not among its `answers`"
            fault += f" ({self._some_of('answers')})"
        elif all(target in _NO_TARGETS for target in targets):
            fault = "no target, so there is nothing to learn from it"
        else:
            return
        raise InputError(
            f"data.language: at length {length}, {self.name} gave an example with {fault}.\n"
            f"  inputs:  {_shown(inputs)}\n  targets: {_shown(targets)}"
        )

    def _some_of(self, part: str) -> str:
        return first_few(list(map(repr, _declared(self.name, self.task, part))))


def _declared(name: str, task: Any, part: str) -> list[Any]:
    """Return the values that a task's `symbols` or `answers` stand for: names, or indices."""
    declared, place = getattr(task, part), f"data.language: {name}.{part}"
    if isinstance(declared, int | np.integer):
        values = list(range(min(int(declared), MOST_NAMES + 1)))
    elif isinstance(declared, set | frozenset):
        # The order of a set of texts differs from process to process.
        values = sorted(declared, key=str)
    elif isinstance(declared, Iterable):
        values = _as_list(declared)
    else:
        raise InputError(f"{place} must be a list of names or a count, not {declared!r}")
    if not 0 < len(values) <= MOST_NAMES:
        raise InputError(f"{place} must have 1 to {MOST_NAMES:,} entries")
    names = set()
    for value in values:
        if not isinstance(value, str | int) or value in ("", -100):
            raise InputError(f"{place} has {value!r}. A name is a text or a whole number.")
        if str(value) in names:
            raise InputError(f"{place} has {value!r} twice")
        names.add(str(value))
    return values


def _as_list(values: Any) -> list[Any]:
    # Iterating over an array or a tensor would be many times slower.
    return list(values.tolist() if hasattr(values, "tolist") else values)


def _padded_codes(values: list[Any], codes: Mapping[Any, int], sizes: Array) -> Array:
    """Return the codes of rows that lie end to end as (rows, longest), padded with NO_SYMBOL."""
    # This takes half the time of `np.fromiter`. Only for several keys does it give a tuple.
    looked_up = itemgetter(*values)(codes) if len(values) > 1 else [codes[v] for v in values]
    return padded_rows(np.frombuffer(struct.pack(f"{len(values)}h", *looked_up), np.int16), sizes)


def _undeclared(values: Sequence[Any], codes: Mapping[Hashable, int]) -> list[Any]:
    return [value for value in values if not isinstance(value, Hashable) or value not in codes]


def _shown(values: Sequence[Any]) -> str:
    more = f" and {len(values) - _ITEMS_SHOWN:,} more" if len(values) > _ITEMS_SHOWN else ""
    return f"{values[:_ITEMS_SHOWN]!r}{more}"


def _state_of_shared_generators() -> tuple[Any, ...]:
    """Return a value that changes whenever `random` or `numpy.random` gives a number."""
    _, words, *position = np.random.get_state()
    return random.getstate(), bytes(words), position  # type: ignore[arg-type]
