"""Addition, memorisation and programs. No part of the answer is fed back to the model."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from pdabench.beyond_rnn.algorithmic import programs
from pdabench.beyond_rnn.algorithmic.config import AlgorithmicConfig
from pdabench.beyond_rnn.algorithmic.problem import Problem, SequenceExample, question_and_answer
from pdabench.formal.strings import Array

_BLANK, _END = "_", "."


class _Tokens(Problem):
    """The same mark ends the question and the answer."""

    separator = ""

    def __init__(self, config: AlgorithmicConfig) -> None:
        super().__init__(config)
        self.alphabet = [_BLANK, _END, *self.symbols()]
        self.input_size = self.output_size = len(self.alphabet)
        self._codes = {symbol: code for code, symbol in enumerate(self.alphabet)}

    def symbols(self) -> Iterable[str]:
        raise NotImplementedError

    def example(
        self, question: Sequence[str], answer: Sequence[str], length: int, room: int
    ) -> SequenceExample:
        """Return an example with `room` for any answer, so that its size gives none away."""
        arrays = (
            np.array([self._codes[s] for s in (*x, _END)], np.int16) for x in (question, answer)
        )
        return question_and_answer(next(arrays), next(arrays), length, room + 1)

    def spell(self, outputs: Array) -> str:
        symbols = [*(self.alphabet[code] for code in outputs.tolist()), _END]
        return self.separator.join(symbols[: symbols.index(_END)])


class Addition(_Tokens):
    """Two numbers of `length` digits and their sum, all with the most significant digit first."""

    def symbols(self) -> str:
        return "0123456789+"

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        digits = rng.integers(10, size=(2, length))
        digits[:, 0] = rng.integers(length > 1, 10, 2)
        return self.read("+".join("".join(map(str, row)) for row in digits.tolist()))

    def read(self, line: str) -> SequenceExample:
        if not (match := re.fullmatch(r"([0-9]{1,2000})\+([0-9]{1,2000})", line.replace(" ", ""))):
            raise ValueError("two numbers with + between them")
        length = max(map(len, match.groups()))
        return self.example(match[0], str(int(match[1]) + int(match[2])), length, length + 1)


class Memorize(_Tokens):
    separator = " "

    def symbols(self) -> Iterable[str]:
        return map(str, range(self.config.symbols))

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        words = list(map(str, rng.integers(self.config.symbols, size=length).tolist()))
        return self.example(words, words, length, length)

    def read(self, line: str) -> SequenceExample:
        if not set(words := line.split()) <= set(self.alphabet[2:]):
            raise ValueError(f"numbers below {self.config.symbols}, with spaces between them")
        return self.example(words, words, len(words), len(words))


class Programs(_Tokens):
    """`length` is the most digits of a number in the program."""

    def symbols(self) -> str:
        return programs.ALPHABET

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        nesting = max(1, round(level * self.config.nesting))
        return self._of(programs.generate(length, nesting, rng), length, nesting)

    def read(self, line: str) -> SequenceExample:
        if not set(line) <= set(programs.ALPHABET):
            raise ValueError("a program in the variables a to x, with ; between its lines")
        digits = max(map(len, re.findall("[0-9]+", line)), default=1)
        return self._of(line, digits, self.config.nesting)

    def _of(self, program: str, digits: int, nesting: int) -> SequenceExample:
        # No operation multiplies the largest value by more than 4 × digits + 1. One is for a sign.
        room = 1 + len(str(10**digits * (4 * digits + 1) ** nesting))
        return self.example(program, str(programs.run(program)), digits, room)
