"""The word problems of finite groups: every word is accepted, and the state is its product."""

import math
import re
from collections.abc import Sequence
from itertools import combinations, permutations

from pdabench.errors import InputError
from pdabench.formal.builtin.paper import canonical
from pdabench.formal.language import PDALanguage
from pdabench.formal.pda import Automaton, Transition, unique
from pdabench.util.wording import first_few

MAX_ELEMENTS = 200


def group_name(text: str) -> str:
    """Return a group's usual name: `z_2` and `C2` give `Z2`."""
    subscripts = str.maketrans("₀₁₂₃₄₅₆₇₈₉C", "0123456789Z", "_")
    if not (match := re.fullmatch(r"([ZSA])(\d{1,6})", text.strip().upper().translate(subscripts))):
        raise InputError(
            f"data.group: {text[:40]!r} is not valid. Name a cyclic, symmetric or alternating "
            "group, such as Z2, S3 or A5."
        )
    family, degree = match[1], int(match[2])
    order = degree if family == "Z" else math.factorial(min(degree, 10)) // (1 + (family == "A"))
    if not 2 <= order <= MAX_ELEMENTS:
        raise InputError(
            f"data.group: a group must have 2 to {MAX_ELEMENTS} elements, unlike {text}"
        )
    return f"{family}{degree}"


def checked_generators(name: str, generators: int | list[str] | None) -> int | list[str] | None:
    """Return `data.generators` with each element under its usual name, or None for all."""
    elements = _elements(name)
    if isinstance(generators, int) and not 1 <= generators <= len(elements):
        raise InputError(f"data.generators: {name} can have 1 to {len(elements)}, not {generators}")
    if not isinstance(generators, list):
        return None if generators == len(elements) else generators
    # As a number, a permutation has lost its leading 0.
    named = [element.strip().zfill(len(elements[0])) for element in generators]
    if unknown := [element for element in named if element not in elements]:
        raise InputError(
            f"data.generators: {unknown[0][:40]!r} is no element of {name}, which has "
            f"{first_few(elements)}"
        )
    if not named or len(set(named)) < len(named):
        raise InputError("data.generators: list at least one element, and none twice")
    return named


def word_problem(group: str, generators: int | Sequence[str] | None = None) -> PDALanguage:
    """Return a group's word problem, over all its elements or over some `generators`.

    A permutation is written as the images of 0, 1, …, and a word composes them from left to right.
    The states are the elements that the symbols generate.
    """
    elements = _elements(group)
    if isinstance(generators, int):
        generators = unique([*_usual_generators(group), *elements[1:], elements[0]])[:generators]
    alphabet, reached = tuple(generators or elements), [elements[0]]
    for element in reached:
        reached += sorted({_product(group, element, symbol) for symbol in alphabet} - {*reached})
    automaton = Automaton(
        transitions=tuple(
            Transition(state, symbol, (), _product(group, state, symbol), ())
            for state in elements
            if state in reached
            for symbol in alphabet
        ),
        initial=elements[0],
        final=frozenset(reached),
        depth=0,
        alphabet=alphabet,
        stack_symbols=(),
    )
    return canonical(group, automaton)


def _elements(name: str) -> list[str]:
    """Return the elements, with the identity first."""
    family, degree = name[0], int(name[1:])
    if family == "Z":
        return list(map(str, range(degree)))
    orderings = permutations("0123456789"[:degree])
    return ["".join(images) for images in orderings if family == "S" or _is_even(images)]


def _product(name: str, first: str, second: str) -> str:
    """Return the element that applying `first` and then `second` gives."""
    if name[0] == "Z":
        return str((int(first) + int(second)) % int(name[1:]))
    return "".join(second[int(point)] for point in first)


def _usual_generators(name: str) -> list[str]:
    """Return the shortest and the longest cycle that the group has, which generate it."""
    if name[0] == "Z":
        return ["1"]
    points, shortest = _elements(name)[0], 2 if name[0] == "S" else 3
    fixed = int(name[0] == "A" and len(points) % 2 == 0)
    return [
        points[1:shortest] + points[0] + points[shortest:],
        points[:fixed] + points[fixed + 1 :] + points[fixed],
    ]


def _is_even(images: Sequence[str]) -> bool:
    return sum(first > second for first, second in combinations(images, 2)) % 2 == 0
