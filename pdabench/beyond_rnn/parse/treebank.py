"""Reads bracketed trees as treebanks have them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pdabench.beyond_rnn.parse.trees import Tree
from pdabench.config.sections import MAX_LENGTH
from pdabench.errors import InputError

MAX_DEPTH = 200
_TRACE, _WRAPPERS = "-NONE-", ("", "ROOT", "TOP")
# The Penn Treebank's headers, comments, and the Chinese Treebank's markup.
_BETWEEN_TREES = ("*x*", "#", "%%", ";;", "<")
# The empty elements of the Penn treebanks, as files without part-of-speech tags have them.
_EMPTY_ELEMENT = re.compile(
    r"\*(T|U|\?|ICH|EXP|RNR|PPA|NOT|PRO|OP|pro|con|exp|arb)\*([-=]\d+)*|\*([A-Za-z]+\*)?([-=]\d+)+"
)
_TOKEN = re.compile(r"[()]|[^\s()]+")
_TOKEN_WITH_ESCAPES = re.compile(r"[()]|(?:\\[()]|[^\s()])+")
_ESCAPE = re.compile(r"\\(?=[()])")
_PHRASE = re.compile(r"S|SBAR|SBARQ|SQ|SINV|(WH|W)?(NP|PP|ADVP|ADJP)|VP|IP|CP|QP")


@dataclass
class _Open:
    line: int
    label: str | None = None
    children: list[Tree | str] = field(default_factory=list)
    is_empty: bool = True


def read_trees(text: str, name: str) -> list[tuple[str, Tree]]:
    """Return each tree with its place, and without an outer bracket, function tags, indices and
    traces.
    """
    try:
        return list(_trees(text, name, _TOKEN))
    except InputError:
        # A backslash may be a word of its own, so it escapes only where the trees need that.
        if not _ESCAPE.search(text):
            raise
        return list(_trees(text, name, _TOKEN_WITH_ESCAPES))


def _trees(text: str, name: str, tokens: re.Pattern[str]) -> Iterator[tuple[str, Tree]]:
    opened: list[_Open] = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not opened and line.lstrip().startswith(_BETWEEN_TREES):
            continue
        for token in tokens.findall(line):
            if token == "(":
                _open(opened, name, number)
            elif not opened:
                raise InputError(f"{name}:{number}: {token[:40]!r} is outside any tree")
            elif token != ")":
                _add_word(opened[-1], _ESCAPE.sub("", token))
            else:
                node = opened.pop()
                tree = _closed(node, name)
                if opened:
                    opened[-1].children += [tree] if tree else []
                elif tree:
                    yield f"{name}:{node.line}", _unwrapped(tree, f"{name}:{node.line}")
    if opened:
        raise InputError(f"{name}:{opened[0].line}: this tree lacks {len(opened)} closing brackets")


def _open(opened: list[_Open], name: str, number: int) -> None:
    if len(opened) > 1 and opened[-1].label is None:
        raise InputError(
            f"{name}:{number}: a bracket has no label. If a new tree starts here, the one from "
            f"line {opened[0].line} lacks a closing bracket."
        )
    if len(opened) == MAX_DEPTH:
        raise InputError(
            f"{name}:{opened[0].line}: this tree is deeper than {MAX_DEPTH}, or is never closed"
        )
    if opened:
        opened[-1].label, opened[-1].is_empty = opened[-1].label or "", False
    opened.append(_Open(number))


def _add_word(node: _Open, token: str) -> None:
    if node.label is None:
        node.label = token
    else:
        node.children.append(token)
        node.is_empty = False


def _closed(node: _Open, name: str) -> Tree | None:
    """Return a finished constituent, or None for a trace and for one that held only traces."""
    if node.is_empty or node.label is None:
        raise InputError(f"{name}:{node.line}: ({node.label or ''}) needs a label and a child")
    if node.label == _TRACE:
        return None
    # A label such as -LRB- starts with the sign that elsewhere starts a function tag.
    label = node.label if node.label[:1] in "-=|" else re.split("[-=|]", node.label)[0]
    children = node.children
    kept = [child for at, child in enumerate(children) if not _is_trace(label, children, at)]
    return Tree(label, tuple(kept)) if kept else None


def _is_trace(label: str, children: list[Tree | str], at: int) -> bool:
    """Return whether a word is a trace. `*` and `0` are so only where a treebank has them."""
    if not isinstance(word := children[at], str):
        return False
    if word == "0":
        return at == 0 and (label == "SBAR" or (label.startswith("WH") and len(children) == 1))
    if re.fullmatch(r"\*([A-Za-z]+\*)?", word) and len(children) == 1 and _PHRASE.fullmatch(label):
        return label != "S" or word != "*"
    return label.upper().startswith(_TRACE) or bool(_EMPTY_ELEMENT.fullmatch(word))


def _unwrapped(tree: Tree, place: str) -> Tree:
    while (
        tree.label in _WRAPPERS and len(tree.children) == 1 and isinstance(tree.children[0], Tree)
    ):
        tree = tree.children[0]
    if sum(1 for _ in tree.words()) > MAX_LENGTH:
        raise InputError(f"{place}: longer than the limit of {MAX_LENGTH:,} words")
    return tree if tree.label else Tree("ROOT", tree.children)
