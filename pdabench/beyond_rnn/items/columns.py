"""Turns a list of items into arrays and back, so that a run can keep them without pickle."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from pdabench.formal.strings import Array


def to_columns(item_type: type, items: Sequence[Any]) -> dict[str, Array]:
    """Return a column for each field of the dataclass `item_type`.

    A field of arrays is stored end to end, beside their shapes. Any other field is stored as JSON.
    """
    columns = {}
    for name in (field.name for field in fields(item_type)):
        values = [getattr(item, name) for item in items]
        if isinstance(values[0], np.ndarray | np.generic):
            columns[name] = np.concatenate([value.ravel() for value in values])
            columns[f"{name}.shapes"] = np.array([value.shape for value in values], np.int32)
        else:
            text = _json_type(item_type, name).dump_json(values, warnings=False)
            columns[name] = np.frombuffer(text, np.uint8)
    return columns


def from_columns(item_type: type, arrays: Mapping[str, Array], prefix: str) -> list[Any]:
    """Read what `to_columns` gave, from the arrays whose names begin with `prefix`."""
    columns = []
    for name in (field.name for field in fields(item_type)):
        stored, shapes = arrays[prefix + name], arrays.get(f"{prefix}{name}.shapes")
        if shapes is None:
            columns.append(_json_type(item_type, name).validate_json(stored.tobytes()))
        else:
            ends = np.cumsum([math.prod(shape) for shape in shapes.tolist()])
            columns.append(list(map(np.reshape, np.split(stored, ends[:-1]), shapes.tolist())))
    return list(map(item_type, *columns))


@cache
def _json_type(item_type: type, name: str) -> TypeAdapter[list[Any]]:
    """Return the adapter that turns a list of one field's values into JSON and back."""
    config = ConfigDict(arbitrary_types_allowed=True, ser_json_bytes="hex", val_json_bytes="hex")
    return TypeAdapter(list[get_type_hints(item_type)[name]], config=config)  # type: ignore[misc, arg-type]
