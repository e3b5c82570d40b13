"""The 15 tasks of Delétang et al. (ICLR 2023), with the distributions of their generators.

An example is a question of `length` symbols, and then blanks on which the answer is given. Parity
and the two kinds of arithmetic also have the form of Grazzi et al. (ICLR 2025).
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pdabench.formal.answers import BulkTask
from pdabench.formal.builtin.arithmetic import MODULUS, OPERATIONS
from pdabench.formal.builtin.flare import END, bits, little_endian, word
from pdabench.formal.strings import NO_SYMBOL, Array, padded_rows

BLANK = "_"
_BITS = ("0", "1")
_DIGITS = "".join(map(str, range(MODULUS)))
_FORMS = ("deletang", "grazzi")

Example = tuple[list[str], list[str | None]]
"""The input symbols, and for each its target or None."""


def _on_blanks(question: Sequence[str], answer: Sequence[str], blanks: int = 0) -> Example:
    """Put the answer on blanks after the question. Pad with unscored ones to `blanks` in all."""
    blanks = max(blanks, len(answer))
    targets: list[str | None] = [None] * (len(question) + blanks)
    targets[len(question) : len(question) + len(answer)] = answer
    return list(question) + [BLANK] * blanks, targets


def _words(symbols: int, lengths: Array, rng: np.random.Generator) -> Array:
    """Draw a uniform word of each length, as codes of shape (words, longest) with padding."""
    return padded_rows(rng.integers(symbols, size=lengths.sum()), lengths)


def _on_last_symbol(
    questions: Array, answers: Array, appended: int | None = None
) -> tuple[Array, Array]:
    """Put each answer on its question's last symbol, after adding the symbol `appended` if any.

    All are codes. `questions` is (examples, longest) with padding, and `answers` is (examples,).
    """
    rows, last = np.arange(len(questions)), np.count_nonzero(questions != NO_SYMBOL, axis=1) - 1
    if appended is not None:
        questions = np.column_stack([questions, np.full(len(rows), NO_SYMBOL, np.int16)])
        last += 1
        questions[rows, last] = appended
    targets = np.full_like(questions, NO_SYMBOL)
    targets[rows, last] = answers
    return questions, targets


def check_length(length: int, min_length: int = 1) -> None:
    """Raise a ValueError if `length` is below the shortest that a task can make."""
    if length < min_length:
        raise ValueError(f"This task needs a length of at least {min_length}, but got {length}.")


def _is_grazzi(form: str) -> bool:
    if form not in _FORMS:
        raise ValueError(f"form must be {' or '.join(map(repr, _FORMS))}, but got {form!r}.")
    return form == "grazzi"


# Regular tasks


class EvenPairs(BulkTask):
    """Answer 0 if a string of bits has an even number of 01 and 10, and 1 otherwise."""

    symbols = _symbols = (*_BITS, BLANK)
    answers = _answers = _BITS

    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        check_length(lengths.min())
        questions = _words(2, lengths, rng)
        last_bits = questions[np.arange(len(lengths)), lengths - 1]
        return _on_last_symbol(questions, questions[:, 0] != last_bits, self._symbols.index(BLANK))


class ParityCheck(BulkTask):
    """Answer with the number of 1s, modulo 2.

    With `form="grazzi"`, `length` counts the answer too. There are then `length - 1` bits, and the
    answer is given on the last of them.
    """

    answers = _answers = _BITS

    def __init__(self, form: str = "deletang") -> None:
        self.is_grazzi = _is_grazzi(form)
        self.symbols = self._symbols = _BITS if self.is_grazzi else (*_BITS, BLANK)
        self.min_length = 2 if self.is_grazzi else 1

    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        check_length(lengths.min(), self.min_length)
        questions = _words(2, lengths - 1 if self.is_grazzi else lengths, rng)
        blank = None if self.is_grazzi else self._symbols.index(BLANK)
        return _on_last_symbol(questions, (questions == 1).sum(axis=1) % 2, blank)


class CycleNavigation(BulkTask):
    """Answer with the place on a cycle of five where the moves end. `=` stays, and `>` adds 1."""

    symbols = _symbols = (*"<=>", BLANK)
    answers = _answers = tuple("01234")

    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        check_length(lengths.min())
        moves = _words(3, lengths, rng)
        left, right = ((moves == self._symbols.index(move)).sum(axis=1) for move in "<>")
        return _on_last_symbol(moves, (right - left) % 5, self._symbols.index(BLANK))


class ModularArithmetic(BulkTask):
    """Answer with the value modulo 5 of an expression such as `1 + 2 * 3`, where * comes first.

    An even `length` is rounded down. With `form="grazzi"`, the expression is followed by `=`, on
    which the answer is given, and `length` counts both the `=` and the answer.
    """

    answers = _answers = tuple(_DIGITS)

    def __init__(self, form: str = "deletang") -> None:
        self.is_grazzi = _is_grazzi(form)
        self.symbols = self._symbols = (*_DIGITS, *OPERATIONS, "=" if self.is_grazzi else BLANK)
        self.min_length = 3 if self.is_grazzi else 1

    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        check_length(lengths.min(), self.min_length)
        operands = (lengths - 1) // 2 if self.is_grazzi else (lengths + 1) // 2
        # Each digit is drawn together with the operator before it, which the first must not have.
        pairs = _words(len(OPERATIONS) * MODULUS, operands, rng)
        signs, digits = MODULUS + pairs // MODULUS, pairs % MODULUS
        is_padding = pairs == NO_SYMBOL
        signs[is_padding] = digits[is_padding] = NO_SYMBOL
        expressions = np.stack([signs, digits], axis=2).reshape(len(pairs), -1)[:, 1:]
        return _on_last_symbol(expressions, self._values(signs, digits), len(self._symbols) - 1)

    def _values(self, signs: Array, digits: Array) -> Array:
        """Evaluate expressions from their codes, both (examples, operands). Sign 0 is ignored."""
        is_minus, is_times = (signs == self._symbols.index(sign) for sign in "-*")
        # Padding adds a term of 0.
        factors = np.where(is_minus, -digits, digits.clip(min=0))
        total, term = np.zeros(len(digits), np.int64), digits[:, 0]
        for factor, multiplies in zip(factors.T[1:], is_times.T[1:], strict=True):
            total += np.where(multiplies, 0, term)
            term = np.where(multiplies, term * factor % MODULUS, factor)
        return (total + term) % MODULUS


# Deterministic context-free tasks


class StackManipulation:
    """Read a stack (bottom first) and operations, and answer with the final stack (top first).

    POP leaves an empty stack as it is. The answer ends with `$`, and has `length + 1` blanks.
    """

    symbols = (*_BITS, "POP", "PUSH0", "PUSH1", BLANK)
    answers = (*_BITS, END)

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        # One draw from 0 to 5 serves for a bit (modulo 2) or for an operation (modulo 3).
        draws = rng.integers(6, size=length).tolist()
        height = 1 + int(rng.random() * (length - 1))
        stack = [_BITS[draw % 2] for draw in draws[:height]]
        operations = [self.symbols[2 + draw % 3] for draw in draws[height:]]
        question = stack + operations
        for operation in operations:
            if operation != "POP":
                stack.append(operation[-1])
            elif stack:
                stack.pop()
        return _on_blanks(question, [*reversed(stack), END], length + 1)


class ReverseString:
    """Answer with a string of bits in reverse."""

    symbols = (*_BITS, BLANK)
    answers = _BITS

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        question = bits(length, rng)
        return _on_blanks(question, question[::-1])


# For each length and digit, the text and its value.
_SHORT_EXPRESSIONS = {
    len(form): [(form.replace("d", d), sign * int(d) % MODULUS) for d in _DIGITS]
    for form, sign in (("d", 1), ("-d", -1), ("(d)", 1), ("(-d)", -1))
}


def _expression(length: int, signs: str, uniforms: Iterator[float]) -> tuple[str, int]:
    """Return an expression with brackets and its value, from at most `length` draws in [0, 1).

    Lengths 1 to 4 are d, -d, (d) and (-d). A longer one is (L op R), with L's length uniform. The
    depth of the recursion therefore grows only with the logarithm of the length.
    """
    if length <= 4:
        return _SHORT_EXPRESSIONS[length][int(next(uniforms) * MODULUS)]
    left_length = 1 + int(next(uniforms) * (length - 4))
    sign = signs[int(next(uniforms) * len(signs))]
    left, left_value = _expression(left_length, signs, uniforms)
    right, right_value = _expression(length - 3 - left_length, signs, uniforms)
    return f"({left}{sign}{right})", OPERATIONS[sign](left_value, right_value) % MODULUS


class ModularArithmeticBrackets(BulkTask):
    """Answer with the value modulo 5 of an expression such as `( ( 1 + - 2 ) * 3 )`.

    With `multiply=False`, the only operators are + and -. With `form="grazzi"`, the expression is
    followed by `=`, on which the answer is given. `length` then also counts the `=`, the answer and
    a padding token that the model never reads, and a length below 5 is raised to 5.
    """

    answers = _answers = tuple(_DIGITS)

    def __init__(self, form: str = "deletang", multiply: bool = True) -> None:
        if not isinstance(multiply, bool):
            raise ValueError(f"multiply must be true or false, but got {multiply!r}.")
        self.is_grazzi = _is_grazzi(form)
        self.signs = "+-*" if multiply else "+-"
        self.symbols = self._symbols = (
            *_DIGITS,
            *self.signs,
            "(",
            ")",
            "=" if self.is_grazzi else BLANK,
        )

    def sample_many(self, rng: np.random.Generator, lengths: Array) -> tuple[Array, Array]:
        check_length(lengths.min())
        if self.is_grazzi:
            lengths = lengths.clip(min=5) - 3
        expressions = [
            _expression(length, self.signs, iter(rng.random(length).tolist()))
            for length in lengths.tolist()
        ]
        texts, values = zip(*expressions, strict=True)
        to_codes = {ord(symbol): code for code, symbol in enumerate(self._symbols)}
        codes = np.frombuffer("".join(texts).translate(to_codes).encode(), np.uint8)
        return _on_last_symbol(
            padded_rows(codes, lengths), np.array(values), len(self._symbols) - 1
        )


class SolveEquation:
    """Answer with the x that solves an equation modulo 5, such as `( x + - 2 ) = 4`.

    No equation is shorter than 3. Below that the question is all 0s and the answer is 0.
    """

    symbols = (*_DIGITS, *"+-()x=", BLANK)
    answers = tuple(_DIGITS)

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        if length < 3:
            return _on_blanks("0" * length, "0")
        uniforms = iter(rng.random(length).tolist())
        expression, value = _expression(length - 2, "+-", uniforms)
        # The authors take the first digit from a uniform position on, so digits are not uniform.
        unknown = int(next(uniforms) * len(expression))
        while expression[unknown] not in _DIGITS:
            unknown = (unknown + 1) % len(expression)
        equation = f"{expression[:unknown]}x{expression[unknown + 1 :]}={value}"
        return _on_blanks(equation, expression[unknown])


# Context-sensitive tasks


class DuplicateString:
    """Answer with a string of bits twice."""

    symbols = (*_BITS, BLANK)
    answers = _BITS

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        question = bits(length, rng)
        return _on_blanks(question, question * 2)


class MissingDuplicate:
    """Read a string of bits twice, with `?` in place of one bit, and answer with that bit.

    A `#` fills up an odd length. At length 1 both the question and the answer are 1.
    """

    symbols = (*_BITS, "?", "#", BLANK)
    answers = _BITS

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        if length == 1:
            return _on_blanks("1", "1")
        text = bits(length // 2, rng) * 2
        gap = int(rng.random() * len(text))
        return _on_blanks(f"{text[:gap]}?{text[gap + 1 :]}".ljust(length, "#"), text[gap])


class OddsFirst:
    """Answer with the bits at odd indices, and then those at even ones.

    Indices start at 0, as in the authors' code. `flare/odds-first` counts from 1.
    """

    symbols = (*_BITS, BLANK)
    answers = _BITS

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        question = bits(length, rng)
        return _on_blanks(question, question[1::2] + question[::2])


def _positive_bits(width: int, rng: np.random.Generator) -> str:
    """Draw uniformly from the strings of `width` bits that are not all 0."""
    while "1" not in (text := bits(width, rng)):
        pass
    return text


def _binary_operation(sign: str, length: int, rng: np.random.Generator) -> tuple[str, str]:
    """Draw `x sign y` of this length, with both positive, and return it with its result."""
    width = 1 + int(rng.random() * (length - 2))
    x, y = _positive_bits(width, rng), _positive_bits(length - 1 - width, rng)
    return x + sign + y, little_endian(OPERATIONS[sign](int(x[::-1], 2), int(y[::-1], 2)), 1)


class BinaryAddition:
    """Answer with the sum of two positive numbers, in binary with the lowest bit first.

    The answer ends with `$`, and has `length + 1` blanks. Below length 3 the question is a single
    number that is not all 1s, and the answer is that number.
    """

    symbols = (*_BITS, "+", BLANK)
    answers = (*_BITS, END)

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        if length < 3:
            number = int(rng.integers(2**length - 1))
            question, total = little_endian(number, length), little_endian(number, 1)
        else:
            question, total = _binary_operation("+", length, rng)
        return _on_blanks(question, total + END, length + 1)


class BinaryMultiplication:
    """Answer with the product of two positive numbers, in binary with the lowest bit first.

    The answer ends with `$`, and has `length` blanks. Below length 3 the question is a single
    number that is not all 1s, and the answer is `length - 1` zeros.
    """

    symbols = (*_BITS, "*", BLANK)
    answers = (*_BITS, END)

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        if length < 3:
            number = int(rng.integers(2**length - 1))
            question, product = little_endian(number, length), "0" * (length - 1)
        else:
            question, product = _binary_operation("*", length, rng)
        return _on_blanks(question, product + END, length)


class ComputeSqrt:
    """Answer with a positive number's square root, rounded down.

    Both are in binary with the highest bit first. The root has half as many bits, rounded up.
    """

    symbols = (*_BITS, BLANK)
    answers = _BITS

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        question = _positive_bits(length, rng)
        return _on_blanks(question, f"{math.isqrt(int(question, 2)):0{(length + 1) // 2}b}")


class BucketSort:
    """Answer with a string of the digits 0 to 4, sorted."""

    symbols = (*"01234", BLANK)
    answers = tuple("01234")

    def sample(self, rng: np.random.Generator, length: int) -> Example:
        check_length(length)
        question = word("01234", length, rng)
        return _on_blanks(question, sorted(question))
