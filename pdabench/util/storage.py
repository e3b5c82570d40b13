"""Writing files so that a reader, or a run that was killed, never meets half of one."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pdabench.errors import InputError

PARTIAL_SUFFIX = ".partial"

Opener = Callable[[Path], AbstractContextManager[IO[bytes]]]


def cache_folder() -> Path:
    """Return $PDABENCH_CACHE, or else pdabench's folder in the user's cache."""
    if chosen := os.environ.get("PDABENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "pdabench"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is whole and on the disk."""
    partial = _partial_name(path)
    try:
        with _written(partial, path) as file:
            yield file
        os.replace(partial, path)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing_together(outdated: Iterable[Path] = ()) -> Iterator[Opener]:
    """Give a `replacing` whose files all take their places at the end, or else none does.

    The `outdated` files are removed with them. Old and new files never stand side by side.
    """
    staged: dict[Path, Path] = {}

    def stage(path: Path) -> AbstractContextManager[IO[bytes]]:
        staged[path] = _partial_name(path)
        return _written(staged[path], path)

    try:
        yield stage
        old = [path for path in dict.fromkeys([*outdated, *staged]) if path.is_file()]
        aside = {path: _partial_name(path) for path in old}
        _move_all([*aside.items(), *((partial, path) for path, partial in staged.items())])
        for path in aside.values():
            path.unlink()
    finally:
        for partial in staged.values():
            with suppress(OSError):
                partial.unlink()


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Make all (source, target) moves, or undo those made so far if one fails."""
    for done, (source, target) in enumerate(moves):
        try:
            os.replace(source, target)
        except BaseException as error:
            for earlier_source, earlier_target in reversed(moves[:done]):
                os.rename(earlier_target, earlier_source)
            raise unwritable(target, error) if isinstance(error, OSError) else error from None


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")


@contextmanager
def _written(partial: Path, path: Path) -> Iterator[IO[bytes]]:
    """Open the file `partial`, and sync it to the disk at the end. Errors name `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> InputError:
    """Return the error for a file that could not be written."""
    return InputError(f"cannot write {path}: {error.strerror or error}. What was saved is intact.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of pdabench's own JSON files."""
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from None
    return check_format(path, value, newest_format)


def check_format(path: Path, value: object, newest_format: int) -> dict[str, Any]:
    """Return a stored JSON object, unless it has no format version or a newer one."""
    if not isinstance(value, dict) or not isinstance(value.get("format"), int):
        raise DamagedFileError(f"{path} is damaged, or not pdabench's: it has no format version")
    if value["format"] > newest_format:
        raise InputError(
            f"{path} has format {value['format']}, from a newer pdabench. "
            f"This one reads up to format {newest_format}: upgrade it."
        )
    return value


class DamagedFileError(InputError):
    """A stored file that cannot be read. The caller may be able to make it again."""


def copy_file(source: Path, target: Path) -> None:
    """Copy a file, so that the copy appears whole or not at all."""
    try:
        content = source.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from None
    with replacing(target) as file:
        file.write(content)
