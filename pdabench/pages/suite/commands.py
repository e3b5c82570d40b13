"""Writes the call that repeats a comparison, and those that take up what it leaves open."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import Cell, by_language
from pdabench.analysis.settling import next_steps
from pdabench.experiments.request import Request
from pdabench.util.wording import listed


def call_of(request: Request, out: Path) -> str:
    """Return the command, or the Python call, that makes this request."""
    suite, given = request.suite, dict(request.given)
    options: dict[str, Any] = {
        "languages": list(request.languages),
        "seeds": given.pop("seeds", None),
        "steps": given.pop("steps") if given.get("steps") else None,
        "scale": suite.scale * (suite.scale != "quick"),
        "only": request.only,
        "retrain": request.retrain,
        "out": str(out),
    }
    results = list(map(str, request.results))
    if request.in_python:
        options |= {"settings": given, "vary": dict(request.varied), "results": results}
        named = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        return f"pdabench.compare({suite.source!r}, {_in_python(request)}{named})"
    words = [
        "pdabench",
        "compare",
        "--suite",
        suite.source,
        "--backbones",
        ",".join(request.backbones),
    ]
    for key, value in given.items():
        words += [f"--{key}", _as_typed(value)]
    for key, values in request.varied.items():
        words += ["--vary", f"{key}={','.join(map(_as_typed, values))}"]
    words += [word for path in results for word in ("--results", path)]
    for name, value in options.items():
        text = ",".join(value) if isinstance(value, list) else str(value)
        words += [f"--{name}", text][: 0 if not value else 1 if value is True else 2]
    return shlex.join(words)


def _in_python(request: Request) -> str:
    named = {name: request.suite.backbones.get(name) or name for name in request.backbones}
    return repr(list(named) if list(named) == list(named.values()) else named)


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(", ", ": "))


def what_would_settle(
    request: Request, cells: Sequence[Cell], out: Path
) -> Iterator[tuple[str, str]]:
    """Yield each thing that is still open, as a sentence, with the call that takes it up."""
    seeds, too_few_seeds, steps, rising = next_steps(by_language(cells))
    if seeds:
        yield (
            f"On {listed(too_few_seeds)}, some rows have too few seeds for any outcome to be "
            f"significant. That takes at least {seeds} seeds, and only the new ones are trained:",
            call_of(replace(request, given=request.given | {"seeds": seeds}), out),
        )
    if steps and "steps" not in request.varied:
        others = {
            k: v
            for k, v in request.given.items()
            if k not in ("trainer.max_epochs", "trainer.max_steps")
        }
        yield (
            f"On {listed(rising)}, some seeds that missed the target had not levelled off. This "
            "raises the limit, and its rows are ranked only with others that have the same:",
            call_of(replace(request, given=others | {"steps": steps}, results=()), out),
        )
