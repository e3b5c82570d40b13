"""Reads a suite file, on top of any suite that it extends."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pdabench.config.keys import Settings, settings_from
from pdabench.config.shipped import find_file, shipped
from pdabench.errors import InputError, suggest
from pdabench.experiments.suite import Suite, overlaid
from pdabench.util.text import read_document
from pdabench.util.yaml_text import parse_yaml

SCALES = ("quick", "full")


def read_suite(name: str, scale: str = "quick") -> Suite:
    """Read a shipped suite by its name, or a file by its path."""
    if scale not in SCALES:
        raise InputError(f"scale: {scale!r} is not valid. {suggest(scale, SCALES)}")
    return replace(_read(_find(name, "--suite"), name, scale, ()), source=name)


def _read(path: Path, name: str, scale: str, children: tuple[Path, ...]) -> Suite:
    content = parse_yaml(read_document(path), name)
    try:
        top, base = _mapping(content, "a suite"), Suite(path.stem, scale)
        if (parent := top.pop("extends", None)) is not None:
            children = (*children, path.resolve())
            base = _read(_parent_of(children, parent), str(parent), scale, children)
            base = replace(base, name=path.stem, description=f"It extends the suite {base.name}.")
        return _overlaid(base, top)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _parent_of(children: tuple[Path, ...], name: Any) -> Path:
    if not isinstance(name, str):
        raise InputError(f"extends: must name one suite or file, not {name!r}")
    beside = children[-1].parent / name
    path = beside if beside.is_file() else _find(name, "extends")
    if path.resolve() in children:
        raise InputError(f"extends: {name} leads back to this file")
    return path


def _find(name: str, key: str) -> Path:
    if Path(name).suffix or Path(name).is_file():
        return find_file(name, "suites", key)
    known = {path.stem: path for path in sorted(shipped("suites").glob("*.yaml"))}
    if name not in known:
        raise InputError(f"{key}: {name!r} is no suite or file. {suggest(name, known)}")
    return known[name]


def _overlaid(base: Suite, top: dict[str, Any]) -> Suite:
    """Merge a file's layers. Later ones win: base, top, scale, language, language in the scale."""
    layer = {own: _mapping(top.pop(own, None), own) for own in SCALES}[base.scale]
    listed, backbones = top.pop("languages", None), _layers(top.pop("backbones", None), "backbones")
    own = _layers(listed, "languages")
    # A list picks among the languages of the base, and a mapping changes or adds some.
    names = list(own if isinstance(listed, list) else base.languages | own)
    scaled = _layers(layer.pop("languages", None), f"{base.scale}.languages")
    if not names:
        raise InputError("`languages` must name at least one language, with its settings")
    if unknown := next((language for language in scaled if language not in names), None):
        raise InputError(
            f"{base.scale}.languages: {unknown!r} is not listed. {suggest(unknown, names)}"
        )
    for language, settings in own.items():
        if language not in base.languages and not {"data.language", "data.file"} & settings.keys():
            settings["data.language"] = language
    if (version := top.pop("version", base.version)) is not None and type(version) is not int:
        raise InputError(f"version: must be a whole number, not {version!r}")
    descriptions = [str(part.pop("description", None) or "") for part in (top, layer)]
    shared = overlaid(settings_from(top), settings_from(layer))
    return replace(
        base,
        description=" ".join(descriptions).strip() or base.description,
        version=version,
        shared=overlaid(base.shared, shared),
        languages={
            n: overlaid(
                base.languages.get(n, base.shared), shared, own.get(n, {}), scaled.get(n, {})
            )
            for n in names
        },
    ).with_backbones(backbones)


def _layers(content: Any, place: str) -> dict[str, Settings]:
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        content = dict.fromkeys(content)
    named = _mapping(content, place).items()
    return {name: settings_from(_mapping(own, f"{place}.{name}")) for name, own in named}


def _mapping(content: Any, place: str) -> dict[str, Any]:
    if not isinstance(content, Mapping | None):
        raise InputError(f"{place} must be a mapping of keys to values")
    return {str(key): value for key, value in (content or {}).items()}
