"""Trees from grammars: SCAN's, and samples from a user's PCFG."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from pdabench.beyond_rnn.parse.trees import Tree
from pdabench.errors import InputError
from pdabench.formal.builtin import scan
from pdabench.formal.files.loader import read_pcfg
from pdabench.formal.grammars.rules import Symbol
from pdabench.util.grouping import grouped_by

_TRIES = 10_000


def scan_trees() -> list[Tree]:
    """Return a tree for each of SCAN's commands, by Lake and Baroni's grammar."""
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
    """Draws trees from a grammar with probabilities, such as `NP -> Det N [0.7] | 'she' [0.3]`."""

    def __init__(self, path: Path) -> None:
        self._name, productions = str(path), read_pcfg(path)
        self._start = Symbol(productions[0].left, False)
        self._rules = grouped_by(productions, lambda production: production.left)
        self._bounds = {
            left: list(accumulate(production.probability or 0 for production in own))
            for left, own in self._rules.items()
        }

    def draw(self, shortest: int, longest: int, deepest: int, rng: np.random.Generator) -> Tree:
        words = 0

        def expand(symbol: Symbol, room: int) -> Tree | str | None:
            """Return None for a constituent with no words."""
            nonlocal words
            words += symbol.is_terminal
            if words > longest or (room == 0 and not symbol.is_terminal):
                raise OverflowError
            if symbol.is_terminal:
                return symbol.text
            bounds = self._bounds[symbol.text]
            rule = self._rules[symbol.text][bisect(bounds, rng.random() * bounds[-1])]
            children = [expand(child, room - 1) for child in rule.right]
            kept = tuple(child for child in children if child is not None)
            return Tree(symbol.text, kept) if kept else None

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
