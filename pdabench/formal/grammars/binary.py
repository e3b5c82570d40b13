"""A weighted grammar in Chomsky normal form, as arrays. Conversion preserves probabilities."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from pdabench.errors import InputError
from pdabench.formal.grammars.rules import Production, Symbol, derivable
from pdabench.formal.strings import Array

START = 0
MAX_RULES = 2_000_000
"""The most rules that a grammar may have in normal form."""
_NEWTON_STEPS, _DOUBLINGS = 200, 64
# For a critical PCFG, Newton's method stops about 1e-8 short of a total mass of 1.
_MASS_TOLERANCE = 1e-6

Matrix: TypeAlias = sparse.csr_array


@dataclass(frozen=True)
class BinaryGrammar:
    """The rules A → B C and A → a, with weights. A pair is a right side B C, which rules share."""

    pairs: Array
    """(2, pairs)"""
    binary: Matrix
    """(nonterminals, pairs)"""
    lexical: Array
    """(nonterminals, symbols)"""
    empty: float
    """The weight of the empty string."""
    mass: Array
    """For each nonterminal, the total weight of its strings."""
    is_boolean: bool
    """Whether weights are in the Boolean semiring, where sums are capped at 1."""

    @cached_property
    def is_short(self) -> Array:
        """For each nonterminal, whether it derives only single symbols (is a preterminal)."""
        return np.diff(self.binary.indptr) == 0

    @cached_property
    def left_corners(self) -> Matrix:
        """The left-corner closure, (B, A): the total weight of B being leftmost under A."""
        lefts, rights = self.pairs
        shape = (len(lefts), len(self.mass))
        step = self.binary @ Matrix((self.mass[rights], (np.arange(len(lefts)), lefts)), shape)
        return _closure(step, self.is_boolean).T.tocsr()


class _ShortRules:
    """Rules of at most two symbols: A → B C, A → B, A → a and A → ε."""

    def __init__(
        self,
        productions: Sequence[Production],
        start: str,
        codes: Mapping[str, int],
        is_weighted: bool,
    ) -> None:
        self._codes = codes
        self._numbers: dict[Hashable, int] = {Symbol(start, False): START}
        self.rules: list[tuple[int, tuple[int, ...], float]] = []
        self.words: list[tuple[int, int]] = []
        for production in productions:
            weight = production.probability if is_weighted else 1
            assert weight is not None
            self._add(self._number(Symbol(production.left, False)), production.right, weight)
        self.size = len(self._numbers)

    def _number(self, symbol: Symbol) -> int:
        if symbol.is_terminal and symbol not in self._numbers:
            self.words.append((len(self._numbers), self._codes[symbol.text]))
        return self._numbers.setdefault(symbol, len(self._numbers))

    def _add(self, left: int, right: tuple[Symbol, ...], weight: float) -> None:
        """Add a rule. A long one is split into a chain, whose tails other rules may share."""
        while len(right) > 2:
            first, rest = self._number(right[0]), ("rest", right[1:])
            is_known = rest in self._numbers
            number = self._numbers.setdefault(rest, len(self._numbers))
            self.rules.append((left, (first, number), weight))
            if is_known:
                return
            left, right, weight = number, right[1:], 1
        self.rules.append((left, tuple(map(self._number, right)), weight))

    def totals(self, with_words: bool, is_boolean: bool) -> Array:
        """Return each nonterminal's total weight over all strings, or for the empty string only.

        `with_words` selects all strings. The fixed-point equations are solved by Newton's method.
        """
        rules = self.rules + [(number, (), 1.0) for number, _ in self.words if with_words]
        known = derivable((left, right) for left, right, _ in rules)
        if is_boolean or not known:
            return np.isin(np.arange(self.size), list(known)).astype(float)
        # The extra variable stays 1, and fills the right sides that have under two symbols.
        live = [rule for rule in rules if known.issuperset(rule[1])]
        lefts, firsts, seconds = np.array([(a, *r, self.size, self.size)[:3] for a, r, _ in live]).T
        weights, totals = np.array([w for *_, w in live]), np.append(np.zeros(self.size), 1)
        shape, identity = (self.size + 1, self.size + 1), sparse.eye_array(self.size, format="csr")
        for _ in range(_NEWTON_STEPS):
            sums = np.bincount(lefts, weights * totals[firsts] * totals[seconds], self.size)
            if np.all((residual := sums - totals[:-1]) <= 1e-15 * sums):
                break
            slopes = Matrix((weights * totals[seconds], (lefts, firsts)), shape)
            slopes += Matrix((weights * totals[firsts], (lefts, seconds)), shape)
            totals[:-1] += spsolve(identity - slopes[:-1, :-1], residual)
        if with_words:
            totals[np.abs(totals - 1) < _MASS_TOLERANCE] = 1
        return totals[:-1]


def binary_grammar(
    productions: Sequence[Production], start: str, codes: Mapping[str, int], is_boolean: bool
) -> BinaryGrammar:
    """Convert productions, all of which must be useful, to Chomsky normal form."""
    short = _ShortRules(productions, start, codes, is_weighted=not is_boolean)
    empty, size = short.totals(False, is_boolean), short.size
    has_words = derivable(
        [(number, ()) for number, _ in short.words]
        + [(left, (part,)) for left, right, _ in short.rules for part in right]
    )
    pairs: dict[tuple[int, ...], int] = {}
    binary, unary = [], []
    for left, right, weight in short.rules:
        if len(right) == 2 and has_words.issuperset(right):
            binary.append((left, pairs.setdefault(right, len(pairs)), weight))
        for place, part in enumerate(right):
            others_empty = empty[right[1 - place]] if len(right) == 2 else 1
            if part in has_words and others_empty:
                unary.append((left, part, weight * others_empty))
    chains = _closure(_matrix(unary, size, size), is_boolean)
    rules = _product(chains, _matrix(binary, size, len(pairs)), is_boolean)
    words = _product(chains, _matrix([(*w, 1) for w in short.words], size, len(codes)), is_boolean)
    mass = np.ones(size) if is_boolean else short.totals(True, False) - empty
    halves = np.array(list(pairs), np.int64).reshape(-1, 2)

    parents, used = rules.nonzero()
    steps = zip(halves[used].ravel().tolist(), parents.repeat(2).tolist(), strict=True)
    kept = sorted(derivable([(START, ()), *((child, (parent,)) for child, parent in steps)]))
    kept_pairs = np.unique(rules[kept].indices)
    return BinaryGrammar(
        pairs=np.searchsorted(kept, halves[kept_pairs]).T,
        binary=rules[kept][:, kept_pairs],
        lexical=words[kept].toarray(),
        empty=float(empty[START]),
        mass=mass[kept],
        is_boolean=is_boolean,
    )


def _matrix(entries: Sequence[tuple[int, int, float]], *shape: int) -> Matrix:
    """Return the sparse matrix of the entries (row, column, weight). Repeated entries add up."""
    rows, columns, weights = np.array(entries, float).reshape(-1, 3).T
    return Matrix((weights, (rows.astype(np.int64), columns.astype(np.int64))), shape)


def _product(first: Matrix, second: Matrix, is_boolean: bool) -> Matrix:
    product = first @ second
    if product.nnz > MAX_RULES:
        raise InputError(f"the grammar has more than {MAX_RULES:,} rules in Chomsky normal form")
    return product.minimum(1) if is_boolean else product


def _closure(step: Matrix, is_boolean: bool) -> Matrix:
    """Return I + step + step² + …, by doubling. Nothing is subtracted, so a zero stays a zero."""
    total, power = sparse.eye_array(step.shape[0], format="csr"), step
    for _ in range(_DOUBLINGS):
        longer = total + _product(power, total, is_boolean)
        longer = longer.minimum(1) if is_boolean else longer
        if not (longer != total).nnz:
            break
        total, power = longer, _product(power, power, is_boolean)
    return total
