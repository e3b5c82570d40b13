"""A user's automaton as parsed from a file, and its conversion to a `Language`.

Adding a stack bound turns a `Machine` into an `Automaton`. That is determinised if it uses no
stack, or if only its final ε-moves are nondeterministic.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from pdabench.errors import InputError, suggest
from pdabench.formal.grammars.rules import derivable
from pdabench.formal.language import Language, PDALanguage
from pdabench.formal.pda import Acceptance, Automaton, Transition, first_clash, unique

MAX_STATES, MAX_TRANSITIONS = 1_000, 10_000
MAX_SYMBOLS = 1_000
MAX_SYMBOLS_IN_A_MOVE = 64
EPSILONS = ("", "ε", "ϵ", "λ")


class LimitError(InputError):
    """A machine or a grammar exceeds a size limit."""


def check_limit(count: int, limit: int, what: str) -> None:
    """Raise `LimitError` if `count` exceeds `limit`. `what` names the things counted."""
    if count > limit:
        raise LimitError(f"{count:,} {what}; the limit is {limit:,}")


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The transitions of a user's automaton, checked against the limits."""

    transitions: tuple[Transition, ...]
    initial: str
    final: frozenset[str]
    alphabet: tuple[str, ...] | None = None
    """If None, the symbols that the transitions read."""
    bottom: str = "Z"
    accept: Acceptance | None = None
    final_top: str | None = None
    stack_labels: Mapping[str, str] = field(default_factory=dict)
    complete: Callable[[list[str]], list[str]] = list

    def __post_init__(self) -> None:
        moves = self.transitions
        check_limit(len(moves), MAX_TRANSITIONS, "transitions")
        states = {state for move in moves for state in (move.source, move.target)}
        check_limit(len(states), MAX_STATES, "states")
        check_limit(len(self.symbols), MAX_SYMBOLS, "input symbols")
        check_limit(len(self.cells), MAX_SYMBOLS, "stack symbols")
        longest = max((len(part) for move in moves for part in (move.pop, move.push)), default=0)
        check_limit(longest, MAX_SYMBOLS_IN_A_MOVE, "symbols pushed or popped at once")
        for symbol in self.symbols:
            if symbol.split() != [symbol] or symbol in EPSILONS:
                raise InputError(f"{symbol!r} cannot be an input symbol: strings are cut at spaces")
        known = set(self.symbols)
        for move in moves:
            if move.read is not None and move.read not in known:
                raise InputError(
                    f"{move} reads a symbol that is not in the alphabet. "
                    f"{suggest(move.read, self.symbols)}"
                )
        if not known:
            raise InputError("the language is empty: no transition reads a symbol")

    @property
    def symbols(self) -> tuple[str, ...]:
        """The input symbols."""
        return self.alphabet or tuple(sorted({move.read for move in self.transitions if move.read}))

    @property
    def cells(self) -> tuple[str, ...]:
        """All stack symbols that the transitions name, including the bottom marker."""
        return unique(symbol for move in self.transitions for symbol in (*move.pop, *move.push))

    @property
    def default_acceptance(self) -> Acceptance:
        return self.accept or ("final_state" if self.final else "empty_stack")

    def stack_symbols(self, bottom: str) -> tuple[str, ...]:
        """Return the symbols that can be above the bottom marker, which may include the marker."""

        def stays_at_the_bottom(move: Transition) -> bool:
            puts_back = move.pop[-1:] == move.push[-1:] == (bottom,)
            return move.push.count(bottom) == puts_back

        settled = all(map(stays_at_the_bottom, self.transitions))
        return tuple(sorted(symbol for symbol in self.cells if symbol != bottom or not settled))

    def idle_stack_symbols(self, bottom: str) -> list[str]:
        """Warn of symbols that are only pushed or only popped, such as `KK` typed for `K K`."""
        pushed = {symbol for move in self.transitions for symbol in move.push} - {bottom}
        popped = {symbol for move in self.transitions for symbol in move.pop} - {bottom}
        causes = {
            "pushed and never popped": pushed - popped,
            "popped and never pushed": popped - pushed,
        }
        return [
            f"{', '.join(sorted(symbols)[:8])} is {cause}."
            + (" Several symbols need spaces between them." if max(map(len, symbols)) > 1 else "")
            for cause, symbols in causes.items()
            if symbols and not self.stack_labels
        ]

    def automaton(
        self, depth: int | None, bottom: str | None, accept: Acceptance | None, is_bounded: bool
    ) -> Automaton:
        """Return the automaton. `bottom` and `accept`, if given, replace the file's."""
        bottom = bottom or self.bottom
        if bottom != self.bottom and self.cells and bottom not in self.cells:
            raise InputError(
                f"data.bottom: no transition names {bottom!r}. {suggest(bottom, self.cells)}"
            )
        stack_symbols = self.stack_symbols(bottom)
        return Automaton(
            # A duplicated transition must not count as nondeterminism.
            transitions=tuple(dict.fromkeys(self.transitions)),
            initial=self.initial,
            depth=(depth or 0) if stack_symbols else 0,
            is_bounded=is_bounded or not stack_symbols,
            alphabet=self.symbols,
            stack_symbols=stack_symbols,
            final=self.final,
            final_top=self.final_top,
            accept=accept or self.default_acceptance,
            bottom=bottom,
            stack_labels=self.stack_labels,
        )

    def language(self, name: str, automaton: Automaton) -> Language:
        """Return an automaton's language. It has labels only if it can be made deterministic."""
        if (deterministic := determinised(automaton)) is None:
            # Imported here because the grammar modules import SciPy, which is slow to load.
            from pdabench.formal.grammars.grammar import GrammarLanguage, grammar_of

            cause = f"it is not deterministic: {first_clash(automaton.transitions)}"
            return GrammarLanguage.of(name, grammar_of(automaton), cause, automaton)
        language = PDALanguage(
            name=name,
            automaton=deterministic,
            slot_size=len(deterministic.slot_labels) + 2,
            complete=self.complete,
        )
        language.engine  # noqa: B018  Building it finds loops of ε-moves and an empty language.
        return language


def check_states(named: Collection[str], transitions: Collection[Transition], role: str) -> None:
    """Refuse a start or final state that no transition touches. It is nearly always misspelt."""
    states = unique(state for move in transitions for state in (move.source, move.target))
    for state in named:
        if state not in states:
            line = f"line {state.line}: " if hasattr(state, "line") else ""
            raise InputError(
                f"{line}no transition has the {role} state {state!r}. {suggest(state, states)}"
            )


def determinised(automaton: Automaton) -> Automaton | None:
    """Return an equivalent deterministic automaton, or None if none is found."""
    if not first_clash(automaton.transitions):
        return automaton
    if not first_clash((simpler := _without_end_checks(automaton)).transitions):
        return simpler
    uses_stack = any(move.pop or move.push for move in automaton.transitions)
    return None if uses_stack else _subset_construction(automaton)


def _without_end_checks(automaton: Automaton) -> Automaton:
    """Replace each ε-move into an accepting dead-end state by an entry in `final_heads`."""
    sources = {move.source for move in automaton.transitions}

    def is_end_check(move: Transition) -> bool:
        if move.read or move.target in sources or not len(move.push) <= len(move.pop) <= 1:
            return False
        empties = move.pop == (automaton.bottom,) and not move.push
        empties &= automaton.bottom not in automaton.stack_symbols
        is_final = move.target in automaton.final and automaton.final_top is None
        ways = {"final_state": is_final, "empty_stack": empties, "either": is_final or empties}
        return ways[automaton.accept]

    checks = set(filter(is_end_check, automaton.transitions))
    return replace(
        automaton,
        transitions=tuple(move for move in automaton.transitions if move not in checks),
        final_heads=frozenset((move.source, next(iter(move.pop), None)) for move in checks),
    )


def _subset_construction(automaton: Automaton) -> Automaton:
    """Apply the subset construction to a finite automaton."""
    silent = [(move.target, [move.source]) for move in automaton.transitions if move.read is None]
    moves_from: dict[str, list[Transition]] = defaultdict(list)
    for move in automaton.transitions:
        if move.read:
            moves_from[move.source].append(move)
    order = {state: number for number, state in enumerate(automaton.states)}

    def closed(states: Iterable[str]) -> tuple[str, ...]:
        reached = derivable([*((state, []) for state in states), *silent])
        return tuple(sorted(reached, key=order.__getitem__))

    subsets, transitions = list[tuple[str, ...]](), list[Transition]()
    names: dict[tuple[str, ...], str] = {}

    def name_of(subset: tuple[str, ...]) -> str:
        if subset not in names:
            names[subset] = subset[0] if len(subset) == 1 else f"{{{','.join(subset)}}}"
            subsets.append(subset)
        return names[subset]

    initial = name_of(closed([automaton.initial]))
    for subset in subsets:
        source, targets = name_of(subset), defaultdict(set)
        for move in (move for state in subset for move in moves_from[state]):
            targets[move.read].add(move.target)
        for symbol, states in targets.items():
            transitions.append(Transition(source, symbol, (), name_of(closed(states)), ()))
        if len(subsets) > MAX_STATES or len(transitions) > MAX_TRANSITIONS:
            raise InputError(
                f"made deterministic, it has more than {MAX_STATES:,} states or "
                f"{MAX_TRANSITIONS:,} transitions, which are the limits"
            )
    final = frozenset(name for subset, name in names.items() if automaton.final & set(subset))
    return replace(automaton, transitions=tuple(transitions), initial=initial, final=final)
