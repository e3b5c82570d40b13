"""Vinyals et al.'s trees as sequences: (S (NP XX XX )NP (VP XX )VP )S, with XX for each word."""

from collections.abc import Iterable

from pdabench.beyond_rnn.parse.trees import FIRST_NT, REDUCE, SHIFT

WORD = 1
"""0 ends a sequence. Label i is opened by 2 + 2i, and closed by 3 + 2i."""


def classes_for(labels: int) -> int:
    return 2 + 2 * labels


def linearised(actions: Iterable[int]) -> list[int]:
    symbols, opened = [], list[int]()
    for action in actions:
        if action == SHIFT:
            symbols.append(WORD)
        elif action == REDUCE:
            symbols.append(opened.pop() + 1)
        else:
            opened.append(2 + 2 * (action - FIRST_NT))
            symbols.append(opened[-1])
    return symbols


def repaired(symbols: Iterable[int], words: int, root: int) -> list[int]:
    """Return the actions of a tree over `words`. A sequence that is a tree already is left as it
    is.

    An opening bracket at the start is the root, or else the label `root`, and it is closed last.
    Any closing bracket closes the innermost constituent. Spare words and empty constituents are
    dropped, and missing words join the root.
    """
    symbols = list(symbols)
    has_root = bool(symbols) and symbols[0] % 2 == 0
    actions, depth, left = [FIRST_NT + (symbols[0] // 2 - 1 if has_root else root)], 0, words

    def close() -> None:
        if actions[-1] >= FIRST_NT:
            actions.pop()
        else:
            actions.append(REDUCE)

    for symbol in symbols[has_root:]:
        if symbol == WORD:
            actions += [SHIFT] * (left > 0)
            left = max(0, left - 1)
        elif symbol % 2 == 0:
            actions.append(FIRST_NT + symbol // 2 - 1)
            depth += 1
        elif depth:
            close()
            depth -= 1
    for _ in range(depth):
        close()
    return [*actions, *[SHIFT] * left, REDUCE]
