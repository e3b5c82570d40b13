"""Draws an automaton with Graphviz. An arrow's label is "read, pop; push"."""

from collections import defaultdict

import pygraphviz

from pdabench.errors import InputError
from pdabench.formal.pda import Automaton, Transition

MAX_STATES = 24
_MOST_LINES = 14
_LOOK = {"style": "filled", "fillcolor": "#eaf4fb", "color": "#0072B2"}


def draw_automaton(automaton: Automaton, suffix: str) -> bytes:
    """Return the contents of an svg, pdf or png file."""
    if (count := len(automaton.states)) > MAX_STATES:
        raise InputError(f"--draw: {count} states are too many to draw; the limit is {MAX_STATES}")
    graph = pygraphviz.AGraph(directed=True, rankdir="LR", pad=0.2)
    graph.node_attr.update(fontname="Helvetica", fontsize=11)
    graph.edge_attr.update(fontname="Courier", fontsize=10, color="#333333")
    numbers = {state: number for number, state in enumerate(automaton.states)}
    for state, number in numbers.items():
        accepts = state in automaton.final and automaton.accept != "empty_stack"
        accepts |= any(state == final_state for final_state, _ in automaton.final_heads)
        shape = "doublecircle" if accepts else "circle"
        graph.add_node(number, label=_as_text([state[:24]]), shape=shape, **_LOOK)
    graph.add_node("start", shape="point")
    graph.add_edge("start", numbers[automaton.initial])
    arrows = defaultdict(list)
    for move in automaton.transitions:
        arrows[numbers[move.source], numbers[move.target]].append(move)
    for ends, moves in arrows.items():
        graph.add_edge(*ends, label=_as_text(_lines(moves, automaton)))
    return graph.draw(format=suffix, prog="dot")


def _lines(moves: list[Transition], automaton: Automaton) -> list[str]:
    """Return the lines of an arrow's label. Moves with the same effect on the stack share one."""

    def names(cells: tuple[str, ...]) -> str:
        return " ".join(automaton.stack_labels.get(cell, cell) for cell in cells) or "ε"

    reads = defaultdict(list)
    for move in moves:
        uses_stack = automaton.slots or move.pop or move.push
        effect = f", {names(move.pop)}; {names(move.push)}" if uses_stack else ""
        reads[effect].append(move.read or "ε")
    lines = [
        (" | ".join(dict.fromkeys(symbols)) + effect)[:70] for effect, symbols in reads.items()
    ]
    if len(lines) > _MOST_LINES:
        return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    return lines


def _as_text(lines: list[str]) -> str:
    """Escape a label. Graphviz would take angle brackets for HTML, and expand entities."""
    escapes = str.maketrans({"\\": "\\\\", "&": "&amp;", "<": "&lt;"})
    return "\\n".join(line.translate(escapes) for line in lines)
