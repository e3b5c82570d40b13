"""A language model over the characters of a text file."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pdabench.beyond_rnn.algorithmic.config import AlgorithmicConfig
from pdabench.beyond_rnn.algorithmic.problem import Problem, SequenceExample
from pdabench.data.files import MAX_TEXT_BYTES, refuse_names_of_files
from pdabench.errors import InputError
from pdabench.formal.strings import Array
from pdabench.util.text import read_text

MAX_CHARACTERS = 30_000
_OPENING_CHARACTERS = 10_000
_START, _UNKNOWN = 0, 1


class Text(Problem):
    predicts_its_input = True

    def __init__(self, config: AlgorithmicConfig, characters: str) -> None:
        super().__init__(config)
        self.alphabet = ["", "\ufffd", *characters]
        self.input_size = self.output_size = len(self.alphabet)
        self._codes = np.full(0x110000, _UNKNOWN, np.int16)
        self._codes[list(map(ord, characters))] = np.arange(2, len(self.alphabet))

    def pieces(self, text: str, length: int) -> list[SequenceExample]:
        """Cut a text into pieces that start from no context, so every character is scored once."""
        codes = self._codes[np.frombuffer(text.encode("utf-32-le"), np.uint32)]
        inputs = np.roll(codes, 1)
        inputs[::length] = _START
        spans = (slice(first, first + length) for first in range(0, len(codes), length))
        return [Piece(inputs[s], codes[s], len(codes[s]), len(codes[s])) for s in spans]

    def read(self, line: str) -> SequenceExample:
        return self.pieces(line, len(line))[0]

    def spell(self, outputs: Array) -> str:
        return "".join(self.alphabet[code] for code in outputs.tolist())


class Piece(SequenceExample):
    @property
    def key(self) -> bytes:
        return self.targets.tobytes()


def text_of(files: Sequence[Path]) -> str:
    texts = [read_text(file, MAX_TEXT_BYTES) for file in files]
    for file, text in zip(files, texts, strict=True):
        lines = enumerate(text[:_OPENING_CHARACTERS].splitlines(), start=1)
        refuse_names_of_files((f"{file}:{n}", re.split("[\t,|]", line)[0]) for n, line in lines)
    return "".join(texts)


def characters_of(text: str) -> str:
    if len(characters := set(text)) > MAX_CHARACTERS or "\0" in characters:
        raise InputError(
            f"data.path: this is not text: it has NUL bytes or over {MAX_CHARACTERS:,} characters"
        )
    return "".join(sorted(characters))
