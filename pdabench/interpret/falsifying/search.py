"""The counterexample search: exhaustive for short prefixes, and heuristic for longer ones."""

import math
import time
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product

import numpy as np
import torch

from pdabench.formal.language import Language, PDALanguage
from pdabench.formal.strings import Array, Strings
from pdabench.interpret.falsifying.judge import (
    Answers,
    Judge,
    Prefixes,
    State,
    Truth,
    steps_of,
    truth_of,
)

Symbols = tuple[int, ...]
Choice = Callable[[Prefixes, Array], Array]
"""Picks the rows of the prefixes to extend, given their (metrics, prefixes) margins."""

RECOGNITION = "classification_accuracy"
# Batching changes a margin by far less than this, so smaller margins are rechecked alone.
_NEAR_A_TIE = 1e-3
_MOST_CONFIRMED_AT_ONCE, _MOST_FAILURES_KEPT = 300, 500
_POSITIONS_AT_ONCE, _NUMBERS_AT_ONCE = 2**14, 2**22
# One unit of budget pays for re-encoding this many symbols, or for this many numbers of a recurrent
# state.
_SYMBOLS_READ_AGAIN, _NUMBERS_OF_A_STATE = 4, 500
_NARROWEST_BEAM, _SHRINKING_TRIES, _FRUITLESS_ROUNDS = 16, 64, 3

_LONGEST_CYCLE = 12
_FEWEST_REPEATS, _FEWEST_SYMBOLS_SAVED = 3, 6


class Mistakes:
    """One metric's shortest counterexamples, at most `limit`. None of them extends another."""

    def __init__(self, limit: int) -> None:
        self.by_length: list[Symbols] = []
        self.answers: dict[Symbols, Answers] = {}
        self._limit = limit
        # In this order a string's extensions follow it directly, so bisection finds them.
        self._alphabetical: list[Symbols] = []

    def has_room_for(self, length: int) -> bool:
        return len(self.by_length) < self._limit or length < len(self.by_length[-1])

    def has_a_prefix_of(self, symbols: Symbols) -> bool:
        place = bisect_right(self._alphabetical, symbols)
        return place > 0 and _begins_with(symbols, self._alphabetical[place - 1])

    def add(self, symbols: Symbols, answers: Answers) -> None:
        """Add a mistake that extends none. Drop its extensions, and the longest if it is full."""
        alphabetical = self._alphabetical
        place = bisect_right(alphabetical, symbols)
        while place < len(alphabetical) and _begins_with(alphabetical[place], symbols):
            self.by_length.remove(extension := alphabetical.pop(place))
            del self.answers[extension]
        alphabetical.insert(place, symbols)
        insort(self.by_length, symbols, key=len)
        self.answers[symbols] = answers
        if len(self.by_length) > self._limit:
            longest = self.by_length.pop()
            del alphabetical[bisect_right(alphabetical, longest) - 1], self.answers[longest]


def _begins_with(symbols: Symbols, prefix: Symbols) -> bool:
    return symbols[: len(prefix)] == prefix


@dataclass
class Search:
    """A search for the shortest counterexamples. `count` bounds the work, in prefixes.

    `run` fills in the fields from `prefixes` on. No limit applies before the empty prefix is tried,
    since -1 in `exact_up_to` says that the model is wrong on it.
    """

    judge: Judge
    samples: Strings
    """Accepted strings, whose cycles are pumped."""
    max_length: int
    count: int
    examples: int = 3
    seconds: float = math.inf
    wanted: int = 1
    """Longer prefixes are tried until the main metric has this many counterexamples."""
    prefixes: int = 0
    longest: int = 0
    is_cut_short: bool = False
    exact_up_to: dict[str, int] = field(default_factory=dict)
    mistakes: dict[str, Mistakes] = field(default_factory=dict)
    failures: dict[Symbols, None] = field(default_factory=dict)
    """The first mistakes on the main metric in many strings, to see what they have in common."""

    @property
    def confirmed(self) -> dict[str, list[Symbols]]:
        """For each metric, the shortest counterexamples."""
        return {metric: mistakes.by_length for metric, mistakes in self.mistakes.items()}

    @torch.no_grad()
    def run(self) -> "Search":
        """Run the stages in turn, each on a share of the budget that is left."""
        judge, self._rng = self.judge, np.random.default_rng(0)
        self._left, self._deadline = float(self.count), time.monotonic() + self.seconds
        self.exact_up_to = dict.fromkeys(judge.metrics, -1)
        self.mistakes = {metric: Mistakes(self.examples) for metric in judge.metrics}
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
        """Return the greatest length still worth searching on the main metric, or -1 for none."""
        metric = self.judge.metrics[0]
        last_wanted = self.confirmed[metric][self.wanted - 1 :]
        longest = len(last_wanted[0]) - 1 if last_wanted else self.max_length
        return longest if longest > self.exact_up_to[metric] else -1

    # The stages

    def _every_valid_prefix(self, budget: float) -> None:
        """Try all valid prefixes by length, which proves the model exact up to some length."""
        for level, right_metrics in self._levels(budget, None):
            # A recogniser must also reject invalid strings, so valid prefixes prove it exact only
            # at length 0.
            proved = right_metrics - {RECOGNITION} if level.length else right_metrics
            for metric in proved:
                if self.exact_up_to[metric] == level.length - 1:
                    self.exact_up_to[metric] = level.length
            if self._longest_wanted() < 0:
                return

    def _every_string(self, budget: float) -> None:
        """Try all strings by length, since a recogniser must also reject invalid prefixes."""
        symbols = len(self.judge.spec.symbols)
        for length in range(self.max_length + 1):
            budget -= symbols**length * (length + 1)
            if budget < 0 and self.prefixes:
                return
            if RECOGNITION not in self._try_strings(product(range(symbols), repeat=length)):
                return
            self.exact_up_to[RECOGNITION] = length

    def _long_strings(self, budget: float) -> None:
        """Try pumped cycles, the samples and random walks, of up to `max_length` symbols."""
        language, length = self.judge.language, self.max_length
        count = max(0, int(budget / self._cost_of_a_string(length)))
        samples = Strings(self.samples.tokens[: max(1, count // 2), :length])
        strings = [*islice(pumped(language, samples, length), count // 2), *_lists(samples)]
        strings += _lists(self._random_walks(count - len(strings) + len(samples) // 2))
        if RECOGNITION in self.judge.metrics:
            pairs = [(string, self._with_an_edit(string)) for string in strings]
            strings = [string for pair in pairs for string in pair]
        strings = [strings[index] for index in self._rng.permutation(len(strings))]
        costs = np.cumsum([self._cost_of_a_string(len(string)) for string in strings])
        self._try_strings(sorted(strings[: np.searchsorted(costs, budget, "right")], key=len))

    def _every_transition(self, budget: float) -> None:
        """Extend only the shortest prefix to each configuration, so as to reach the rare ones."""
        seen: set[int] = set()

        def unseen(level: Prefixes, margins: Array) -> Array:
            firsts = dict(zip(level.keys().tolist(), range(len(level)), strict=True))
            rows = [row for key, row in firsts.items() if key not in seen]
            seen.update(firsts)
            return np.array(rows, int)

        for _ in self._levels(budget, unseen):
            pass

    def _beam(self, budget: float) -> None:
        """Run a beam search on the smallest margins, favouring distinct configurations."""
        cost = self._cost_of_a_prefix(self._longest_wanted() // 2) * (self._longest_wanted() + 2)
        at_each_length = max(4 * _NARROWEST_BEAM, int(budget / cost))

        def least_sure(level: Prefixes, margins: Array) -> Array:
            order = margins[0].argsort(kind="stable")
            is_first = np.zeros(len(level), bool)
            is_first[np.unique(level.keys()[order], return_index=True)[1]] = True
            # To keep the beam diverse, a repeated configuration has its rank multiplied by 4.
            order = order[(np.arange(len(level)) * np.where(is_first, 1, 4)).argsort(kind="stable")]
            children = level.truth.allowed[order, :-1].sum(1).cumsum()
            return order[: max(_NARROWEST_BEAM, np.searchsorted(children, at_each_length))]

        for _ in self._levels(budget, least_sure, at_each_length):
            pass

    def _shrink(self, budget: float) -> None:
        """Cut symbols out of each metric's shortest counterexample, for as long as that helps."""
        end = self._left - budget
        for metric, mistakes in self.confirmed.items():
            fruitless = 0
            while mistakes and len(mistakes[0]) > self.exact_up_to[metric] + 1:
                best = mistakes[0]
                affordable = (self._left - end) // self._cost_of_a_string(len(best))
                count = int(min(_SHRINKING_TRIES, affordable))
                if count < 1 or fruitless == _FRUITLESS_ROUNDS:
                    break
                self._try_strings(_lists(shortened(self.judge.language, best, count, self._rng)))
                fruitless = 0 if len(mistakes[0]) < len(best) else fruitless + 1

    # Trying prefixes

    def _levels(
        self, budget: float, choose: Choice | None, most: int | None = None
    ) -> Iterator[tuple[Prefixes, set[str]]]:
        """Test prefixes by length. Yield each level with the metrics on which it has no mistake.

        Without `choose`, it stops before the first length that the budget cannot cover in full.
        With it, only the chosen prefixes are extended, and the extensions are subsampled to fit the
        budget and `most`.
        """
        level, state, parents = Prefixes.empty(self.judge.language), State(), np.zeros(1, int)
        end = self._left - budget
        while level.length <= self._longest_wanted():
            if self.prefixes and self._left - end < self._cost_of_a_prefix(0):
                return
            self._left -= len(level) * self._cost_of_a_prefix(level.length)
            affordable = int((self._left - end) / self._cost_of_a_prefix(level.length + 1))
            can_extend = bool(choose or level.truth.allowed[:, :-1].sum() <= affordable)
            if (tried := self._try_level(level, state, parents, can_extend)) is None:
                return
            margins, state = tried
            lengths = np.full(len(level), level.length)
            owners = np.arange(len(level))
            yield level, self._record(margins, level.truth, lengths, level.tokens, owners)
            if not can_extend:
                return
            chosen = choose(level, margins) if choose else np.arange(len(level))
            rows, symbols = np.nonzero(level.truth.allowed[chosen, :-1])
            limit = max(0, min(affordable, most or affordable))
            if len(rows) > limit:
                kept = np.sort(self._rng.choice(len(rows), limit, replace=False))
                rows, symbols = rows[kept], symbols[kept]
            parents = chosen[rows]
            if not len(parents):
                return
            level = level.extended(parents, symbols)

    def _try_level(
        self, level: Prefixes, before: State, parents: Array, keeps_state: bool
    ) -> tuple[Array, State] | None:
        """Return a level's (metrics, prefixes) margins and its state, or None if time is up.

        `before` is the state of the level before, in which `parents` gives each prefix's row.
        """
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
            parent_state = [tensor[torch.from_numpy(parents[rows])] for tensor in before]
            margin, state = judge.after_step(last, parent_state, truth)
            margins.append(margin)
            if keeps_state:
                states.append(state)
        return np.hstack(margins), list(map(torch.cat, zip(*states, strict=True)))

    def _try_strings(self, strings: Iterable[Sequence[int]]) -> set[str]:
        """Try all prefixes of the strings, and return the metrics on which all are right."""
        right_metrics = set(self.judge.metrics)
        all_strings = Strings.from_lists([list(string) for string in strings])
        positions = min(_POSITIONS_AT_ONCE, _NUMBERS_AT_ONCE // self._logits)
        size = max(1, positions // (all_strings.width + 1))
        for first in range(0, len(all_strings), size):
            if self._is_late():
                return set()
            batch = all_strings[first : first + size]
            truth = truth_of(self.judge.language, batch)
            margins = self.judge.of_strings(batch, truth)
            self._left -= sum(map(self._cost_of_a_string, batch.lengths.tolist()))
            judged = truth.is_valid | (RECOGNITION in self.judge.metrics)
            owners = np.arange(len(batch)).repeat(batch.lengths + 1)
            right_metrics &= self._record(
                margins[:, judged],
                truth.rows(judged),
                steps_of(batch)[judged],
                batch.tokens,
                owners[judged],
            )
        return right_metrics

    def _record(
        self, margins: Array, truth: Truth, lengths: Array, tokens: Array, owners: Array
    ) -> set[str]:
        """Confirm and keep the shortest mistakes, and return the metrics that surely have none.

        The prefix with each margin is the first `lengths` symbols of the row `owners` of `tokens`.
        """
        self.prefixes += len(lengths)
        self.longest = max(self.longest, int(lengths.max(initial=0)))
        right_metrics = set()

        def prefix(at: int) -> Symbols:
            return tuple(tokens[owners[at], : lengths[at]].tolist())

        for metric, margin in zip(self.judge.metrics, margins, strict=True):
            mistakes = self.mistakes[metric]
            doubtful = np.flatnonzero(margin < _NEAR_A_TIE)
            doubtful = doubtful[np.lexsort((margin[doubtful], lengths[doubtful]))]
            if metric == self.judge.metrics[0]:
                wrong = doubtful[margin[doubtful] < 0]
                firsts = wrong[np.unique(owners[wrong], return_index=True)[1]]
                room = max(0, _MOST_FAILURES_KEPT - len(self.failures))
                self.failures |= dict.fromkeys(map(prefix, firsts[:room]))
            is_sure = len(doubtful) <= _MOST_CONFIRMED_AT_ONCE
            for at in doubtful[:_MOST_CONFIRMED_AT_ONCE].tolist():
                if not mistakes.has_room_for(len(symbols := prefix(at))):
                    is_sure = False
                    break
                # An extension of a known mistake shows nothing new.
                if mistakes.has_a_prefix_of(symbols):
                    is_sure = False
                    continue
                answers = self.judge.answers(symbols, metric, truth.rows(slice(at, at + 1)))
                if self.judge.is_wrong(answers, metric):
                    mistakes.add(symbols, answers)
                    is_sure = False
                    # `forward` can overflow on a prefix on which `step` was right.
                    self.exact_up_to[metric] = min(self.exact_up_to[metric], len(symbols) - 1)
            if is_sure:
                right_metrics.add(metric)
        return right_metrics

    # Making strings

    def _random_walks(self, count: int) -> Strings:
        """Sample random walks over valid symbols. Without an automaton, return no strings."""
        if count < 1 or not isinstance(self.judge.language, PDALanguage):
            return Strings.blank(0, 0)
        level, ended = Prefixes.empty(self.judge.language).rows(np.zeros(count, int)), []
        while len(level) and level.length < self.max_length:
            allowed = level.truth.allowed[:, :-1]
            can_extend = allowed.any(1)
            rows = np.flatnonzero(can_extend)
            ended.append(Strings(level.tokens[~can_extend]))
            symbols = ((1 + self._rng.random(allowed.shape)) * allowed).argmax(1)
            level = level.extended(rows, symbols[rows])
        return Strings.join([*ended, Strings(level.tokens)])

    def _with_an_edit(self, symbols: list[int]) -> list[int]:
        """Insert, replace or delete one symbol."""
        at, choice = self._rng.integers([len(symbols) + 1, 3]).tolist()
        new = int(self._rng.integers(len(self.judge.spec.symbols)))
        inserted = [*symbols[:at], new, *symbols[at:]]
        replaced = [*symbols[:at], new, *symbols[at + 1 :]]
        deleted = [*symbols[:at], *symbols[at + 1 :]]
        return (inserted, replaced, deleted)[choice][: self.max_length]

    # The budget

    @property
    def _logits(self) -> int:
        """The number of logits at one position, which bounds the size of a batch."""
        spec = self.judge.spec
        return len(spec.symbols) + len(spec.states) + spec.slots * (len(spec.stack_symbols) + 1)

    def _cost_of_a_prefix(self, length: int) -> float:
        """Return the budget that one more prefix of this length takes, which is at least 1."""
        size, is_automaton = self.judge.state_size, isinstance(self.judge.language, PDALanguage)
        model = length / _SYMBOLS_READ_AGAIN if size is None else size / _NUMBERS_OF_A_STATE
        return max(1, model) + (0 if is_automaton else self._cost_of_a_string(length))

    def _cost_of_a_string(self, length: int) -> float:
        """Return the budget for all prefixes of a string. A grammar's chart makes it quadratic."""
        is_automaton = isinstance(self.judge.language, PDALanguage)
        return (length + 1) * (1 if is_automaton else 2 + length / 8)

    def _is_late(self) -> bool:
        """Return whether time is up, and remember it. The first prefix is always tried."""
        self.is_cut_short |= self.prefixes > 0 and time.monotonic() > self._deadline
        return self.is_cut_short


def _lists(strings: Strings) -> list[list[int]]:
    """Return the strings as lists, without padding."""
    return [row[:size] for row, size in zip(strings.tokens.tolist(), strings.lengths, strict=True)]


def pumped(language: Language, samples: Strings, length: int) -> Iterator[list[int]]:
    """Yield the samples with one of their cycles repeated up to `length`, short cycles first.

    Each cycle comes once for each state and stack at which it starts. A cycle may change the state
    of a finite automaton, since that comes back after some repeats.
    """
    truth = truth_of(language, samples)
    # For each cycle, state and stack: its length, its earliest start, and the string that has it.
    cycles: dict[tuple[bytes, ...], tuple[int, int, list[int]]] = {}
    configurations = _numbered(np.column_stack([truth.stacks, truth.allowed]))
    for tokens, first, size in zip(samples.tokens, samples.starts, samples.lengths, strict=True):
        along_string, symbols = configurations[first : first + size + 1], tokens[:size].tolist()
        for span in range(1, min(_LONGEST_CYCLE, size) + 1):
            for start in np.flatnonzero(along_string[span:] == along_string[:-span]).tolist():
                cycle = tokens[start : start + span].tobytes()
                key = (cycle, truth.states[first + start].tobytes(), along_string[start].tobytes())
                is_primitive = (cycle * 2).find(cycle, 1) == len(cycle)
                if is_primitive and (key not in cycles or start < cycles[key][1]):
                    cycles[key] = span, start, symbols
    for span, start, symbols in sorted(cycles.values()):
        repeats = max(1, (length - len(symbols)) // span)
        yield (symbols[:start] + symbols[start : start + span] * repeats + symbols[start:])[:length]


def shortened(
    language: Language, symbols: Sequence[int], count: int, rng: np.random.Generator
) -> Strings:
    """Return about `count` strings that each lack a cycle of this one, or one or two symbols."""
    truth, size = truth_of(language, Strings.from_lists([symbols])), len(symbols)
    configurations = _numbered(np.column_stack([truth.states, truth.stacks, truth.allowed]))
    starts, ends = np.nonzero(np.triu(configurations[:, None] == configurations, 1))
    places, chosen = np.arange(size), rng.permutation(len(starts))[: 3 * count // 4]
    cuts = (starts[chosen, None] <= places) & (places < ends[chosen, None])
    pairs = (rng.integers(size, size=(2, count - len(cuts), 1)) == places).any(0)
    kept = np.unique(~np.vstack([cuts, pairs]), axis=0)
    return Strings.from_lists([np.compress(row, symbols).tolist() for row in kept])


def pattern_of(symbols: Sequence[str]) -> str:
    """Return a string with its repeats run-length encoded, such as `(0 [(1 )1]×37 )0`."""
    _, codes = np.unique(list(symbols), return_inverse=True)
    saved, span, start = 0, 0, 0
    for size in range(1, min(_LONGEST_CYCLE, len(symbols) // _FEWEST_REPEATS) + 1):
        breaks = np.flatnonzero(np.r_[True, codes[size:] != codes[:-size], True])
        longest = int(np.diff(breaks).argmax())
        repeated = int(breaks[longest + 1] - breaks[longest] - 1) // size * size
        if repeated > saved and repeated >= max(
            _FEWEST_SYMBOLS_SAVED, (_FEWEST_REPEATS - 1) * size
        ):
            saved, span, start = repeated, size, int(breaks[longest])
    if not saved:
        return " ".join(symbols)
    folded = f"[{' '.join(symbols[start : start + span])}]×{saved // span + 1}"
    parts = (pattern_of(symbols[:start]), folded, pattern_of(symbols[start + span + saved :]))
    return " ".join(filter(None, parts))


def _numbered(rows: Array) -> Array:
    """Hash each row to one integer, so that equal rows get equal numbers."""
    weights = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64)
    return rows.astype(np.uint64) @ weights
