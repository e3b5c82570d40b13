"""The arc-standard moves with Nivre's SWAP, and the oracle that finds a tree's moves."""

from collections import Counter
from collections.abc import Iterator, Sequence

KINDS = SHIFT, SWAP, LEFT, RIGHT, ROOT = range(5)
"""LEFT makes the top word the head of the one below it, and RIGHT the reverse. ROOT comes last."""
Move = tuple[int, str]
"""A kind, and the relation of its arc."""


class ArcStandard:
    """Words count from 1. The next one of the buffer is its last."""

    def __init__(self, words: int) -> None:
        self.stack, self.buffer = list[int](), list(range(words, 0, -1))
        self.heads, self.relations = [0] * words, [""] * words

    @property
    def done(self) -> bool:
        return not self.stack and not self.buffer

    def allowed(self) -> tuple[bool, ...]:
        """Return the allowed moves. Two words are swapped only once, so that parsing ends."""
        has_two = len(self.stack) > 1
        may_swap = has_two and self.stack[-2] < self.stack[-1]
        return bool(self.buffer), may_swap, has_two, has_two, not has_two and not self.buffer

    def move(self, kind: int, relation: str) -> None:
        if kind == SHIFT:
            self.stack.append(self.buffer.pop())
        elif kind == SWAP:
            self.buffer.append(self.stack.pop(-2))
        else:
            dependent = self.stack.pop(-2 if kind == LEFT else -1)
            self.heads[dependent - 1] = 0 if kind == ROOT else self.stack[-1]
            self.relations[dependent - 1] = relation


def moves_of(heads: Sequence[int], relations: Sequence[str]) -> Iterator[Move]:
    """Yield the gold moves: an arc once its dependent is complete, or else a swap."""
    parser, missing, rank = ArcStandard(len(heads)), Counter(heads), _projective_ranks(heads)
    while not parser.done:
        move: Move = (SHIFT, "") if parser.buffer else (ROOT, relations[parser.stack[-1] - 1])
        if len(parser.stack) > 1:
            below, top = parser.stack[-2:]
            if heads[below - 1] == top and not missing[below]:
                move, missing[top] = (LEFT, relations[below - 1]), missing[top] - 1
            elif heads[top - 1] == below and not missing[top]:
                move, missing[below] = (RIGHT, relations[top - 1]), missing[below] - 1
            elif rank[top] < rank[below]:
                move = SWAP, ""
        parser.move(*move)
        yield move


def _projective_ranks(heads: Sequence[int]) -> dict[int, int]:
    """Return each word's place in the tree's in-order walk, in which no arcs would cross."""
    families = [[word] for word in range(len(heads) + 1)]
    for word, head in enumerate(heads, start=1):
        families[head].append(word)
    ranks, pending = dict[int, int](), [(0, False)]
    while pending:
        word, is_expanded = pending.pop()
        if is_expanded:
            ranks[word] = len(ranks)
        else:
            pending += [(member, member == word) for member in sorted(families[word], reverse=True)]
    return ranks
