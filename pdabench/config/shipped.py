"""Finds a config or language file, falling back to those bundled with the package."""

import os
from pathlib import Path

from pdabench.errors import InputError, suggest

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped(folder: str) -> Path:
    """Return a bundled folder such as configs/: in the package if installed, else beside it."""
    installed = _PACKAGE / "shipped" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def find_file(name: str, folder: str, key: str) -> Path:
    """Return the file at `name` if it exists, or else the bundled one if `name` is `folder/...`."""
    path = Path(name).expanduser()
    shipped_files = {
        f"{folder}/{p.relative_to(shipped(folder))}": p for p in shipped(folder).rglob("*.*")
    }
    try:
        if path.exists():
            return path
        siblings = [str(other) for other in path.parent.glob(f"*{path.suffix}")]
    except OSError as error:
        raise InputError(f"{key}: cannot read {name}: {error.strerror}") from None
    if path.as_posix() in shipped_files:
        return shipped_files[path.as_posix()]
    hint = suggest(name, sorted({*shipped_files, *siblings}), 4)
    raise InputError(f"{key}: no such file: {name}. {hint}".rstrip())


def language_file(name: str) -> Path:
    """Return the absolute path of `data.file`."""
    path = find_file(name, "languages", "data.file")
    if path.is_fifo() or path.is_char_device():
        raise InputError(f"data.file: {name} is a pipe, and a run reads it again. Save it first.")
    return Path(os.path.abspath(path))
