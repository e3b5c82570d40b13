"""Where settings come from: files, the files shipped in the package, inline JSON and flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pdabench.config.keys import TEXT_KEYS, Settings, flatten, spread_arguments
from pdabench.errors import InputError, suggest
from pdabench.text import parse_yaml, read_document

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped(folder: str) -> Path:
    """A wheel has configs/, sweeps/ and languages/ inside the package; a checkout, beside it."""
    installed = _PACKAGE / "shipped" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def find_file(name: str, folder: str, key: str) -> Path:
    """The user's file, or else the shipped one that `folder/NAME` stands for."""
    path = Path(name).expanduser()
    known = {f"{folder}/{p.relative_to(shipped(folder))}": p for p in shipped(folder).rglob("*.*")}
    try:
        if path.exists():
            return path
        beside = [str(other) for other in path.parent.glob(f"*{path.suffix}")]
    except OSError as error:
        raise InputError(f"{key}: cannot read {name}: {error.strerror}") from None
    if path.as_posix() in known:
        return known[path.as_posix()]
    hint = suggest(name, sorted({*known, *beside}), 4)
    raise InputError(f"{key}: no such file: {name}. {hint}".rstrip())


def read_settings(source: str) -> Settings:
    """Read the value of one --config: a file, or the JSON that a W&B agent passes."""
    if source.lstrip().startswith("{"):
        name, text = "--config", source
    else:
        name, text = source, read_document(find_file(source, "configs", "--config"))
    content = parse_yaml(text, name)
    if not isinstance(content, dict | None):
        raise InputError(f"{name}: a config is a mapping of keys to values")
    return settings_from(content or {})


def settings_from(content: Mapping[str, Any]) -> Settings:
    """Keys under `settings` count as top-level, so one sweep parameter can set several."""
    flat = {key.removeprefix("settings."): value for key, value in flatten(content).items()}
    return spread_arguments(flat)


def flag_settings(key: str, text: str) -> Settings:
    """What `--KEY TEXT` sets."""
    if key == "config":
        return read_settings(text)
    if text in ("null", "None"):
        return {key: None}
    return settings_from({key: text if key in TEXT_KEYS else parse_yaml(text, f"--{key}")})
