"""Whether stored weights fit a model."""

from collections.abc import Mapping
from typing import Any

from pdabench.data.files import listed


def misfits(own: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    """Name the weights that are missing, spare or of another shape; empty if all fit."""
    shapes = [
        f"{name} is {_shape(given[name])} there and {_shape(own[name])} here"
        for name in own
        if name in given and _shape(given[name]) != _shape(own[name])
    ]
    problems = [listed(shapes, 12)] if shapes else []
    if missing := [name for name in own if name not in given]:
        problems.append(f"it lacks {listed(missing, 12)}")
    if spare := [name for name in given if name not in own]:
        problems.append(f"this model has no {listed(spare, 12)}")
    return "; ".join(problems)


def _shape(weight: Any) -> str:
    return "×".join(map(str, getattr(weight, "shape", ()))) or "a number"
