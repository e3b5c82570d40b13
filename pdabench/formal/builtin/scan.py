"""SCAN's commands (Lake and Baroni, 2018), and the shift-reduce machines that parse them.

The standard machine reads a `<reduce>` token for each reduction. The published one, from the
paper's released code, makes most reductions without a token.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from pdabench.formal.builtin.paper import BOTTOM
from pdabench.formal.language import PDALanguage
from pdabench.formal.pda import Automaton, Transition

REDUCE = "<reduce>"
STACK_SYMBOLS = ("C", "CP", "S", "V", "VP", "D", "U")

VERBS = ("walk", "look", "run", "jump", "turn")
DIRECTIONS = ("left", "right")
MANNERS = ("opposite", "around")
REPEATS = ("twice", "thrice")
CONJUNCTIONS = ("and", "after")
WORDS = (*VERBS, *DIRECTIONS, *MANNERS, *REPEATS, *CONJUNCTIONS)

Table = Iterable[tuple[tuple[str, ...], str, str]]
"""Rows of input symbols, the stack's top before, and its top after. "[" is the bottom marker."""

_TABLE: Table = (
    (VERBS, "[", "[ U"),
    (VERBS, "CP", "CP U"),
    (DIRECTIONS, "U", "D"),
    (DIRECTIONS, "VP", "V"),
    (MANNERS, "U", "VP"),
    (REPEATS, "V", "S"),
    (CONJUNCTIONS, "[ S", "[ CP"),
    ((REDUCE,), "U", "D"),
    ((REDUCE,), "D", "V"),
    ((REDUCE,), "[ V", "[ S"),
    ((REDUCE,), "[ S", "[ C"),
    ((REDUCE,), "CP V", "C"),
    ((REDUCE,), "CP S", "C"),
)


def scan(scan_annotation: str = "standard") -> PDALanguage:
    """Return SCAN's commands, labelled by the standard machine or by the published one."""
    return scan_published() if scan_annotation == "published" else _scan_standard()


def _scan_standard() -> PDALanguage:
    automaton = Automaton(
        transitions=_transitions_of(_TABLE),
        initial="q0",
        final=frozenset(["q0"]),
        final_top="C",
        depth=2,
        alphabet=(*WORDS, REDUCE),
        stack_symbols=STACK_SYMBOLS,
    )
    reducer = _Reducer(automaton)
    return PDALanguage(
        name="scan",
        automaton=automaton,
        slot_size=len(STACK_SYMBOLS) + 2,
        corpus=lambda: [reducer(command) for command in commands()],
        complete=reducer,
        padding_state=True,
    )


def _transitions_of(table: Table) -> tuple[Transition, ...]:
    def top_first(text: str) -> tuple[str, ...]:
        return tuple(reversed(text.replace("[", BOTTOM).split()))

    return tuple(
        Transition("q0", symbol, top_first(before), "q0", top_first(after))
        for symbols, before, after in table
        for symbol in symbols
    )


def commands() -> list[list[str]]:
    """Return all 20,910 commands.

    Unlike the machine, they never have `turn` without a direction.
    """
    phrases = [[verb] for verb in VERBS if verb != "turn"]
    phrases += map(list, product(VERBS, DIRECTIONS))
    phrases += map(list, product(VERBS, MANNERS, DIRECTIONS))
    clauses = phrases + [[*phrase, repeat] for phrase, repeat in product(phrases, REPEATS)]
    return clauses + [[*a, word, *b] for a, word, b in product(clauses, CONJUNCTIONS, clauses)]


class _Reducer:
    """Inserts `<reduce>` until the next word can be shifted, and at the end while one applies."""

    def __init__(self, automaton: Automaton) -> None:
        self._pushes = {(move.read, move.pop): move.push for move in automaton.transitions}

    def __call__(self, words: list[str]) -> list[str]:
        if REDUCE in words:
            return words
        stack: tuple[str, ...] = (BOTTOM,)
        symbols: list[str] = []
        for position, word in enumerate(words):
            reduced, reductions = stack, 0
            while (shifted := self._step(reduced, word)) is None:
                if (lower := self._step(reduced, REDUCE)) is None:
                    return symbols + words[position:]
                reduced, reductions = lower, reductions + 1
            stack = shifted
            symbols += [REDUCE] * reductions + [word]
        while (lower := self._step(stack, REDUCE)) is not None:
            stack = lower
            symbols.append(REDUCE)
        return symbols

    def _step(self, stack: tuple[str, ...], symbol: str) -> tuple[str, ...] | None:
        for size in (1, 2):
            if (push := self._pushes.get((symbol, stack[:size]))) is not None:
                return push + stack[size:]
        return None


# The rules by the state that they lead to. Unreduced endings are accepted, so the stack alone
# does not say whether the command may end. All three states are labelled q0.
_PUBLISHED_RULES: dict[str, Table] = {
    "whole": (
        (VERBS, "[", "[ U"),
        (VERBS, "CP", "CP U"),
        (DIRECTIONS, "U", "D"),
        (DIRECTIONS, "[ VP", "[ V"),
        ((REDUCE,), "CP V", "C"),
        ((REDUCE,), "CP S", "C"),
        (REPEATS, "[ V", "[ S"),
    ),
    "open": (
        (DIRECTIONS, "CP VP", "CP V"),
        *((MANNERS, top, "VP") for top in ("U", "D")),
        *((CONJUNCTIONS, f"[ {top}", "[ CP") for top in ("S", "V", "D", "U")),
        (REPEATS, "CP V", "CP S"),
    ),
    "before_repeat": (((REDUCE,), "U", "V"), ((REDUCE,), "D", "V")),
}


def scan_published() -> PDALanguage:
    """Return SCAN as the paper's released code annotates it."""
    standard = _scan_standard()
    transitions = tuple(
        replace(move, source=source, target=target)
        for target, table in _PUBLISHED_RULES.items()
        for move in _transitions_of(table)
        for source in _PUBLISHED_RULES
        if source != "before_repeat" or move.read in REPEATS
    )
    automaton = replace(
        standard.automaton,
        transitions=transitions,
        initial="open",
        final=frozenset(["whole"]),
        final_top=None,
        labels=dict.fromkeys(_PUBLISHED_RULES, "q0"),
    )
    return replace(
        standard,
        automaton=automaton,
        corpus=lambda: [_with_reductions(command) for command in commands()],
        complete=_with_reductions,
    )


def _with_reductions(words: list[str]) -> list[str]:
    """Insert `<reduce>` where the published annotation has it."""
    if REDUCE in words:
        return words
    symbols: list[str] = []
    top_is_reduced = False
    for word in words:
        if word in REPEATS and not top_is_reduced:
            symbols.append(REDUCE)
        follows_manner = bool(symbols) and symbols[-1] in MANNERS
        top_is_reduced = word in REPEATS or (word in DIRECTIONS and follows_manner)
        symbols.append(word)
    two_clauses = any(word in CONJUNCTIONS for word in words)
    return [*symbols, REDUCE] if two_clauses and top_is_reduced else symbols
