"""Converts automata-lib's machines, by their attributes: the library itself is not needed."""

from collections.abc import Iterator
from typing import Any

from pdabench.errors import InputError
from pdabench.formal.files.machine import Machine
from pdabench.formal.pda import Transition


def machine_from_automata_lib(source: Any) -> Machine:
    """Convert a DFA, NFA, DPDA or NPDA of automata-lib."""
    class_names = {base.__name__ for base in type(source).__mro__} & {"DFA", "NFA", "DPDA", "NPDA"}
    if not class_names:
        raise InputError(
            f"expected automata-lib's DFA, NFA, DPDA or NPDA, not {type(source).__name__}"
        )
    class_name = class_names.pop()
    if len(set(map(str, source.states))) < len(source.states):
        raise InputError("two states have the same name as text")
    accept: Any = getattr(source, "acceptance_mode", "final_state")
    return Machine(
        transitions=tuple(sorted(_transitions(source, class_name), key=str)),
        initial=str(source.initial_state),
        final=frozenset(map(str, source.final_states)),
        alphabet=tuple(sorted(source.input_symbols)),
        bottom=getattr(source, "initial_stack_symbol", "Z"),
        accept="either" if accept == "both" else accept,
    )


def _transitions(source: Any, class_name: str) -> Iterator[Transition]:
    for state, by_symbol in source.transitions.items():
        for symbol, moves in by_symbol.items():
            by_top = moves.items() if class_name.endswith("PDA") else [(None, moves)]
            for top, outcomes in by_top:
                for outcome in outcomes if class_name.startswith("N") else [outcomes]:
                    target, push = (outcome, ()) if top is None else outcome
                    pop = () if top is None else (top,)
                    yield Transition(
                        str(state), symbol or None, pop, str(target), tuple(filter(None, push))
                    )
