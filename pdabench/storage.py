"""Writing files so that a reader, or a run that was killed, never meets half of one."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pdabench.errors import InputError

PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    if chosen := os.environ.get("PDABENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "pdabench"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot write {path}: {error.strerror or error}. What was saved is intact.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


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
