"""Cuts the text of a BNF file into rules, alternatives and words."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pdabench.errors import InputError

ARROW = r"::=|:=|->|→"
HEAD = re.compile(rf"\s*(?:<([^<>]+)>|([^\s<>|]+?))\s*(?:{ARROW})")
WORD = re.compile(
    r"""(?P<comment>\#.*) | (?P<bar>\|) | <(?P<name>[^<>\s][^<>]{0,200})>"""
    r"""| "(?P<double>[^"]*)" | '(?P<single>[^']*)' | “(?P<curly>[^”]*)” | (?P<bare>[^\s|]+)""",
    re.VERBOSE,
)


class Word(NamedTuple):
    kind: Literal["name", "quoted", "bare", "bar"]
    text: str
    is_attached: bool = False
    """Whether it follows a `<name>`, or is a `<name>` that follows a word, with no space."""


@dataclass(frozen=True)
class Alternative:
    left: str
    words: list[Word]
    line: int


def rule_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that are neither blank nor comments."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip() and not line.lstrip().startswith(("#", ";", "//")):
            yield number, line


def alternatives_of(text: str) -> Iterator[Alternative]:
    for left, words, line in _rules(text):
        # A first bar on a line below the arrow only lines the alternatives up.
        if words and words[0][0].kind == "bar" and words[0][1] > line:
            line = words.pop(0)[1]
        current: list[Word] = []
        for word, number in words:
            if word.kind == "bar":
                yield Alternative(left, current, line)
                current, line = [], number
            else:
                current.append(word)
        yield Alternative(left, current, line)


def _rules(text: str) -> Iterator[tuple[str, list[tuple[Word, int]], int]]:
    """Yield each left side, its words with their lines, and its own line. A rule may span lines."""
    rule: tuple[str, list[tuple[Word, int]], int] | None = None
    for number, line in rule_lines(text):
        if head := HEAD.match(line[:500]):
            yield from filter(None, [rule])
            rule = (head[1] or head[2], [], number)
        if rule is None:
            raise InputError(f"line {number}: expected a rule, such as <name> ::= ...")
        start = head.end() if head else 0
        for match in WORD.finditer(line, start):
            if (group := match.lastgroup or "") != "comment":
                kind = "quoted" if group in ("double", "single", "curly") else group
                is_attached = match.start() > start and line[match.start() - 1] == ">"
                rule[1].append((Word(kind, match[group], is_attached), number))  # type: ignore[arg-type]
    yield from filter(None, [rule])


def unglued(word: Word, defined: Collection[str]) -> list[Word]:
    """Cut a word at the names inside it: `[<n>]` becomes `[`, `<n>` and `]`."""
    pieces = re.split(r"<([^<>]+)>", word.text) if word.kind == "bare" else []
    if len(pieces) < 2 or word.text in defined:
        return [word]
    return [
        Word("name" if place % 2 else "bare", piece, word.is_attached or place > 0)
        for place, piece in enumerate(pieces)
        if piece
    ]
