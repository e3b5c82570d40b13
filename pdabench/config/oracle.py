"""`task: oracle` takes all keys of `data` and `model`. Their defaults follow the language."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pdabench.config.languages import WITH_A_STACK
from pdabench.config.oracle_meanings import MEANINGS
from pdabench.config.sections import MAX_LENGTH, UNBOUNDED
from pdabench.config.shared import SharedConfig
from pdabench.config.shipped import language_file
from pdabench.config.task import Draft, Task
from pdabench.errors import InputError, suggest, warn
from pdabench.formal.builtin.groups import checked_generators, group_name
from pdabench.formal.files.loader import is_deterministic, read_source

AS_IS = "as_is"
"""The one phase of a run whose `model.phases` is empty."""
PHASE_HEADS = {
    AS_IS: ("symbol",),
    "recognize": ("recognize",),
    "lm": ("symbol",),
    "pda": ("state", "stack"),
    "oracle": ("symbol", "state", "stack"),
    "joint": ("symbol", "state", "stack", "recognize"),
}
# The keys that shape each language, with their defaults.
_LANGUAGE_KEYS: dict[str, dict[str, Any]] = {
    "dyck": {"data.k": 3, "data.m": 5},
    "anbn": {"data.m": 5},
    "parity": {},
    "wcwr": {"data.k": 3, "data.m": 5, "data.n": None},
    "scan": {"data.scan_annotation": "standard"},
    "file": {"data.file": None, "data.m": None, "data.bottom": None, "data.accept": None},
    "group": {"data.group": None, "data.generators": None},
    "arithmetic": {},
    # Under a bound it would be finite, since each pair of brackets holds at most two operands.
    "bracket_arithmetic": {"data.m": UNBOUNDED},
    "labelled": {},
    "flare": {"data.m": UNBOUNDED},
    "cfl": {"data.m": UNBOUNDED},
}
# Their authors' sizes. FLaRe counts its rejected strings too, and so names twice as many.
_SIZES = {
    "flare": {"data.train_size": 5_000, "data.val_size": 500, "data.test_size": 2_505},
    "cfl": {"data.train_size": 10_000, "data.val_size": 1_000, "data.test_size": 1_000},
}
_CFL_LENGTHS = (40, 80)
SHAPING_KEYS = tuple(dict.fromkeys(key for keys in _LANGUAGE_KEYS.values() for key in keys))
_SAMPLING_KEYS = (
    *("data.sampling", "data.train_size", "data.val_size", "data.test_size", "data.long_val_size"),
)
_HEADLINES = (
    "stack_exact",
    "lm_accuracy",
    "state_accuracy",
    "classification_accuracy",
    "excess_cross_entropy",
)


class OracleTask(Task):
    name = "oracle"
    data_module = "pdabench.data.datamodule:PDADataModule"
    module = "pdabench.training.module:OracleModule"
    shaping_keys = SHAPING_KEYS
    protocols = ("standard", "published")
    file_kind = "strings"
    meanings = MEANINGS

    def implied(self, given: Mapping[str, Any]) -> dict[str, Any]:
        # A frozen model cannot be made to keep each slot in a part of its own.
        is_frozen = given.get("model.pretrained") and not given.get("model.finetune")
        return _implied_by_data(given) | ({"model.decomposition": "latent"} if is_frozen else {})

    def fill(self, settings: Draft) -> None:
        _fill_language(settings)
        _fill_source(settings)
        _fill_depths(settings)

    def phases(self, config: SharedConfig) -> list[str]:
        return list(config.model.phases) or [AS_IS]

    def trains(self, phase: str) -> bool:
        return phase != AS_IS

    def objectives(self, phase: str) -> tuple[str, ...]:
        if phase not in PHASE_HEADS:
            raise InputError(f"phase: {phase!r} is not valid. {suggest(phase, PHASE_HEADS)}")
        return PHASE_HEADS[phase]

    def tested_objectives(self, phases: Sequence[str]) -> tuple[str, ...]:
        """Score the heads of all phases so far, since each phase moves the backbone under them."""
        return tuple(dict.fromkeys(head for phase in phases for head in self.objectives(phase)))

    def patience(self, config: SharedConfig, phase: str) -> int | None:
        if phase == "pda" and config.model.pda_patience is not None:
            return config.model.pda_patience
        return config.model.patience

    def data_name(self, config: SharedConfig) -> str:
        data = config.data
        return Path(data.file).stem if data.file else data.group or data.language

    def data_label(self, config: SharedConfig) -> str:
        data, name = config.data, self.data_name(config)
        sizes = {"k": data.k, "m": data.m, "n": data.n}
        if own := data.generators:
            sizes["generators"] = own if isinstance(own, int) else len(own)
        if name == "scan" or (_family(data.language) in _SIZES and data.m == UNBOUNDED):
            del sizes["m"]
        return " ".join([name, *(f"{key}={size}" for key, size in sizes.items() if size)])

    def headline_metrics(self, metrics: Iterable[str]) -> list[str]:
        return sorted(set(metrics).intersection(_HEADLINES), key=_HEADLINES.index)


def default_max_length(m: int | None) -> int:
    return min(MAX_LENGTH, max(40, 4 * (m or 1)))


def _implied_by_data(given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("data.file"):
        return {"data.language": "file"}
    language = str(given.get("data.language", "group" if given.get("data.group") else ""))
    if language == "group":
        # A group rejects no word, so there is nothing to recognise.
        return {"data.language": language, "model.phases": ["oracle"]}
    is_open = language in ("labelled", "labeled") and "model.phases" not in given
    if is_open and given.get("data.path"):
        # The readers import the config, which imports this module.
        from pdabench.data.labelled import has_only_accepted_strings

        if has_only_accepted_strings(os.path.expanduser(str(given["data.path"]))):
            return {"model.phases": ["lm"]}
    return {} if given.get("data.path") else _SIZES.get(_family(language), {})


def _family(language: str) -> str:
    return language.partition("/")[0]


def _fill_language(settings: Draft) -> None:
    language = settings["data.language"]
    defaults = _LANGUAGE_KEYS[_family(language)]
    for key in SHAPING_KEYS:
        if key in defaults:
            settings[key] = defaults[key] if settings[key] is None else settings[key]
        elif (language, key, settings[key]) != ("scan", "data.m", 2):
            settings.ignore(key, because=f"the language {language} has no such setting")
    if language == "scan":
        settings["data.m"] = 2
    if language == "file":
        _fill_from_file(settings)
    if language == "group":
        if settings["data.group"] is None:
            raise InputError("data.group: the language `group` needs one, such as Z2, S3 or A5")
        settings["data.group"] = group_name(settings["data.group"])
        settings["data.generators"] = checked_generators(
            settings["data.group"], settings["data.generators"]
        )
    if language == "labelled" and settings["data.path"] is None:
        raise InputError("data.path: the language `labelled` needs your strings and their labels")
    if _family(language) in _SIZES and language not in WITH_A_STACK:
        if settings["data.m"] != UNBOUNDED:
            warn(f"data.m is ignored: {language} has no stack labels")
        settings["data.m"] = UNBOUNDED
    if not _has_unbounded_stack(settings):
        settings.ignore("model.slots", because="it is for a labelled stack with no bound")


def _has_unbounded_stack(settings: Draft) -> bool:
    language = settings["data.language"]
    has_stack = _family(language) not in _SIZES or language in WITH_A_STACK
    return has_stack and settings["data.m"] == UNBOUNDED


def _fill_from_file(settings: Draft) -> None:
    if settings["data.file"] is None:
        raise InputError("data.file: the language `file` needs the path of an automaton")
    path = language_file(settings["data.file"])
    machine = read_source(path).machine
    if machine is None or machine.stack_labels:
        settings.ignore("data.bottom", "data.accept", because="a grammar settles it")
    else:
        settings["data.bottom"] = settings["data.bottom"] or machine.bottom
        settings["data.accept"] = settings["data.accept"] or machine.default_acceptance
    bottom, accept = settings["data.bottom"], settings["data.accept"]
    if machine and not machine.stack_symbols(bottom or machine.bottom):
        lacks = "stack"
    else:
        lacks = (
            "" if machine and is_deterministic(path, machine, bottom, accept) else "stack labels"
        )
    if not lacks:
        settings["data.m"] = settings["data.m"] or 5
    elif settings["data.m"] == UNBOUNDED:
        settings.reset("data.m")
    else:
        settings.ignore("data.m", because=f"{path.name} has no {lacks}")
    settings["data.file"] = str(path)


def _fill_source(settings: Draft) -> None:
    from_files = settings["data.path"] is not None
    family = _family(settings["data.language"])
    if family == "cfl" and not from_files and settings["data.max_length"] is None:
        shortest = (
            _CFL_LENGTHS[0] if settings["data.min_length"] is None else settings["data.min_length"]
        )
        settings["data.min_length"], settings["data.max_length"] = (
            shortest,
            max(shortest, _CFL_LENGTHS[1]),
        )
    if settings["data.min_length"] is None:
        settings["data.min_length"] = 0 if from_files or family == "flare" else 1
    if from_files or settings["data.language"] == "scan":
        source = (
            "the strings come from data.path" if from_files else "all of SCAN's commands are used"
        )
        for key in _SAMPLING_KEYS:
            settings.ignore(key, because=source)
        return
    if settings["data.splits"] == "overlapping":
        settings.ignore(
            "data.train_size", because="overlapping splits train on half of data.test_size"
        )
    if settings["data.splits"] == "overlapping" or settings["data.score_padding"]:
        settings.ignore("data.long_val_size", because="the published protocol has no such strings")
    if settings["data.max_length"] is None:
        deepest = settings["data.m"]
        if deepest == UNBOUNDED:
            deepest = settings["data.max_depth"] or settings["data.min_depth"]
        settings["data.max_length"] = default_max_length(deepest)


def _fill_depths(settings: Draft) -> None:
    if _has_unbounded_stack(settings):
        deepest = settings["data.max_depth"]
        if deepest is not None and settings["data.min_depth"] > deepest:
            raise InputError(
                f"data.min_depth: {settings['data.min_depth']} is above data.max_depth, {deepest}"
            )
        return
    bound = settings["data.m"] if isinstance(settings["data.m"], int) else 0
    if not bound and (settings["data.min_depth"] or settings["data.max_depth"]):
        raise InputError("data.min_depth and data.max_depth: this language has no stack labels")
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
