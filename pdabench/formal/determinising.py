"""Finds a deterministic automaton for one that is not, where that is simple."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from pdabench.errors import InputError
from pdabench.formal.grammars.rules import derivable
from pdabench.formal.pda import Automaton, Transition, first_clash

MAX_STATES, MAX_TRANSITIONS = 1_000, 10_000


def determinised(automaton: Automaton) -> Automaton | None:
    """Return an equivalent deterministic automaton, or None if none is found."""
    if not first_clash(automaton.transitions):
        return automaton
    if not first_clash((simpler := _without_end_checks(automaton)).transitions):
        return simpler
    uses_stack = any(move.pop or move.push for move in automaton.transitions)
    return None if uses_stack else _of_subsets(automaton)


def _without_end_checks(automaton: Automaton) -> Automaton:
    """Turn each ε-move into an accepting dead end into a condition of acceptance."""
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


def _of_subsets(automaton: Automaton) -> Automaton:
    """Apply the subset construction to a finite automaton."""
    silent = [(move.target, [move.source]) for move in automaton.transitions if move.read is None]
    moves_from: dict[str, list[Transition]] = defaultdict(list)
    for move in automaton.transitions:
        moves_from[move.source] += [move] if move.read else []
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
