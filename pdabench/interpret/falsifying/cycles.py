"""Repeats or cuts out the stretches of a string that leave the stack as they found it."""

from collections.abc import Iterator, Sequence

import numpy as np

from pdabench.formal.language import Language
from pdabench.formal.strings import Array, Strings
from pdabench.interpret.falsifying.truth import truth_of

_LONGEST_CYCLE = 12
_FEWEST_REPEATS, _FEWEST_SYMBOLS_SAVED = 3, 6


def pumped(language: Language, samples: Strings, length: int) -> Iterator[list[int]]:
    """Yield the samples with one of their cycles repeated up to `length`, short cycles first.

    Each cycle comes once for each state and stack at which it starts. A cycle may change the state
    of a finite automaton, since that comes back after some repeats.
    """
    truth, found = (
        truth_of(language, samples),
        dict[tuple[bytes, ...], tuple[int, int, list[int]]](),
    )
    situations = _numbered(np.column_stack([truth.stacks, truth.allowed]))
    for tokens, first, size in zip(samples.tokens, samples.starts, samples.lengths, strict=True):
        own, symbols = situations[first : first + size + 1], tokens[:size].tolist()
        for span in range(1, min(_LONGEST_CYCLE, size) + 1):
            for start in np.flatnonzero(own[span:] == own[:-span]).tolist():
                cycle = tokens[start : start + span].tobytes()
                key = (cycle, truth.states[first + start].tobytes(), own[start].tobytes())
                if (cycle * 2).find(cycle, 1) == len(cycle) and start < found.get(key, (0, size))[
                    1
                ]:
                    found[key] = span, start, symbols
    for span, start, symbols in sorted(found.values()):
        repeats = max(1, (length - len(symbols)) // span)
        yield (symbols[:start] + symbols[start : start + span] * repeats + symbols[start:])[:length]


def shortened(
    language: Language, symbols: Sequence[int], count: int, rng: np.random.Generator
) -> Strings:
    """Return about `count` strings that each lack a cycle of this one, or one or two symbols."""
    truth, size = truth_of(language, Strings.from_lists([symbols])), len(symbols)
    own = _numbered(np.column_stack([truth.states, truth.stacks, truth.allowed]))
    starts, ends = np.nonzero(np.triu(own[:, None] == own, 1))
    places, chosen = np.arange(size), rng.permutation(len(starts))[: 3 * count // 4]
    cuts = (starts[chosen, None] <= places) & (places < ends[chosen, None])
    pairs = (rng.integers(size, size=(2, count - len(cuts), 1)) == places).any(0)
    kept = np.unique(~np.vstack([cuts, pairs]), axis=0)
    return Strings.from_lists([np.compress(row, symbols).tolist() for row in kept])


def pattern_of(symbols: Sequence[str]) -> str:
    """Return a string with its repeats folded, such as `(0 [(1 )1]×37 )0`."""
    _, codes = np.unique(list(symbols), return_inverse=True)
    saved, span, start = 0, 0, 0
    for size in range(1, min(_LONGEST_CYCLE, len(symbols) // _FEWEST_REPEATS) + 1):
        breaks = np.flatnonzero(np.r_[True, codes[size:] != codes[:-size], True])
        longest = int(np.diff(breaks).argmax())
        own = int(breaks[longest + 1] - breaks[longest] - 1) // size * size
        if own > saved and own >= max(_FEWEST_SYMBOLS_SAVED, (_FEWEST_REPEATS - 1) * size):
            saved, span, start = own, size, int(breaks[longest])
    if not saved:
        return " ".join(symbols)
    folded = f"[{' '.join(symbols[start : start + span])}]×{saved // span + 1}"
    parts = (pattern_of(symbols[:start]), folded, pattern_of(symbols[start + span + saved :]))
    return " ".join(filter(None, parts))


def _numbered(rows: Array) -> Array:
    """Return numbers that are equal where the rows are."""
    weights = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64)
    return rows.astype(np.uint64) @ weights
