"""Trees, the actions that build them from the top down, and their labelled brackets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

SHIFT, REDUCE, FIRST_NT = range(3)
"""SHIFT is GEN in the generative model. Label i is opened by FIRST_NT + i."""


class Tree(NamedTuple):
    label: str
    children: tuple["Tree | str", ...]

    def __str__(self) -> str:
        shown = (_escaped(c) if isinstance(c, str) else str(c) for c in self.children)
        return f"({self.label} {' '.join(shown)})"

    def words(self) -> Iterator[str]:
        for child in self.children:
            yield from (child,) if isinstance(child, str) else child.words()

    def nodes(self) -> Iterator["Tree"]:
        yield self
        for child in self.children:
            yield from () if isinstance(child, str) else child.nodes()

    def height(self) -> int:
        return 1 + max((c.height() for c in self.children if isinstance(c, Tree)), default=0)


def _escaped(word: str) -> str:
    return word.replace("(", "-LRB-").replace(")", "-RRB-").replace(" ", "_")


def actions_of(tree: Tree, labels: Sequence[str]) -> list[int]:
    actions = [FIRST_NT + labels.index(tree.label)]
    for child in tree.children:
        actions += [SHIFT] if isinstance(child, str) else actions_of(child, labels)
    return [*actions, REDUCE]


def tree_of(actions: Iterable[int], words: Iterable[str], labels: Sequence[str]) -> Tree:
    opened, buffer = [("", list[Tree | str]())], iter(words)
    for action in actions:
        if action == SHIFT:
            opened[-1][1].append(next(buffer))
        elif action == REDUCE:
            label, children = opened.pop()
            opened[-1][1].append(Tree(label, tuple(children)))
        else:
            opened.append((labels[action - FIRST_NT], []))
    (tree,) = opened[0][1]
    assert isinstance(tree, Tree)
    return tree


def brackets_of(actions: Iterable[int]) -> Counter[tuple[int, int, int]]:
    """Return each constituent's label, first word and end."""
    brackets, opened, words = Counter[tuple[int, int, int]](), [], 0
    for action in actions:
        words += action == SHIFT
        if action >= FIRST_NT:
            opened.append((action, words))
        elif action == REDUCE:
            brackets[*opened.pop(), words] += 1
    return brackets


def is_tagged(tree: Tree) -> bool:
    """Return whether every word is an only child, as it is under a part-of-speech tag."""
    return all(
        len(node.children) == 1 or all(isinstance(child, Tree) for child in node.children)
        for node in tree.nodes()
    )


def without_tags(tree: Tree) -> Tree:
    def bare(child: Tree | str) -> Tree | str:
        if isinstance(child, str):
            return child
        is_tag = len(child.children) == 1 and isinstance(child.children[0], str)
        return child.children[0] if is_tag else without_tags(child)

    return Tree(tree.label, tuple(map(bare, tree.children)))
