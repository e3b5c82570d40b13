"""SCAN as the paper's released code annotates it: most reductions take no `<reduce>` token."""

from dataclasses import replace

from pdabench.formal import scan
from pdabench.formal.language import PDALanguage
from pdabench.formal.scan import CONJUNCTIONS, DIRECTIONS, MANNERS, REDUCE, REPEATS, VERBS

_REPEATS_ALONE: scan.Table = ((REPEATS, "[ V", "[ S"),)
_REPEATS_SECOND: scan.Table = ((REPEATS, "CP V", "CP S"),)

# The rules by the state that they lead to. Unreduced endings are accepted, so the stack alone
# does not say whether the command may end. All three states are labelled q0.
_RULES: dict[str, scan.Table] = {
    "whole": (
        (VERBS, "[", "[ U"),
        (VERBS, "CP", "CP U"),
        (DIRECTIONS, "U", "D"),
        (DIRECTIONS, "[ VP", "[ V"),
        ((REDUCE,), "CP V", "C"),
        ((REDUCE,), "CP S", "C"),
        *_REPEATS_ALONE,
    ),
    "open": (
        (DIRECTIONS, "CP VP", "CP V"),
        *((MANNERS, top, "VP") for top in ("U", "D")),
        *((CONJUNCTIONS, f"[ {top}", "[ CP") for top in ("S", "V", "D", "U")),
        *_REPEATS_SECOND,
    ),
    "before_repeat": (((REDUCE,), "U", "V"), ((REDUCE,), "D", "V")),
}


def scan_published() -> PDALanguage:
    standard = scan.scan()
    transitions = tuple(
        replace(move, source=source, target=target)
        for target, table in _RULES.items()
        for move in scan.transitions_of(table)
        for source in _RULES
        if source != "before_repeat" or move.read in REPEATS
    )
    automaton = replace(
        standard.automaton,
        transitions=transitions,
        initial="open",
        final=frozenset(["whole"]),
        final_top=None,
        labels=dict.fromkeys(_RULES, "q0"),
    )
    return replace(
        standard,
        automaton=automaton,
        corpus=lambda: [_with_reductions(command) for command in scan.commands()],
        complete=_with_reductions,
    )


def _with_reductions(words: list[str]) -> list[str]:
    if REDUCE in words:
        return words
    symbols: list[str] = []
    top_is_reduced = False
    for word in words:
        if word in REPEATS and not top_is_reduced:
            symbols.append(REDUCE)
        top_is_reduced = word in REPEATS or (word in DIRECTIONS and symbols[-1:] in _MANNER_LISTS)
        symbols.append(word)
    two_clauses = any(word in CONJUNCTIONS for word in words)
    return [*symbols, REDUCE] if two_clauses and top_is_reduced else symbols


_MANNER_LISTS = [[manner] for manner in MANNERS]
