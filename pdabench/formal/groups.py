"""The word problems of finite groups: every word is accepted, and the state is its product."""

import math
import re
from collections.abc import Sequence
from itertools import combinations, permutations

from pdabench.errors import InputError
from pdabench.formal.language import PDALanguage
from pdabench.formal.pda import Automaton, Transition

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


def group(name: str) -> PDALanguage:
    """Return a group's word problem.

    A permutation lists the images of 0, 1, …, and acts in turn.
    """
    family, degree = name[0], int(name[1:])
    if family == "Z":
        elements = range(degree)
        products = {(str(a), str(b)): str((a + b) % degree) for a in elements for b in elements}
    else:
        images = [p for p in permutations("0123456789"[:degree]) if family == "S" or _is_even(p)]
        names = list(map("".join, images))
        products = {(a, b): "".join(b[int(point)] for point in a) for a in names for b in names}
    alphabet = tuple(dict.fromkeys(first for first, _ in products))
    automaton = Automaton(
        transitions=tuple(Transition(a, b, (), ab, ()) for (a, b), ab in products.items()),
        initial=alphabet[0],
        final=frozenset(alphabet),
        depth=0,
        alphabet=alphabet,
        stack_symbols=(),
    )
    return PDALanguage(name=name, automaton=automaton, slot_size=len(alphabet) + 2)


def _is_even(images: Sequence[str]) -> bool:
    return sum(first > second for first, second in combinations(images, 2)) % 2 == 0
