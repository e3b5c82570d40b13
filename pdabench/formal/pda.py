"""A pushdown automaton, as a table of transitions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, get_args

Acceptance = Literal["final_state", "empty_stack", "either"]
ACCEPTANCES = get_args(Acceptance)

FLOOR = 0
"""The code of what lies under the bottom marker. It is on top when the marker is gone too."""


@dataclass(frozen=True)
class Transition:
    """In `source`, read a symbol (None is ε), replace `pop` by `push` and go to `target`.

    The leftmost symbol of `pop` and of `push` is the top.
    """

    source: str
    read: str | None
    pop: tuple[str, ...]
    target: str
    push: tuple[str, ...]
    place: str = field(default="", compare=False)

    @property
    def label(self) -> str:
        """The transition as it is written on an arrow: read,pop;push."""
        gap = " " if any(len(symbol) > 1 for symbol in self.pop + self.push) else ""
        return f"{self.read or 'ε'},{gap.join(self.pop) or 'ε'};{gap.join(self.push) or 'ε'}"

    def __str__(self) -> str:
        return f'"{self.label} -> {self.target}"' + (f" ({self.place})" if self.place else "")


@dataclass(frozen=True, kw_only=True)
class Automaton:
    """A table of transitions. `Engine` runs it, and `Sampler` draws the strings that it accepts."""

    transitions: tuple[Transition, ...]
    initial: str
    depth: int
    """The most symbols that the stack holds after any transition, the bottom marker aside."""
    is_bounded: bool = True
    """If False, the stack may be of any depth, and its top `depth` slots are labelled."""
    alphabet: tuple[str, ...]
    stack_symbols: tuple[str, ...]
    final: frozenset[str] = frozenset()
    final_top: str | None = None
    """If given, a final state accepts only with this symbol on top."""
    final_heads: frozenset[tuple[str, str | None]] = frozenset()
    """Further states that accept, each with this symbol on top, or with any if it is None."""
    accept: Acceptance = "final_state"
    bottom: str = "⊥"
    labels: Mapping[str, str] = field(default_factory=dict)
    """Maps states to their labels, where several states share one. The default is the name."""
    stack_labels: Mapping[str, str] = field(default_factory=dict)
    """Maps stack symbols to their labels, where several share one. The default is the name."""

    @cached_property
    def states(self) -> tuple[str, ...]:
        ends = (state for move in self.transitions for state in (move.source, move.target))
        return unique([self.initial, *ends])

    @cached_property
    def state_labels(self) -> tuple[str, ...]:
        return unique(self.labels.get(state, state) for state in self.states)

    @cached_property
    def slot_labels(self) -> tuple[str, ...]:
        return unique(self.stack_labels.get(symbol, symbol) for symbol in self.stack_symbols)

    @cached_property
    def stack_codes(self) -> dict[str, int]:
        """Stack symbols count from 1, so that FLOOR doubles as the label of an empty slot."""
        symbols = unique([*self.stack_symbols, self.bottom])
        return {symbol: code for code, symbol in enumerate(symbols, start=1)}

    @cached_property
    def symbol_codes(self) -> dict[str, int]:
        return {symbol: code for code, symbol in enumerate(self.alphabet)}

    @property
    def slots(self) -> int:
        """How many stack slots are labelled: none for a finite automaton."""
        return self.depth if self.stack_symbols else 0

    @cached_property
    def _top_names(self) -> tuple[str | None, ...]:
        return (None, *self.stack_codes)

    def accepts_with(self, state: str, top: int) -> bool:
        """Return whether a string may end in this state, with the stack symbol of code `top`."""
        if self.accept != "final_state" and top == FLOOR:
            return True
        if (state, None) in self.final_heads or (state, self._top_names[top]) in self.final_heads:
            return True
        required_top = top if self.final_top is None else self.stack_codes[self.final_top]
        return self.accept != "empty_stack" and state in self.final and top == required_top


def unique(items: Iterable[str]) -> tuple[str, ...]:
    """Return the items without repeats, in the order of their first appearance."""
    return tuple(dict.fromkeys(items))


def first_clash(transitions: Sequence[Transition]) -> str:
    """Describe two moves that can apply at once, or return "" for a deterministic automaton."""
    groups: dict[str, dict[str | None, list[Transition]]] = defaultdict(lambda: defaultdict(list))
    for move in transitions:
        groups[move.source][move.read].append(move)
    for state, by_symbol in groups.items():
        for symbol, moves in by_symbol.items():
            rivals = moves if symbol is None else moves + by_symbol.get(None, [])
            # After sorting, a pop that is a prefix of any other is a prefix of its successor.
            for first, second in pairwise(sorted(rivals, key=lambda move: move.pop)):
                if second.pop[: len(first.pop)] == first.pop:
                    read = first.read or second.read
                    reading = f'reading "{read}"' if read else "reading nothing"
                    top = f'"{" ".join(second.pop)}"' if second.pop else "anything"
                    return (
                        f"in state {state}, {reading} with {top} on top, both {first} and "
                        f"{second} apply"
                    )
    return ""
