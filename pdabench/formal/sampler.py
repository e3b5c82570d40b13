"""Counts, lists and uniformly samples accepted strings by length and maximum stack depth."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from pdabench.formal.derivations import EMPTY, NOTHING, Derivations
from pdabench.formal.normal_form import NormalForm
from pdabench.formal.strings import NO_SYMBOL, Array, Strings

_SCALE = 1 << 44
_MOST_BOUNDS_KEPT = 4_000_000
_TOKENS_AT_ONCE = 4_000_000
_LENGTHS_AT_ONCE = 32
# A span that is still to be expanded is one number: its length, where it starts, and its node.
_START_BIT, _LENGTH_BIT = 20, 45
_NODE_BITS = (1 << _START_BIT) - 1
_SKIP_SYMBOL = (1 << _START_BIT) - (1 << _LENGTH_BIT)
"""Added to a span, it makes it start one symbol later and one symbol shorter."""

_Part = tuple[int, int]
"""A node of the grammar and a length."""
_LogWeights = Callable[["Sampler", Array, int], Array]
"""Gives some nodes' log weights at a length, as (nodes, alternatives)."""


class Sampler:
    """Counts and draws an automaton's strings. `log_counts` is (depths, lengths).

    Depths go up to `deepest`, which may pass the automaton's bound. Without `deepest`, strings of
    all depths are filed under depth 0.
    """

    def __init__(self, form: NormalForm, max_length: int, deepest: int | None) -> None:
        grammar = Derivations(form, deepest)
        self._grammar = grammar
        # Counts overflow a float, so probabilities are computed from their logarithms.
        self._logs, self._roots = grammar.log_count(max_length), np.array(grammar.roots)
        self.log_counts: Array = self._logs[self._roots]
        self._symbols, self._rests = grammar.option_tables
        self._halves = np.full((len(self._rests), 2), NOTHING, np.int32)
        for node, halves in grammar.pairs.items():
            self._halves[node] = halves
        self._is_pair = self._halves[:, 0] != NOTHING
        alternatives = self._rests.shape[1] + max_length
        self._is_small = self._logs.size * alternatives <= _MOST_BOUNDS_KEPT
        self._bounds: dict[tuple[_LogWeights, int], Array] = {}

    @cached_property
    def counts(self) -> list[list[int]]:
        """The exact number of strings of each depth and length. For long strings it is slow."""
        counts = self._grammar.count(self._logs.shape[1] - 1)
        return [counts[root] for root in self._grammar.roots]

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
        roots = [(self._grammar.roots[depth], length) for depth, length in cells]
        tokens_of: dict[_Part, Array] = {(EMPTY, 0): Strings.blank(1, 0).tokens}
        pending = list(roots)
        while pending:
            if (part := pending.pop()) in tokens_of:
                continue
            ways = list(self._ways(*part))
            if missing := [p for _, *halves in ways for p in halves if p not in tokens_of]:
                pending += [part, *missing]
                continue
            blocks = [
                _product(symbol, tokens_of[left], tokens_of[right]) for symbol, left, right in ways
            ]
            tokens_of[part] = np.concatenate([Strings.blank(0, part[1]).tokens, *blocks])
        return [Strings(tokens_of[part]) for part in roots]

    def _ways(self, node: int, length: int) -> Iterator[tuple[int, _Part, _Part]]:
        """Yield each first step of a derivation: a symbol or NO_SYMBOL, and two parts after it."""
        if node in self._grammar.pairs:
            left, right = self._grammar.pairs[node]
            logs = self._logs[left, : length + 1] + self._logs[right, length::-1]
            for cut in np.flatnonzero(logs > -np.inf).tolist():
                yield NO_SYMBOL, (left, cut), (right, length - cut)
        for symbol, rest in self._grammar.options[node]:
            remaining = length - (symbol != NO_SYMBOL)
            if remaining >= 0 and self._logs[rest, remaining] > -np.inf:
                yield symbol, (EMPTY, 0), (rest, remaining)

    def _fill(self, tokens: Array, lengths: Array, roots: Array, rng: np.random.Generator) -> None:
        """Expand all strings together: the longest spans first, and those from left to right."""
        flat, width = tokens.reshape(-1), tokens.shape[1]
        starts = np.arange(0, tokens.size, width)
        later, soon = [_packed(lengths, starts, roots)], list[Array]()
        for length in range(width, 0, -1):
            # Scanning all spans at every length would dominate the time on long strings.
            if (width - length) % _LENGTHS_AT_ONCE == 0:
                shortest = max(1, length - _LENGTHS_AT_ONCE + 1)
                near, far = _split_by_length(np.concatenate(later), shortest)
                soon, later = [near], [far]
            spans, rest = _split_by_length(np.concatenate(soon), length)
            soon = [rest]
            spans.sort()
            while len(spans):
                spans, rest = _split_by_length(self._expanded(spans, length, flat, rng), length)
                near, far = _split_by_length(rest, shortest)
                soon.append(near)
                later.append(far.compress(far >= 1 << _LENGTH_BIT))

    def _expanded(self, spans: Array, length: int, flat: Array, rng: np.random.Generator) -> Array:
        """Take one step of derivation in each span, and return the spans that this leaves."""
        is_pair = self._is_pair.take(spans & _NODE_BITS)
        pairs, choices = spans.compress(is_pair), spans.compress(~is_pair)
        nodes = pairs & _NODE_BITS
        left, right, cut = self._cut(nodes, length, rng)
        firsts = pairs - nodes + ((cut - length) << _LENGTH_BIT) + left
        seconds = pairs - nodes + cut * _SKIP_SYMBOL + right
        nodes = choices & _NODE_BITS
        symbols, rests = self._pick(nodes, length, rng)
        flat[(choices - (length << _LENGTH_BIT)) >> _START_BIT] = symbols
        rests = choices - nodes + (symbols != NO_SYMBOL) * _SKIP_SYMBOL + rests
        return np.concatenate([firsts, seconds, rests])

    def _cut(self, nodes: Array, length: int, rng: np.random.Generator) -> tuple[Array, ...]:
        """Draw where each pair is cut. Return its left nodes, right nodes and left lengths."""
        if not len(nodes):
            return nodes, nodes, nodes
        left, right = self._halves.take(nodes, axis=0).T
        return left, right, self._choose(Sampler._weights_of_cuts, nodes, length, rng)

    def _pick(self, nodes: Array, length: int, rng: np.random.Generator) -> tuple[Array, ...]:
        """Draw an option of each choice. Return the symbols, and the nodes that follow them."""
        if not len(nodes):
            return nodes, nodes
        options = self._choose(Sampler._weights_of_options, nodes, length, rng)
        places = nodes * self._rests.shape[1] + options
        return self._symbols.take(places), self._rests.take(places)

    def _weights_of_cuts(self, nodes: Array, length: int) -> Array:
        left, right = self._halves[nodes].T
        return self._logs[left, : length + 1] + self._logs[right, length::-1]

    def _weights_of_options(self, nodes: Array, length: int) -> Array:
        return self._logs[self._rests[nodes], length - (self._symbols[nodes] != NO_SYMBOL)]

    def _choose(
        self, weights_of: _LogWeights, nodes: Array, length: int, rng: np.random.Generator
    ) -> Array:
        """Draw for each node a column of its log weights. A small grammar keeps their tables."""
        if not self._is_small:
            present, rows = _compact(nodes)
            return choose(weights_of(self, present, length), rows, rng)
        if (key := (weights_of, length)) not in self._bounds:
            weights = weights_of(self, np.arange(len(self._rests)), length)
            # No span has a node that lacks strings of its length, so any weights serve there.
            weights[np.isneginf(weights).all(axis=1)] = 0
            self._bounds[key] = _bounds_of(weights)
        return _draw_within(self._bounds[key], nodes, rng)


def choose(log_weights: Array, rows: Array, rng: np.random.Generator) -> Array:
    """Draw for each of `rows` a column, in proportion to that row of exp(`log_weights`)."""
    if not len(rows):
        return np.zeros(0, np.int64)
    return _draw_within(_bounds_of(log_weights), rows, rng)


def _bounds_of(log_weights: Array) -> Array:
    """Return each row's cumulative probabilities, plus the row's number, times `_SCALE`."""
    sums = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
    # In integers, one sorted array serves all rows and rounding never picks a weight of zero.
    return (sums / sums[:, -1:] * _SCALE).astype(np.int64) + np.arange(len(sums))[:, None] * _SCALE


def _draw_within(bounds: Array, rows: Array, rng: np.random.Generator) -> Array:
    draws = rng.integers(_SCALE, size=len(rows)) + rows * _SCALE
    return bounds.ravel().searchsorted(draws, side="right") - rows * bounds.shape[1]


def _packed(lengths: Array, starts: Array, nodes: Array) -> Array:
    """Pack each span into one integer, so that sorting orders spans by length and then start."""
    return (lengths.astype(np.int64) << _LENGTH_BIT) + (starts << _START_BIT) + nodes


def _split_by_length(spans: Array, length: int) -> tuple[Array, Array]:
    """Return the spans of at least this length, and the others."""
    is_long = spans >= length << _LENGTH_BIT
    return spans.compress(is_long), spans.compress(~is_long)


def _compact(values: Array) -> tuple[Array, Array]:
    """Return what `np.unique` and its inverse would, for small whole numbers and with no sort."""
    seen = np.bincount(values) > 0
    return np.flatnonzero(seen), (seen.cumsum() - 1).take(values)


def _product(symbol: int, left: Array, right: Array) -> Array:
    """Return `symbol` followed by each row of `left` and each row of `right`."""
    block = np.hstack([left.repeat(len(right), axis=0), np.tile(right, (len(left), 1))])
    return block if symbol == NO_SYMBOL else np.insert(block, 0, symbol, axis=1)
