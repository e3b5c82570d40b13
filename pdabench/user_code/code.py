"""The code of a user's class: its own file, and each local file that this imports."""

import hashlib
import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pdabench.config.user_class import UserClass
from pdabench.errors import InputError
from pdabench.user_code.imports import LocalFiles
from pdabench.user_code.loaded_code import is_outdated
from pdabench.user_code.meaning import meaning_of
from pdabench.user_code.namespace import find_local, namespace_of, search_in
from pdabench.user_code.notebook import description_of
from pdabench.user_code.opened_files import files_opened_by
from pdabench.util.text import open_bytes


@dataclass(frozen=True)
class Code:
    user_class: UserClass
    source: bytes
    """The file that defines the class, or for a class in `__main__` a description of it."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The local files, under the paths at which one folder would hold them all."""
    libraries: frozenset[str] = frozenset()
    """The other top-level modules that they import."""
    opened_files: Mapping[str, bytes] = field(default_factory=dict)
    """The further files in its folder that it has read so far, by their paths from there."""
    folder: Path | None = None
    """That folder. It has the class's file, or its top-level package."""

    @property
    def identity(self) -> str:
        """The class's name, with a digest that comments, docstrings and layout do not change."""
        parts = [f"{path}:{meaning_of(self.files[path])}" for path in sorted(self.files)]
        if self.user_class.source == "__main__" and not parts:
            return self.exact_identity
        return self._named("\n".join([meaning_of(self.source), *parts]).encode())

    @property
    def exact_identity(self) -> str:
        """The class's name, with a digest of the very bytes of its own file."""
        return self._named(self.source.replace(b"\r\n", b"\n"))

    def _named(self, content: bytes) -> str:
        named = self.user_class
        place = Path(named.source).name if named.is_file else named.source
        return f"{place}:{named.name} {hashlib.sha256(content).hexdigest()[:32]}"


def code_of(
    user_class: UserClass, arguments: Mapping[str, object] | None = None, is_earlier: bool = False
) -> Code:
    """Read a class's code. Import the class first, since its file may add to `sys.path`.

    One of its `arguments` may be the name of a module that it imports. With `is_earlier`, a class
    in `__main__` is described as in the runs of 0.2.0 and before.
    """
    hints = [value for value in (arguments or {}).values() if isinstance(value, str)]
    if user_class.is_file:
        path = Path(user_class.source)
        namespace = namespace_of(path.parent)
        local = LocalFiles(namespace.find_local, namespace.read, hints)
        local.add_file(Path(path.name), path)
        files = {place: namespace.read(file) for place, file in local.paths.items()}
        opened = files_opened_by(user_class.source, path.parent).items()
        further = {place: namespace.read(file) for place, file in opened if place not in files}
        return Code(
            user_class,
            namespace.read(path),
            files,
            frozenset(local.other_modules),
            further,
            path.parent,
        )
    local = LocalFiles(find_local, _read, hints)
    if user_class.source == "__main__":
        text, modules = description_of(user_class.name, is_earlier)
        source = text.encode()
    else:
        origin, modules = module_file(user_class), frozenset([user_class.source])
        source = _read(origin) if origin else b""
    for module in sorted(modules):
        local.add_module(module)
    files = {place: _read(file) for place, file in local.paths.items()}
    _refuse_if_edited(user_class, local.paths, files)
    libraries = local.other_modules | {module.partition(".")[0] for module in modules}
    further, folder = {}, None
    if files and user_class.source != "__main__":
        place, file = next(iter(local.paths.items()))
        opened = files_opened_by(
            user_class.source, folder := file.parents[place.count("/")]
        ).items()
        further = {place: _read(file) for place, file in opened}
    return Code(user_class, source, files, frozenset(libraries), further, folder)


def module_file(user_class: UserClass) -> Path | None:
    """Find the file of `package.module:Class`. That imports the packages above it."""
    search_in(Path.cwd())
    try:
        spec = importlib.util.find_spec(user_class.source)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        raise InputError(
            f"{user_class.key}: no module named {user_class.source}, installed or in this folder"
        )
    return Path(str(spec.origin)) if spec.has_location else None


def _read(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read()


def _refuse_if_edited(
    user_class: UserClass, paths: Mapping[str, Path], files: Mapping[str, bytes]
) -> None:
    for place, path in paths.items():
        name = place.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        module = sys.modules.get(name)
        if module is not None and is_outdated(module, path, files[place]):
            raise InputError(
                f"{user_class.key}: {path} has changed since it was imported, so the code that "
                "would run is not the code in it. Reload the module with importlib.reload and "
                "import the class again, or restart Python."
            )
