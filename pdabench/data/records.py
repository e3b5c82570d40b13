"""Annotated strings as lines of JSON."""

import json
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from pdabench.formal.engine import Engine
from pdabench.formal.strings import Array, Strings


def json_lines(engine: Engine, strings: Strings, extras: list[str] | None = None) -> Iterator[str]:
    """One object for each string. `extras` are further members, each with a leading comma."""
    automaton, trace = engine.automaton, engine.run(strings)
    symbols = [json.dumps(symbol) for symbol in automaton.alphabet]
    stack_symbols = ["", *map(json.dumps, automaton.slot_labels)]

    @lru_cache(maxsize=100_000)
    def stack_text(cells: bytes) -> str:
        codes = cells if trace.stacks.itemsize == 1 else memoryview(cells).cast("H")
        return f"[{', '.join([stack_symbols[code] for code in codes if code])}]"

    # Entries repeat a few texts, so each is made once and looked up.
    allowed = [[symbols[i] for i in np.flatnonzero(row[:-1])] for row in trace.mask_table]
    row_type = f"V{trace.stacks.shape[1] * trace.stacks.itemsize}"
    stacks = trace.stacks.view(row_type).ravel().tolist() if automaton.slots else None
    columns = {
        "states": _lookup(list(map(json.dumps, automaton.state_labels)), trace.states),
        "stacks": list(map(stack_text, stacks)) if stacks else ["[]"] * len(trace.states),
        "next": _lookup([f"[{', '.join(row)}]" for row in allowed], trace.masks),
        "can_end": _lookup([json.dumps(bool(end)) for end in trace.mask_table[:, -1]], trace.masks),
    }
    spans = zip(trace.starts.tolist(), trace.entries.tolist(), trace.accepted.tolist(), strict=True)
    for row, (tokens, (start, count, accepted)) in enumerate(
        zip(strings.spell(symbols), spans, strict=True)
    ):
        lists = ", ".join(
            [
                f'"{key}": [{", ".join(texts[start : start + count])}]'
                for key, texts in columns.items()
            ]
        )
        verdict, extra = "true" if accepted else "false", extras[row] if extras else ""
        yield f'{{"tokens": [{", ".join(tokens)}], "accepted": {verdict}, {lists}{extra}}}\n'


def _lookup(texts: list[str], indices: Array) -> list[str]:
    found: list[str] = np.array(texts, dtype=object)[indices].tolist()
    return found
