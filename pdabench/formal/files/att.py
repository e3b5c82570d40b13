"""AT&T's format for finite automata, as OpenFst, foma and HFST print it."""

import re

from pdabench.errors import InputError
from pdabench.formal.files.machine import EPSILONS, MAX_TRANSITIONS, Machine, check_limit
from pdabench.formal.pda import Transition

_EPSILONS = (*EPSILONS, "<eps>", "<epsilon>", "@0@", "@_EPSILON_SYMBOL_@")
_SPACE = "@_SPACE_@"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def machine_from_att(text: str) -> tuple[Machine, list[str]]:
    """Return the machine and any warnings. The first line's state is the initial state."""
    lines = enumerate(map(_cells, text.split("\n")), start=1)
    rows = [(number, cells) for number, cells in lines if cells]
    initial = rows[0][1][0] if rows else ""
    # In OpenFst this weight says that a state is not final, or that a move is impossible.
    rows = [(number, cells) for number, cells in rows if not _has_infinite_weight(cells)]
    check_limit(len(rows), 2 * MAX_TRANSITIONS, "lines")
    arcs = [(number, cells) for number, cells in rows if len(cells) > 2]
    for number, cells in rows:
        if cells == ["--"]:
            raise InputError(f"line {number}: a second automaton begins. Keep one in the file.")
        has_weight = len(cells) in (2, 5)
        if len(cells) > 5 or (has_weight and not _NUMBER.fullmatch(cells[-1])):
            raise InputError(f"line {number}: expected `from to symbol`, or a final state alone")
    if not arcs:
        raise InputError("no transitions. A line looks like: 0 1 a")
    weights = [cells[-1] for _, cells in rows if len(cells) in (2, 5)]
    labels = {cells[2] for _, cells in arcs}
    for number, cells in arcs:
        if len(cells) > 3 and cells[3] != cells[2] and not set(cells[2:4]) <= set(_EPSILONS):
            # Where the labels are whole numbers too, a fourth could be either.
            may_be_output = cells[3].isdigit() and any(label.isdigit() for label in labels)
            if len(cells) == 5 or may_be_output or not _NUMBER.fullmatch(cells[3]):
                raise InputError(
                    f"line {number}: it reads {cells[2]} and writes {cells[3]}, and a transducer "
                    "has no one language. Keep one side, as `fstproject` does."
                )
            weights.append(cells[3])
    warnings = ["its weights are ignored"] if any(map(float, weights)) else []
    if "0" in labels and all(label.isdigit() for label in labels):
        warnings.append("the label 0 is read as a symbol. If it stands for ε, write <eps>.")
    transitions = tuple(
        Transition(cells[0], _symbol(cells[2], number), (), cells[1], (), f"line {number}")
        for number, cells in arcs
    )
    final = frozenset(cells[0] for _, cells in rows if len(cells) <= 2)
    return Machine(transitions=transitions, initial=initial, final=final), warnings


def _cells(line: str) -> list[str]:
    """Split a line. Between tabs a space is a symbol, and so is # in a move's input or output."""
    cells = re.sub(r"(?<=\t) (?=\t|$)", "␣", line).split()
    for column, cell in enumerate(cells):
        is_symbol = column == 2 or (column == 3 and cell == cells[2])
        if cell.startswith(("#", "//")) and not is_symbol:
            return cells[:column]
    return cells


def _has_infinite_weight(cells: list[str]) -> bool:
    has_weight = len(cells) in (2, 5) or (len(cells) == 4 and cells[3] != cells[2])
    return has_weight and cells[-1].lower().lstrip("+") in ("inf", "infinity")


def _symbol(label: str, number: int) -> str | None:
    """Return the symbol that a label on line `number` stands for, or None for ε."""
    if label in _EPSILONS:
        return None
    if label != _SPACE and re.fullmatch("@.+@", label):
        raise InputError(f"line {number}: {label} is a wildcard or a flag. Spell its symbols out.")
    return "␣" if label == _SPACE else label
