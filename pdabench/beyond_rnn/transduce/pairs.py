"""Pairs of sequences: their type, SCAN's, and noisy frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from pdabench.beyond_rnn.items import splitting
from pdabench.config.schema import Config
from pdabench.formal.builtin import scan

FRAME_SIZE = 16
_LONGEST_SOUND, _CHANCE_OF_A_PAUSE = 4, 0.3

if TYPE_CHECKING:
    _TokensOrArray = Any
else:
    _TokensOrArray = tuple[str, ...] | np.ndarray


@dataclass(frozen=True)
class Pair:
    source: _TokensOrArray
    """Tokens or their codes, or an array of frames."""
    target: _TokensOrArray
    written: bytes = b""
    """The key of the tokens, once `source` has their codes. Unknown tokens all have one code."""
    place: str = field(default="", compare=False)
    """Its file and line, if it was read from one."""

    @property
    def key(self) -> bytes:
        is_array = isinstance(self.source, np.ndarray)
        return self.source.tobytes() if is_array else "\t".join(self.source).encode()

    @property
    def length(self) -> int:
        """Of the tokens that come in, or of the symbols that frames stand for."""
        return len(self.target if getattr(self.source, "ndim", 1) == 2 else self.source)

    @property
    def size(self) -> int:
        return len(self.source) + len(self.target)

    @property
    def scored(self) -> int:
        return len(self.target) + 1

    @property
    def fits_ctc(self) -> bool:
        """CTC writes at most one symbol a step, and needs a blank between equal ones."""
        repeats = np.count_nonzero(self.target[1:] == self.target[:-1])
        return bool(len(self.target) + repeats <= len(self.source))


def scan_pairs() -> list[Pair]:
    return [Pair(tuple(command), tuple(_actions(command))) for command in scan.commands()]


def _actions(words: Sequence[str]) -> list[str]:
    for conjunction in scan.CONJUNCTIONS:
        if conjunction in words:
            at = words.index(conjunction)
            first, second = _actions(words[:at]), _actions(words[at + 1 :])
            return first + second if conjunction == "and" else second + first
    if words[-1] in scan.REPEATS:
        return _actions(words[:-1]) * (2 + scan.REPEATS.index(words[-1]))
    act = [f"I_{words[0].upper()}"] * (words[0] != "turn")
    turn = [f"I_TURN_{words[-1].upper()}"] * (len(words) > 1)
    return (turn + act) * 4 if "around" in words else turn * (1 + ("opposite" in words)) + act


def noisy_frames(config: Config, split: str) -> list[Pair]:
    """Draw symbols from a Markov chain. Each sounds for 1 to 4 frames, and a pause may follow."""
    symbols, data = config.transduce.symbols, config.data
    world, rng = np.random.default_rng([config.data_seed, 99]), splitting.rng_of(config, split)
    sounds = np.vstack([world.normal(size=(symbols, FRAME_SIZE)), np.zeros(FRAME_SIZE)])
    # No symbol follows itself, since two short ones would sound like one long one.
    chances = world.dirichlet(np.full(symbols - 1, 0.5), symbols).cumsum(1)[:, :-1]

    def pair() -> Pair:
        said = [int(rng.integers(symbols))]
        for luck in rng.random(rng.integers((data.min_length or 1) - 1, data.max_length or 1)):
            said.append((said[-1] + 1 + int(chances[said[-1]].searchsorted(luck))) % symbols)
        spans = rng.integers(_LONGEST_SOUND, size=len(said)) + 1
        pauses = rng.random(len(said)) < _CHANCE_OF_A_PAUSE
        heard = np.column_stack([said, [symbols] * len(said)]).ravel()
        frames = sounds[heard.repeat(np.column_stack([spans, pauses]).ravel())]
        frames += config.transduce.noise * rng.normal(size=frames.shape)
        return Pair(frames.astype(np.float32), tuple(map(str, said)))

    # No two draws of the noise are equal, so the splits need no hash to keep them apart.
    return [pair() for _ in range(getattr(data, f"{split}_size"))]
