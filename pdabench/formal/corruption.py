"""Makes negative examples: for each accepted string, a rejected one that is hard to tell from it.

`corrupt` uses the language's automaton. `random_or_edited` is FLaRe's method, which needs none.
"""

from collections.abc import Callable

import numpy as np

from pdabench.formal.engine import Engine
from pdabench.formal.sampler import Sampler, choose
from pdabench.formal.strings import NO_SYMBOL, Array, Strings

KINDS = (
    "wrong_symbol",
    "swap",
    "empty_pop",
    "too_deep",
    "extra_symbols",
    "given",
    "edited",
    "random",
)
"""`extra_symbols` is the last resort, and `given` marks rejected strings from a user's file.
The last two are FLaRe's, which `random_or_edited` makes."""
EXTRA_DEPTH = 2
"""How far past the bound a `too_deep` string goes at most."""

# The sampling weights of the length-preserving kinds. Swaps and empty pops also preserve the symbol
# counts. Swaps alone exceed a third of the total in a language with no empty pops.
_SHARES = {"wrong_symbol": 0.25, "swap": 0.35, "empty_pop": 0.15, "too_deep": 0.25}
_ROUNDS = 40
_CANDIDATES_A_ROUND = 2_000

Filter = Callable[[Strings], Array]
"""Returns whether each string may be used, as (strings,)."""


def corrupt(
    engine: Engine,
    sampler: Sampler | None,
    strings: Strings,
    usable: Filter,
    rng: np.random.Generator,
) -> tuple[Strings, Array]:
    """Return rejected strings that pass `usable`, and their indices into KINDS.

    Each string tries the kinds in a random order, weighted by their shares. The kind is -1 where
    no negative example was found, as in a language that rejects nothing.
    """
    edits = _Edits(engine, sampler, strings, rng)
    kinds = np.full(len(strings), -1, np.int8)
    batches: list[tuple[Array, Strings]] = []

    def attempt(kind: int, rows: Array) -> None:
        edit: Callable[[Array], Strings] = getattr(edits, KINDS[kind])
        rows = rows[edits.applies(KINDS[kind])[rows]]
        for _ in range(_ROUNDS):
            if not len(rows):
                return
            tried = rows.repeat(min(64, max(1, _CANDIDATES_A_ROUND // len(rows))))
            candidates = edit(tried)
            passing = np.flatnonzero(usable(candidates))
            passing = passing[~engine.accepts(candidates[passing])]
            if not len(passing):
                return
            served, first = np.unique(tried[passing], return_index=True)
            kinds[served] = kind
            batches.append((served, candidates[passing[first]]))
            rows = rows[kinds[rows] < 0]

    shares = np.array([_SHARES[kind] for kind in KINDS[: len(_SHARES)]])
    for preferred in np.argsort(rng.exponential(size=(len(strings), len(shares))) / shares).T:
        for kind in range(len(shares)):
            attempt(kind, np.flatnonzero((preferred == kind) & (kinds < 0)))
    for count in (1, 2, 4, 8, 16):
        edits.extra = count
        attempt(KINDS.index("extra_symbols"), np.flatnonzero(kinds < 0))

    negatives = Strings.blank(len(strings), max((part.width for _, part in batches), default=0))
    for rows, part in batches:
        negatives.tokens[rows, : part.width] = part.tokens
    return negatives, kinds


class _Edits:
    """Has a method for each kind of negative example, which proposes a candidate for each row."""

    def __init__(
        self, engine: Engine, sampler: Sampler | None, strings: Strings, rng: np.random.Generator
    ) -> None:
        self._sampler, self._strings, self._rng = sampler, strings, rng
        self._symbols = len(engine.automaton.alphabet)
        self._too_deep = range(engine.automaton.depth + 1, engine.automaton.depth + 1 + EXTRA_DEPTH)
        self._empty, self._pops = _stack_events(engine, strings)
        self.extra = 1

    def applies(self, kind: str) -> Array:
        """Return whether each string can have a negative example of this kind."""
        lengths = self._strings.lengths
        if kind == "too_deep":
            if self._sampler is None:
                return lengths < 0
            has_strings = np.isfinite(self._sampler.log_counts[self._too_deep.start :]).any(axis=0)
            return np.isin(lengths, np.flatnonzero(has_strings))
        if kind == "empty_pop":
            return np.logical_and(self._empty.any(axis=1), self._pops.any(axis=1))
        return lengths >= {"wrong_symbol": 1, "swap": 2, "extra_symbols": 0}[kind]

    def wrong_symbol(self, rows: Array) -> Strings:
        tokens, indices = self._strings.tokens[rows], np.arange(len(rows))
        positions = self._rng.integers(self._strings.lengths[rows])
        shift = self._rng.integers(1, max(2, self._symbols), size=len(rows))
        tokens[indices, positions] = (tokens[indices, positions] + shift) % self._symbols
        return Strings(tokens)

    def swap(self, rows: Array) -> Strings:
        first, second = self._rng.integers(self._strings.lengths[rows], size=(2, len(rows)))
        return self._swapped(rows, first, second)

    def empty_pop(self, rows: Array) -> Strings:
        """Swap a symbol that is read on the empty stack with a later one that only ever pops."""
        empty, pops = self._empty[rows], self._pops[rows]
        first = self._random_true_column(empty)
        second = self._random_true_column(pops & (np.arange(pops.shape[1]) > first[:, None]))
        return self._swapped(rows, first, second)

    def too_deep(self, rows: Array) -> Strings:
        """Draw strings of the same lengths that only the bound on the stack rejects."""
        assert self._sampler is not None
        lengths = self._strings.lengths[rows]
        # Uniform over the feasible depths, so that half of the strings miss the bound by one.
        feasible = np.isfinite(self._sampler.log_counts[self._too_deep.start :, lengths].T)
        depths = choose(np.where(feasible, 0, -np.inf), np.arange(len(rows)), self._rng)
        return self._sampler.draw(lengths, self._too_deep.start + depths, self._rng)

    def extra_symbols(self, rows: Array) -> Strings:
        """Insert `extra` random symbols at random positions."""
        tokens = self._strings[rows].widened(self._strings.width + self.extra).tokens
        columns, lengths = np.arange(tokens.shape[1]), self._strings.lengths[rows]
        for added in range(self.extra):
            positions = self._rng.integers(lengths + added + 1)
            tokens = np.where(columns > positions[:, None], np.roll(tokens, 1, axis=1), tokens)
            tokens[np.arange(len(rows)), positions] = self._rng.integers(
                self._symbols, size=len(rows)
            )
        return Strings(tokens)

    def _swapped(self, rows: Array, first: Array, second: Array) -> Strings:
        tokens, indices = self._strings.tokens[rows], np.arange(len(rows))
        tokens[indices, first], tokens[indices, second] = (
            tokens[indices, second],
            tokens[indices, first],
        )
        return Strings(tokens)

    def _random_true_column(self, flags: Array) -> Array:
        ranks = self._rng.integers(flags.sum(axis=1))
        columns: Array = (flags.cumsum(axis=1, dtype=np.int16) > ranks[:, None]).argmax(axis=1)
        return columns


def _stack_events(engine: Engine, strings: Strings) -> tuple[Array, Array]:
    """Mark the symbols that are read on the empty stack before some pop, and the popping ones."""
    automaton = engine.automaton
    shrinking = {m.read for m in automaton.transitions if len(m.push) < len(m.pop)}
    on_empty = {m.read for m in automaton.transitions if m.pop[:1] in ((), (automaton.bottom,))}
    popping = [symbol in shrinking - on_empty for symbol in automaton.alphabet]
    pops = np.array([*popping, False])[strings.tokens]
    empty = np.zeros_like(pops)
    if pops.any() and automaton.slots:
        trace = engine.run(strings)
        before_a_symbol = np.ones(len(trace.states), bool)
        before_a_symbol[trace.starts + strings.lengths] = False
        empty[strings.tokens != NO_SYMBOL] = trace.stacks[before_a_symbol, 0] == 0
        last_pop = np.where(pops.any(axis=1), strings.width - 1 - pops[:, ::-1].argmax(axis=1), 0)
        empty &= np.arange(strings.width) < last_pop[:, None]
    return empty, pops


# FLaRe's negative examples need no automaton: they are random strings, or edited accepted ones.

_FLARE_ROUNDS = 200
_INSERT, _REPLACE, _DELETE = range(3)


def random_or_edited(
    strings: Strings,
    symbols: int,
    lengths: range,
    accepts: Callable[[Strings], Array],
    usable: Filter,
    rng: np.random.Generator,
) -> tuple[Strings, Array]:
    """Return a rejected string for each of `strings`, and its index into KINDS or -1 for none.

    Each try is of either kind with equal chance, until one is rejected and `usable`.
    """
    negatives = Strings.blank(len(strings), max(strings.width, lengths[-1]))
    kinds = np.full(len(strings), -1, np.int8)
    for _ in range(_FLARE_ROUNDS):
        if not len(rows := np.flatnonzero(kinds < 0)):
            break
        is_edited = rng.random(len(rows)) < 0.5
        tokens = Strings.blank(len(rows), negatives.width).tokens
        originals = strings[rows[is_edited]].widened(negatives.width)
        tokens[is_edited] = _edited(originals, symbols, lengths, rng)
        tokens[~is_edited] = _random((~is_edited).sum(), negatives.width, symbols, lengths, rng)
        candidates = Strings(tokens)
        passing = np.flatnonzero(usable(candidates))
        passing = passing[~accepts(candidates[passing])]
        negatives.tokens[rows[passing]] = tokens[passing]
        kinds[rows[passing]] = np.where(
            is_edited[passing], KINDS.index("edited"), KINDS.index("random")
        )
        if not len(passing) and len(rows) == len(strings) >= _FLARE_ROUNDS:
            break  # The language rejects next to nothing.
    return negatives, kinds


def _random(
    count: int, width: int, symbols: int, lengths: range, rng: np.random.Generator
) -> Array:
    """Return the tokens of `count` uniformly random strings, as (count, width)."""
    sizes = rng.integers(lengths.start, lengths.stop, (count, 1))
    return np.where(np.arange(width) < sizes, rng.integers(symbols, size=(count, width)), NO_SYMBOL)


def _edited(strings: Strings, symbols: int, lengths: range, rng: np.random.Generator) -> Array:
    """Edit each string a geometric number of times, with a mean of 2, within `lengths`."""
    tokens, counts = strings.tokens.copy(), rng.geometric(0.5, len(strings))
    for done in range(counts.max(initial=0)):
        rows = np.flatnonzero(counts > done)
        tokens[rows] = _edited_once(Strings(tokens[rows]), symbols, lengths, rng)
    return tokens


def _edited_once(strings: Strings, symbols: int, lengths: range, rng: np.random.Generator) -> Array:
    """Insert, replace or delete a symbol in each string, and keep its length within `lengths`."""
    sizes, indices, columns = strings.lengths, np.arange(len(strings)), np.arange(strings.width)
    possible = np.stack([sizes < lengths[-1], (sizes > 0) & (symbols > 1), sizes > lengths[0]], 1)
    edit = (possible * rng.random(possible.shape)).argmax(axis=1)
    inserts, replaces, deletes = (
        (edit == kind) & possible[:, kind] for kind in (_INSERT, _REPLACE, _DELETE)
    )
    positions = rng.integers(np.maximum(1, sizes + inserts))
    shifts = (columns >= positions[:, None]) * (deletes.astype(int) - inserts)[:, None]
    padded = np.pad(strings.tokens, ((0, 0), (0, 1)), constant_values=NO_SYMBOL)
    tokens = np.take_along_axis(padded, columns + shifts, axis=1)
    replacements = (
        padded[indices, positions] + rng.integers(1, max(2, symbols), len(indices))
    ) % symbols
    written = inserts | replaces
    new_symbols = np.where(inserts, rng.integers(symbols, size=len(indices)), replacements)
    tokens[indices[written], positions[written]] = new_symbols[written]
    return tokens
