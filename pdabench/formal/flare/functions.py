"""FLaRe's eight languages that have no deterministic automaton. Each symbol is one character."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np

from pdabench.formal.flare.drawing import Drawn, bits, word
from pdabench.formal.language import Language
from pdabench.formal.strings import Strings
from pdabench.formal.trace import Trace

END = "$"

Followers = Callable[[str], Iterator[str]]
"""For each prefix of a string in turn, the characters that may follow it. It is asked no further
once the string has a character that may not."""


@dataclass(frozen=True, kw_only=True)
class FunctionLanguage(Language):
    characters: str
    followers: Followers

    @property
    def alphabet(self) -> tuple[str, ...]:
        return tuple(self.characters)

    def run(self, strings: Strings) -> Trace:
        rows, masks = {"": 0}, list[int]()
        for text in map("".join, strings.spell(self.alphabet)):
            first = len(masks)
            for character, allowed in zip(text + END, self.followers(text), strict=False):
                masks.append(rows.setdefault(allowed, len(rows)))
                if character not in allowed:
                    break
            masks += [0] * (first + len(text) + 1 - len(masks))
        table = np.array([[c in allowed for c in self.characters + END] for allowed in rows])
        return Trace.without_labels(strings, np.array(masks, np.uint8), table)


def _language(
    characters: str,
    followers: Followers,
    has_length: Callable[[int], bool],
    draw: Callable[[int, np.random.Generator], str],
    name: str,
) -> FunctionLanguage:
    return FunctionLanguage(
        name=f"flare/{name}",
        distribution=Drawn(characters, has_length, draw),
        no_labels_because="no deterministic pushdown automaton accepts it",
        characters=characters,
        followers=followers,
    )


# A word, #, and a rearrangement of the word


def _rearranged(symbols: str, rearrange: Callable[[str], str], name: str) -> FunctionLanguage:
    def followers(text: str) -> Iterator[str]:
        question = text.partition("#")[0]
        yield from repeat(symbols + "#", len(question) + 1)
        yield from rearrange(question) + END

    def draw(length: int, rng: np.random.Generator) -> str:
        question = word(symbols, length // 2, rng)
        return f"{question}#{rearrange(question)}"

    return _language(symbols + "#", followers, lambda length: length % 2 == 1, draw, name)


# Two halves with no marker


def _reversal_followers(text: str) -> Iterator[str]:
    for end in range(len(text) + 1):
        yield "01" + END * (end % 2 == 0 and text[:end] == text[:end][::-1])


def _draw_reversal(length: int, rng: np.random.Generator) -> str:
    half = bits(length // 2, rng)
    return half + half[::-1]


def _duplicate_followers(text: str) -> Iterator[str]:
    """Yield what may follow each prefix of a word written twice, with _ for exactly one 1."""
    gap, filled = len(text.partition("_")[0]), text.replace("_", "1")
    yield from repeat("01_", gap + 1)
    for end in range(gap + 1, len(text) + 1):
        yield "01" + END * (filled[: end // 2] == filled[end // 2 : end])


def _draw_duplicate(length: int, rng: np.random.Generator) -> str:
    half, forced = bits(length // 2, rng), rng.integers(length // 2)
    text = 2 * f"{half[:forced]}1{half[forced + 1 :]}"
    gap = rng.choice([at for at, bit in enumerate(text) if bit == "1"])
    return f"{text[:gap]}_{text[gap + 1 :]}"


# Binary numbers, with the lowest bit first and any number of zeros after the highest


def _binary(number: int, width: int) -> str:
    return f"{number:0{width}b}"[::-1]


def _arithmetic_followers(signs: str, compute: Callable[..., int], text: str) -> Iterator[str]:
    """Yield what may follow each prefix of an equation. Each of `signs` ends an operand."""
    operands = []
    for sign in signs:
        digits, _, text = text.partition(sign)
        yield "01"
        yield from repeat("01" + sign, len(digits))
        operands.append(int(digits[::-1], 2))
    yield from _binary(compute(*operands), 1)
    yield from repeat("0" + END)


def _widths(total: int, shares: Sequence[int], rng: np.random.Generator) -> list[int]:
    """Split `total` into widths of at least 1, by a draw from a Dirichlet distribution."""
    spare = total - len(shares)
    ends = np.floor(rng.dirichlet(shares).cumsum()[:-1] * spare).astype(int)
    return (np.diff([0, *ends, spare]) + 1).tolist()


def _up_to(most: int, rng: np.random.Generator) -> int:
    """Draw a whole number uniformly. NumPy's own integers end at 64 bits."""
    draws = (int(bits(max(1, most.bit_length()), rng), 2) for _ in repeat(None))
    return next(number for number in draws if number <= most)


def _draw_operation(sign: str, length: int, rng: np.random.Generator) -> str:
    *widths, result_width = _widths(length - 2, (1, 1, 1) if sign == "+" else (1, 1, 2), rng)
    (narrow, wide), most = sorted(widths), 2**result_width - 1
    x = _up_to(min(2**narrow - 1, most) if sign == "+" else 2**narrow - 1, rng)
    room = most - x if sign == "+" else most // x if x else 2**wide
    y = _up_to(min(2**wide - 1, room), rng)
    operands = [_binary(x, narrow), _binary(y, wide)][:: rng.choice([1, -1])]
    return f"{sign.join(operands)}={_binary(x + y if sign == '+' else x * y, result_width)}"


def _draw_root(length: int, rng: np.random.Generator) -> str:
    width, root_width = _widths(length - 1, (2, 1), rng)
    number = _up_to(2 ** min(width, 2 * root_width) - 1, rng)
    return f"{_binary(number, width)}={_binary(math.isqrt(number), root_width)}"


def _operation(sign: str, compute: Callable[[int, int], int], name: str) -> FunctionLanguage:
    followers = partial(_arithmetic_followers, f"{sign}=", compute)
    return _language(
        f"01{sign}=", followers, lambda n: n >= 5, partial(_draw_operation, sign), name
    )


FUNCTIONS: dict[str, Callable[[str], FunctionLanguage]] = {
    "unmarked-reversal": partial(
        _language, "01", _reversal_followers, lambda n: n % 2 == 0, _draw_reversal
    ),
    "marked-copy": partial(_rearranged, "01", lambda question: question),
    "missing-duplicate-string": partial(
        _language, "01_", _duplicate_followers, lambda n: n > 0 and n % 2 == 0, _draw_duplicate
    ),
    "odds-first": partial(_rearranged, "01", lambda question: question[::2] + question[1::2]),
    "binary-addition": partial(_operation, "+", operator.add),
    "binary-multiplication": partial(_operation, "×", operator.mul),
    "compute-sqrt": partial(
        _language,
        "01=",
        partial(_arithmetic_followers, "=", math.isqrt),
        lambda n: n >= 3,
        _draw_root,
    ),
    "bucket-sort": partial(_rearranged, "12345", lambda question: "".join(sorted(question))),
}
