"""Finite automata in Graphviz's language, as AALpy, LearnLib and textbooks draw them."""

import html
import re
from typing import Any

import pygraphviz

from pdabench.errors import InputError
from pdabench.formal.determinising import MAX_TRANSITIONS
from pdabench.formal.files.machine import EPSILONS, Machine, check_limit
from pdabench.formal.pda import Transition

_EPSILONS = (*EPSILONS[1:], "eps", "epsilon", "<eps>", "lambda")
_MARKER_SHAPES = ("none", "point", "plain", "plaintext")
# Commas and line breaks part the symbols of one arrow, but for commas as in `send(a,b)`.
_BETWEEN_SYMBOLS = re.compile(r"\\[nlr]|\n|<br ?/?>|(?<=\S)\s*[,|]\s*(?![^(]*\w\))(?=\S)")
_NO_SYMBOL = {
    "an output, and a transducer has no one language": r".+/.+",
    "a probability or a count, and those are not read": r".+(:|\s)\s*[\[(#]?[\d.]+[\])]?",
    "a move of a stack. Write a pushdown automaton in YAML or JFLAP": r".*\S\s*(;|->|→).*",
    "a range or an expression. List its symbols": r"\w-\w|\[.+\]|.*[\w)][*+]|.* .*",
}


def machine_from_dot(text: str) -> Machine:
    """Read a digraph. An arrow from a hidden node marks the start, and double circles accept."""
    try:
        # pygraphviz cannot name the node "", which marks the start in many drawings.
        laid_out = re.sub(r'(?<![=\\])"(?=["%])', '"_', pygraphviz.AGraph(string=text).string())
        graph = pygraphviz.AGraph(string=laid_out)
    except (pygraphviz.DotError, ValueError):
        raise InputError("Graphviz cannot read it") from None
    if not graph.is_directed():
        raise InputError("its edges have no direction. An automaton is a digraph.")
    check_limit(graph.number_of_edges(), MAX_TRANSITIONS, "transitions")
    markers = {node for node in graph.nodes() if _is_marker(graph, node)}
    starts = {str(edge[1]) for edge in graph.edges() if edge[0] in markers}
    starts |= {str(node) for node in graph.nodes() if _is_set(node, "initial", "start")}
    transitions = tuple(
        Transition(str(edge[0]), symbol, (), str(edge[1]), (), f"{edge[0]} -> {edge[1]}")
        for edge in graph.edges()
        if edge[0] not in markers and "invis" not in _attribute(edge, "style")
        for symbol in _symbols(edge)
    )
    if len(starts) != 1:
        raise InputError(
            f"it marks {len(starts)} initial states, and needs one. Draw an arrow to it from a "
            "node of its own: __start0 [shape=none]; __start0 -> s0;"
        )
    if not (final := frozenset(str(node) for node in graph.nodes() if _accepts(node))):
        raise InputError("no state accepts. Give the accepting ones shape=doublecircle.")
    return Machine(transitions=transitions, initial=starts.pop(), final=final)


def _attribute(item: Any, name: str) -> str:
    return (item.attr.get(name) or "").strip()


def _is_set(node: Any, *names: str) -> bool:
    return any(_attribute(node, name).lower() in ("true", "1") for name in names)


def _accepts(node: Any) -> bool:
    is_double = (
        _attribute(node, "shape").startswith("double") or _attribute(node, "peripheries") == "2"
    )
    return is_double or _is_set(node, "accepting", "final")


def _is_marker(graph: Any, node: Any) -> bool:
    if graph.in_degree(node) or not graph.out_degree(node):
        return False
    labels = {_attribute(edge, "label").lower() for edge in graph.out_edges(node)}
    is_hidden = _attribute(node, "shape") in _MARKER_SHAPES or "invis" in _attribute(node, "style")
    reads_nothing = labels <= {"", "start", "init"} and (is_hidden or "" in labels)
    return reads_nothing or "__start" in node


def _symbols(edge: Any) -> list[str | None]:
    place, label = f"{edge[0]} -> {edge[1]}", html.unescape(_attribute(edge, "label"))
    if not label:
        raise InputError(
            f"{place}: the arrow has no label. For a move that reads nothing, write ε."
        )
    symbols = [symbol.strip() for symbol in _BETWEEN_SYMBOLS.split(label) if symbol.strip()]
    for meaning, pattern in _NO_SYMBOL.items():
        if any(re.fullmatch(pattern, symbol) for symbol in symbols):
            raise InputError(f"{place}: the label {label[:40]!r} seems to have {meaning}.")
    return [None if symbol in _EPSILONS else symbol for symbol in symbols]
