"""What the algorithmic problems have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdabench.beyond_rnn.algorithmic.config import AlgorithmicConfig
from pdabench.errors import InputError
from pdabench.formal.strings import Array

UNSCORED = -1


@dataclass(frozen=True)
class SequenceExample:
    inputs: Array
    """(time) tokens, or (time, channels) numbers."""
    targets: Array
    """(time) classes, or (time, bits); UNSCORED where nothing is asked."""
    length: int
    scored: int

    @property
    def key(self) -> bytes:
        return self.inputs.tobytes()

    @property
    def size(self) -> int:
        return len(self.inputs)


def question_and_answer(
    question: Array, answer: Array, length: int, steps: int = 0
) -> SequenceExample:
    """Return an example whose answer follows on blank inputs, for at least `steps` steps."""
    start, time = len(question), len(question) + max(steps, len(answer))
    inputs = np.zeros((time, *question.shape[1:]), question.dtype)
    targets = np.full((time, *answer.shape[1:]), UNSCORED, np.int16)
    inputs[:start], targets[start : start + len(answer)] = question, answer
    return SequenceExample(inputs, targets, length, answer.size)


class Problem:
    """A problem over bit vectors has no `alphabet`."""

    input_size: int
    output_size: int
    alphabet: Sequence[str] = ()
    predicts_its_input = False
    """Then a backbone that sees later steps can read the answer off."""

    def __init__(self, config: AlgorithmicConfig) -> None:
        self.config = config

    def draw(self, length: int, level: float, rng: np.random.Generator) -> SequenceExample:
        """Draw an example.

        A curriculum raises `level` to 1, if length is not the only difficulty.
        """
        raise NotImplementedError

    def read(self, line: str) -> SequenceExample:
        """Read an example from a user's text, or raise ValueError with what is expected."""
        raise InputError(
            "predict takes the problems copy, addition, memorize, programs and text, "
            f"not {self.config.problem}"
        )

    def spell(self, outputs: Array) -> str:
        return " ".join("".join(map(str, row)) for row in outputs.tolist())
