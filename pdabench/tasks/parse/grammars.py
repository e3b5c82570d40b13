"""Trees from grammars: SCAN's, and samples from a user's PCFG."""

import re
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from pdabench.errors import InputError
from pdabench.formal import scan
from pdabench.tasks.parse.trees import Tree
from pdabench.text import read_document

_TOKEN = re.compile(r"""'[^'|\[]+'|"[^"|\[]+"|'[^'\s]+'|"[^"\s]+"|\[[^\]]*\]|\||#.*|[^\s|\[]+|\S""")
_TRIES = 10_000
_EMPTY = ("''", '""')


def scan_trees() -> list[Tree]:
    """By Lake and Baroni's grammar."""
    return [_command(words) for words in scan.commands()]


def _command(words: Sequence[str]) -> Tree:
    for at, word in enumerate(words):
        if word in scan.CONJUNCTIONS:
            return Tree("C", (_clause(words[:at]), word, _clause(words[at + 1 :])))
    return Tree("C", (_clause(words),))


def _clause(words: Sequence[str]) -> Tree:
    repeat = [word for word in words if word in scan.REPEATS]
    verb, *rest = words[: len(words) - len(repeat)]
    phrase = (verb if verb == "turn" else Tree("U", (verb,)), *rest)
    return Tree("S", (Tree("V", (Tree("D", phrase),) if len(rest) == 1 else phrase), *repeat))


class PCFG:
    """In NLTK's notation: `NP -> Det N [0.7] | 'she' [0.3]`.

    The first rule's left side starts, unless a line `%start NAME` names another.
    """

    def __init__(self, path: Path) -> None:
        self._name = str(path)
        self._rules: dict[str, list[tuple[list[str], float]]] = {}
        used, defined, left, start = dict[str, int](), dict[str, int](), "", ""
        for number, line in enumerate(read_document(path).split("\n"), start=1):
            spaced = re.sub("->|→", " -> ", line, count=1)
            tokens = [token for token in _TOKEN.findall(spaced) if token[0] != "#"]
            if tokens[:1] == ["%start"] and len(tokens) == 2:
                start, used[tokens[1]] = tokens[1], number
                continue
            if tokens[1:2] == ["->"]:
                left, tokens = tokens[0], ["|", *tokens[2:]]
                defined.setdefault(left, number)
            if tokens and not (left and tokens[0] == "|"):
                raise InputError(f"{path}:{number}: expected a rule, such as S -> NP VP [1.0]")
            self._add(left, tokens, f"{path}:{number}")
            used = {t: number for t in tokens if t[0] not in "'\"[|"} | used
        if not self._rules:
            raise InputError(f"{path}: it has no rules")
        for symbol in used.keys() - defined.keys():
            raise InputError(
                f"{path}:{used[symbol]}: {symbol} has no rule. Quote it if it is a word."
            )
        self._start = start or next(iter(self._rules))
        self._bounds = {n: list(accumulate(p for _, p in own)) for n, own in self._rules.items()}
        for left, bounds in self._bounds.items():
            if abs(bounds[-1] - 1) > 0.01:
                raise InputError(
                    f"{path}:{defined[left]}: {left}'s rules sum to {bounds[-1]:g}, not 1"
                )

    def _add(self, left: str, tokens: list[str], place: str) -> None:
        starts = [at for at, token in enumerate(tokens) if token == "|"]
        for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False):
            *right, weight = tokens[start + 1 : end] or [""]
            match = re.fullmatch(r"\[\s*((\d+\.?\d*|\.\d+)([eE]-?\d+)?)\s*\]", weight)
            if not match or any(symbol[0] == "[" for symbol in right):
                raise InputError(f"{place}: each choice must end in a [probability]")
            nothing = (*_EMPTY, "'ε'", '"ε"') if len(right) == 1 else _EMPTY
            words = [symbol for symbol in right if symbol not in nothing]
            if odd := [s for s in words if s[0] in "'\"" and (len(s) < 3 or s[-1] != s[0])]:
                raise InputError(f"{place}: {odd[0]} has no closing quote")
            self._rules.setdefault(left, []).append((words, float(match[1])))

    def draw(self, shortest: int, longest: int, deepest: int, rng: np.random.Generator) -> Tree:
        words = 0

        def expand(symbol: str, room: int) -> Tree | str | None:
            """None for a constituent with no words."""
            nonlocal words
            words += symbol not in self._rules
            if words > longest or (room == 0 and symbol in self._rules):
                raise OverflowError
            if symbol not in self._rules:
                return symbol[1:-1]
            bounds = self._bounds[symbol]
            right, _ = self._rules[symbol][bisect(bounds, rng.random() * bounds[-1])]
            children = [expand(child, room - 1) for child in right]
            kept = tuple(child for child in children if child is not None)
            return Tree(symbol, kept) if kept else None

        for _ in range(_TRIES):
            try:
                words = 0
                tree = expand(self._start, deepest)
            except OverflowError:
                continue
            if words >= shortest and isinstance(tree, Tree):
                return tree
        raise InputError(
            f"data.min_length and data.max_length: {_TRIES:,} draws from {self._name} gave no "
            f"sentence of {shortest} to {longest} words"
        )
