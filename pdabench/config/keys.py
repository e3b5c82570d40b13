"""Configs as flat dictionaries with dotted keys."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from pdabench.config.schema import Config

Settings = dict[str, Any]


def _fields(section: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            fields |= _fields(type(field.default), f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields


FIELDS = _fields(Config)
SECTIONS = tuple(dict.fromkeys(key.split(".")[0] for key in FIELDS if "." in key))
DEFAULTS: Settings = {key: field.default for key, field in FIELDS.items()}
TEXT_KEYS = frozenset(key for key, field in FIELDS.items() if field.annotation == str | None)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in FIELDS:
            flat |= flatten(value, f"{key}.")
        elif not (key in SECTIONS and value is None):
            flat[key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> Settings:
    nested: Settings = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def settings_of(config: Config) -> Settings:
    return flatten(config.model_dump())
