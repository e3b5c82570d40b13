"""The files that `data.path` names for the slides' tasks: one, a pattern, or a whole tree."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from pdabench.config.identity import digest
from pdabench.data.readers import POOL, contents_digest, split_named_in
from pdabench.errors import InputError

MAX_FILES = 100_000
MAX_TEXT_BYTES = 500_000_000
_NOT_DATA = ("readme", "license", "licence", "thumbs.db", "desktop.ini")


def files_by_split(name: str) -> dict[str, list[Path]]:
    """A split is named in a file's name or a folder's. Where none is, all files are one pool."""
    root, found = Path(name), dict[str, list[Path]]()
    if root.is_file():
        return {POOL: [root]}
    for count, file in enumerate(_files(name)):
        if count == MAX_FILES:
            raise InputError(f"data.path: {name} has more than {MAX_FILES:,} files")
        parts = file.relative_to(root).parts if root.is_dir() else (file.name,)
        # MNIST calls its test files t10k.
        named = (split_named_in(part.replace("t10k", "test")) for part in reversed(parts))
        found.setdefault(next(filter(None, named), POOL), []).append(file)
    if not found:
        raise InputError(f"data.path: no such file, or no files in it: {name}")
    if len(found) == 1:
        return {POOL: next(iter(found.values()))}
    if POOL in found:
        raise InputError(
            f"data.path: {found[POOL][0]} has none of train, val and test in its name, though "
            "other files have. Rename it, or leave it out with a pattern."
        )
    return found


def digest_of(name: str) -> str:
    files = files_by_split(name)
    return digest({split: contents_digest(paths) for split, paths in files.items()})


def _files(name: str) -> Iterator[Path]:
    if not Path(name).is_dir():
        yield from (path for path in map(Path, sorted(glob.glob(name))) if path.is_file())
        return
    for folder, folders, files in os.walk(name):
        is_run = "run.json" in files
        folders[:] = sorted(
            f for f in folders if not f.startswith((".", "__MACOSX")) and not is_run
        )
        wanted = (f for f in sorted(files) if not f.lower().startswith((".", *_NOT_DATA)))
        yield from (Path(folder, file) for file in wanted if not is_run)
