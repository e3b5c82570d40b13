"""Draws an automaton: its states on a circle, and a label "read, pop; push" on each arrow."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from pdabench.analysis.plotting import BLUE, styled
from pdabench.errors import InputError
from pdabench.formal.pda import Automaton, Transition
from pdabench.formal.strings import Array

MAX_STATES = 24
_MOST_LINES = 14
_RADIUS = 0.36
_INCHES_A_CHARACTER, _INCHES_A_LINE = 0.07, 0.15


def draw_automaton(automaton: Automaton) -> Figure:
    """One unit is one inch, so that text and shapes keep their proportions."""
    count = len(automaton.states)
    if count > MAX_STATES:
        raise InputError(f"--draw: {count} states are too many to draw; the limit is {MAX_STATES}")
    angles = np.pi - 2 * np.pi * np.arange(count) / count
    outward = dict(
        zip(automaton.states, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True)
    )
    ring = max(1.5, 0.45 * count) if count > 1 else 0
    centres = {state: ring * direction for state, direction in outward.items()}
    arrows = defaultdict(list)
    for move in automaton.transitions:
        arrows[move.source, move.target].append(move)

    with styled():
        figure = Figure()
        axes = figure.add_axes((0, 0, 1, 1), aspect="equal")
        axes.axis("off")
        corners = [centre + side * 1.0 for centre in centres.values() for side in (-1, 1)]
        for (source, target), moves in arrows.items():
            start, text = centres[source], _label(moves, automaton)
            if source == target:
                direction = outward[source] if count > 1 else np.array([1.0, 0.0])
                corners += _text(axes, _loop(axes, start, direction), direction, text)
            else:
                bend = 0.3 if (target, source) in arrows else 0.1
                corners += _text(axes, *_arrow(axes, start, centres[target], bend), text)
        for state, centre in centres.items():
            accepts = state in automaton.final and automaton.accept != "empty_stack"
            for radius in (_RADIUS, _RADIUS - 0.05)[: 1 + accepts]:
                axes.add_patch(
                    Circle(centre, radius, facecolor="#eaf4fb", edgecolor=BLUE, zorder=3)
                )
            axes.text(
                centre[0],
                centre[1],
                state[:24],
                ha="center",
                va="center",
                zorder=4,
                size=min(9, 70 / len(state[:24])),
            )
        first = centres[automaton.initial]
        _curve(axes, [first + np.array([0, offset]) for offset in (0.85, 0.6, _RADIUS)])
        low, high = np.min(corners, axis=0) - 0.15, np.max(corners, axis=0) + 0.15
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        figure.set_size_inches(*(high - low))
    return figure


def _label(moves: list[Transition], automaton: Automaton) -> str:
    def names(cells: tuple[str, ...]) -> str:
        return " ".join(automaton.stack_labels.get(cell, cell) for cell in cells) or "ε"

    reads = defaultdict(list)
    for move in moves:
        uses_stack = automaton.slots or move.pop or move.push
        reads[f", {names(move.pop)}; {names(move.push)}" if uses_stack else ""].append(
            move.read or "ε"
        )
    lines = [
        (" | ".join(dict.fromkeys(symbols)) + effect)[:70] for effect, symbols in reads.items()
    ]
    more = [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "\n".join(lines[:_MOST_LINES] + more)


def _curve(axes: Axes, points: list[Array]) -> None:
    codes = [Path.MOVETO] + [Path.CURVE3 if len(points) == 3 else Path.CURVE4] * (len(points) - 1)
    axes.add_patch(
        FancyArrowPatch(
            path=Path(points, codes), arrowstyle="-|>", mutation_scale=12, color="#333333"
        )
    )


def _unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)


def _arrow(axes: Axes, start: Array, end: Array, bend: float) -> tuple[Array, Array]:
    """Return the arrow's middle, and the side on which it bulges."""
    side = _unit(np.array([start[1] - end[1], end[0] - start[0]]))
    control = (start + end) / 2 + 2 * bend * side
    points = [
        start + _RADIUS * _unit(control - start),
        control,
        end + _RADIUS * _unit(control - end),
    ]
    _curve(axes, points)
    return (points[0] + 2 * control + points[2]) / 4, side


def _loop(axes: Axes, centre: Array, outward: Array) -> Array:
    across = np.array([-outward[1], outward[0]])
    left, right = _unit(outward + 0.5 * across), _unit(outward - 0.5 * across)
    _curve(
        axes,
        [
            centre + _RADIUS * left,
            centre + 1.1 * left,
            centre + 1.1 * right,
            centre + _RADIUS * right,
        ],
    )
    return centre + 0.83 * outward


def _text(axes: Axes, point: Array, direction: Array, text: str) -> list[Array]:
    """Put text beside a point, and return its corners."""
    lines = text.split("\n")
    half = np.array([_INCHES_A_CHARACTER * max(map(len, lines)), _INCHES_A_LINE * len(lines)]) / 2
    centre = point + direction * (0.06 + np.abs(direction) @ half)
    axes.text(
        centre[0],
        centre[1],
        text,
        ha="center",
        va="center",
        family="monospace",
        size=8,
        multialignment="left",
    )
    return [centre - half, centre + half]
