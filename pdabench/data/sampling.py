"""Counts an automaton's strings by depth and length, and draws them uniformly."""

import math
from functools import cached_property

import numpy as np

from pdabench.config.sections import DataConfig
from pdabench.data.draws import Draws
from pdabench.errors import InputError
from pdabench.formal.corruption import Filter
from pdabench.formal.language import PDALanguage
from pdabench.formal.sampler import choose
from pdabench.formal.strings import Array, Strings
from pdabench.util.waiting import Waiting

# A cell with more strings than this has some in every split, but for a chance of 2e-12.
_LISTED_CELL = 256
_DRAWS_A_ROUND = 4_000
_ROUNDS = 500
_COUNTLESS = math.log(1e10)


class Population:
    """The accepted strings within a config's ranges. A cell is one depth and one length."""

    def __init__(self, language: PDALanguage, data: DataConfig) -> None:
        assert data.min_length is not None and data.max_length is not None
        deepest = language.bound if data.max_depth is None else data.max_depth
        if deepest is None and data.min_depth:
            deepest = language.reachable_depth(data.max_length)
        self.sampler = language.sampler(data.max_length, deepest)
        self.counts_depths, deepest = deepest is not None, deepest or 0
        self._by_depth = data.sampling == "depth"
        self._depths = range(data.min_depth, min(deepest + 1, len(self.sampler.log_counts)))
        logs = self.sampler.log_counts.tolist()
        self.cells = {
            (depth, length): logs[depth][length]
            for depth in self._depths
            for length in range(data.min_length, data.max_length + 1)
            if logs[depth][length] > -math.inf
        }
        """The logarithm of each cell's number of strings."""
        if not self.cells and (data.min_depth or data.max_depth is not None):
            raise InputError(
                f"data.min_depth and data.max_depth: {language.name} has no strings of length "
                f"{data.min_length} to {data.max_length} and depth {data.min_depth} to {deepest}"
            )
        if not self.cells:
            raise InputError(
                f"data.min_length and data.max_length: {language.name} has no strings of length "
                f"{data.min_length} to {data.max_length}.{_nearest_length(language, data)}"
            )
        self._log_size = np.logaddexp.reduce(list(self.cells.values()))
        self.size = round(math.exp(self._log_size)) if self._log_size < _COUNTLESS else math.inf
        """The number of strings, or infinity if there are more than any run could list."""
        self.deepest = max(depth for depth, _ in self.cells)

    def everything(self) -> Strings:
        return Strings.join(self.sampler.enumerate(list(self.cells)))

    def unfiltered(self, count: int, listed: bool, rng: np.random.Generator) -> Draws:
        """Draw strings with no regard to their split. If `listed`, all are equally likely."""
        depths, lengths = np.array(list(self.cells)).T
        logs = self._string_log_probabilities(listed)
        shares = np.exp(logs + self.sampler.log_counts[depths, lengths])
        picks = rng.choice(len(shares), count, p=shares / shares.sum())
        strings = self.sampler.draw(lengths[picks], depths[picks], rng)
        of_lengths = np.log(np.bincount(lengths, shares)[lengths[picks]])
        entropy = float(-(shares @ logs) / (shares @ (lengths + 1)))
        return Draws(strings, logs[picks], of_lengths, entropy)

    def _string_log_probabilities(self, listed: bool) -> Array:
        """Return for each depth and length the log-probability of one of its strings."""
        (depths, lengths), logs = np.array(list(self.cells)).T, np.array(list(self.cells.values()))
        if listed:
            return np.full(len(logs), -self._log_size)
        if self._by_depth:
            return -np.log(len(set(depths)) * np.bincount(depths)[depths]) - logs
        of_length = np.full(lengths.max() + 1, -np.inf)
        np.logaddexp.at(of_length, lengths, logs)
        return -math.log(len(set(lengths))) - of_length[lengths]

    def draw(self, count: int, usable: Filter, rng: np.random.Generator) -> Strings | None:
        """Draw with replacement from the usable strings, or return None if there are none.

        The depth and length are drawn first and kept while the string is redrawn, so every split
        has the same histograms, but for the cells in which it has no string.
        """
        has_strings = np.zeros(self.sampler.log_counts.shape, bool)
        has_strings[tuple(zip(*self.cells, strict=True))] = True
        for cell, strings in self._small_cells.items():
            has_strings[cell] = usable(strings).any()
        if not has_strings.any():
            return None
        depths = rng.choice(np.flatnonzero(has_strings.any(axis=1)), count)
        if self._by_depth:
            present, rows = np.unique(depths, return_inverse=True)
            lengths = choose(np.where(has_strings[present], 0, -np.inf), rows, rng)
        else:
            lengths = rng.choice(np.flatnonzero(has_strings.any(axis=0)), count)
        return self._fill(lengths, depths, usable, rng)

    @cached_property
    def _small_cells(self) -> dict[tuple[int, int], Strings]:
        cells = [cell for cell, log in self.cells.items() if log < math.log(_LISTED_CELL + 0.5)]
        return dict(zip(cells, self.sampler.enumerate(cells), strict=True))

    def _fill(
        self, lengths: Array, depths: Array, usable: Filter, rng: np.random.Generator
    ) -> Strings:
        strings = Strings.blank(len(lengths), int(lengths.max()))
        filled = np.zeros(len(lengths), bool)
        waiting = Waiting(f"drawing {len(lengths):,} strings")
        for _ in range(_ROUNDS):
            if not len(pending := np.flatnonzero(~filled)):
                break
            waiting.at(filled.mean())
            rows = pending.repeat(min(256, max(1, _DRAWS_A_ROUND // len(pending))))
            if self._by_depth:
                wanted = depths[rows]
            else:
                wanted = self.sampler.draw_depths(lengths[rows], self._depths, rng)
            drawn = self.sampler.draw(lengths[rows], wanted, rng)
            good = np.flatnonzero(usable(drawn))
            done, first = np.unique(rows[good], return_index=True)
            strings.tokens[done, : drawn.width] = drawn.tokens[good[first]]
            filled[done] = True
        # Rows stay open only where nearly a whole cell is excluded, as strings already trained on.
        return strings[filled]


def _nearest_length(language: PDALanguage, data: DataConfig) -> str:
    assert data.min_length is not None and data.max_length is not None
    counts = language.sampler(data.max_length + 20).log_counts[: language.slots + 1]
    lengths = np.flatnonzero(np.isfinite(counts).any(axis=0))
    if not len(lengths):
        return ""
    nearest = lengths[np.abs(lengths - (data.min_length + data.max_length + 0.5) / 2).argmin()]
    return f" The nearest length that has strings is {nearest}."
