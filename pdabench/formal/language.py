"""What the rest of pdabench asks of a language, and the language of a deterministic automaton."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdabench.formal.corruption import EXTRA_DEPTH, Filter, corrupt
from pdabench.formal.engine import Engine, Trace
from pdabench.formal.pda import Automaton
from pdabench.formal.sampler import Sampler
from pdabench.formal.strings import Array, Strings


class Labels(NamedTuple):
    """The states and stack symbols with which a language labels each position of its strings."""

    states: tuple[str, ...]
    stack_symbols: tuple[str, ...]
    slots: int


@dataclass(frozen=True, kw_only=True)
class Language(ABC):
    """It samples strings, accepts or rejects them, and gives the valid next symbols.

    State and stack labels are a further ability. Without them `labels` is None, and a trace has
    state 0 and no slots throughout.
    """

    name: str
    slot_size: int
    """|S| in the model's width α(|Q| + m|S|)."""
    closers: tuple[str, ...] = ()
    """Where the language has brackets, the one that closes each stack symbol."""
    corpus: Callable[[], Sequence[Sequence[str]]] | None = None
    """A fixed set of strings, used instead of sampling."""
    complete: Callable[[list[str]], list[str]] = field(default=lambda words: words)
    """Turns the words that a person writes into the symbols of the language."""
    padding_state: bool = False
    """Where padding is labelled, it has a state of its own and no end token comes before it."""

    @property
    @abstractmethod
    def alphabet(self) -> tuple[str, ...]: ...

    @property
    def labels(self) -> Labels | None:
        return None

    @abstractmethod
    def accepts(self, strings: Strings) -> Array:
        """A boolean for each string."""

    @abstractmethod
    def run(self, strings: Strings) -> Trace:
        """The valid next symbols, and any labels, at each position of each string."""

    @abstractmethod
    def sampler(self, max_length: int) -> Sampler:
        """Counts and draws the accepted strings of each length and depth."""

    @abstractmethod
    def negative_examples(
        self, accepted: Strings, sampler: Sampler, usable: Filter, rng: np.random.Generator
    ) -> tuple[Strings, Array]:
        """A rejected string for each accepted one, and its index into KINDS or -1 for none."""

    @property
    def slots(self) -> int:
        return self.labels.slots if self.labels else 0

    @cached_property
    def symbol_codes(self) -> dict[str, int]:
        return {symbol: code for code, symbol in enumerate(self.alphabet)}


@dataclass(frozen=True, kw_only=True)
class PDALanguage(Language):
    """The strings of a deterministic automaton with a bounded stack, labelled by its one run."""

    automaton: Automaton

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.automaton)

    @property
    def alphabet(self) -> tuple[str, ...]:
        return self.automaton.alphabet

    @property
    def labels(self) -> Labels:
        automaton = self.automaton
        return Labels(automaton.state_labels, automaton.slot_labels, automaton.slots)

    def accepts(self, strings: Strings) -> Array:
        return self.engine.accepts(strings)

    def run(self, strings: Strings) -> Trace:
        return self.engine.run(strings)

    def sampler(self, max_length: int) -> Sampler:
        """It reaches beyond the bound on the stack, for negative examples that are too deep."""
        moves, deepest = self.automaton.transitions, self.slots + EXTRA_DEPTH if self.slots else 0
        if all(move.read for move in moves):
            growth = max((len(move.push) - len(move.pop) for move in moves), default=0)
            deepest = min(deepest, max_length * max(1, growth))
        return Sampler(self.engine.form, max_length, deepest)

    def negative_examples(
        self, accepted: Strings, sampler: Sampler, usable: Filter, rng: np.random.Generator
    ) -> tuple[Strings, Array]:
        return corrupt(self.engine, sampler, accepted, usable, rng)
