"""A grammar's rules, as every notation is read into them."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

Name = TypeVar("Name", bound=Hashable)


class Symbol(NamedTuple):
    text: str
    is_terminal: bool

    def __str__(self) -> str:
        return f'"{self.text}"' if self.is_terminal else f"<{self.text}>"


@dataclass(frozen=True)
class Production:
    """A rule of a grammar. The left side of a grammar's first rule is its start symbol."""

    left: str
    right: tuple[Symbol, ...]
    line: int = field(default=0, compare=False)
    probability: float | None = None

    def __str__(self) -> str:
        place = f" (line {self.line})" if self.line else ""
        return f"<{self.left}> ::= {' '.join(map(str, self.right)) or 'ε'}{place}"

    @property
    def nonterminals(self) -> list[str]:
        return [symbol.text for symbol in self.right if not symbol.is_terminal]


def derivable(rules: Iterable[tuple[Name, Collection[Name]]]) -> set[Name]:
    """Return the least set that holds a rule's left side whenever it holds all of its right."""
    lefts, missing, waiting = list[Name](), list[int](), defaultdict(list)
    for number, (left, right) in enumerate(rules):
        lefts.append(left)
        missing.append(len(set(right)))
        for name in set(right):
            waiting[name].append(number)
    derived: set[Name] = set()
    pending = [left for left, count in zip(lefts, missing, strict=True) if not count]
    while pending:
        if (name := pending.pop()) not in derived:
            derived.add(name)
            for number in waiting[name]:
                missing[number] -= 1
                if not missing[number]:
                    pending.append(lefts[number])
    return derived


def productive_names(productions: Iterable[Production]) -> set[str]:
    """Return the nonterminals that derive some string of terminals."""
    return derivable((production.left, production.nonterminals) for production in productions)


def reached_names(productions: Iterable[Production], start: str) -> set[str]:
    """Return the nonterminals that a derivation from `start` can reach."""
    steps = [(name, [p.left]) for p in productions for name in p.nonterminals]
    return derivable([(start, []), *steps])


def useful(productions: Sequence[Production]) -> list[Production]:
    """Return the productions that the derivation of some string can use."""
    possible = [production for production in productions if production.probability != 0]
    productive = productive_names(possible)
    ending = [p for p in possible if productive.issuperset(p.nonterminals)]
    reached = reached_names(ending, productions[0].left)
    return [production for production in ending if production.left in reached]


def starting_with(start: str, productions: Iterable[Production]) -> list[Production]:
    """Move the rules of `start` to the front, which makes it the start symbol."""
    return sorted(productions, key=lambda production: production.left != start)
