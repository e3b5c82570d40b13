"""A run's identity: the settings that affect its result, with the contents of the files named."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.schema import Config

_DOES_NOT_AFFECT_THE_RESULT = re.compile(
    r"run_dir|wandb\..*|trainer\.(accelerator|devices|num_nodes|strategy|compile|deterministic"
    r"|logger|benchmark|num_sanity_val_steps|detect_anomaly|profiler|enable_.*|log_every_n_steps)"
)
CORRECTIONS = "data.corrections"
"""In an identity: the misreadings of reader version 1 that this run's files are spared."""


def affects_result(key: str) -> bool:
    return not _DOES_NOT_AFFECT_THE_RESULT.fullmatch(key)


def identity_of(config: Config, contents: Mapping[str, Any]) -> Settings:
    """`contents` has a digest for each key that names a file. Defaults are left out."""
    settings = settings_of(config) | dict(contents)
    # Only the corrections that a version makes to these very files count.
    del settings["data.reader_version"]
    if config.data_seed == config.seed:
        del settings["data.seed"]
    return {k: v for k, v in settings.items() if affects_result(k) and v != DEFAULTS.get(k)}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def is_same(first: Any, second: Any) -> bool:
    """Unlike `==`, it tells one batch, 1, from all of them, 1.0."""
    return digest(first) == digest(second)


def differences(theirs: Settings, ours: Settings) -> str:
    return "; ".join(
        f"{key} is {json.dumps(theirs.get(key, DEFAULTS.get(key)))} there and "
        f"{json.dumps(ours.get(key, DEFAULTS.get(key)))} here"
        for key in sorted({*theirs, *ours})
        if not is_same(theirs.get(key), ours.get(key))
    )


def data_label(config: Config) -> str:
    return config.definition.data_label(config)


def model_label(config: Config) -> str:
    return config.definition.model_label(config)


def decomposition_label(config: Config) -> str:
    """A model that is scored as it is has no heads, and so is neither forced nor latent."""
    if not any(map(config.definition.trains, config.phases)):
        return "as it is"
    return config.model.decomposition if config.definition.has_decomposition else ""


def default_run_name(config: Config, identity: Settings) -> str:
    data = re.sub(r"[^A-Za-z0-9_]+", "-", data_label(config).replace("=", "")).strip("-")
    parts = [data[:60], model_label(config).replace(":", "-")[:60]]
    if side := decomposition_label(config):
        parts.append(side.replace(" ", "-"))
    return "-".join([*parts, f"s{config.seed}", digest(identity)[:8]])
