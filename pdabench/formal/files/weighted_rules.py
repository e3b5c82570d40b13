"""Two plain notations that are read as PCFGs: Eisner's grammars, and PAutomaC's automata."""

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
        right = words[3:] if words[2:3] == ["->"] else words[2:]
        rows.append((number, weight, left, right))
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


_PARTS = {"I": 1, "F": 1, "S": 2, "T": 3}
"""The initial, final, symbol and transition tables, each with the length of its keys."""
_ENTRY = re.compile(r"\(([\w, ]+)\)\s+(\d*\.?\d+(?:[eE][-+]?\d+)?)")


def productions_from_pautomac(text: str) -> list[Production]:
    """Read a machine whose states stop by the table F, or else emit by S and move by T."""
    tables: dict[str, dict[tuple[str, ...], float]] = {part: {} for part in _PARTS}
    part = "I"
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line[:1] in _PARTS and line[1:2] == ":":
            part = line[0]
        elif (entry := _ENTRY.fullmatch(line)) and entry[1].count(",") + 1 == _PARTS[part]:
            tables[part][tuple(map(str.strip, entry[1].split(",")))] = float(entry[2])
        elif line:
            raise InputError(f"line {number}: expected an entry of {part}, such as (0) 0.5")
    if not tables["I"] or not tables["F"]:
        raise InputError("it needs a state under I to start in, and one under F to stop in")

    def state(number: str) -> Symbol:
        return Symbol(f"q{number}", False)

    productions = [Production("start", (state(q),), 0, p) for (q,), p in tables["I"].items()]
    productions += [Production(state(q).text, (), 0, p) for (q,), p in tables["F"].items()]
    for (source, symbol, target), moving in tables["T"].items():
        chance = (1 - tables["F"].get((source,), 0)) * tables["S"].get((source, symbol), 0) * moving
        right = (Symbol(symbol, True), state(target))
        if chance:
            productions.append(Production(state(source).text, right, 0, chance))
    return normalised(productions, are_shares=True)
