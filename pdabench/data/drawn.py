"""Strings that are drawn and not counted: from a PCFG, say, or from a very large automaton."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdabench.config.sections import DataConfig
from pdabench.data.draws import Draws
from pdabench.data.sampling import Population
from pdabench.errors import InputError
from pdabench.formal.corruption import Filter
from pdabench.formal.language import Distribution, Language, PDALanguage
from pdabench.formal.normal_form import TooLargeError
from pdabench.formal.sampler import Sampler
from pdabench.formal.strings import Array, Strings

_DRAWS_A_ROUND, _ROUNDS = 1_000, 500
# A length is given up after this many draws of which none was usable.
_MOST_MISSES = 300
_TRIAL_DRAWS, _MOST_SYMBOLS_LISTED = 1_000, 200_000


class DrawnPopulation:
    """A length is drawn uniformly from those that have strings, and then a string of it."""

    def __init__(self, language: Language, data: DataConfig, distribution: Distribution) -> None:
        assert data.min_length is not None and data.max_length is not None
        self._language, self._distribution = language, distribution
        self._data, self.is_filtered = data, distribution is not language.distribution
        possible = np.flatnonzero(self._distribution.has_strings(data.max_length))
        self.lengths = possible[possible >= data.min_length]
        if not len(self.lengths):
            raise InputError(
                f"data.min_length and data.max_length: {language.name} has no strings of length "
                f"{data.min_length} to {data.max_length}"
            )

    def check_cost(self, count: int) -> None:
        self._distribution.check_cost(count, self.lengths)

    @property
    def size(self) -> float:
        """Infinite, unless there are so few strings that they can be listed."""
        return math.inf if self._listed is None else len(self._listed)

    def everything(self) -> Strings:
        return self._trial if self._listed is None else self._listed

    @cached_property
    def _trial(self) -> Strings:
        """The distinct strings of some draws."""
        rng = np.random.default_rng(0)
        strings = self._distribution.draw(rng.choice(self.lengths, _TRIAL_DRAWS), rng)
        strings = strings[self._fits(strings)]
        return strings[np.unique(strings.hashes(self._language.alphabet), return_index=True)[1]]

    @cached_property
    def _listed(self) -> Strings | None:
        """Each prefix is followed by each symbol that may follow it."""
        if self.is_filtered or len(self._trial) > _TRIAL_DRAWS / 2:
            return None
        prefixes, found, symbols = Strings.blank(1, 0), [], 0
        for length in range(self.lengths[-1] + 1):
            if (symbols := symbols + prefixes.tokens.size) > _MOST_SYMBOLS_LISTED:
                return None
            trace = self._language.run(prefixes)
            allowed = trace.mask_table[trace.masks[trace.starts + length]]
            found += [prefixes[allowed[:, -1]]] if length >= self.lengths[0] else []
            rows, following = np.nonzero(allowed[:, :-1])
            prefixes = Strings(np.column_stack([prefixes.tokens[rows], following]).astype(np.int16))
        return Strings.join(found)

    def draw(self, count: int, usable: Filter, rng: np.random.Generator) -> Strings | None:
        """Draw with replacement from the usable strings, or return None if there are none.

        The length is kept while the string is redrawn, unless the split has no string of it.
        """
        lengths, strings = rng.choice(self.lengths, count), Strings.blank(count, self.lengths[-1])
        tries, hits = np.zeros((2, strings.width + 1), np.int64)
        filled = np.zeros(count, bool)
        for _ in range(_ROUNDS):
            is_hopeless = (tries >= _MOST_MISSES) & (hits == 0)
            others = self.lengths[~is_hopeless[self.lengths]]
            if not len(pending := np.flatnonzero(~filled)) or not len(others):
                break
            moved = pending[is_hopeless[lengths[pending]]]
            lengths[moved] = rng.choice(others, len(moved))
            rows = pending.repeat(min(32, max(1, _DRAWS_A_ROUND // len(pending))))
            drawn = self._distribution.draw(lengths[rows], rng)
            good = np.flatnonzero(usable(drawn))
            good = good[self._fits(drawn[good])]
            np.add.at(tries, lengths[rows], 1)
            np.add.at(hits, lengths[rows[good]], 1)
            done, first = np.unique(rows[good], return_index=True)
            strings.tokens[done, : drawn.width], filled[done] = drawn.tokens[good[first]], True
        return Strings(strings.tokens[filled, : lengths[filled].max()]) if filled.any() else None

    def _fits(self, strings: Strings) -> Array:
        if not self.is_filtered:
            return np.ones(len(strings), bool)
        trace, most = self._language.run(strings), self._data.max_depth
        is_deep_enough = trace.accepted & (trace.deepest >= self._data.min_depth)
        return is_deep_enough if most is None else is_deep_enough & (trace.deepest <= most)

    def unfiltered(self, count: int, listed: bool, rng: np.random.Generator) -> Draws | None:
        """Draw strings with no regard to their split. If `listed`, all are equally likely."""
        if listed:
            every = self.everything()
            strings = every[rng.integers(len(every), size=count)]
            of_lengths = np.log(np.bincount(every.lengths)[strings.lengths] / len(every))
            return Draws(strings, np.full(count, -math.log(len(every))), of_lengths)
        if self.with_probabilities(self._trial[:1]) is None:
            return None
        return self.with_probabilities(
            self._distribution.draw(rng.choice(self.lengths, count), rng)
        )

    def with_probabilities(self, strings: Strings) -> Draws | None:
        logs: Array | None = self._distribution.log_probabilities_given_length(strings)
        of_lengths = np.full(len(strings), -math.log(len(self.lengths)))
        return None if logs is None else Draws(strings, logs + of_lengths, of_lengths)


@dataclass
class _OfAnyDepth(Distribution):
    """Uniform over the strings of a length that an automaton would accept without its bound."""

    sampler: Sampler

    def has_strings(self, longest: int) -> Array:
        return np.isfinite(self.sampler.log_counts[0, : longest + 1])

    def draw(self, lengths: Array, rng: np.random.Generator) -> Strings:
        return self.sampler.draw(lengths, np.zeros_like(lengths), rng)


def population_of(language: Language, data: DataConfig) -> Population | DrawnPopulation:
    asks_for_depths = data.min_depth > 0 or data.max_depth is not None
    if language.distribution is not None and not asks_for_depths:
        return DrawnPopulation(language, data, language.distribution)
    assert isinstance(language, PDALanguage) and data.max_length is not None
    try:
        return Population(language, data)
    except TooLargeError as error:
        if data.file is None:
            raise TooLargeError(f"{error} Or lower data.k." if data.k else str(error)) from None
        return DrawnPopulation(
            language, data, _OfAnyDepth(language.sampler_without_bound(data.max_length))
        )
