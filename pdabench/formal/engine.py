"""Runs a deterministic automaton over many strings at once. Every label comes from here.

`Engine` steps the strings. `Masks` says which symbols may come next, so that a string can still be
accepted within the bound on the stack.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdabench.errors import InputError
from pdabench.formal.normal_form import DONE, START, NormalForm
from pdabench.formal.pda import FLOOR, Automaton, first_clash
from pdabench.formal.strings import NO_SYMBOL, Array, Strings, Trace


class _Cell(NamedTuple):
    symbol: int
    headroom: int | None
    """None where the stack has no bound."""
    live_below: frozenset[int]


class _Memo:
    """A function of two small integers, applied to arrays and computed once for each pair."""

    def __init__(self, function: Callable[[int, int], int], columns: int) -> None:
        self._function, self._columns = function, columns
        self._known = np.empty(0, np.int32)

    def __call__(self, rows: Array, columns: Array) -> Array:
        keys = rows.astype(np.int64) * self._columns + columns
        if (needed := int(keys.max(initial=0)) + 1) > len(self._known):
            self._known = np.pad(self._known, (0, needed), constant_values=-1)
        values: Array = self._known[keys]
        if values.min(initial=0) < 0:
            for key in np.unique(keys[values < 0]).tolist():
                self._known[key] = self._function(*divmod(key, self._columns))
            values = self._known[keys]
        return values


class Masks:
    """`push` numbers the cell above another; `after` gives a cell and a state a row of `table`."""

    def __init__(self, form: NormalForm) -> None:
        self._form = form
        automaton = form.automaton
        headroom = automaton.depth if automaton.is_bounded else None
        self._cells = [_Cell(FLOOR, headroom, frozenset([DONE]))]
        self._cell_numbers = {self._cells[0]: 0}
        self._live_states: dict[_Cell, frozenset[int]] = {}
        self._rows: dict[frozenset[int], int] = {}
        self.table = np.zeros((0, len(automaton.alphabet)), bool)
        self.push = _Memo(self._push, len(automaton.stack_codes) + 1)
        self.after = _Memo(self._after, len(automaton.states))

    @property
    def language_is_empty(self) -> bool:
        return START not in self._live(self._cells[0])

    def _live(self, cell: _Cell) -> frozenset[int]:
        if cell.headroom is not None and cell.headroom < 0:
            return frozenset()
        if cell not in self._live_states:
            self._live_states[cell] = frozenset(
                state
                for (state, top), exits in self._form.exits(cell.headroom).items()
                if top == cell.symbol and not exits.isdisjoint(cell.live_below)
            )
        return self._live_states[cell]

    def _above(self, cell: _Cell, symbol: int) -> _Cell:
        free = cell.symbol == FLOOR and symbol == self._form.marker
        headroom = None if cell.headroom is None else cell.headroom - (not free)
        return _Cell(symbol, headroom, self._live(cell))

    def _push(self, below: int, symbol: int) -> int:
        cell = self._above(self._cells[below], symbol)
        if cell not in self._cell_numbers:
            self._cell_numbers[cell] = len(self._cells)
            self._cells.append(cell)
        return self._cell_numbers[cell]

    def _after(self, cell_number: int, state: int) -> int:
        cell = self._cells[cell_number]
        head = (self._form.state(self._form.automaton.states[state]), cell.symbol)
        allowed = frozenset(
            rule.read
            for rule in self._form.rules.get(head, ())
            if rule.read != NO_SYMBOL and rule.target in self._live_after(cell, rule.cells)
        )
        if allowed not in self._rows:
            self._rows[allowed] = len(self._rows)
            row = np.isin(np.arange(self.table.shape[1]), list(allowed))
            self.table = np.vstack([self.table, row])
        return self._rows[allowed]

    def _live_after(self, cell: _Cell, replacement: tuple[int, ...]) -> frozenset[int]:
        if not replacement:
            return cell.live_below
        cell = cell._replace(symbol=replacement[0])
        return self._live(self._above(cell, replacement[1]) if replacement[1:] else cell)


# Strings that step together: enough to hide NumPy's overhead, few enough to stay in the cache.
_CHUNK = 16_384
# With more, it takes many seconds to see whether the language is empty. Sampling then tells.
_MOST_STATES_CHECKED = 300


@dataclass
class Configurations:
    """One row for each string. Column 0 of the stack holds FLOOR."""

    state: Array
    top: Array
    stack: Array
    cells: Array
    can_end: Array

    def __getitem__(self, rows: Array) -> "Configurations":
        return Configurations(**{name: column[rows] for name, column in vars(self).items()})


class Engine:
    def __init__(self, automaton: Automaton) -> None:
        assert not first_clash(automaton.transitions)
        self.automaton = automaton
        self.form = NormalForm(automaton)
        self.form.refuse_silent_loops()
        self._masks = Masks(self.form)
        if len(automaton.states) <= _MOST_STATES_CHECKED and self._masks.language_is_empty:
            raise InputError(f"the language is empty: {why_empty(automaton)}")
        self._moves = _MoveTables(automaton)
        tops = range(len(automaton.stack_codes) + 1)
        self._accepting = np.array(
            [[automaton.accepts_with(state, top) for top in tops] for state in automaton.states]
        )
        self._labels = np.array(
            [automaton.state_labels.index(automaton.labels.get(s, s)) for s in automaton.states]
        )
        named = (automaton.stack_labels.get(s, s) for s in automaton.stack_symbols)
        self._slot_labels = np.array([0, *(automaton.slot_labels.index(s) + 1 for s in named)])

    def accepts(self, strings: Strings) -> Array:
        accepted = np.zeros(len(strings), bool)
        for step, first, rows, now, _ in self._steps(strings):
            accepted[first + rows] = now.can_end[rows] & (strings.lengths[first + rows] == step)
        return accepted

    def run(self, strings: Strings, slots: int | None = None) -> Trace:
        """Label all the strings at once. Of a stack with no bound, show the top `slots`."""
        automaton, count = self.automaton, len(strings)
        slots = automaton.slots if slots is None or automaton.is_bounded else slots
        starts = strings.starts
        total = int(strings.lengths.sum()) + count
        entries = np.zeros(count, np.int64)
        states = np.zeros(total, np.min_scalar_type(len(automaton.state_labels)))
        stacks = np.zeros((total, slots), np.min_scalar_type(len(automaton.stack_codes)))
        masks = np.zeros(total, np.int32)
        depths = None if automaton.is_bounded else np.zeros(total, np.int32)
        for step, first, rows, now, mask in self._steps(strings):
            at = starts[first + rows] + step
            entries[first + rows] = step + 1
            states[at] = self._labels[now.state[rows]]
            if depths is None:
                visible = self._visible(now.stack[rows])
            else:
                visible, depths[at] = self._topmost(now, rows, slots)
            stacks[at] = self._slot_labels[visible] if automaton.stack_labels else visible
            masks[at] = 2 * mask + now.can_end[rows]
        symbols = self._masks.table
        table = np.column_stack([symbols.repeat(2, axis=0), np.tile([False, True], len(symbols))])
        accepted = (entries == strings.lengths + 1) & (masks[starts + entries - 1] % 2 == 1)
        masks = masks.astype(np.min_scalar_type(len(table)))
        return Trace(accepted, starts, entries, states, stacks, masks, table.astype(bool), depths)

    def initial(self) -> Configurations:
        """Return the configuration before the first symbol."""
        self._settle(now := self._start(1), np.arange(1))
        return now

    def advance(self, now: Configurations, symbols: Array) -> None:
        """Let each configuration read a symbol, which it must allow."""
        rows = np.arange(len(symbols))
        self._apply(now, rows, self._moves.find(now, rows, symbols))
        self._settle(now, rows)

    def labels_of(self, now: Configurations) -> tuple[Array, Array, Array]:
        """Return the states and the stacks as `run` does, and what may follow."""
        rows, automaton = np.arange(len(now.state)), self.automaton
        if automaton.is_bounded:
            visible = self._visible(now.stack)
        else:
            visible = self._topmost(now, rows, automaton.slots)[0]
        masks = self._masks.after(now.cells[rows, now.top], now.state)
        stacks = self._slot_labels[visible] if automaton.stack_labels else visible
        allowed = np.column_stack([self._masks.table[masks], now.can_end])
        return self._labels[now.state], stacks, allowed

    def _visible(self, stack: Array) -> Array:
        slots = self.automaton.slots
        marked = stack[:, 1:2] == self.form.marker
        above_marker = stack[:, 2 : slots + 2]
        return (
            above_marker
            if marked.all()
            else np.where(marked, above_marker, stack[:, 1 : slots + 1])
        )

    def _topmost(self, now: Configurations, rows: Array, slots: int) -> tuple[Array, Array]:
        """Return up to `slots` symbols from the top of each stack, lowest first; and its depth."""
        top = now.top[rows]
        depths = top - (now.stack[rows, 1] == self.form.marker)
        places = (top + 1 - np.minimum(depths, slots))[:, None] + np.arange(slots)
        return now.stack[rows[:, None], np.where(places <= top[:, None], places, 0)], depths

    def _steps(self, strings: Strings) -> Iterator[tuple[int, int, Array, Configurations, Array]]:
        """Yield (step, first string of the chunk, its rows that are alive, their state, masks)."""
        for first in range(0, len(strings), _CHUNK):
            columns = np.ascontiguousarray(strings.tokens[first : first + _CHUNK].T)
            rows = np.arange(columns.shape[1])
            now = self._start(len(rows))
            for step in range(strings.width + 1):
                self._settle(now, rows)
                mask = self._masks.after(now.cells[rows, now.top[rows]], now.state[rows])
                yield step, first, rows, now, mask
                if step == strings.width:
                    break
                symbols = columns[step, rows]
                goes_on = (symbols != NO_SYMBOL) & self._masks.table[mask, symbols]
                rows, symbols = rows[goes_on], symbols[goes_on]
                if not len(rows):
                    break
                self._apply(now, rows, self._moves.find(now, rows, symbols))

    def _start(self, count: int) -> Configurations:
        shape = (count, self.automaton.depth + 2)
        zeros = np.zeros(count, np.int64)
        now = Configurations(
            zeros.copy(), zeros, np.zeros(shape, np.int16), np.zeros(shape, np.int32), zeros != 0
        )
        self._push(now, np.arange(count), np.full(count, self.form.marker))
        return now

    def _settle(self, now: Configurations, rows: Array) -> None:
        """Take ε-moves while there are any, and note whether a configuration on the way accepts."""
        now.can_end[rows] = False
        while len(rows):
            now.can_end[rows] |= self._accepting[now.state[rows], now.stack[rows, now.top[rows]]]
            if not self._moves.has_silent:
                return
            moves = self._moves.find(now, rows, np.full(len(rows), NO_SYMBOL))
            possible = moves >= 0
            if self.automaton.is_bounded:
                possible &= self._fits(now, rows, moves)
            rows = rows[possible]
            self._apply(now, rows, moves[possible])

    def _fits(self, now: Configurations, rows: Array, moves: Array) -> Array:
        kept = now.top[rows] - self._moves.pops[moves]
        lowest = np.where(kept > 0, now.stack[rows, 1], self._moves.pushes[0, moves])
        size = kept + self._moves.push_counts[moves] - (lowest == self.form.marker)
        fits: Array = size <= self.automaton.depth
        return fits

    def _apply(self, now: Configurations, rows: Array, moves: Array) -> None:
        now.state[rows] = self._moves.targets[moves]
        pops = self._moves.pops[moves]
        for level in range(int(pops.max(initial=0))):
            popping = rows[pops > level]
            now.stack[popping, now.top[popping]] = FLOOR
            now.top[popping] -= 1
        for pushes in self._moves.pushes:
            symbols = pushes[moves]
            self._push(now, rows[symbols != FLOOR], symbols[symbols != FLOOR])

    def _push(self, now: Configurations, rows: Array, symbols: Array) -> None:
        top = now.top[rows]
        if not self.automaton.is_bounded and top.max(initial=0) + 1 == now.stack.shape[1]:
            doubled = ((0, 0), (0, now.stack.shape[1]))
            now.stack, now.cells = np.pad(now.stack, doubled), np.pad(now.cells, doubled)
        now.cells[rows, top + 1] = self._masks.push(now.cells[rows, top], symbols)
        now.stack[rows, top + 1] = symbols
        now.top[rows] = top + 1


def why_empty(automaton: Automaton) -> str:
    if not automaton.final and not automaton.stack_symbols:
        return "no state is final."
    first = [move for move in automaton.transitions if move.source == automaton.initial]
    if all(move.pop not in ((), (automaton.bottom,)) for move in first):
        example = f', but {first[0]} pops "{" ".join(first[0].pop)}"' if first else ""
        return (
            f"no move applies at the start, in state {automaton.initial}. "
            f'The stack holds only the marker "{automaton.bottom}"{example}.'
        )
    way = {"final_state": "a final state", "empty_stack": "an empty stack, without the marker"}
    is_bounded = automaton.slots and automaton.is_bounded
    bound = f" within depth {automaton.depth}. Raise data.m, or" if is_bounded else ". Please"
    return f"no string reaches {way.get(automaton.accept, 'acceptance')}{bound} check data.accept."


class _MoveTables:
    """The transitions as arrays, and a trie over the top of the stack that finds the right one."""

    def __init__(self, automaton: Automaton) -> None:
        moves, codes = automaton.transitions, automaton.stack_codes
        states = {name: number for number, name in enumerate(automaton.states)}
        self.has_silent = any(move.read is None for move in moves)
        self.targets = np.array([states[move.target] for move in moves])
        self.pops = np.array([len(move.pop) for move in moves], np.int64)
        self.push_counts = np.array([len(move.push) for move in moves], np.int64)
        self.pushes = np.zeros((self.push_counts.max(initial=1), len(moves)), np.int16)

        # Node 0 is "no move" and node i + 1 is move i; both stay put. Inner nodes follow them.
        width = len(codes) + 1
        nodes = [np.full(width, node, np.int32) for node in range(len(moves) + 1)]
        self._roots = np.zeros((len(states), len(automaton.alphabet) + 1), np.int32)
        for number, move in enumerate(moves):
            self.pushes[: len(move.push), number] = [codes[s] for s in reversed(move.push)]
            row = self._roots[states[move.source]]
            column = NO_SYMBOL if move.read is None else automaton.symbol_codes[move.read]
            for symbol in move.pop:
                if not row[column]:
                    row[column] = len(nodes)
                    nodes.append(np.zeros(width, np.int32))
                row, column = nodes[row[column]], codes[symbol]
            row[column] = number + 1
        self._trie = np.stack(nodes)
        self._levels = int(self.pops.max(initial=0))

    def find(self, now: Configurations, rows: Array, symbols: Array) -> Array:
        """Return the number of the move that each row takes on its symbol, or -1."""
        nodes: Array = self._roots[now.state[rows], symbols]
        top = now.top[rows]
        for level in range(self._levels):
            nodes = self._trie[nodes, now.stack[rows, np.maximum(top - level, 0)]]
        return nodes - 1
