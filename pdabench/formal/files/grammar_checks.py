"""The checks and conversions that the readers of all notations for grammars share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pdabench.errors import InputError
from pdabench.formal.files.machine import EPSILONS, MAX_SYMBOLS, check_limit
from pdabench.formal.grammars.rules import Production, Symbol, productive_names, reached_names

MAX_RULES = 10_000
_ROUNDING = 0.01
"""How far from 1 the probabilities of a left side may sum, as in NLTK."""


def terminal(text: str) -> tuple[Symbol, ...]:
    """Return a quoted text as a tuple of one terminal, or () if it is empty.

    A terminal of only whitespace gets a visible name, since strings are split at whitespace.
    """
    if not text:
        return ()
    name = " ".join(text.split()) or repr(text)[1:-1].replace(" ", "␣")
    return (Symbol(name, True),)


def without_empty_marks(productions: Sequence[Production]) -> tuple[list[Production], list[str]]:
    """Treat ε or λ as the empty string if it only occurs alone. Return the rules and warnings."""
    in_sequences = {symbol for p in productions if len(p.right) > 1 for symbol in p.right}
    marks = {(Symbol(text, True),) for text in EPSILONS if Symbol(text, True) not in in_sequences}
    warnings = {
        f"'{p.right[0].text}' is a whole alternative, so it is taken for nothing and no symbol"
        for p in productions
        if p.right in marks
    }
    return [replace(p, right=()) if p.right in marks else p for p in productions], sorted(warnings)


def check_size(productions: Sequence[Production]) -> None:
    """Refuse a grammar with too many rules or terminals."""
    check_limit(len(productions), MAX_RULES, "rules")
    terminals = {symbol for p in productions for symbol in p.right if symbol.is_terminal}
    check_limit(len(terminals), MAX_SYMBOLS, "terminals")


def normalised(productions: Sequence[Production], are_shares: bool) -> list[Production]:
    """Normalise each nonterminal's weights. If `are_shares`, they must already sum to about 1."""
    totals: dict[str, float] = defaultdict(float)
    for production in productions:
        totals[production.left] += production.probability or 0
    for production in productions:
        total = totals[production.left]
        if not total or (are_shares and abs(total - 1) > _ROUNDING + 1e-9):
            raise InputError(
                f"line {production.line}: the rules of {production.left} sum to {total:g}, not 1"
            )
    return [replace(p, probability=(p.probability or 0) / totals[p.left]) for p in productions]


def unused_rules(productions: Sequence[Production]) -> list[str]:
    """Return a warning for the rules that no string of the language uses."""
    start, productive = productions[0].left, productive_names(productions)
    reached, lines = reached_names(productions, start), {p.left: p.line for p in productions[::-1]}
    causes = {
        f"is never reached from the start, <{start}>": lines.keys() - reached,
        "never ends in terminals alone": (reached - productive) & lines.keys(),
        "has no rule. A terminal needs quotes.": reached - lines.keys(),
    }

    def named(names: Iterable[str]) -> str:
        places = (f"<{n}>" + (f" (line {lines[n]})" if lines.get(n) else "") for n in sorted(names))
        return ", ".join(list(places)[:8])

    if start not in productive and (undefined := reached - lines.keys()):
        raise InputError(f"{named(undefined)} has no rule. A terminal needs quotes.")
    return [
        f"{named(names)} {cause}"
        for cause, names in causes.items()
        if names and start in productive
    ]
