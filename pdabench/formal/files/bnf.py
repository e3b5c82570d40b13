"""Reads a grammar in BNF. The first rule's left side is the start symbol."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from pdabench.errors import InputError, suggest
from pdabench.formal.files.machine import EPSILONS, MAX_SYMBOLS_IN_A_MOVE, check_limit

MAX_RULES = 300

_ARROW = r"::=|:=|->|→"
_HEAD = re.compile(rf"\s*(?:<([^<>]+)>|([^\s<>|]+?))\s*(?:{_ARROW})")
_WORD = re.compile(
    r"""(?P<comment>\#.*) | (?P<bar>\|) | <(?P<name>[^<>\s][^<>]{0,200})>"""
    r"""| "(?P<double>[^"]*)" | '(?P<single>[^']*)' | “(?P<curly>[^”]*)” | (?P<bare>[^\s|]+)""",
    re.VERBOSE,
)


class Symbol(NamedTuple):
    text: str
    is_terminal: bool

    def __str__(self) -> str:
        return f'"{self.text}"' if self.is_terminal else f"<{self.text}>"


@dataclass(frozen=True)
class Production:
    left: str
    right: tuple[Symbol, ...]
    line: int = field(compare=False)

    def __str__(self) -> str:
        return f"<{self.left}> ::= {' '.join(map(str, self.right)) or 'ε'} (line {self.line})"


def read_productions(text: str) -> list[Production]:
    alternatives = list(islice(_alternatives(text), MAX_RULES + 1))
    check_limit(len(alternatives), MAX_RULES, "rules or more")
    if not alternatives:
        raise InputError('no rules. A rule looks like: <list> ::= <list> "," "x" | "x"')
    defined = dict.fromkeys(left for left, _, _ in alternatives)
    kinds = {word.lastgroup for _, words, _ in alternatives for word in words}
    # Where a file marks its symbols, an unmarked one is a slip or EBNF, and no terminal.
    marks_terminals = not kinds.isdisjoint(("double", "single", "curly"))
    productions = []
    for left, words, line in alternatives:
        right = []
        for word in words:
            kind, value = word.lastgroup, word[word.lastgroup or 0]
            if kind != "name" and value in EPSILONS:
                continue
            is_terminal = kind != "name" and not (kind == "bare" and value in defined)
            attached = kind == "bare" and word.string[word.start() - 1] == ">" and value in "*+?"
            if attached or (kind == "bare" and is_terminal and marks_terminals):
                raise InputError(
                    f"line {line}: {value} is neither a rule nor in quotes. EBNF's * + ? ( ) [ ] "
                    "are not read: write them as recursive rules."
                )
            if not is_terminal and value not in defined:
                raise InputError(f"line {line}: <{value}> has no rule. {suggest(value, defined)}")
            right.append(Symbol(value, is_terminal))
        check_limit(len(right) + 1, MAX_SYMBOLS_IN_A_MOVE, f"symbols in the rule at line {line}")
        productions.append(Production(left, tuple(right), line))
    return list(dict.fromkeys(productions))


def _rules(text: str) -> Iterator[tuple[str, list[tuple[re.Match[str], int]], int]]:
    """Each left side, its words with their lines, and its own line. A rule may span lines."""
    rule: tuple[str, list[tuple[re.Match[str], int]], int] | None = None
    for number, line in enumerate(text.split("\n"), start=1):
        if line.lstrip().startswith(("#", ";", "//")) or not line.strip():
            continue
        if head := _HEAD.match(line[:500]):
            yield from filter(None, [rule])
            rule = (head[1] or head[2], [], number)
        if rule is None:
            raise InputError(f"line {number}: expected a rule, such as <name> ::= ...")
        words = _WORD.finditer(line, head.end() if head else 0)
        rule[1].extend((word, number) for word in words if word.lastgroup != "comment")
    yield from filter(None, [rule])


def _alternatives(text: str) -> Iterator[tuple[str, list[re.Match[str]], int]]:
    for left, words, line in _rules(text):
        # A first bar on a line below the arrow only lines the alternatives up.
        if words and words[0][0].lastgroup == "bar" and words[0][1] > line:
            line = words.pop(0)[1]
        current: list[re.Match[str]] = []
        for word, number in words:
            if word.lastgroup == "bar":
                yield left, current, line
                current, line = [], number
            else:
                current.append(word)
        yield left, current, line
