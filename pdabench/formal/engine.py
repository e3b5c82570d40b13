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
    """A cell of the stack, with what matters of the cells below it."""

    symbol: int
    headroom: int | None
    """How many cells may be pushed onto it, or None where the stack has no bound."""
    live_below: frozenset[int]
    """The states from which acceptance is still reachable once this cell is popped."""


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
    """The sets of valid next symbols, as rows of `table`, which is (distinct masks, symbols).

    Each stack cell records the states from which acceptance is reachable, given the cells below it.
    There are few distinct cells, so each gets a number when it is first seen. `push(cells,
    symbols)` returns the numbers of the newly pushed cells, and `after(cells, states)` returns row
    indices of `table`.
    """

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
        """Return the states from which a stack with this top cell can lead to acceptance."""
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
        """Return the live states once a rule has put `replacement` in place of the cell."""
        if not replacement:
            return cell.live_below
        cell = cell._replace(symbol=replacement[0])
        return self._live(self._above(cell, replacement[1]) if replacement[1:] else cell)


# Strings that step together: enough to hide NumPy's overhead, few enough to stay in the cache.
_CHUNK = 16_384
# With more states, the emptiness check takes many seconds, so it is left to the sampler.
_MOST_STATES_CHECKED = 300


@dataclass
class Configurations:
    """The state and the stack of an automaton on many strings, with a row for each."""

    state: Array
    top: Array
    """The column of `stack` that is on top."""
    stack: Array
    """(strings, columns): the codes of stack symbols. Column 0 holds FLOOR."""
    cells: Array
    """(strings, columns): the numbers that `Masks` gives to the same cells."""
    can_end: Array

    def __getitem__(self, rows: Array) -> "Configurations":
        return Configurations(**{name: column[rows] for name, column in vars(self).items()})


class Engine:
    """Steps a deterministic automaton through many strings together."""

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
        """Return whether each string is accepted, as (strings,)."""
        accepted = np.zeros(len(strings), bool)
        for step, first, rows, current, _ in self._steps(strings):
            accepted[first + rows] = current.can_end[rows] & (strings.lengths[first + rows] == step)
        return accepted

    def run(self, strings: Strings, slots: int | None = None) -> Trace:
        """Label all the strings at once. For an unbounded stack, record only the top `slots`."""
        automaton, count = self.automaton, len(strings)
        slots = automaton.slots if slots is None or automaton.is_bounded else slots
        starts = strings.starts
        total = int(strings.lengths.sum()) + count
        entries = np.zeros(count, np.int64)
        states = np.zeros(total, np.min_scalar_type(len(automaton.state_labels)))
        stacks = np.zeros((total, slots), np.min_scalar_type(len(automaton.stack_codes)))
        masks = np.zeros(total, np.int32)
        depths = None if automaton.is_bounded else np.zeros(total, np.int32)
        for step, first, rows, current, mask in self._steps(strings):
            positions = starts[first + rows] + step
            entries[first + rows] = step + 1
            states[positions] = self._labels[current.state[rows]]
            if depths is None:
                visible = self._visible(current.stack[rows])
            else:
                visible, depths[positions] = self._topmost(current, rows, slots)
            stacks[positions] = self._slot_labels[visible] if automaton.stack_labels else visible
            masks[positions] = 2 * mask + current.can_end[rows]
        symbols = self._masks.table
        table = np.column_stack([symbols.repeat(2, axis=0), np.tile([False, True], len(symbols))])
        accepted = (entries == strings.lengths + 1) & (masks[starts + entries - 1] % 2 == 1)
        masks = masks.astype(np.min_scalar_type(len(table)))
        return Trace(accepted, starts, entries, states, stacks, masks, table.astype(bool), depths)

    def initial(self) -> Configurations:
        """Return the configuration before the first symbol."""
        current = self._start(1)
        self._settle(current, np.arange(1))
        return current

    def advance(self, current: Configurations, symbols: Array) -> None:
        """Let each configuration read a symbol, which it must allow."""
        rows = np.arange(len(symbols))
        self._apply(current, rows, self._moves.find(current, rows, symbols))
        self._settle(current, rows)

    def labels_of(self, current: Configurations) -> tuple[Array, Array, Array]:
        """Return the labels as `run` does: states, stacks and (strings, symbols + 1) masks."""
        rows, automaton = np.arange(len(current.state)), self.automaton
        if automaton.is_bounded:
            visible = self._visible(current.stack)
        else:
            visible = self._topmost(current, rows, automaton.slots)[0]
        masks = self._masks.after(current.cells[rows, current.top], current.state)
        stacks = self._slot_labels[visible] if automaton.stack_labels else visible
        allowed = np.column_stack([self._masks.table[masks], current.can_end])
        return self._labels[current.state], stacks, allowed

    def _visible(self, stack: Array) -> Array:
        """Return the labelled slots of bounded stacks, as (strings, slots), without the marker."""
        slots = self.automaton.slots
        marked = stack[:, 1:2] == self.form.marker
        above_marker = stack[:, 2 : slots + 2]
        if marked.all():
            return above_marker
        return np.where(marked, above_marker, stack[:, 1 : slots + 1])

    def _topmost(self, current: Configurations, rows: Array, slots: int) -> tuple[Array, Array]:
        """Return up to `slots` symbols from the top of each stack, lowest first; and its depth."""
        top = current.top[rows]
        depths = top - (current.stack[rows, 1] == self.form.marker)
        places = (top + 1 - np.minimum(depths, slots))[:, None] + np.arange(slots)
        return current.stack[rows[:, None], np.where(places <= top[:, None], places, 0)], depths

    def _steps(self, strings: Strings) -> Iterator[tuple[int, int, Array, Configurations, Array]]:
        """Yield (step, first string of the chunk, its rows that are alive, their state, masks)."""
        for first in range(0, len(strings), _CHUNK):
            columns = np.ascontiguousarray(strings.tokens[first : first + _CHUNK].T)
            rows = np.arange(columns.shape[1])
            current = self._start(len(rows))
            for step in range(strings.width + 1):
                self._settle(current, rows)
                mask = self._masks.after(
                    current.cells[rows, current.top[rows]], current.state[rows]
                )
                yield step, first, rows, current, mask
                if step == strings.width:
                    break
                symbols = columns[step, rows]
                continues = (symbols != NO_SYMBOL) & self._masks.table[mask, symbols]
                rows, symbols = rows[continues], symbols[continues]
                if not len(rows):
                    break
                self._apply(current, rows, self._moves.find(current, rows, symbols))

    def _start(self, count: int) -> Configurations:
        shape = (count, self.automaton.depth + 2)
        zeros = np.zeros(count, np.int64)
        current = Configurations(
            zeros.copy(), zeros, np.zeros(shape, np.int16), np.zeros(shape, np.int32), zeros != 0
        )
        self._push(current, np.arange(count), np.full(count, self.form.marker))
        return current

    def _settle(self, current: Configurations, rows: Array) -> None:
        """Follow ε-moves until none applies. Set `can_end` if any configuration reached accepts."""
        current.can_end[rows] = False
        while len(rows):
            current.can_end[rows] |= self._accepting[
                current.state[rows], current.stack[rows, current.top[rows]]
            ]
            if not self._moves.has_silent:
                return
            moves = self._moves.find(current, rows, np.full(len(rows), NO_SYMBOL))
            possible = moves >= 0
            if self.automaton.is_bounded:
                possible &= self._fits(current, rows, moves)
            rows = rows[possible]
            self._apply(current, rows, moves[possible])

    def _fits(self, current: Configurations, rows: Array, moves: Array) -> Array:
        """Return whether each row's move keeps its stack within the bound."""
        kept = current.top[rows] - self._moves.pops[moves]
        lowest = np.where(kept > 0, current.stack[rows, 1], self._moves.pushes[0, moves])
        size = kept + self._moves.push_counts[moves] - (lowest == self.form.marker)
        fits: Array = size <= self.automaton.depth
        return fits

    def _apply(self, current: Configurations, rows: Array, moves: Array) -> None:
        """Take one move in each of these rows, in place."""
        current.state[rows] = self._moves.targets[moves]
        pops = self._moves.pops[moves]
        for level in range(int(pops.max(initial=0))):
            popping = rows[pops > level]
            current.stack[popping, current.top[popping]] = FLOOR
            current.top[popping] -= 1
        for pushes in self._moves.pushes:
            symbols = pushes[moves]
            self._push(current, rows[symbols != FLOOR], symbols[symbols != FLOOR])

    def _push(self, current: Configurations, rows: Array, symbols: Array) -> None:
        top = current.top[rows]
        if not self.automaton.is_bounded and top.max(initial=0) + 1 == current.stack.shape[1]:
            doubled = ((0, 0), (0, current.stack.shape[1]))
            current.stack, current.cells = (
                np.pad(current.stack, doubled),
                np.pad(current.cells, doubled),
            )
        current.cells[rows, top + 1] = self._masks.push(current.cells[rows, top], symbols)
        current.stack[rows, top + 1] = symbols
        current.top[rows] = top + 1


def why_empty(automaton: Automaton) -> str:
    """Give the likeliest cause for an automaton accepting no string."""
    if not automaton.final and not automaton.stack_symbols:
        return "no state is final."
    first_moves = [move for move in automaton.transitions if move.source == automaton.initial]
    if all(move.pop not in ((), (automaton.bottom,)) for move in first_moves):
        example = (
            f', but {first_moves[0]} pops "{" ".join(first_moves[0].pop)}"' if first_moves else ""
        )
        return (
            f"no move applies at the start, in state {automaton.initial}. "
            f'The stack holds only the marker "{automaton.bottom}"{example}.'
        )
    goals = {"final_state": "a final state", "empty_stack": "an empty stack, without the marker"}
    is_bounded = automaton.slots and automaton.is_bounded
    bound = f" within depth {automaton.depth}. Raise data.m, or" if is_bounded else ". Please"
    return (
        f"no string reaches {goals.get(automaton.accept, 'acceptance')}{bound} check data.accept."
    )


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

        # Node 0 is "no move" and node i + 1 is move i; both are absorbing. Inner nodes follow them.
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

    def find(self, current: Configurations, rows: Array, symbols: Array) -> Array:
        """Return the number of the move that each row takes on its symbol, or -1."""
        nodes: Array = self._roots[current.state[rows], symbols]
        top = current.top[rows]
        for level in range(self._levels):
            nodes = self._trie[nodes, current.stack[rows, np.maximum(top - level, 0)]]
        return nodes - 1
