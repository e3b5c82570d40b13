"""Tasks of recall: Arora et al.'s MQAR (ICLR 2024) and Liu et al.'s flip-flop (NeurIPS 2023)."""

from functools import lru_cache

import numpy as np

from pdabench.formal.answers import BulkTask
from pdabench.formal.builtin.chomsky import check_length
from pdabench.formal.strings import NO_SYMBOL, Array, padded_rows

_POWER = 0.01


def _check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but got {value!r}.")


@lru_cache(maxsize=1024)
def _slot_weights(slots: int) -> Array:
    """Return the power law over the places for a query, nearest first. Shape: (slots,)."""
    return np.arange(1, slots + 1) ** (_POWER - 1)


class MQAR(BulkTask):
    """Multi-query associative recall: read pairs of a key and a value, then answer each key once.

    Keys are distinct tokens from the lower half of the vocabulary, without 0, and values are
    distinct tokens from the upper half. After the pairs, queries stand at even positions that are
    drawn from a power law, and the value is the target at the query itself.

    Args:
        vocabulary: The number of tokens.
        pairs: The number of pairs. If None, it follows the length.
        length_per_pair: If `pairs` is None, there is one pair for each this many tokens, and at
            least one. The default gives the paper's 4, 8 and 16 pairs at lengths 64, 128 and 256.
        random_filler: Whether the tokens between the queries are uniform over the vocabulary, as
            in the authors' later work. Otherwise they are 0, as in the paper's Figure 2.
    """

    def __init__(
        self,
        vocabulary: int = 8192,
        pairs: int | None = None,
        length_per_pair: int = 16,
        random_filler: bool = False,
    ) -> None:
        _check_count("vocabulary", vocabulary, 4)
        _check_count("length_per_pair", length_per_pair, 4)
        if not isinstance(random_filler, bool):
            raise ValueError(f"random_filler must be true or false, but got {random_filler!r}.")
        self.symbols = self.answers = self.vocabulary = vocabulary
        self._symbols = self._answers = vocabulary
        self.pairs, self.length_per_pair, self.random_filler = pairs, length_per_pair, random_filler
        if pairs is not None:
            _check_count("pairs", pairs, 1)
            self._check_keys(pairs)
        self.min_length = 4 * (pairs or 1)

    def _check_keys(self, pairs: int) -> None:
        if self.vocabulary < 2 * (pairs + 1):
            raise ValueError(
                f"{pairs} pairs with distinct keys need a vocabulary of at least "
                f"{2 * (pairs + 1)}, but it is {self.vocabulary}."
            )

    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        tokens = padded_rows(np.zeros(lengths.sum(), np.int16), lengths)
        targets = np.full_like(tokens, NO_SYMBOL)
        for row, length in enumerate(lengths.tolist()):
            self._write_example(tokens[row, :length], targets[row], rng)
        return tokens, targets

    def _write_example(self, tokens: Array, targets: Array, rng: np.random.Generator) -> None:
        """Draw an example into `tokens`, which has its length and is 0, and into `targets`."""
        length = len(tokens)
        if length < self.min_length:
            raise ValueError(
                f"MQAR takes 4 tokens for each pair and its query, so it needs a length of at "
                f"least {self.min_length}, but got {length}."
            )
        pairs = self.pairs or max(1, length // self.length_per_pair)
        self._check_keys(pairs)
        first_value = self.vocabulary // 2
        keys = 1 + rng.choice(first_value - 1, pairs, replace=False)
        values = first_value + rng.choice(self.vocabulary - first_value, pairs, replace=False)
        # Sorting exponential times is the same as drawing by these weights without replacement.
        slots = length // 2 - pairs
        times = rng.standard_exponential(slots) / _slot_weights(slots)
        queries = 2 * (pairs + times.argsort()[:pairs])

        if self.random_filler:
            tokens[:] = rng.integers(self.vocabulary, size=length)
        tokens[: 2 * pairs : 2] = tokens[queries] = keys
        tokens[1 : 2 * pairs : 2] = values
        targets[queries] = values


class FlipFlop(BulkTask):
    """Instructions (write, read, ignore) alternate with bits. Answer a read with the last write.

    The first instruction is `w`, and the last is `r`. Each other one is `i` with probability
    `ignore`, and otherwise `w` or `r` alike. The target stands at the `r`, and the next input
    repeats it. An odd `length` is rounded down.
    """

    symbols = _symbols = ("w", "r", "i", "0", "1")
    answers = _answers = ("0", "1")
    min_length = 4

    def __init__(self, ignore: float = 0.8) -> None:
        if isinstance(ignore, bool) or not isinstance(ignore, int | float) or not 0 <= ignore <= 1:
            raise ValueError(f"ignore must be a probability from 0 to 1, but got {ignore!r}.")
        self.ignore = ignore

    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        check_length(lengths.min(), self.min_length)
        write, read, ignore, zero = (np.int16(self._symbols.index(name)) for name in "wri0")
        steps = lengths // 2
        ends = steps.cumsum()
        # An example draws for all its instructions, and then for all its bits. From here on, the
        # steps of all examples lie end to end.
        is_for_a_bit = np.tile([False, True], len(steps)).repeat(steps.repeat(2))
        draws = rng.random(len(is_for_a_bit))
        instruction_draws, bits = draws[~is_for_a_bit], (draws < 0.5)[is_for_a_bit]
        # A draw below `ignore` ignores. Of the rest, the lower half writes and the upper reads.
        instructions = np.where(instruction_draws < (1 + self.ignore) / 2, write, read)
        instructions[instruction_draws < self.ignore] = ignore
        instructions[ends - steps], instructions[ends - 1] = write, read
        writes, reads = (np.flatnonzero(instructions == kind) for kind in (write, read))
        bits[reads] = bits[writes[writes.searchsorted(reads) - 1]]

        inputs = np.column_stack([instructions, zero + bits]).ravel()
        targets = np.full_like(inputs, NO_SYMBOL)
        targets[2 * reads] = bits[reads]
        return padded_rows(inputs, 2 * steps), padded_rows(targets, 2 * steps)
