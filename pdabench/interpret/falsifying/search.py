"""The search: every short prefix, and beyond those the likeliest places for a mistake."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product

import numpy as np
import torch

from pdabench.formal.language import PDALanguage
from pdabench.formal.strings import Array, Strings
from pdabench.interpret.falsifying.cycles import pumped, shortened
from pdabench.interpret.falsifying.judge import Judge, State
from pdabench.interpret.falsifying.truth import Prefixes, steps_of, truth_of

Symbols = tuple[int, ...]
Choice = Callable[[Prefixes, Array], Array]
"""Picks the prefixes to go on from, given their margins."""

RECOGNITION = "classification_accuracy"
# The rounding of a batch moves a margin by far less than this.
_NEAR_A_TIE = 1e-3
_MOST_CONFIRMED_AT_ONCE, _MOST_FAILURES_KEPT = 300, 500
_POSITIONS_AT_ONCE, _NUMBERS_AT_ONCE = 2**14, 2**22
# What counts as one prefix: so many symbols that are read again, or so many numbers of a state.
_SYMBOLS_READ_AGAIN, _NUMBERS_OF_A_STATE = 4, 500
_NARROWEST_BEAM, _SHRINKING_TRIES, _FRUITLESS_ROUNDS = 16, 64, 3


@dataclass
class Search:
    """`run` fills in the findings. `count` bounds the work, in prefixes.

    No limit applies before the empty prefix is tried, since -1 in `exact_up_to` says it is wrong.
    """

    judge: Judge
    samples: Strings
    """Accepted strings, whose cycles are pumped."""
    max_length: int
    count: int
    examples: int = 3
    seconds: float = math.inf
    prefixes: int = 0
    longest: int = 0
    is_cut_short: bool = False
    exact_up_to: dict[str, int] = field(default_factory=dict)
    confirmed: dict[str, list[Symbols]] = field(default_factory=dict)
    """For each metric, the shortest counterexamples."""
    failures: dict[Symbols, None] = field(default_factory=dict)
    """The first mistakes on the main metric in many strings, to see what they have in common."""

    @torch.no_grad()
    def run(self) -> "Search":
        judge, self._rng = self.judge, np.random.default_rng(0)
        self._left, self._deadline = float(self.count), time.monotonic() + self.seconds
        self.exact_up_to = dict.fromkeys(judge.metrics, -1)
        self.confirmed = {metric: [] for metric in judge.metrics}
        if judge.metrics != [RECOGNITION]:
            self._every_valid_prefix(0.2 * self._left)
        if RECOGNITION in judge.metrics:
            self._every_string(0.2 * self._left)
        self._long_strings(0.35 * self._left)
        self._shrink(0.4 * self._left)
        if isinstance(judge.language, PDALanguage):
            self._every_transition(0.5 * self._left)
        self._beam(0.8 * self._left)
        self._shrink(self._left)
        return self

    def _longest_wanted(self) -> int:
        """Return the length up to which a counterexample to the main metric would be news."""
        metric = self.judge.metrics[0]
        longest = len(self.confirmed[metric][0]) - 1 if self.confirmed[metric] else self.max_length
        return longest if longest > self.exact_up_to[metric] else -1

    # The stages

    def _every_valid_prefix(self, budget: float) -> None:
        for level, is_right in self._levels(budget, None):
            # A recogniser is judged on invalid strings too, and only the empty length has none.
            for metric in is_right - {RECOGNITION} if level.length else is_right:
                self.exact_up_to[metric] += self.exact_up_to[metric] == level.length - 1
            if self._longest_wanted() < 0:
                return

    def _every_string(self, budget: float) -> None:
        """A recogniser must also reject what is no valid prefix."""
        symbols = len(self.judge.spec.symbols)
        for length in range(self.max_length + 1):
            if (budget := budget - symbols**length * (length + 1)) < 0 and self.prefixes:
                return
            if RECOGNITION not in self._try_strings(product(range(symbols), repeat=length)):
                return
            self.exact_up_to[RECOGNITION] = length

    def _long_strings(self, budget: float) -> None:
        language, length = self.judge.language, self.max_length
        count = max(0, int(budget / self._cost_of_a_string(length)))
        samples = Strings(self.samples.tokens[: max(1, count // 2), :length])
        strings = [*islice(pumped(language, samples, length), count // 2), *_lists(samples)]
        strings += _lists(self._random_walks(count - len(strings) + len(samples) // 2))
        if RECOGNITION in self.judge.metrics:
            strings = [own for s in strings for own in (s, self._with_an_edit(s))]
        strings = [strings[index] for index in self._rng.permutation(len(strings))]
        costs = np.cumsum([self._cost_of_a_string(len(string)) for string in strings])
        self._try_strings(sorted(strings[: np.searchsorted(costs, budget, "right")], key=len))

    def _every_transition(self, budget: float) -> None:
        """Go on only from the shortest prefix to each configuration, to reach the rare ones."""
        seen: set[int] = set()

        def new_ones(level: Prefixes, margins: Array) -> Array:
            firsts = dict(zip(level.keys().tolist(), range(len(level)), strict=True))
            rows = [row for key, row in firsts.items() if key not in seen]
            seen.update(firsts)
            return np.array(rows, int)

        for _ in self._levels(budget, new_ones):
            pass

    def _beam(self, budget: float) -> None:
        """Go on from the prefixes with the smallest margins, in many configurations."""
        cost = self._cost_of_a_prefix(self._longest_wanted() // 2) * (self._longest_wanted() + 2)
        at_each_length = max(4 * _NARROWEST_BEAM, int(budget / cost))

        def least_sure(level: Prefixes, margins: Array) -> Array:
            order = margins[0].argsort(kind="stable")
            is_first = np.zeros(len(level), bool)
            is_first[np.unique(level.keys()[order], return_index=True)[1]] = True
            # A repeat of a configuration counts as if it came far later.
            order = order[(np.arange(len(level)) * np.where(is_first, 1, 4)).argsort(kind="stable")]
            children = level.truth.allowed[order, :-1].sum(1).cumsum()
            return order[: max(_NARROWEST_BEAM, np.searchsorted(children, at_each_length))]

        for _ in self._levels(budget, least_sure, at_each_length):
            pass

    def _shrink(self, budget: float) -> None:
        end = self._left - budget
        for metric, found in self.confirmed.items():
            fruitless = 0
            while found and len(found[0]) > self.exact_up_to[metric] + 1:
                best = found[0]
                count = min(
                    _SHRINKING_TRIES, (self._left - end) // self._cost_of_a_string(len(best))
                )
                if count < 1 or fruitless == _FRUITLESS_ROUNDS:
                    break
                self._try_strings(
                    _lists(shortened(self.judge.language, best, int(count), self._rng))
                )
                fruitless = 0 if len(found[0]) < len(best) else fruitless + 1

    # Trying prefixes

    def _levels(
        self, budget: float, choose: Choice | None, most: int | None = None
    ) -> Iterator[tuple[Prefixes, set[str]]]:
        """Try prefixes by length, and yield them with the metrics on which all are right.

        With no `choose`, it ends before a length whose prefixes cannot all be afforded. Otherwise
        it tries a random share of them, and at `most` so many.
        """
        level, state, parents = Prefixes.empty(self.judge.language), State(), np.zeros(1, int)
        end = self._left - budget
        while level.length <= self._longest_wanted():
            if self.prefixes and self._left - end < self._cost_of_a_prefix(0):
                return
            self._left -= len(level) * self._cost_of_a_prefix(level.length)
            affordable = int((self._left - end) / self._cost_of_a_prefix(level.length + 1))
            goes_on = bool(choose or level.truth.allowed[:, :-1].sum() <= affordable)
            if (tried := self._try_level(level, state, parents, goes_on)) is None:
                return
            margins, state = tried
            yield (
                level,
                self._note(
                    margins, np.full(len(level), level.length), level.tokens, np.arange(len(level))
                ),
            )
            if not goes_on:
                return
            chosen = choose(level, margins) if choose else np.arange(len(level))
            rows, symbols = np.nonzero(level.truth.allowed[chosen, :-1])
            if len(rows) > (limit := max(0, min(affordable, most or affordable))):
                kept = np.sort(self._rng.choice(len(rows), limit, replace=False))
                rows, symbols = rows[kept], symbols[kept]
            if not len(parents := chosen[rows]):
                return
            level = level.extended(parents, symbols)

    def _try_level(
        self, level: Prefixes, before: State, parents: Array, keeps_state: bool
    ) -> tuple[Array, State] | None:
        judge, margins, states = self.judge, [], []
        size = _POSITIONS_AT_ONCE // (level.length + 1 if judge.state_size is None else 4)
        size = max(1, min(size, _NUMBERS_AT_ONCE // max(judge.state_size or 1, self._logits)))
        for rows in (slice(first, first + size) for first in range(0, len(level), size)):
            if self._is_late():
                return None
            tokens, truth = level.tokens[rows], level.truth.rows(rows)
            if judge.state_size is None:
                margins.append(judge.of_ends(Strings(tokens), truth))
                continue
            last = tokens[:, -1] if level.length else np.array([judge.spec.vocabulary.start])
            own = [tensor[torch.from_numpy(parents[rows])] for tensor in before]
            margin, state = judge.after_step(last, own, truth)
            margins.append(margin)
            states += [state] * keeps_state
        return np.hstack(margins), list(map(torch.cat, zip(*states, strict=True)))

    def _try_strings(self, strings: Iterable[Sequence[int]]) -> set[str]:
        """Try all prefixes of the strings, and return the metrics on which all are right."""
        is_right, every = set(self.judge.metrics), Strings.from_lists([[*s] for s in strings])
        positions = min(_POSITIONS_AT_ONCE, _NUMBERS_AT_ONCE // self._logits)
        for first in range(0, len(every), size := max(1, positions // (every.width + 1))):
            if self._is_late():
                return set()
            own = every[first : first + size]
            margins = self.judge.of_strings(own, truth := truth_of(self.judge.language, own))
            self._left -= sum(map(self._cost_of_a_string, own.lengths.tolist()))
            judged = truth.is_valid | (RECOGNITION in self.judge.metrics)
            owners = np.arange(len(own)).repeat(own.lengths + 1)
            is_right &= self._note(
                margins[:, judged], steps_of(own)[judged], own.tokens, owners[judged]
            )
        return is_right

    def _note(self, margins: Array, lengths: Array, tokens: Array, owners: Array) -> set[str]:
        """Confirm and keep the shortest mistakes, and return the metrics that surely have none.

        The prefix with each margin is the first `lengths` symbols of the row `owners` of `tokens`.
        """
        self.prefixes += len(lengths)
        self.longest, is_right = max(self.longest, int(lengths.max(initial=0))), set[str]()

        def prefix(at: int) -> Symbols:
            return tuple(tokens[owners[at], : lengths[at]].tolist())

        for metric, margin in zip(self.judge.metrics, margins, strict=True):
            doubtful, found = np.flatnonzero(margin < _NEAR_A_TIE), self.confirmed[metric]
            doubtful = doubtful[np.lexsort((margin[doubtful], lengths[doubtful]))]
            if metric == self.judge.metrics[0]:
                wrong = doubtful[margin[doubtful] < 0]
                firsts = wrong[np.unique(owners[wrong], return_index=True)[1]]
                room = max(0, _MOST_FAILURES_KEPT - len(self.failures))
                self.failures |= dict.fromkeys(map(prefix, firsts[:room]))
            is_sure = len(doubtful) <= _MOST_CONFIRMED_AT_ONCE
            for symbols in map(prefix, doubtful[:_MOST_CONFIRMED_AT_ONCE]):
                if len(found) == self.examples and len(symbols) >= len(found[-1]):
                    is_sure = False
                    break
                # What goes on from a known mistake shows nothing new.
                if any(symbols[: len(known)] == known for known in found):
                    is_sure = False
                elif self.judge.is_wrong(symbols, metric):
                    others = [known for known in found if known[: len(symbols)] != symbols]
                    found[:], is_sure = sorted([*others, symbols], key=len)[: self.examples], False
                    # `forward` can overflow on a prefix on which `step` was right.
                    self.exact_up_to[metric] = min(self.exact_up_to[metric], len(symbols) - 1)
            is_right |= {metric} if is_sure else set()
        return is_right

    # Making strings

    def _random_walks(self, count: int) -> Strings:
        """Take any valid symbol at each step. Without an automaton that would take too long."""
        if count < 1 or not isinstance(self.judge.language, PDALanguage):
            return Strings.blank(0, 0)
        level, ended = Prefixes.empty(self.judge.language).rows(np.zeros(count, int)), []
        while len(level) and level.length < self.max_length:
            allowed = level.truth.allowed[:, :-1]
            rows = np.flatnonzero(goes_on := allowed.any(1))
            ended.append(Strings(level.tokens[~goes_on]))
            symbols = ((1 + self._rng.random(allowed.shape)) * allowed).argmax(1)
            level = level.extended(rows, symbols[rows])
        return Strings.join([*ended, Strings(level.tokens)])

    def _with_an_edit(self, symbols: list[int]) -> list[int]:
        """Insert, replace or delete one symbol."""
        at, kind = self._rng.integers([len(symbols) + 1, 3]).tolist()
        new = [int(self._rng.integers(len(self.judge.spec.symbols)))] * (kind < 2)
        return (symbols[:at] + new + symbols[at + (kind > 0) :])[: self.max_length]

    # The budget

    @property
    def _logits(self) -> int:
        spec = self.judge.spec
        return len(spec.symbols) + len(spec.states) + spec.slots * (len(spec.stack_symbols) + 1)

    def _cost_of_a_prefix(self, length: int) -> float:
        size, is_automaton = self.judge.state_size, isinstance(self.judge.language, PDALanguage)
        model = length / _SYMBOLS_READ_AGAIN if size is None else size / _NUMBERS_OF_A_STATE
        return max(1, model) + (0 if is_automaton else self._cost_of_a_string(length))

    def _cost_of_a_string(self, length: int) -> float:
        """Without an automaton, the language's own work outweighs the model's."""
        is_automaton = isinstance(self.judge.language, PDALanguage)
        return (length + 1) * (1 if is_automaton else 2 + length / 8)

    def _is_late(self) -> bool:
        self.is_cut_short |= self.prefixes > 0 and time.monotonic() > self._deadline
        return self.is_cut_short


def _lists(strings: Strings) -> list[list[int]]:
    return [row[:size] for row, size in zip(strings.tokens.tolist(), strings.lengths, strict=True)]
