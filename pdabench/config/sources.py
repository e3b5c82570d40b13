"""Turns a mapping, or a flag's text, into settings under dotted keys."""

from collections.abc import Mapping
from typing import Any

from pdabench.config.keys import FIELDS, TEXT_KEYS, Settings, flatten, spread_arguments
from pdabench.util.yaml_text import parse_yaml


def settings_from(content: Mapping[str, Any]) -> Settings:
    """Flatten a config. Keys under `settings` are top-level, so a sweep can set several at once."""
    flat = {key.removeprefix("settings."): value for key, value in flatten(content).items()}
    nulls = {k: None for k, v in flat.items() if v == "None" and k in FIELDS and k not in TEXT_KEYS}
    return spread_arguments(flat | nulls)


def flag_settings(key: str, text: str) -> Settings:
    """Return what `--KEY TEXT` sets."""
    if text in ("null", "None"):
        return {key: None}
    return settings_from({key: text if key in TEXT_KEYS else parse_yaml(text, f"--{key}")})
