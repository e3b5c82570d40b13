"""The five problems of the Neural Turing Machine's paper.

Bits come in as ±1, so that no vector looks like the blank input under which the answer is given.
"""

import re

import numpy as np

from pdabench.beyond_rnn.algorithmic.config import AlgorithmicConfig
from pdabench.beyond_rnn.algorithmic.problem import (
    UNSCORED,
    Problem,
    SequenceExample,
    question_and_answer,
)
from pdabench.formal.strings import Array

_VECTORS_IN_AN_ITEM = 3
_SHARE_SORTED = 16 / 20


class _Vectors(Problem):
    """The channels after the bits carry marks."""

    marks, extra_outputs = 1, 0

    def __init__(self, config: AlgorithmicConfig) -> None:
        super().__init__(config)
        self.bits = config.bits or 0
        self.input_size, self.output_size = self.bits + self.marks, self.bits + self.extra_outputs

    def random(self, count: int, rng: np.random.Generator) -> Array:
        return (rng.random((count, self.bits)) < 0.5).astype(np.int8)

    def shown(self, vectors: Array) -> Array:
        """Return the vectors as inputs, with one more step on which the first mark is set."""
        inputs = np.zeros((len(vectors) + 1, self.input_size), np.float32)
        inputs[:-1, : self.bits], inputs[-1, self.bits] = 2 * vectors - 1, 1
        return inputs


class Copy(_Vectors):
    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        return self._of(self.random(length, rng))

    def read(self, line: str) -> SequenceExample:
        if not all(re.fullmatch(f"[01]{{{self.bits}}}", word) for word in line.split()):
            raise ValueError(f"vectors of {self.bits} zeros and ones, with spaces between them")
        return self._of(np.array([list(map(int, word)) for word in line.split()]))

    def _of(self, vectors: Array) -> SequenceExample:
        return question_and_answer(self.shown(vectors), vectors, len(vectors))


class RepeatCopy(_Vectors):
    """The second mark gives the number of copies, and an output of its own ends the answer."""

    marks, extra_outputs = 2, 1

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        vectors = self.random(length, rng)
        repeats = int(rng.integers(max(1, round(level * self.config.max_repeats)))) + 1
        question = self.shown(vectors)
        # Mean 0 and variance 1 over 1 to 10, and the same scale in a test with more.
        question[-1, -1] = (repeats - 5.5) / 8.25**0.5
        answer = np.zeros((length * repeats + 1, self.output_size), np.int8)
        answer[:-1, :-1], answer[-1, -1] = np.tile(vectors, (repeats, 1)), 1
        return question_and_answer(question, answer, length)


class AssociativeRecall(_Vectors):
    """Items, then one of them between query marks. The answer is the item that followed it."""

    marks = 2

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        possible = 2 ** (self.bits * _VECTORS_IN_AN_ITEM)
        codes = rng.choice(possible, length, replace=length > possible)
        bits = codes[:, None] >> np.arange(self.bits * _VECTORS_IN_AN_ITEM) & 1
        items, asked = bits.reshape(length, -1, self.bits), rng.integers(length - 1)
        question = np.vstack([self.shown(item) for item in (*items, items[asked])])
        question[[-1, -2 - _VECTORS_IN_AN_ITEM], self.bits :] = 0, 1
        return question_and_answer(question, items[asked + 1], length)


class PrioritySort(_Vectors):
    """The second mark is each vector's priority. The answer is the highest 16 in 20, in order."""

    marks = 2

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        vectors = self.random(length, rng)
        question = self.shown(vectors)
        question[:-1, -1] = rng.uniform(-1, 1, length)
        order = np.argsort(-question[:-1, -1], kind="stable")
        return question_and_answer(
            question, vectors[order[: round(_SHARE_SORTED * length)]], length
        )


class NGrams(Problem):
    """Each sequence has its own table of chances, from Beta(½, ½). The next bit is predicted."""

    input_size = output_size = 1
    predicts_its_input = True

    def __init__(self, config: AlgorithmicConfig) -> None:
        super().__init__(config)
        self.history = (config.bits or 0) - 1

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        chances, bits, context = rng.beta(0.5, 0.5, 2**self.history).tolist(), list[int](), 0
        for step, luck in enumerate(rng.random(length).tolist()):
            bits.append(int(luck < (chances[context] if step >= self.history else 0.5)))
            context = (2 * context + bits[-1]) % len(chances)
        targets = np.array(bits, np.int16)[:, None]
        inputs = np.vstack([[0], 2 * targets[:-1] - 1]).astype(np.float32)
        targets[: self.history] = UNSCORED
        return SequenceExample(inputs, targets, length, length - self.history)

    def optimal_chances(self, example: SequenceExample) -> Array:
        """Return the Bayesian estimate that each bit is 1: (ones + ½) / (ones + zeros + 1)."""
        counts, chances, context = np.full((2**self.history, 2), 0.5), [], 0
        for step, bit in enumerate([*(example.inputs[1:, 0] > 0).astype(int).tolist(), 0]):
            chances.append(counts[context, 1] / counts[context].sum())
            counts[context, bit] += step >= self.history
            context = (2 * context + bit) % len(counts)
        return np.array(chances)[:, None]
