"""The inside algorithm, and Jelinek and Lafferty's prefix weights, for many strings at once."""

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from pdabench.formal.grammars.binary import START, BinaryGrammar
from pdabench.formal.strings import NO_SYMBOL, Array


def long_pairs(grammar: BinaryGrammar) -> Array:
    """Return the pairs that can be cut anywhere. They alone cost the cube of the length."""
    return np.flatnonzero(~grammar.is_short[grammar.pairs].any(axis=0))


def cells_for(grammar: BinaryGrammar, length: int) -> int:
    """Return how many numbers the chart of one string holds."""
    tables = len(grammar.mass) + 2 * len(long_pairs(grammar))
    return (length + 1) * ((length + 1) * tables + 4 * grammar.pairs.shape[1])


def steps_for(grammar: BinaryGrammar, lengths: Array) -> Array:
    a_span = grammar.binary.nnz + 4 * grammar.pairs.shape[1] + len(grammar.mass)
    return lengths**3 / 6 * len(long_pairs(grammar)) + lengths**2 * a_span


def string_weights(grammar: BinaryGrammar, tokens: Array, dtype: DTypeLike) -> Array:
    """Return the weight of each string, as (strings,)."""
    whole = _whole_prefixes(grammar, _inside(grammar, tokens, dtype))
    return whole[(tokens != NO_SYMBOL).sum(axis=1), np.arange(len(tokens))]


def next_weights(grammar: BinaryGrammar, tokens: Array, dtype: DTypeLike) -> Array:
    """Return (strings, positions, symbols + 1): the weight of all that go on so, or end there."""
    inside, (count, length) = _inside(grammar, tokens, dtype), tokens.shape
    (lefts, rights), size = grammar.pairs, len(grammar.mass)
    corners, parents = grammar.left_corners.astype(dtype), grammar.binary.T.tocsr().astype(dtype)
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
    (count, length), (lefts, rights) = tokens.shape, grammar.pairs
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
