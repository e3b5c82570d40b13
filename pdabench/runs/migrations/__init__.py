"""Brings what an earlier release stored into today's shape, as it is loaded. No file is rewritten.

This is the one module that knows old formats. Format 1 is that of pdabench 0.1.0, whose runs kept
neither their data nor the files that a class imports. Format 2 is that of 0.2.0, whose results do
not name the versions of the code that made them.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pdabench.config.backbones import hf_type
from pdabench.config.identity import UNSTATED, digest
from pdabench.config.keys import DEFAULTS, Settings
from pdabench.config.sections import AS_IN_0_2
from pdabench.config.user_class import UserClass, has_users_mixer
from pdabench.errors import InputError
from pdabench.runs.result import SEES_FUTURE, Record, kept_rows
from pdabench.user_code.code import Code

_WEAK_BASELINE = (
    "The stored baseline for recognition looks at symbol counts alone, and may be too low. "
    "`pdabench test` gives the best of all rules."
)
SOURCE_OF_0_2 = "eba8ff7af8169136"
"""The digest of the package in release 0.2.0, which computed the first version of every part."""
_ANOTHER_MODEL = {"0": "unknown"}
_LAYERS_FOR_EVERY_KIND = {
    **dict.fromkeys(("lara_mini", "minimax"), 2),
    **dict.fromkeys(("lfm3", "recurrent_gemma"), 3),
    **dict.fromkeys(("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), 4),
    **dict.fromkeys(("qwen4_text", "qwen4_moe_text"), 4),
    **dict.fromkeys(("jamba", "kimi_linear"), 5),
    "bailing_hybrid": 6,
}


def without_removed_keys(settings: Settings) -> Settings:
    """Take a config of any release, which may have been copied out of its run folder."""
    return {key: value for key, value in settings.items() if key != "data.reader_version"}


def current_config(settings: Settings, run_format: int) -> Settings:
    """Take a run's stored config. A key that it lacks has the value under which it ran."""
    earlier = {key: value for key, value in UNSTATED.items() if value != DEFAULTS[key]}
    return earlier | _with_its_arguments(without_removed_keys(settings), run_format)


def settings_for_its_weights(run_format: int) -> Settings:
    """Return the further settings under which a run's weights mean what they meant."""
    return {"model.chat_template": False} if run_format == 1 else {}


def settings_for_its_mixers(stated: Mapping[str, Any]) -> Settings:
    """Take the `model` keys that a run or a checkpoint stored, without their prefix.

    Those of 0.2.0 and earlier lack `width_arguments`. Their mixers got the width by another guess,
    which decided the shapes of their weights.
    """
    is_earlier = "width_arguments" not in stated and has_users_mixer(stated.get("backbone", ""))
    return {"width_arguments": AS_IN_0_2} if is_earlier else {}


def current_record(record: Record, folder: Path) -> Record:
    """Take `run.json`.

    Format 1 named a class by the very bytes of its own file. That stays as `exact_identity`, by
    which the run's command finds it.
    """
    record = {"code": {}, "packages": {}} | record
    if record["format"] > 1:
        return record
    identity = {k: v for k, v in record["identity"].items() if k != "data.corrections"}
    identity = _with_its_arguments(identity, 1)
    unknown = {"source": None, "data": None, "exact_identity": identity}
    return record | unknown | {"identity": identity | _backbone_by_meaning(identity, folder)}


def _with_its_arguments(settings: Settings, run_format: int) -> Settings:
    """State those arguments of a backbone whose defaults have changed since format 1."""
    backbone, earlier = settings.get("model.backbone", ""), Settings()
    if backbone == "deltanet":
        earlier = {"convolution": 1, "biases": True, "steepness": 2}
    # A shallow hybrid from `transformers` had layers of one kind only.
    if settings.get("model.layers", 1) < _LAYERS_FOR_EVERY_KIND.get(hf_type(backbone) or "", 1):
        earlier = {"every_kind_of_layer": False}
    if run_format > 1 or not earlier:
        return settings
    return settings | {"model.arguments": earlier | settings.get("model.arguments", {})}


def started_from_other_weights(identity: Settings, run_format: int) -> bool:
    """Return whether a run's backbone was initialised otherwise than it is today."""
    return run_format == 1 and identity.get("model.backbone") in ("slstm", "mlstm")


def missing_hyperparameters(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Take those of a Lightning checkpoint. Return what an earlier one must state today."""
    if "config" in stored:
        model = stored["config"].get("model", {})
        missing = settings_for_its_mixers(model)
        return {"config": stored["config"] | {"model": model | missing}} if missing else {}
    if "decay_biases" in stored or "backbone" not in stored:
        return settings_for_its_mixers(stored)
    settings = _with_its_arguments({f"model.{name}": v for name, v in stored.items()}, 1)
    return {"decay_biases": True, "arguments": settings.get("model.arguments", {})}


def _backbone_by_meaning(identity: Settings, folder: Path) -> Settings:
    """Name a class in one file as today, so that a report pools its old runs with new seeds."""
    exact = identity.get("model.backbone", "")
    with suppress(InputError, OSError):
        if (named := UserClass.named(exact.rpartition(" ")[0])) and named.is_file:
            source = (folder / "backbone" / named.source).read_bytes()
            if (code := Code(named, source, {named.source: source})).exact_identity == exact:
                return {"model.backbone": code.identity}
    return {}


def current_result(result: Record, history: Callable[[], Sequence[Record]]) -> Record:
    """Take `result.json`. `history` gives the lines of `metrics.jsonl`."""
    if result["format"] > 1:
        return result
    result = _with_note_keys(result)
    # The reader names whatever is damaged.
    with suppress(InputError, KeyError, TypeError):
        if "classification_accuracy" in result["baseline"] and "recognition_baseline" not in result:
            result["notes"] = [*result["notes"], _WEAK_BASELINE]
            result["note_keys"] = [*result["note_keys"], "weak_baseline"]
        if "kept_epochs" not in result:
            best = [phase["best_epoch"] for phase in result["phases"]]
            result["kept_epochs"] = kept_rows(history(), best)
    return result


def current_finding(finding: Record, result: Record) -> Record:
    """Take a file of `tests` or `probes`. Early ones named neither their weights nor their data."""
    if finding["format"] < 3 and "counterexamples" in finding:
        with suppress(KeyError, TypeError):
            finding = _current_search(finding)
    if finding["format"] > 1:
        return finding
    finding = _with_note_keys(finding)
    if finding.get("source") is None:
        with suppress(KeyError, TypeError, AttributeError, ValueError):
            trained_on = (finding.get("data") or result["data"]).get("train")
            is_own = not result["weights"] and trained_on == result["data"].get("train")
            weights = {} if is_own else _ANOTHER_MODEL
            finding["source"] = {"weights": weights, "settings": _settings_of(finding)}
    return finding


def _current_search(finding: Record) -> Record:
    """Before format 3, `falsify` counted slots from 1, and `shortest` was over all metrics."""

    def from_zero(slot: re.Match[str]) -> str:
        return f"get slot {int(slot[1]) - 1} wrong, counting from 0 at the {slot[2]}"

    exact, from_one = finding["exact_by_metric"], r"get slot (\d+) from the (top|bottom) wrong"
    return finding | {
        "in_common": [re.sub(from_one, from_zero, sentence) for sentence in finding["in_common"]],
        "counterexamples": [
            example | {"shortest": example["length"] == exact[example["metric"]] + 1}
            for example in finding["counterexamples"]
        ],
    }


def _settings_of(finding: Record) -> Settings:
    if "probes" in finding:
        return {"phase": finding["phase"], "strings": max(finding["strings"].values())}
    settings: Settings = finding.get("settings", {})
    if "data.path" not in settings:
        return settings
    # The lengths must stand for the file's contents.
    lengths = finding.get("data", {}).get("test", {}).get("lengths")
    return settings | {"data.path": digest([settings["data.path"], lengths])}


def _with_note_keys(stored: Record) -> Record:
    """Give each note a key. Notes that differ only in their figures get the same."""
    notes = stored.get("notes", [])
    if "note_keys" in stored or not isinstance(notes, list):
        return dict(stored)
    keys = ["sees_future" if n == SEES_FUTURE else re.sub(r"[\d,.]+", "", str(n)) for n in notes]
    return stored | {"notes": notes, "note_keys": keys}


def current_dataset_keys(stored: Mapping[str, Any]) -> Settings:
    """Take `data` of a `dataset.json`, as `generate` writes it."""
    settings = current_config({f"data.{name}": value for name, value in stored.items()}, 1)
    return {key[5:]: v for key, v in (UNSTATED | settings).items() if key.startswith("data.")}
