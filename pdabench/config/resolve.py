"""From the user's settings to a checked config in which every default is filled in."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from pdabench.config.backbones import BACKBONES
from pdabench.config.keys import (
    DEFAULTS,
    FIELDS,
    SECTIONS,
    TEXT_KEYS,
    Settings,
    gather_arguments,
    ignore,
    nest,
    settings_of,
)
from pdabench.config.other_tasks import fill_other_task, ignore_other_sections
from pdabench.config.protocols import preset
from pdabench.config.schema import MAX_LENGTH, Config
from pdabench.config.sources import language_file
from pdabench.config.user_class import UserClass
from pdabench.errors import InputError, suggest
from pdabench.formal.files.loader import read_machine
from pdabench.reading import Reading

# The keys that shape each language, with their defaults.
_LANGUAGE_KEYS: dict[str, Settings] = {
    "dyck": {"data.k": 3, "data.m": 5},
    "anbn": {"data.m": 5},
    "parity": {},
    "wcwr": {"data.k": 3, "data.m": 5, "data.n": None},
    "scan": {"data.scan_annotation": "standard"},
    "file": {"data.file": None, "data.m": None, "data.bottom": None, "data.accept": None},
}
SHAPING_KEYS = tuple(dict.fromkeys(key for keys in _LANGUAGE_KEYS.values() for key in keys))
_SAMPLING_KEYS = ("data.sampling", "data.train_size", "data.val_size", "data.test_size")
_BOUNDS = {
    "greater_than_equal": ("ge", "at least"),
    "greater_than": ("gt", "above"),
    "less_than_equal": ("le", "at most"),
    "less_than": ("lt", "below"),
}


def resolve(given: Mapping[str, Any]) -> Config:
    """Explicit settings win over the protocol's, which win over the defaults."""
    given = gather_arguments(given)
    for key in given:
        check_known(key)
    is_oracle = given.get("task", "oracle") == "oracle"
    if not is_oracle and given.get("protocol") == "published":
        raise InputError("protocol: only the task oracle has a published protocol")
    given = {"data.language": "file", **given} if is_oracle and given.get("data.file") else given
    language = given.get("data.language", DEFAULTS["data.language"])
    settings = settings_of(validate({**preset(given.get("protocol"), language), **given}))
    ignore_other_sections(settings)
    if is_oracle:
        _fill_language(settings)
        _fill_source(settings)
    else:
        fill_other_task(settings)
    _fill_backbone(settings)
    _check_together(settings)
    return validate(settings)


def validate(settings: Mapping[str, Any]) -> Config:
    """Check types and limits alone. A stored config is resolved already and needs no more."""
    for key in settings:
        check_known(key)
    as_text = {k: str(v) for k, v in settings.items() if k in TEXT_KEYS and type(v) in (int, float)}
    _check_numbers(settings)
    try:
        return Config.model_validate(nest({**settings, **as_text}))
    except ValidationError as error:
        raise InputError(_describe(error.errors()[0])) from None


def default_max_length(m: int | None) -> int:
    return min(MAX_LENGTH, max(40, 4 * (m or 1)))


def check_known(key: str) -> None:
    if key in FIELDS:
        return
    if key in SECTIONS:
        raise InputError(f"{key}: must be a mapping of keys to values")
    moved = [known for known in FIELDS if known.split(".")[-1] == key.split(".")[-1]]
    hint = f"Did you mean {moved[0]}?" if moved else suggest(key, FIELDS, 6)
    if key.startswith("trainer."):
        hint = f"pdabench takes the Trainer arguments that `pdabench fit --help` lists. {hint}"
    raise InputError(f"{key}: unknown key. {hint}")


def _check_numbers(settings: Mapping[str, Any]) -> None:
    """The keys for which 1 and 1.0 must stay apart, or that keep the type they were given in."""
    for key, value in settings.items():
        is_limit = key.startswith("trainer.limit_") and value is not None
        if key != "model.alpha" and not is_limit:
            continue
        if type(value) not in (int, float) or not 0 < value < 1e9 or math.isnan(value):
            raise InputError(f"{key}: must be a number above 0 and below 1e9, not {value!r}")
        if is_limit and isinstance(value, float) and value > 1:
            raise InputError(f"{key}: must be a whole count or a share up to 1.0, not {value!r}")


def _describe(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"][:2]))
    value, kind, context = error["input"], error["type"], error.get("ctx", {})
    shown = repr(value)[:80]
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"]) or [context["expected"]]
        return f"{key}: {shown} is not valid. {suggest(value, choices)}"
    if kind in _BOUNDS:
        name, words = _BOUNDS[kind]
        return f"{key}: must be {words} {context[name]}, not {shown}"
    if kind == "too_short":
        return f"{key}: must not be empty"
    wanted = {"int": "a whole number", "float": "a number", "finite": "a finite number"}
    wanted |= {"bool": "true or false", "string": "text", "list": "a list"}
    if (expected := wanted.get(kind.split("_")[0])) is not None:
        return f"{key}: must be {expected}, not {shown}"
    return f"{key}: {error['msg'].removeprefix('Value error, ')}, not {shown}"


def _fill_language(settings: Settings) -> None:
    language = settings["data.language"]
    own = _LANGUAGE_KEYS[language]
    for key in SHAPING_KEYS:
        if key in own:
            settings[key] = own[key] if settings[key] is None else settings[key]
        elif (language, key, settings[key]) != ("scan", "data.m", 2):
            ignore(settings, key, f"the language {language} has no such setting")
    if language == "scan":
        settings["data.m"] = 2
    if language == "file":
        _fill_from_file(settings)


def _fill_from_file(settings: Settings) -> None:
    if settings["data.file"] is None:
        raise InputError("data.file: the language `file` needs the path of an automaton")
    path = language_file(settings["data.file"])
    machine = read_machine(path, Reading(settings["data.reader_version"]))
    if machine.stack_labels:
        for key in ("data.bottom", "data.accept"):
            ignore(settings, key, "a grammar settles it")
    else:
        settings["data.bottom"] = settings["data.bottom"] or machine.bottom
        settings["data.accept"] = settings["data.accept"] or machine.default_acceptance
    if machine.stack_symbols(settings["data.bottom"] or machine.bottom):
        settings["data.m"] = settings["data.m"] or 5
    else:
        ignore(settings, "data.m", f"{path.name} has no stack")
    settings["data.file"] = str(path)


def _fill_source(settings: Settings) -> None:
    from_files = settings["data.path"] is not None
    if settings["data.min_length"] is None:
        settings["data.min_length"] = 0 if from_files else 1
    if from_files:
        settings["data.path"] = os.path.abspath(os.path.expanduser(settings["data.path"]))
    if from_files or settings["data.language"] == "scan":
        source = (
            "the strings come from data.path" if from_files else "all of SCAN's commands are used"
        )
        for key in _SAMPLING_KEYS:
            ignore(settings, key, source)
        return
    if settings["data.splits"] == "overlapping":
        ignore(settings, "data.train_size", "overlapping splits train on half of data.test_size")
    if settings["data.max_length"] is None:
        settings["data.max_length"] = default_max_length(settings["data.m"])


def _fill_backbone(settings: Settings) -> None:
    name = settings["model.backbone"]
    if own := UserClass.named(name):
        settings["model.backbone"] = str(own.located())
    elif name not in BACKBONES:
        raise InputError(
            f"model.backbone: {name!r} is not valid. {suggest(name, BACKBONES)} "
            "A class of your own is file.py:Class or package.module:Class."
        )
    if settings["model.parameters"]:
        ignore(settings, "model.hidden_size", "model.parameters sets the width")
    if settings["model.parameters"] or settings["model.hidden_size"]:
        ignore(settings, "model.alpha", "model.parameters or model.hidden_size sets the width")


def _check_together(settings: Settings) -> None:
    shortest, longest = settings["data.min_length"], settings["data.max_length"]
    if longest is not None and (shortest or 0) > longest:
        raise InputError(
            f"data.min_length: {shortest} is above data.max_length, {longest}, "
            "so the range has no strings"
        )
    bound = settings["data.m"] or 0
    if (settings["data.max_depth"] or 0) > bound:
        raise InputError(
            f"data.max_depth: {settings['data.max_depth']} is above data.m, {bound}, "
            "which bounds the language"
        )
    if settings["data.max_depth"] == bound:
        settings["data.max_depth"] = None
    deepest = bound if settings["data.max_depth"] is None else settings["data.max_depth"]
    if settings["data.min_depth"] > deepest:
        raise InputError(
            f"data.min_depth: {settings['data.min_depth']} is above the deepest stack that "
            f"data.m and data.max_depth allow, {deepest}"
        )
    if settings["trainer.max_steps"] == 0:
        raise InputError("trainer.max_steps: must be at least 1, or -1 for no limit, not 0")
