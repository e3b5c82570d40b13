"""Says which code and which libraries are running, so that a result can name what made it."""

import base64
import hashlib
import json
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pdabench.version import __version__

_PACKAGE = Path(__file__).parent
_LIBRARIES = ("torch", "lightning", "numpy")

_command = ContextVar("command", default="")


def source_digest(*patterns: str) -> str:
    """Return a digest of the package's files that match the glob patterns."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in patterns for path in _PACKAGE.glob(pattern)}):
        digest.update(f"{path.relative_to(_PACKAGE).as_posix()}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]


SOURCE = source_digest("**/*.py", "**/*.[ch]", "config/*.json")
"""The digest of the whole package. It is taken at import, since a later edit is not what runs."""


def provenance(device: str) -> dict[str, Any]:
    """Return what `result.json` and `compare.json` say of the code that made them."""
    commit, modified = _commit_and_whether_modified()
    return {
        "version": __version__,
        "commit": commit,
        "modified": modified,
        "source": SOURCE,
        "python": platform.python_version(),
        "torch": metadata.version("torch"),
        "device": device,
        "command": current_command(),
    }


def current_command() -> str:
    """Return the `pdabench` command that is being carried out, or else Python's own."""
    return _command.get() or shlex.join(["python", *sys.orig_argv[1:]])


@contextmanager
def carrying_out(command: str) -> Iterator[None]:
    """Meanwhile, results name this command."""
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)


def library_versions(modules: Iterable[str] = ()) -> dict[str, str]:
    """Return the versions of the libraries that train, and of the installed `modules`."""
    names = set(_LIBRARIES)
    for module in set(modules) - names:
        names.update(_distributions().get(module, ()))
    return {name: metadata.version(name) for name in sorted(names)} | {"pdabench": __version__}


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


@cache
def _commit_and_whether_modified() -> tuple[str | None, bool | None]:
    """Ask git in a checkout, and pip's records in an installation. None stands for unknown."""
    with suppress(OSError, subprocess.SubprocessError):
        # A virtual environment may lie inside the user's own repository, which does not track it.
        _git("ls-files", "--error-unmatch", "__init__.py")
        return _git("rev-parse", "HEAD"), bool(_git("status", "--porcelain", "--", "."))
    for installed in metadata.distributions(name="pdabench", path=[str(_PACKAGE.parent)]):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        files = (file for file in installed.files or () if file.parts[0] == _PACKAGE.name)
        return origin.get("vcs_info", {}).get("commit_id"), any(map(_was_edited, files))
    return None, None


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(_PACKAGE), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    return done.stdout.strip()


def _was_edited(file: metadata.PackagePath) -> bool:
    if file.hash is None:
        return False
    if not Path(file.locate()).is_file():
        return True
    digest = hashlib.new(file.hash.mode, file.read_binary()).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=") != file.hash.value
