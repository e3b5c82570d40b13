"""An unambiguous grammar of an automaton's strings, with one root for each deepest stack.

A node stands for the strings that lead from a state and a top symbol to the pop of that cell in
another state, within a given headroom. The grammar grows with m and k, never with kᵐ.
"""

from collections import defaultdict
from graphlib import TopologicalSorter
from operator import mul
from typing import NamedTuple

from pdabench.formal.normal_form import DONE, START, TOO_LARGE, NormalForm, TooLargeError
from pdabench.formal.pda import FLOOR
from pdabench.formal.strings import NO_SYMBOL

EMPTY, NOTHING = 0, 1
"""The node whose only string is the empty one, and the node with no strings."""
MAX_NODES = 300_000
MAX_RULES_TIMES_DEPTH = 1_000_000
MAX_COUNTING_STEPS = 1_000_000_000

Option = tuple[int, int]
"""A symbol or NO_SYMBOL, and the node that follows it."""


class _Span(NamedTuple):
    state: int
    top: int
    exit: int
    headroom: int | None
    uses_all_headroom: bool


class Derivations:
    """A node is either a choice among `options` or one of the `pairs`, two nodes in a row."""

    def __init__(self, form: NormalForm, deepest: int | None, most_nodes: int = MAX_NODES) -> None:
        """Make a root for each depth up to `deepest`, or without it one root for any depth."""
        if sum(map(len, form.rules.values())) * (deepest or 1) > MAX_RULES_TIMES_DEPTH:
            raise TooLargeError(TOO_LARGE.format(f"{MAX_RULES_TIMES_DEPTH:,} rules times depths"))
        form.exits(deepest, most_nodes)
        self._form, self._most_nodes = form, most_nodes
        self.options: list[list[Option]] = [[], []]
        self.pairs: dict[int, tuple[int, int]] = {}
        self._numbers: dict[object, int] = {}
        self._pending: list[_Span] = []
        depths = [None] if deepest is None else range(deepest + 1)
        self.roots = [self._span(START, FLOOR, DONE, depth, True) for depth in depths]
        while self._pending:
            span = self._pending.pop()
            self.options[self._numbers[span]] = self._expand(span)

    def count(self, max_length: int) -> list[list[int]]:
        """Return, for each node, its exact number of strings of each length."""
        steps = (len(self.pairs) * max_length // 2 + sum(map(len, self.options))) * max_length
        if steps > MAX_COUNTING_STEPS:
            raise TooLargeError(
                f"data.max_length: counting this language's strings up to length {max_length} "
                "would take too long. Lower it, or data.m."
            )
        counts: list[list[int]] = [[0] * (max_length + 1) for _ in self.options]
        counts[EMPTY][0], order = 1, self._order()
        for length in range(max_length + 1):
            for node in order:
                if node in self.pairs:
                    left, right = self.pairs[node]
                    total = sum(map(mul, counts[left], counts[right][length::-1]))
                else:
                    total = sum(
                        counts[rest][length - (symbol != NO_SYMBOL)]
                        for symbol, rest in self.options[node]
                        if length or symbol == NO_SYMBOL
                    )
                counts[node][length] = total
        return counts

    def _node(self, key: object) -> int:
        if key not in self._numbers:
            if len(self.options) > self._most_nodes:
                raise TooLargeError(TOO_LARGE.format(f"{self._most_nodes:,} spans"))
            self._numbers[key] = len(self.options)
            self.options.append([])
        return self._numbers[key]

    def _span(self, state: int, top: int, exit: int, headroom: int | None, uses_all: bool) -> int:
        if (headroom or 0) < 0 or exit not in self._form.exits(headroom).get((state, top), ()):
            return NOTHING
        span = _Span(state, top, exit, headroom, uses_all and bool(headroom))
        if span not in self._numbers:
            self._pending.append(span)
        return self._node(span)

    def _expand(self, span: _Span) -> list[Option]:
        state, top, exit, headroom, uses_all = span
        options: list[Option] = []
        # Pushes that go on in the same way share one pair, so that there are k of them, not k².
        heads_before: dict[int, list[Option]] = defaultdict(list)
        for read, target, cells, cost in self._form.rules[state, top]:
            if not cells:
                if target == exit and not uses_all:
                    options.append((read, EMPTY))
            elif len(cells) == 1:
                options.append((read, self._span(target, cells[0], exit, headroom, uses_all)))
            elif (room := None if headroom is None else headroom - cost) is None or room >= 0:
                for middle in sorted(self._form.exits(room).get((target, cells[1]), ())):
                    inner, outer = (target, cells[1], middle), (middle, cells[0], exit)
                    # The headroom is first used up either above the pushed cell or after its pop.
                    if (tail := self._span(*outer, headroom, False)) == NOTHING:
                        continue
                    heads_before[tail].append((read, self._span(*inner, room, uses_all)))
                    if uses_all and room is not None:
                        tail = self._span(*outer, headroom, True)
                        heads_before[tail].append((read, self._span(*inner, room - 1, False)))
        for tail, heads in heads_before.items():
            if heads := [head for head in heads if head[1] != NOTHING]:
                first = self._node(("choice", *heads))
                self.options[first] = heads
                pair = self._node(("pair", first, tail))
                self.pairs[pair] = (first, tail)
                options.append((NO_SYMBOL, pair))
        return [option for option in options if option[1] != NOTHING]

    def _order(self) -> list[int]:
        """Return the nodes, each after those that can derive the whole of one of its strings."""
        silent = [[rest for read, rest in row if read == NO_SYMBOL] for row in self.options]
        nullable, known = {EMPTY}, 0
        while len(nullable) > known:
            known = len(nullable)
            for node in reversed(range(len(silent))):
                both = node in self.pairs and nullable.issuperset(self.pairs[node])
                if both or not nullable.isdisjoint(silent[node]):
                    nullable.add(node)
        for node, (left, right) in self.pairs.items():
            silent[node] = [a for a, b in ((left, right), (right, left)) if b in nullable]
        order = TopologicalSorter(dict(enumerate(silent))).static_order()
        return [node for node in order if node not in (EMPTY, NOTHING)]
