"""Notes the files that a user's class reads, such as settings in a JSON file beside it."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_opened: dict[str, set[Path]] = defaultdict(set)
"""By the file or the module that defines a class."""
_running: list[str] = []


@contextmanager
def noting_opened_files(*sources: str) -> Iterator[None]:
    """Meanwhile, a file that is read counts as read by the classes in these files or modules."""
    _listen()
    depth = len(_running)
    _running.extend(sources)
    try:
        yield
    finally:
        del _running[depth:]


def note_opened(path: str | Path) -> None:
    for source in _running:
        _opened[source].add(Path(os.path.abspath(path)))


def files_opened_by(source: str, folder: Path) -> dict[str, Path]:
    """Return the files that it has read within its own folder, by their paths from there."""
    inside = (path for path in sorted(_opened[source]) if path.is_relative_to(folder))
    places = {path.relative_to(folder): path for path in inside if path.is_file()}
    return {
        place.as_posix(): path
        for place, path in places.items()
        # A virtual environment or a cache may lie in the same folder.
        if not any(part.startswith(".") or part.endswith("-packages") for part in place.parts[:-1])
    }


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _running:
        path, _, flags = arguments
        if isinstance(path, int) or flags & (os.O_WRONLY | os.O_RDWR):
            return
        # Python also opens code to show a warning. What a class imports is noted as it is run.
        if not (path := os.fsdecode(path)).endswith((".py", ".pyc")):
            note_opened(path)
