"""Finite automata in Graphviz's language, as AALpy, LearnLib and textbooks draw them."""

import html
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pygraphviz

from pdabench.errors import InputError
from pdabench.formal.files.machine import EPSILONS, MAX_TRANSITIONS, Machine, check_limit
from pdabench.formal.pda import Transition
from pdabench.util.grouping import grouped_by

_EPSILONS = (*EPSILONS[1:], "eps", "epsilon", "<eps>", "lambda")
_MARKER_SHAPES = ("none", "point", "plain", "plaintext")
_HEADER = re.compile(r"(?im)(?:^|(?<=\}))\s*(strict\s+)?digraph\b[^{\n]*\s*\{")
_LINE_BREAK = re.compile(r"\\[nlr]|\n|<br ?/?>")
_MARKUP = re.compile(r"\\(lambda|rightarrow|neg|[a-kmo-qs-zA-Z][a-zA-Z]+)|<(\w+)[^<>]*>.+</\2>")
# Commas and bars separate the symbols of one line, except commas as in `send(a,b)`.
_BETWEEN_SYMBOLS = re.compile(r"(?<=\S)\s*[,|]\s*(?![^(]*\w\))(?=\S)")
_CALL = re.compile(r"\w+\([^()]*\)")
_SET = re.compile(r"\{\s*([^\s,|{}]([^{}]*[^\s,|{}])?)\s*\}")
_LIST_IN_BRACKETS = re.compile(r"[\[{]\w+(\s*,\s*\w+)+[\]}]")
_CELLS = r"([A-Z$#⊥][A-Z\d₀$#⊥]*|[εϵλ])"
_STACK_MOVES = (
    r".*\S\s*(;|->|=>|[→⟶↦]).*|.*[↓↑].*",
    r"[^,/|]+,[^,/|]+[/|:].*[^,\s].*",  # a, Z | AZ
    r"[^,/|]+/[^,/|]+[/|][^,]+",  # a / Z / AZ
    rf"[^\s,A-Z]+\s*,\s*{_CELLS}\s*,\s*{_CELLS}",  # a, A, ε
    r"[^\s,]+\s*,\s*([^\s,])\s*,\s*[^\s,]\1",  # 0, 1, 01
    r"[^\s,]+\s*[,/]?\s*(?<=[\s,/])[+-][A-Z]",  # a, +A
)
_PUSH_OR_POP = re.compile(r"(?i)([^/]+/|\S\s*[,:\s])\s*(push|pop)\b.*")
_NO_SYMBOL = {
    "an output, and a transducer has no one language": r".+/.+",
    "a probability or a count, and those are not read": r".+(:|\s)\s*[\[(#]?[\d.]+[\])]?",
    "a range or an expression. List its symbols": (
        r"\w[-–]\w|\[.+\]|.*[\w)][*+]|.* .*|\(.+\|.+\)|\w?(\.\.+|…)\w?"
    ),
}


def machine_from_dot(text: str) -> Machine:
    """Read a digraph. An arrow from a hidden node marks the start, and double circles accept."""
    graph = _graph_of(text)
    if not graph.is_directed():
        raise InputError("its edges have no direction. An automaton is a digraph.")
    check_limit(graph.number_of_edges(), MAX_TRANSITIONS, "transitions")
    _refuse_lost_arrows(text, graph)
    arrows = [arrow for edge in graph.edges() for arrow in _arrows_of(edge)]
    markers = _markers(graph, arrows)
    starts = {arrow.target for arrow in arrows if arrow.source in markers}
    starts |= {str(node) for node in graph.nodes() if _is_set(node, "initial", "start")}
    transitions = tuple(
        Transition(arrow.source, symbol, (), arrow.target, (), arrow.place)
        for arrow in arrows
        if arrow.source not in markers and arrow.is_visible
        for symbol in _symbols(arrow)
    )
    if len(starts) != 1:
        raise InputError(
            f"it marks {len(starts)} initial states, and needs one. Draw an arrow to it from a "
            "node of its own: __start0 [shape=none]; __start0 -> s0;"
        )
    if not (final := frozenset(str(node) for node in graph.nodes() if _accepts(node))):
        _refuse_outputs_of_states(graph)
        raise InputError("no state accepts. Give the accepting ones shape=doublecircle.")
    return Machine(transitions=transitions, initial=starts.pop(), final=final)


class _Arrow(NamedTuple):
    source: str
    target: str
    label: str
    is_visible: bool

    @property
    def place(self) -> str:
        return f"{self.source} -> {self.target}"


def _graph_of(text: str) -> Any:
    """Parse the text into a pygraphviz graph."""
    try:
        # pygraphviz cannot name the node "", which marks the start in many drawings.
        laid_out = re.sub(r'(?<![=\\])"(?=["%])', '"_', pygraphviz.AGraph(string=text).string())
        return pygraphviz.AGraph(string=laid_out)
    except (pygraphviz.DotError, ValueError):
        raise InputError("Graphviz cannot read it") from None


def _refuse_lost_arrows(text: str, graph: Any) -> None:
    """Refuse a text of which Graphviz would silently drop arrows.

    It reads the first graph alone, and in a strict graph it merges the arrows between two states.
    """
    code = re.sub(r"(?s)/\*.*?\*/", "", text)
    if len(_HEADER.findall(code)) > 1:
        raise InputError("a second digraph follows the first. Keep one in the file.")
    if graph.is_strict():
        unmerged = _graph_of(re.sub(r"(?i)\bstrict\s+(?=digraph)", "", text))
        for edge in unmerged.edges():
            if _attribute(edge, "label") != _attribute(graph.get_edge(*edge), "label"):
                raise InputError(
                    f"{edge[0]} -> {edge[1]}: a strict digraph keeps only the last of these "
                    "arrows. Remove the word strict."
                )


def _arrows_of(edge: Any) -> list[_Arrow]:
    """Return an edge's arrows as they are drawn, which may be backwards or both ways."""
    label = html.unescape(_attribute(edge, "label"))
    direction = _attribute(edge, "dir") or "forward"
    forward = _Arrow(str(edge[0]), str(edge[1]), label, "invis" not in _attribute(edge, "style"))
    arrows = []
    if direction in ("forward", "both") and _attribute(edge, "arrowhead") != "none":
        arrows.append(forward)
    if direction in ("back", "both") and _attribute(edge, "arrowtail") != "none":
        arrows.append(forward._replace(source=forward.target, target=forward.source))
    if not arrows and label and forward.is_visible and forward.source != forward.target:
        raise InputError(
            f"{forward.place}: the line has no arrowhead, so its direction is not known. For a "
            "move each way, write dir=both."
        )
    return arrows or [forward]


def _refuse_outputs_of_states(graph: Any) -> None:
    for node in graph.nodes():
        if re.fullmatch(r"(?s).+[|/].+", label := _attribute(node, "label")):
            raise InputError(
                f"{node}: the label {label[:40]!r} seems to have an output, and a Moore machine "
                "has no one language. Give the states that are to accept shape=doublecircle."
            )


def _attribute(item: Any, name: str) -> str:
    return (item.attr.get(name) or "").strip()


def _is_set(node: Any, *names: str) -> bool:
    return any(_attribute(node, name).lower() in ("true", "1") for name in names)


def _accepts(node: Any) -> bool:
    is_double = (
        _attribute(node, "shape").startswith("double") or _attribute(node, "peripheries") == "2"
    )
    return is_double or _is_set(node, "accepting", "final")


def _markers(graph: Any, arrows: Sequence[_Arrow]) -> set[str]:
    """Return the dummy nodes whose arrows only mark the initial state."""
    targets, markers = {arrow.target for arrow in arrows}, set()
    for name, outgoing in grouped_by(arrows, lambda arrow: arrow.source).items():
        node, labels = graph.get_node(name), {arrow.label.lower() for arrow in outgoing}
        is_invisible = "invis" in _attribute(node, "style")
        is_hidden = is_invisible or _attribute(node, "shape") in _MARKER_SHAPES
        reads_nothing = labels <= {"", "start", "init"} and (is_hidden or "" in labels)
        if name not in targets and (reads_nothing or "__start" in name):
            markers.add(name)
    return markers


def _symbols(arrow: _Arrow) -> list[str | None]:
    """Return the symbols that an arrow's label lists, with None for ε."""
    if not arrow.label:
        raise InputError(
            f"{arrow.place}: the arrow has no label. For a move that reads nothing, write ε."
        )
    lines = [line.strip() for line in _LINE_BREAK.split(arrow.label)]
    listed = (members[1] if (members := _SET.fullmatch(line)) else line for line in lines)
    parts = (part.strip() for line in listed for part in _BETWEEN_SYMBOLS.split(line))
    symbols = list(filter(None, parts))
    if meaning := _other_meaning(arrow.label, lines, symbols):
        raise InputError(f"{arrow.place}: the label {arrow.label[:40]!r} seems to have {meaning}.")
    return [None if symbol in _EPSILONS else symbol for symbol in symbols]


def _other_meaning(label: str, lines: Sequence[str], symbols: Sequence[str]) -> str:
    """Say what a label has besides symbols, or return ""."""
    if _MARKUP.search(label):
        return "LaTeX or HTML. Write its symbols as plain text"
    for line in lines:
        without_calls = _CALL.sub("call", line)
        if _PUSH_OR_POP.fullmatch(line) or any(
            re.fullmatch(p, without_calls) for p in _STACK_MOVES
        ):
            return "a move of a stack. Write a pushdown automaton in YAML or JFLAP"
        if _LIST_IN_BRACKETS.search(line) and not _SET.fullmatch(line):
            return "a range, a tuple or an expression. List its symbols without brackets"
    for meaning, pattern in _NO_SYMBOL.items():
        if any(re.fullmatch(pattern, symbol) for symbol in symbols):
            return meaning
    return ""
