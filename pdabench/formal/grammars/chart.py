"""Dynamic programs over a grammar in Chomsky normal form, for many strings at once.

They are the inside algorithm, Jelinek and Lafferty's prefix weights, and the total weight of each
length, by which strings are drawn.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from pdabench.formal.grammars.binary import START, BinaryGrammar
from pdabench.formal.sampler import choose
from pdabench.formal.strings import NO_SYMBOL, Array, Strings


def long_pairs(grammar: BinaryGrammar) -> Array:
    """Return the pairs with no preterminal. Only these take time cubic in the string's length."""
    return np.flatnonzero(~grammar.is_short[grammar.pairs].any(axis=0))


def cells_for(grammar: BinaryGrammar, length: int) -> int:
    """Return how many numbers the chart of one string holds."""
    tables = len(grammar.mass) + 2 * len(long_pairs(grammar))
    return (length + 1) * ((length + 1) * tables + 4 * grammar.pairs.shape[1])


def steps_for(grammar: BinaryGrammar, lengths: Array) -> Array:
    """Estimate the operations that parsing a string of each length takes."""
    steps_per_span = grammar.binary.nnz + 4 * grammar.pairs.shape[1] + len(grammar.mass)
    return lengths**3 / 6 * len(long_pairs(grammar)) + lengths**2 * steps_per_span


def string_weights(grammar: BinaryGrammar, tokens: Array, dtype: DTypeLike) -> Array:
    """Return the weight of each string, as (strings,)."""
    whole = _whole_prefixes(grammar, _inside(grammar, tokens, dtype))
    return whole[(tokens != NO_SYMBOL).sum(axis=1), np.arange(len(tokens))]


def next_weights(grammar: BinaryGrammar, tokens: Array, dtype: DTypeLike) -> Array:
    """Return the weight of the strings that continue each prefix with each symbol.

    The shape is (strings, positions, symbols + 1). The last column is the end of the string.
    """
    inside = _inside(grammar, tokens, dtype)
    count, length = tokens.shape
    lefts, rights = grammar.pairs
    size = len(grammar.mass)
    corners = grammar.left_corners.astype(dtype)
    parents = grammar.binary.T.tocsr().astype(dtype)
    places = (rights, np.arange(len(rights)))
    to_right_halves = sparse.csr_array((np.ones(len(rights), dtype), places), (size, len(rights)))
    weights = np.zeros((length + 1, grammar.lexical.shape[1] + 1, count), dtype)
    weights[:, -1] = _whole_prefixes(grammar, inside)
    # The weight with which each pair is expected to start at each position.
    expected = np.zeros((length + 1, len(lefts), count), dtype)
    goals = np.zeros((size, count), dtype)
    goals[START] = 1
    for end in range(length + 1):
        if end:
            starts = np.arange(end)[:, None]
            finished = np.einsum("ipb,ipb->pb", expected[:end], inside[end - starts, lefts, starts])
            goals = to_right_halves @ finished
        goals = _capped(grammar, corners @ goals)
        expected[end] = parents @ goals
        weights[end, :-1] = grammar.lexical.T.astype(dtype) @ goals
    return weights.transpose(2, 0, 1)


def _capped(grammar: BinaryGrammar, weights: Array) -> Array:
    return np.minimum(weights, 1, out=weights) if grammar.is_boolean else weights


def _whole_prefixes(grammar: BinaryGrammar, inside: Array) -> Array:
    """Return the weight of each prefix as a whole string, as (positions, strings)."""
    weights = inside[:, START, 0].copy()
    weights[0] = grammar.empty
    return weights


def _inside(grammar: BinaryGrammar, tokens: Array, dtype: DTypeLike) -> Array:
    """Return the inside chart, as (width, nonterminal, start, string)."""
    count, length = tokens.shape
    lefts, rights = grammar.pairs
    inside = np.zeros((length + 1, len(grammar.mass), length + 1, count), dtype)
    if not length:
        return inside
    # The extra column is the one that padding indexes.
    inside[1, :, :length] = np.pad(grammar.lexical, ((0, 0), (0, 1)))[:, tokens.T]
    long, binary = long_pairs(grammar), grammar.binary.astype(dtype)
    short_left = np.flatnonzero(grammar.is_short[lefts])
    short_right = np.flatnonzero(grammar.is_short[rights] & ~grammar.is_short[lefts])
    # Left halves by their start and right ones by their end, so that all cuts form one slice.
    by_start, by_end = np.zeros((2, length + 1, len(long), length + 1, count), dtype)
    for width in range(2, length + 1):
        spans, narrower = length - width + 1, inside[width - 1]
        by_start[width - 1, :, : spans + 1] = narrower[lefts[long], : spans + 1]
        by_end[width - 1, :, width - 1 :] = narrower[rights[long], : spans + 1]
        products = np.empty((len(lefts), spans, count), dtype)
        products[long] = np.einsum(
            "kpib,kpib->pib", by_start[1:width, :, :spans], by_end[width - 1 : 0 : -1, :, width:]
        )
        products[short_left] = (
            inside[1, lefts[short_left], :spans] * narrower[rights[short_left], 1 : spans + 1]
        )
        products[short_right] = (
            narrower[lefts[short_right], :spans] * inside[1, rights[short_right], width - 1 : -1]
        )
        summed = binary @ products.reshape(len(lefts), spans * count)
        inside[width, :, :spans] = _capped(grammar, summed).reshape(-1, spans, count)
    return inside


class LengthTables:
    """The logarithm of the total weight that each nonterminal and each pair has at each length."""

    def __init__(self, grammar: BinaryGrammar, longest: int) -> None:
        self._grammar = grammar
        binary = grammar.binary
        lefts, rights = grammar.pairs
        self._of_nonterminals = totals = np.full((max(longest, 1) + 1, len(grammar.mass)), -np.inf)
        self._of_pairs = np.full((len(totals), len(lefts)), -np.inf)
        totals[1] = _log(grammar.lexical.sum(axis=1))
        parents = np.flatnonzero(~grammar.is_short)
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
            starts = np.flatnonzero(length_at == length)
            names, rows = np.unique(name_at[starts], return_inverse=True)
            chosen = choose(
                _log(grammar.binary[names].toarray()) + self._of_pairs[length], rows, rng
            )
            pairs, rows = np.unique(chosen, return_inverse=True)
            lefts, rights = grammar.pairs[:, pairs]
            totals = self._of_nonterminals
            weights = totals[1:length, lefts] + totals[length - 1 : 0 : -1, rights]
            cuts = 1 + choose(weights.T, rows, rng)
            name_at[starts], length_at[starts] = lefts[rows], cuts
            name_at[starts + cuts], length_at[starts + cuts] = rights[rows], length - cuts
        starts = np.flatnonzero(length_at == 1)
        names, rows = np.unique(name_at[starts], return_inverse=True)
        strings.tokens.reshape(-1)[starts] = choose(_log(grammar.lexical[names]), rows, rng)
        return strings


def _log(weights: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(weights)
