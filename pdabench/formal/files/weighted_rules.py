"""Eisner's grammars: on each line a weight, a left side and a right side."""

import math
import re

from pdabench.errors import InputError
from pdabench.formal.files.grammar_checks import normalised, terminal
from pdabench.formal.grammars.rules import Production, Symbol, starting_with

_STARTS = ("ROOT", "START")


def productions_from_weights(text: str) -> list[Production]:
    """Read lines such as `2 S NP VP`. A symbol with no rule is a terminal."""
    rows = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not (words := re.sub(r"(^|\s)#.*", "", line).split()):
            continue
        try:
            weight, left = float(words[0]), words[1]
        except (ValueError, IndexError):
            raise InputError(
                f"line {number}: expected a weight and a rule, as in: 1 S NP VP"
            ) from None
        if not 0 <= weight < math.inf:
            raise InputError(f"line {number}: a weight must be at least 0, not {words[0]}")
        rows.append((number, weight, left, words[2 + (words[2:3] == ["->"]) :]))
    if not rows:
        raise InputError("no rules. A rule looks like: 1 S NP VP")
    defined = {left for _, _, left, _ in rows}

    def symbols(word: str) -> tuple[Symbol, ...]:
        return (Symbol(word, False),) if word in defined else terminal(word)

    productions = [
        Production(left, tuple(s for word in right for s in symbols(word)), number, weight)
        for number, weight, left, right in rows
    ]
    start = next((name for name in _STARTS if name in defined), productions[0].left)
    return normalised(starting_with(start, productions), are_shares=False)
