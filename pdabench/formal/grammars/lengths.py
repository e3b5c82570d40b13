"""Draws a grammar's strings of a given length, in proportion to their weights."""

import numpy as np

from pdabench.formal.grammars.binary import START, BinaryGrammar
from pdabench.formal.sampler import choose
from pdabench.formal.strings import Array, Strings


class LengthTables:
    """The logarithm of the total weight that each nonterminal and each pair has at each length."""

    def __init__(self, grammar: BinaryGrammar, longest: int) -> None:
        self._grammar, binary, (lefts, rights) = grammar, grammar.binary, grammar.pairs
        self._of_nonterminals = totals = np.full((max(longest, 1) + 1, len(grammar.mass)), -np.inf)
        self._of_pairs = np.full((len(totals), len(lefts)), -np.inf)
        totals[1], parents = _log(grammar.lexical.sum(axis=1)), np.flatnonzero(~grammar.is_short)
        for length in range(2, longest + 1 if len(lefts) else 0):
            cuts = totals[1:length, lefts] + totals[length - 1 : 0 : -1, rights]
            self._of_pairs[length] = np.logaddexp.reduce(cuts, axis=0)
            rules = _log(binary.data) + self._of_pairs[length, binary.indices]
            totals[length, parents] = np.logaddexp.reduceat(rules, binary.indptr[parents])
        self.of_start = np.append(_log(np.array(grammar.empty)), totals[1 : longest + 1, START])

    def draw(self, lengths: Array, rng: np.random.Generator) -> Strings:
        """Draw a string of each length. All are expanded together, the longest spans first."""
        strings, grammar = Strings.blank(len(lengths), int(lengths.max(initial=0))), self._grammar
        if not strings.width:
            return strings
        name_at, length_at = np.zeros((2, strings.tokens.size), np.int32)
        name_at[:: strings.width], length_at[:: strings.width] = START, lengths
        for length in range(strings.width, 1, -1):
            at = np.flatnonzero(length_at == length)
            names, rows = np.unique(name_at[at], return_inverse=True)
            chosen = choose(
                _log(grammar.binary[names].toarray()) + self._of_pairs[length], rows, rng
            )
            pairs, rows = np.unique(chosen, return_inverse=True)
            (lefts, rights), totals = grammar.pairs[:, pairs], self._of_nonterminals
            weights = totals[1:length, lefts] + totals[length - 1 : 0 : -1, rights]
            cuts = 1 + choose(weights.T, rows, rng)
            name_at[at], length_at[at] = lefts[rows], cuts
            name_at[at + cuts], length_at[at + cuts] = rights[rows], length - cuts
        at = np.flatnonzero(length_at == 1)
        names, rows = np.unique(name_at[at], return_inverse=True)
        strings.tokens.reshape(-1)[at] = choose(_log(grammar.lexical[names]), rows, rng)
        return strings


def _log(weights: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(weights)
