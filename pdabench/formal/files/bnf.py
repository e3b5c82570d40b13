"""Reads a grammar in BNF. The first rule's left side is the start symbol.

Where terminals need no quotes, any word is a terminal, so a file in another notation would be read
without an error. `doubts` finds the places where that has probably happened.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Literal, NamedTuple

from pdabench.errors import InputError, suggest
from pdabench.formal.files.machine import EPSILONS, MAX_SYMBOLS_IN_A_MOVE, check_limit
from pdabench.formal.grammars.rules import Production, Symbol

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
    """One right side of a rule, before its words are told apart into terminals and names."""

    left: str
    words: list[Word]
    line: int


def rule_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that are neither blank nor comments."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip() and not line.lstrip().startswith(("#", ";", "//")):
            yield number, line


def alternatives_of(text: str) -> Iterator[Alternative]:
    """Yield each alternative of each rule in a BNF text."""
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
            if rule:
                yield rule
            rule = (head[1] or head[2], [], number)
        if rule is None:
            raise InputError(f"line {number}: expected a rule, such as <name> ::= ...")
        start = head.end() if head else 0
        for match in WORD.finditer(line, start):
            if (group := match.lastgroup or "") != "comment":
                kind = "quoted" if group in ("double", "single", "curly") else group
                is_attached = match.start() > start and line[match.start() - 1] == ">"
                rule[1].append((Word(kind, match[group], is_attached), number))  # type: ignore[arg-type]
    if rule:
        yield rule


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


MAX_RULES = 300

_EPSILON_WORDS = ("epsilon", "eps", "lambda", "%empty", "\\epsilon", "\\lambda", "ɛ", "𝜀", "𝜖")


def read_productions(text: str, is_gbnf: bool = False) -> list[Production]:
    """Return the rules of a BNF text, or refuse it if it seems to be in another notation."""
    alternatives = list(islice(alternatives_of(text), MAX_RULES + 1))
    check_limit(len(alternatives), MAX_RULES, "rules or more")
    if not alternatives:
        raise InputError('no rules. A rule looks like: <list> ::= <list> "," "x" | "x"')
    # Run first so that a plain error takes precedence over a guess about the notation.
    _productions(alternatives)
    as_meant = _as_meant(alternatives, is_gbnf)
    if doubt := next(doubts(as_meant, text), None):
        raise InputError(doubt)
    return _productions(as_meant)


def _as_meant(alternatives: list[Alternative], is_gbnf: bool) -> list[Alternative]:
    """Split `<name>` out of longer words, read `epsilon` as ε, and start at GBNF's `root`."""
    defined = {alternative.left for alternative in alternatives}
    meant = []
    for alternative in alternatives:
        words = [piece for word in alternative.words for piece in unglued(word, defined)]
        if len(words) == 1 and words[0].kind == "bare" and words[0].text not in defined:
            words = [] if words[0].text.lower() in _EPSILON_WORDS else words
        meant.append(replace(alternative, words=words))
    if is_gbnf and meant[0].left != "root":
        meant.sort(key=lambda alternative: alternative.left != "root")
    return meant


def _productions(alternatives: list[Alternative]) -> list[Production]:
    """Decide which words are terminals, and refuse a name that has no rule."""
    defined = dict.fromkeys(alternative.left for alternative in alternatives)
    # If a file quotes any terminal, an unquoted unknown word is a typo or EBNF, not a terminal.
    marks_terminals = any(
        word.kind == "quoted" for alternative in alternatives for word in alternative.words
    )
    productions = []
    for alternative in alternatives:
        right, line, words = [], alternative.line, alternative.words
        for word, following in zip(words, [*words[1:], None], strict=False):
            if word.kind != "name" and word.text in EPSILONS:
                continue
            is_terminal = word.kind != "name" and not (word.kind == "bare" and word.text in defined)
            if word.kind == "bare" and is_terminal:
                if marks_terminals or _is_repetition(word, following):
                    raise InputError(
                        f"line {line}: {word.text} is neither a rule nor in quotes. EBNF's "
                        "* + ? ( ) [ ] are not read: write them as recursive rules."
                    )
            elif not is_terminal and word.text not in defined:
                raise InputError(
                    f"line {line}: <{word.text}> has no rule. {suggest(word.text, defined)}"
                )
            right.append(Symbol(word.text, is_terminal))
        check_limit(len(right) + 1, MAX_SYMBOLS_IN_A_MOVE, f"symbols in the rule at line {line}")
        productions.append(Production(alternative.left, tuple(right), line))
    return list(dict.fromkeys(productions))


def _is_repetition(word: Word, following: Word | None) -> bool:
    """Return whether a sign repeats what is before it, as in `<digit>+` but not `<term>+<term>`."""
    is_infix = following is not None and following.kind == "name" and following.is_attached
    return word.is_attached and word.text in ("*", "+", "?") and not is_infix


_QUOTE = "If it is a terminal, put all terminals in quotes."
_AS_RULES = "EBNF is not read: write it as recursive rules."
_NOTATIONS = {
    "a weight, which only a PCFG has": r"[\[(]\s*\d*\.\d+(e-?\d+)?\s*[\])]|0\.\d+",
    "a class or range of characters. List them as alternatives": (
        r".*\[.+\].*|\w(-|\.\.\.?|…|–)\w|\.\.\.|…|%[xd][0-9A-Fa-f].*|/.+/|.*\\\w.*|\[\^.*"
    ),
    "EBNF. Write it as recursive rules": (
        r".*[\w)\]}][*+?]+[)\]}]*|.*\w[)\]}]+|[)\]}]*\{\d*,?\d+,?\}|\d*\*[\w(].*|[\[{]\w\w+"
    ),
    "the start of a comment, which needs #": r"/\*.*|\(\*.*|//\w.*|;;.*",
    "the arrow of another rule, which needs a line of its own": rf"::=|.+({ARROW}).*",
    "a symbol and the end of a rule, which needs no mark": r"\w+[;,]",
}
_CLOSERS = {"[": "]", "{": "}", "(": ")"}


def doubts(alternatives: Sequence[Alternative], text: str) -> Iterator[str]:
    """Yield an error message for each place that seems to be in another notation."""
    checker = _NotationChecker(alternatives)
    yield from checker.in_lines(text)
    for alternative in alternatives:
        for doubt in checker.in_alternative(alternative):
            yield f"line {alternative.line}: {doubt}"
    if not checker.quotes_terminals:
        yield from checker.in_rules()


class _NotationChecker:
    """Looks for signs of another notation. Each `in_…` method yields error messages."""

    def __init__(self, alternatives: Sequence[Alternative]) -> None:
        self._alternatives = alternatives
        self._defined = {alternative.left for alternative in alternatives}
        words = [word for alternative in alternatives for word in alternative.words]
        self.quotes_terminals = any(word.kind == "quoted" for word in words)
        self._brackets_names = any(word.kind == "name" for word in words)
        self._symbols = {word.text for word in words} | self._defined
        self._has_spaces = any(len(alternative.words) > 1 for alternative in alternatives)
        self._in_sequences = {w.text for a in alternatives if len(a.words) > 1 for w in a.words}

    def _is_rule(self, word: Word) -> bool:
        return word.kind == "name" or (word.kind == "bare" and word.text in self._defined)

    def in_lines(self, text: str) -> Iterator[str]:
        """Yield doubts about comments that seem to be symbols, and lines that are no rules."""
        is_open = False
        for number, line in rule_lines(text):
            head = HEAD.match(line[:500])
            matches = list(WORD.finditer(line, head.end() if head else 0))
            comment = matches.pop()[0] if matches and matches[-1].lastgroup == "comment" else ""
            belongs_to_a_rule = head or is_open or line[0].isspace() or line[0] == "|"
            is_open = not matches or matches[-1].lastgroup == "bar"
            if comment and self._is_symbols(comment, is_open):
                yield (
                    f"line {number}: # starts a comment, but here it seems to be a symbol. "
                    f"For nothing, write ε. {_QUOTE}"
                )
            if self.quotes_terminals:
                continue
            has_other_arrow = not head and re.match(r"\s*(<[^<>]+>|\w+)\s*(=|::?|<-|⟶|⇒)", line)
            if not belongs_to_a_rule or (has_other_arrow and not line[0].isspace()):
                yield (
                    f"line {number}: it is no rule with ::= or ->, and would be read as more of "
                    "the rule above. Indent it if it is, or start a comment with #."
                )

    def _is_symbols(self, comment: str, follows_nothing: bool) -> bool:
        """Return whether what follows a # looks like the rest of a rule, and not like prose."""
        words = comment[1:].split()
        if not words:
            return follows_nothing or not self.quotes_terminals
        if self.quotes_terminals:
            return False
        return "|" in comment or all(
            len(word) == 1 or word.strip("<>") in self._symbols for word in words
        )

    def in_alternative(self, alternative: Alternative) -> Iterator[str]:
        """Yield doubts about the words of one alternative."""
        words = alternative.words
        for word in words:
            is_mark = word.text == "λ" or (word.text in ("ε", "ϵ") and word.kind == "quoted")
            if is_mark and word.kind != "name" and len(words) > 1:
                yield f"{word.text} stands for nothing, but here it may be a terminal. Rename it."
            elif word.kind == "quoted" and re.search(r"\\[nrtsdwxu\\\"']", word.text):
                yield f'"{word.text}" has an escape, and those are not read. Give it a plain name.'
            elif word.kind == "bare" and not self.quotes_terminals:
                yield from self._in_bare_word(word.text, len(words) == 1)
        if not self.quotes_terminals:
            yield from self._optional_parts(alternative)
            texts = [word.text for word in words]
            if "//" in texts[1:] and not all(map(self._is_rule, words[texts.index("//") + 1 :])):
                yield f"// seems to start a comment, which needs #. {_QUOTE}"
            is_postfix = len(words) == 2 and texts[1] in ("*", "+", "?") and self._is_rule(words[0])
            if is_postfix and not self._leads_to(texts[0], alternative.left):
                yield f"{' '.join(texts)} seems to be a repetition. {_AS_RULES} {_QUOTE}"

    def _in_bare_word(self, text: str, is_alone: bool) -> Iterator[str]:
        if text in self._defined:
            if self._brackets_names and text.islower():
                yield f"{text} may be a terminal or the rule <{text}>. {_QUOTE}"
            return
        for notation, pattern in _NOTATIONS.items():
            if re.fullmatch(pattern, text):
                yield f"{text} seems to be {notation}. {_QUOTE}"
        if is_alone and text.lower() in ("empty", "nothing", "∅", "ø"):
            yield f"{text} may be a terminal or nothing. For nothing, write ε. {_QUOTE}"
        if len(text) > 1 and self._is_several_symbols(text):
            yield f"{text} seems to be several symbols. Put spaces between them. {_QUOTE}"

    def _is_several_symbols(self, text: str) -> bool:
        """Return whether a word is symbols with no spaces, as textbooks write aSb or E+T."""
        if set(text) <= self._in_sequences and re.fullmatch(r"[\w()\[\]{}]+", text):
            return True
        if self._brackets_names:
            return False
        if self._has_spaces and re.fullmatch(r"[A-Z][a-z]{3,}", text) and len(set(text)) > 3:
            return False
        names = [
            re.escape(name)
            if name[0].isupper() or (len(name) == 1 and not self._has_spaces)
            else rf"(?<![\w-]){re.escape(name)}(?![\w-])"
            for name in sorted(self._defined, key=len, reverse=True)
        ]
        rest = re.sub("|".join(names), "", text)
        return rest != text and not (self._has_spaces and any(map(str.isupper, rest)))

    def _optional_parts(self, alternative: Alternative) -> Iterator[str]:
        """Yield doubts about brackets that seem to mark an optional part, and no terminals."""
        words, opened = alternative.words, list[int]()
        for end, word in enumerate(words):
            if word.kind == "bare" and word.text in ("[", "{"):
                opened.append(end)
            elif opened and word.kind == "bare" and word.text == _CLOSERS[words[opened[-1]].text]:
                start = opened.pop()
                inside = words[start + 1 : end]
                if not inside or len(inside) == len(words) - 2:
                    continue
                nests = any(
                    self._is_rule(part) and self._leads_to(part.text, alternative.left)
                    for part in inside
                )
                # As in `<term> { + <term> }`.
                repeats = start and len(inside) > 1 and inside[-1].text == words[start - 1].text
                if repeats or not nests:
                    shown = " ".join(part.text for part in words[start : end + 1])
                    yield f"{shown} seems to be optional or repeated. {_AS_RULES} {_QUOTE}"
        ending = "".join(word.text for word in words[-2:] if word.kind == "bare")
        if len(words) > 1 and len(words[-1].text) == 1 and re.fullmatch(r"[)\]}][*+?]", ending):
            yield f"{' '.join(ending)} seems to repeat. {_AS_RULES} {_QUOTE}"

    def in_rules(self) -> Iterator[str]:
        """Yield doubts about brackets around alternatives, and marks at the end of each rule."""
        rules = [
            list(group)
            for _, group in groupby(self._alternatives, lambda alternative: alternative.left)
        ]
        for rule in rules:
            unclosed: list[str] = []
            for alternative in rule:
                before = len(unclosed)
                for word in alternative.words if len(alternative.words) > 1 else ():
                    if word.kind == "bare" and word.text in _CLOSERS:
                        unclosed.append(_CLOSERS[word.text])
                    elif unclosed and word.text == unclosed[-1]:
                        unclosed.pop()
                        if len(unclosed) < before:
                            yield (
                                f"line {alternative.line}: brackets seem to group alternatives. "
                                f"{_AS_RULES} {_QUOTE}"
                            )
        ends = {rule[-1].words[-1].text if rule[-1].words else "" for rule in rules}
        if len(ends) == 1 and (end := ends.pop()) in (";", "."):
            yield f"every rule ends in {end}, though a rule needs no mark at its end. {_QUOTE}"

    def _leads_to(self, start: str, goal: str) -> bool:
        """Return whether a derivation from the rule `start` can reach the rule `goal`."""
        reached, frontier = set[str](), {start}
        while frontier:
            reached |= frontier
            right_sides = (
                alternative.words
                for alternative in self._alternatives
                if alternative.left in frontier
            )
            frontier = {
                word.text for words in right_sides for word in words if self._is_rule(word)
            } - reached
        return goal in reached
