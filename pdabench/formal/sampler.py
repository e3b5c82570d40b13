"""Counts, lists and uniformly draws the accepted strings of a given length and deepest stack."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pdabench.formal.derivations import EMPTY, NOTHING, Derivations
from pdabench.formal.normal_form import NormalForm
from pdabench.formal.strings import NO_SYMBOL, Array, Strings

_PROBABILITY_BITS = 44
_TOKENS_AT_ONCE = 4_000_000

_Part = tuple[int, int]
"""A node of the grammar and a length."""


class Sampler:
    """`counts[depth][length]` is exact. `deepest` may pass the automaton's bound.

    Without `deepest`, strings of all depths are filed under depth 0.
    """

    def __init__(self, form: NormalForm, max_length: int, deepest: int | None) -> None:
        self._grammar = grammar = Derivations(form, deepest)
        self._counts = grammar.count(max_length)
        self.counts = [self._counts[root] for root in grammar.roots]
        # Counts pass the range of a float, so probabilities are formed from their logarithms.
        self._logs = np.array([[math.log(n) if n else -np.inf for n in r] for r in self._counts])
        self._roots = np.array(grammar.roots)
        self.log_counts: Array = self._logs[self._roots]

        shape = (len(grammar.options), max(1, *map(len, grammar.options)))
        self._symbols = np.full(shape, NO_SYMBOL, np.int16)
        self._rests = np.full(shape, NOTHING, np.int32)
        for node, options in enumerate(grammar.options):
            for column, option in enumerate(options):
                self._symbols[node, column], self._rests[node, column] = option
        self._halves = np.full((shape[0], 2), NOTHING, np.int32)
        for node, halves in grammar.pairs.items():
            self._halves[node] = halves

    def draw(self, lengths: Array, depths: Array, rng: np.random.Generator) -> Strings:
        """Draw one string for each length and depth, uniformly from those that have both."""
        strings = Strings.blank(len(lengths), int(lengths.max(initial=0)))
        chunk = _TOKENS_AT_ONCE // max(1, strings.width)
        for first in range(0, len(lengths) if strings.width else 0, chunk):
            rows = slice(first, first + chunk)
            self._fill(strings.tokens[rows], lengths[rows], self._roots[depths[rows]], rng)
        return strings

    def draw_depths(self, lengths: Array, allowed: range, rng: np.random.Generator) -> Array:
        """Draw depths so that `draw` is uniform over the strings of each length."""
        present, rows = _compact(lengths)
        weights = self.log_counts[allowed.start : allowed.stop, present].T
        return allowed.start + choose(weights, rows, rng)

    def enumerate(self, cells: Sequence[tuple[int, int]]) -> list[Strings]:
        """List every string of each (depth, length)."""
        wanted = [(self._grammar.roots[depth], length) for depth, length in cells]
        made: dict[_Part, Array] = {(EMPTY, 0): Strings.blank(1, 0).tokens}
        pending = list(wanted)
        while pending:
            if (part := pending.pop()) in made:
                continue
            ways = list(self._ways(*part))
            if missing := [p for _, *halves in ways for p in halves if p not in made]:
                pending += [part, *missing]
                continue
            blocks = [_product(symbol, made[left], made[right]) for symbol, left, right in ways]
            made[part] = np.concatenate([Strings.blank(0, part[1]).tokens, *blocks])
        return [Strings(made[part]) for part in wanted]

    def _ways(self, node: int, length: int) -> Iterator[tuple[int, _Part, _Part]]:
        if node in self._grammar.pairs:
            left, right = self._grammar.pairs[node]
            for cut in range(length + 1):
                if self._counts[left][cut] and self._counts[right][length - cut]:
                    yield NO_SYMBOL, (left, cut), (right, length - cut)
        for symbol, rest in self._grammar.options[node]:
            remaining = length - (symbol != NO_SYMBOL)
            if remaining >= 0 and self._counts[rest][remaining]:
                yield symbol, (EMPTY, 0), (rest, remaining)

    def _fill(self, tokens: Array, lengths: Array, roots: Array, rng: np.random.Generator) -> None:
        """Expand all strings together, longest spans first. A span is kept where it starts."""
        flat = tokens.reshape(-1)
        node_at = np.zeros(tokens.size, np.int32)
        length_at = np.zeros(tokens.size, np.int16)
        node_at[:: tokens.shape[1]], length_at[:: tokens.shape[1]] = roots, lengths
        for length in range(tokens.shape[1], 0, -1):
            at = np.flatnonzero(length_at == length)
            nodes = node_at[at]
            while len(at):
                is_pair = self._halves[nodes, 0] != NOTHING
                pair_at, choice_at = at[is_pair], at[~is_pair]
                left, right, cut = self._cut(nodes[is_pair], length, rng)
                symbols, rests = self._pick(nodes[~is_pair], length, rng)
                flat[choice_at] = symbols
                written = symbols != NO_SYMBOL
                at = np.concatenate([pair_at, pair_at + cut, choice_at + written])
                nodes = np.concatenate([left, right, rests])
                spans = np.concatenate([cut, length - cut, length - written])
                later = (spans > 0) & (spans < length)
                node_at[at[later]], length_at[at[later]] = nodes[later], spans[later]
                at, nodes = at[spans == length], nodes[spans == length]

    def _cut(self, nodes: Array, length: int, rng: np.random.Generator) -> tuple[Array, ...]:
        present, rows = _compact(nodes)
        left, right = self._halves[present].T
        weights = self._logs[left, : length + 1] + self._logs[right, length::-1]
        return left[rows], right[rows], choose(weights, rows, rng)

    def _pick(self, nodes: Array, length: int, rng: np.random.Generator) -> tuple[Array, ...]:
        present, rows = _compact(nodes)
        weights = self._logs[self._rests[present], length - (self._symbols[present] != NO_SYMBOL)]
        columns = choose(weights, rows, rng)
        return self._symbols[nodes, columns], self._rests[nodes, columns]


def choose(log_weights: Array, rows: Array, rng: np.random.Generator) -> Array:
    """Draw for each of `rows` a column, in proportion to that row of exp(`log_weights`)."""
    if not len(rows):
        return np.zeros(0, np.int64)
    sums = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
    # In integers, one sorted array serves all rows and rounding never picks a weight of zero.
    scale = 1 << _PROBABILITY_BITS
    bounds = (sums / sums[:, -1:] * scale).astype(np.int64) + np.arange(len(sums))[:, None] * scale
    draws = rng.integers(scale, size=len(rows)) + rows * scale
    return np.searchsorted(bounds.ravel(), draws, side="right") - rows * sums.shape[1]


def _compact(values: Array) -> tuple[Array, Array]:
    """Return what `np.unique` and its inverse would, for small whole numbers and with no sort."""
    seen = np.bincount(values) > 0
    return np.flatnonzero(seen), (seen.cumsum() - 1)[values]


def _product(symbol: int, left: Array, right: Array) -> Array:
    block = np.hstack([left.repeat(len(right), axis=0), np.tile(right, (len(left), 1))])
    return block if symbol == NO_SYMBOL else np.insert(block, 0, symbol, axis=1)
