"""A run's identity: the settings that affect its result, with the contents of the files named."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.schema import Config
from pdabench.config.user_class import UserClass

_DOES_NOT_AFFECT_THE_RESULT = re.compile(
    r"run_dir|wandb\..*|trainer\.(accelerator|devices|num_nodes|strategy|compile|deterministic"
    r"|benchmark|num_sanity_val_steps|detect_anomaly|profiler|enable_.*|log_every_n_steps)"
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


def language_label(config: Config) -> str:
    """For the slides' tasks, the task and its data."""
    data = config.data
    if config.task == "algorithmic":
        return config.algorithmic.problem
    if config.task != "oracle":
        built_in = getattr(getattr(config, config.task), "source", "scan")
        return f"{config.task} {Path(data.path or data.file or built_in).stem}"
    name = Path(data.file).stem if data.file else data.language
    sizes = {"k": data.k, "m": None if name == "scan" else data.m, "n": data.n}
    return " ".join([name, *(f"{key}={size}" for key, size in sizes.items() if size)])


def backbone_label(config: Config) -> str:
    if config.task in ("parse", "grid"):
        return "rnng" if config.task == "parse" else f"md{config.grid.cell}"
    own = UserClass.named(config.model.backbone)
    return own.name if own else config.model.backbone


def default_run_name(config: Config, identity: Settings) -> str:
    language = re.sub(r"[^A-Za-z0-9_]+", "-", language_label(config).replace("=", "")).strip("-")
    model = backbone_label(config)[:60] + f"-{config.model.decomposition}" * (
        config.task == "oracle"
    )
    return f"{language[:60]}-{model}-s{config.seed}-{digest(identity)[:8]}"
