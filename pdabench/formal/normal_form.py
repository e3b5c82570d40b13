"""An automaton rewritten into rules that look at one stack symbol and add or remove at most one.

Masks and counts are computed on this form, one stack cell at a time, and so never list stacks.
An accepting run here ends by emptying the stack in state DONE. A deterministic automaton has
exactly one for each of its strings.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from pdabench.errors import InputError
from pdabench.formal.pda import FLOOR, Automaton, Transition
from pdabench.formal.strings import NO_SYMBOL

DONE, START = 0, 1
MAX_RULES = 500_000
TOO_LARGE = (
    "this language is too large to sample from: it has more than {}. Use fewer states or stack "
    "symbols, or a lower data.m."
)

Head = tuple[int, int]
"""A state and the symbol on top of the stack."""
Exits = dict[Head, set[int]]
"""For each head, the states that the automaton can be in right after popping that top cell."""


class TooLargeError(InputError):
    """The automaton has too many configurations to count its strings."""


class Rule(NamedTuple):
    """A move from a head: it reads a symbol or NO_SYMBOL, and replaces the top cell."""

    read: int
    target: int
    cells: tuple[int, ...]
    """What replaces the top cell, lowest first: nothing, one symbol or two."""
    cost: int = 0
    """The headroom that a push takes: 1, or 0 for the bottom marker at the bottom."""


class NormalForm:
    """An automaton's `rules`, listed by head, with its states and symbols as numbers."""

    def __init__(self, automaton: Automaton) -> None:
        self.automaton = automaton
        self.marker = automaton.stack_codes[automaton.bottom]
        self.rules: dict[Head, list[Rule]] = defaultdict(list)
        self._tops = range(len(automaton.stack_codes) + 1)
        self._numbers: dict[Hashable, int] = {DONE: DONE, START: START}
        self._origins: dict[int, Transition] = {}
        self._size = 0
        self._add_rules()
        self.rules = dict(self.rules)
        self._exits: list[Exits] = []
        self._unbounded_exits: Exits | None = None

    def state(self, name: str, could_have_ended: bool = False) -> int:
        """Return a state's number.

        To keep accepting runs unique, a run may accept only at the first accepting configuration in
        a chain of ε-moves. `could_have_ended` selects a copy of the state for after that point.
        """
        return self._number((name, could_have_ended))

    def exits(self, headroom: int | None, most: float = math.inf) -> Exits:
        """Return the exits of runs that push at most `headroom` cells, or any number for None.

        Raise `TooLargeError` if there are more than `most` exits.
        """
        if headroom is None:
            if self._unbounded_exits is None:
                free_rules = {
                    head: [rule._replace(cost=0) for rule in rules]
                    for head, rules in self.rules.items()
                }
                self._unbounded_exits = _close(free_rules, {}, most)
            return self._unbounded_exits
        by_headroom = self._exits
        while len(by_headroom) <= headroom:
            below = by_headroom[-1] if by_headroom else {}
            has_converged = len(by_headroom) > 1 and below == by_headroom[-2]
            by_headroom.append(below if has_converged else _close(self.rules, below, most))
        return by_headroom[headroom]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _add(self, state: int, top: int, read: int, target: int, *cells: int) -> None:
        self._size += 1
        if self._size > MAX_RULES:
            raise InputError(f"the automaton expands to more than {MAX_RULES:,} single-step rules")
        cost = int(len(cells) == 2 and cells != (FLOOR, self.marker))
        self.rules[state, top].append(Rule(read, target, cells, cost))

    def _add_rules(self) -> None:
        automaton = self.automaton
        self._add(START, FLOOR, NO_SYMBOL, self.state(automaton.initial), FLOOR, self.marker)
        for top in self._tops:
            self._add(DONE, top, NO_SYMBOL, DONE)
            for name in automaton.states:
                if automaton.accepts_with(name, top):
                    self._add(self.state(name), top, NO_SYMBOL, DONE)
        reached_silently = {move.target for move in automaton.transitions if move.read is None}
        for move in automaton.transitions:
            self._add_transition(move, could_have_ended=False)
            if move.source in reached_silently:
                self._add_transition(move, could_have_ended=True)

    def _add_transition(self, move: Transition, could_have_ended: bool) -> None:
        """Add a transition as a chain of rules, each of which pops or pushes at most one cell."""
        automaton = self.automaton
        pops = [automaton.stack_codes[symbol] for symbol in move.pop]
        pushes = tuple(automaton.stack_codes[symbol] for symbol in reversed(move.push))
        source = self.state(move.source, could_have_ended)
        if move.read is None:
            self._origins[source] = move
        for top in pops[:1] or self._tops:
            ended = could_have_ended or automaton.accepts_with(move.source, top)
            target = self.state(move.target, ended and move.read is None)
            state = source
            read = NO_SYMBOL if move.read is None else automaton.symbol_codes[move.read]
            for step, below in enumerate(pops[1:]):
                popping = self._number((source, move, step))
                self._add(state, top, read, popping)
                state, top, read = popping, below, NO_SYMBOL
            if pops and pushes and (top == self.marker) != (pushes[0] == self.marker):
                # Whether the marker takes headroom depends on what lies below, so look there.
                self._add(state, top, read, self._pushing_on_any(pushes, target))
                continue
            cells = pushes if pops else (top, *pushes)
            self._add(state, top, read, self._pushing(cells[1:], target), *cells[:2])

    def _pushing(self, cells: tuple[int, ...], target: int) -> int:
        """Return a state that, with `cells[0]` on top, pushes the rest and goes to `target`."""
        for index in reversed(range(len(cells) - 1)):
            key = ("push", cells[index], cells[index + 1], target)
            if key not in self._numbers:
                self._add(self._number(key), cells[index], NO_SYMBOL, target, *key[1:3])
            target = self._numbers[key]
        return target

    def _pushing_on_any(self, cells: tuple[int, ...], target: int) -> int:
        """Return a state that pushes `cells` onto whatever is on top, and goes to `target`."""
        if (key := ("push on any", cells, target)) not in self._numbers:
            state, rest = self._number(key), self._pushing(cells, target)
            for top in self._tops:
                self._add(state, top, NO_SYMBOL, rest, top, cells[0])
        return self._numbers[key]

    def refuse_silent_loops(self) -> None:
        """Raise `InputError` if the automaton can take ε-moves for ever."""
        if not self._origins:
            return
        silent = {
            head: [rule._replace(cost=0) for rule in rules if rule.read == NO_SYMBOL]
            for head, rules in self.rules.items()
        }
        exits = _close(silent, {})

        def successors(rule: Rule) -> Iterator[Head]:
            if rule.cells:
                yield rule.target, rule.cells[-1]
            if len(rule.cells) == 2:
                yield from ((e, rule.cells[0]) for e in exits.get((rule.target, rule.cells[1]), ()))

        graph = {head: [h for r in rules for h in successors(r)] for head, rules in silent.items()}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as cycle:
            moves = [self._origins[s] for s, _ in reversed(cycle.args[1]) if s in self._origins]
            states = " -> ".join(move.source for move in moves)
            example = f", such as {moves[0]}" if moves else ""
            raise InputError(
                f"a loop of ε-moves never reads a symbol: {states}{example}. "
                "Make one of them read a symbol or shrink the stack."
            ) from None


def _close(
    rules: dict[Head, list[Rule]], with_less_headroom: Exits, most: float = math.inf
) -> Exits:
    """Compute the exits as a least fixed point, given those with one cell less of headroom."""
    exits: Exits = {}
    readers: dict[Head, set[Head]] = defaultdict(set)
    pending, count = set(rules), 0

    def lookup(head: Head, reader: Head) -> set[int]:
        readers[head].add(reader)
        return exits.get(head, set())

    while pending:
        head = pending.pop()
        head_exits: set[int] = set()
        for _, target, cells, cost in rules[head]:
            if not cells:
                head_exits.add(target)
            elif len(cells) == 1:
                head_exits |= lookup((target, cells[0]), head)
            else:
                inner = (target, cells[1])
                for middle in with_less_headroom.get(inner, ()) if cost else lookup(inner, head):
                    head_exits |= lookup((middle, cells[0]), head)
        if (added := len(head_exits) - len(exits.get(head, ()))) > 0:
            count += added
            if count > most:
                raise TooLargeError(TOO_LARGE.format(f"{most:,} spans"))
            exits[head] = head_exits
            pending |= readers[head]
    return exits
