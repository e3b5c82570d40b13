"""Annotated strings as lines of JSON."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress, islice

import numpy as np

from pdabench.formal.language import Labels, Language
from pdabench.formal.strings import Array, Strings, Trace


def json_lines(
    language: Language, strings: Strings, extras: list[str] | None = None
) -> Iterator[str]:
    """Yield one object for each string. `extras` are further members, each with a leading comma."""
    trace, symbols = language.annotation(strings), list(map(json.dumps, language.alphabet))
    # Entries repeat a few texts, so each is made once and looked up.
    allowed = [f"[{', '.join(compress(symbols, row))}]" for row in trace.mask_table]
    columns = _label_columns(trace, language.labels) if language.labels else {}
    columns["next"] = lookup(allowed, trace.masks)
    columns["can_end"] = lookup([json.dumps(bool(e)) for e in trace.mask_table[:, -1]], trace.masks)
    extras = extras or [""] * len(strings)
    if language.pcfg:
        columns |= _probability_columns(language.pcfg.next_probabilities(strings), trace)
        logs = (
            log if log > -np.inf else None
            for log in language.pcfg.log_probabilities(strings).tolist()
        )
        extras = [
            f', "log_probability": {json.dumps(n)}{e}' for n, e in zip(logs, extras, strict=True)
        ]
    spans = zip(trace.starts.tolist(), trace.entries.tolist(), trace.accepted.tolist(), strict=True)
    for tokens, (start, count, accepted), extra in zip(
        strings.spell(symbols), spans, extras, strict=True
    ):
        lists = ", ".join(
            [
                f'"{key}": [{", ".join(texts[start : start + count])}]'
                for key, texts in columns.items()
            ]
        )
        verdict = "true" if accepted else "false"
        yield f'{{"tokens": [{", ".join(tokens)}], "accepted": {verdict}, {lists}{extra}}}\n'


def _label_columns(trace: Trace, labels: Labels) -> dict[str, list[str]]:
    names, (entries, slots) = ["", *map(json.dumps, labels.stack_symbols)], trace.stacks.shape

    @lru_cache(maxsize=100_000)
    def stack_text(cells: bytes) -> str:
        codes = cells.rstrip(b"\0") if trace.stacks.itemsize == 1 else memoryview(cells).cast("H")
        return f"[{', '.join([names[code] for code in codes if code])}]"

    rows = trace.stacks.view(f"V{slots * trace.stacks.itemsize}").ravel().tolist() if slots else []
    return {
        "states": lookup(list(map(json.dumps, labels.states)), trace.states),
        "stacks": list(map(stack_text, rows)) if slots else ["[]"] * entries,
    }


def _probability_columns(table: Array, trace: Trace) -> dict[str, list[str]]:
    """Return `next_probabilities` and `end_probability` as JSON, for each position."""
    allowed = trace.mask_table[trace.masks, :-1]
    numbers = iter(map(repr, table[:, :-1][allowed].tolist()))
    counts = allowed.sum(axis=1).tolist()
    return {
        "next_probabilities": [f"[{', '.join(islice(numbers, count))}]" for count in counts],
        "end_probability": list(map(repr, table[:, -1].tolist())),
    }


def lookup(texts: list[str], indices: Array) -> list[str]:
    found: list[str] = np.array(texts, dtype=object)[indices].tolist()
    return found
