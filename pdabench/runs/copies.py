"""Copies of the user's code: the files saved in a run, and the classes pickled for workers.

A run loads from its copies once the originals have changed. A *place* is a path relative to the run
folder.
"""

import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from pdabench.config.keys import Settings
from pdabench.config.schema import Config
from pdabench.config.user_class import UserClass, classes_in, task_class, with_classes
from pdabench.errors import InputError
from pdabench.formal.files.loader import imported_files
from pdabench.runs.folder import RunFolder
from pdabench.runs.migrations import RECEIVED_BYTECODE, bytecode_description_of
from pdabench.user_code.code import Code, code_of
from pdabench.user_code.namespace import import_roots, namespace_of
from pdabench.user_code.notebook import RECEIVED_DESCRIPTIONS, Description, description_of
from pdabench.user_code.pickling import pickle_for_a_worker
from pdabench.user_code.source import meaning_of

LANGUAGE, BACKBONE, TASK = Path("language"), Path("backbone"), Path("task")
ENTRY = "_named_class.py"
"""The name of a stub file, saved with a copied package or module, that imports the run's class."""


def callback_place(number: int) -> Path:
    """Return the subfolder of a run that holds the code of the callback with this index."""
    return Path("callbacks", str(number))


def backbone_places(backbone: str) -> dict[UserClass, Path]:
    """Map each user class in a backbone to the subfolder of a run that holds its code."""
    places = chain([BACKBONE], (Path(f"{BACKBONE}-{number}") for number in count(2)))
    return dict(zip(classes_in(backbone), places, strict=False))


def named_classes(config: Config) -> dict[Path, UserClass]:
    """Return the config's user classes (backbone, task, callbacks), by their subfolder in a run."""
    classes = {
        place: user_class for user_class, place in backbone_places(config.model.backbone).items()
    }
    if user_class := task_class(config.data.language):
        classes[TASK] = user_class
    for number, callback in enumerate(config.trainer.callbacks):
        if user_class := UserClass.of_class_path(str(callback["class_path"]), "trainer.callbacks"):
            classes[callback_place(number)] = user_class
    return classes


def renamed_classes(config: Config, names: Mapping[Path, str]) -> Settings:
    """Return the keys that can name a class, with their classes renamed by `names`.

    `names` is keyed by subfolder, as `named_classes` is.
    """
    places = backbone_places(config.model.backbone)
    backbone = with_classes(
        config.model.backbone, lambda user_class: names.get(places[user_class], user_class)
    )
    callbacks = [
        callback | {"class_path": names.get(callback_place(number), callback["class_path"])}
        for number, callback in enumerate(config.trainer.callbacks)
    ]
    task = {"data.language": names[TASK]} if TASK in names else {}
    return {"model.backbone": backbone, "trainer.callbacks": callbacks} | task


def files_of_class(code: Code) -> dict[str, bytes]:
    """Return the files that make up a copy of a class, by their relative paths."""
    files, user_class = {**code.files, **code.opened_files}, code.user_class
    module = user_class.source
    if user_class.is_file:
        module = namespace_of(Path(module).parent).name_in_package(Path(module))
    if code.files and module not in ("", "__main__"):
        line = f"from {module} import {user_class.name.partition('.')[0]}\n"
        files[ENTRY] = line.encode()
    return files


def kept_class(folder: RunFolder, place: Path, user_class: UserClass) -> UserClass:
    """Return `user_class` pointing at the run's saved copy, or unchanged if there is no copy."""
    copy = folder.path / place / ENTRY
    if user_class.is_file and not copy.is_file():
        copy = copy.with_name(Path(user_class.source).name)
    return replace(user_class, source=os.path.abspath(copy)) if copy.is_file() else user_class


def kept_language(folder: RunFolder, file: str) -> str:
    """Return the run's copy of `data.file`, or the file itself if the copy cannot be read."""
    copy = folder.path / LANGUAGE / Path(file).name
    with suppress(InputError):
        imported_files(copy)
        return os.path.abspath(copy)
    return file


def classes_to_open(folder: RunFolder, config: Config) -> Settings:
    """Return the keys that name classes, pointing at the run's copies where originals differ.

    Call this only for a run that is trusted.
    """
    paths = {}
    for place, user_class in named_classes(config).items():
        kept = kept_class(folder, place, user_class)
        if kept is not user_class and not _is_unchanged(folder.path / place, user_class):
            original = Path(user_class.source).parent if user_class.is_file else Path.cwd()
            namespace_of(Path(kept.source).parent).copied_from = original
            paths[place] = str(kept)
    return renamed_classes(config, paths)


def _is_unchanged(copies: Path, user_class: UserClass) -> bool:
    """Return whether the original class matches the run's copies, without importing it.

    The original is preferred: a caller that has imported it expects that same class object, and its
    file may read neighbouring files.
    """
    with suppress(InputError, OSError):
        if user_class.is_file:
            return not any(copies_that_differ(copies, Path(user_class.source).parent))
        if user_class.source in sys.modules:
            files = code_of(user_class).files
            kept = {name: (copies / name).read_bytes() for name in files}
            return bool(files) and kept == files
    return False


def copies_that_differ(copies: Path, originals: Path) -> Iterator[Path]:
    """Yield the relative path of each copy whose original is gone, or has been edited since."""
    for copy in sorted(copies.rglob("*")):
        place = copy.relative_to(copies)
        if copy.is_file() and copy.name != ENTRY and "__pycache__" not in place.parts:
            original = original_of(place, originals)
            if not original.is_file() or is_edited(place, copy.read_bytes(), original.read_bytes()):
                yield place


def original_of(place: Path, folder: Path) -> Path:
    """Return the file that a class in `folder` imports by the relative path `place`."""
    paths = [root / place for root in import_roots(folder)]
    return next(filter(Path.is_file, paths), paths[0])


def is_edited(path: Path, before: bytes, now: bytes) -> bool:
    """Return whether a file has changed. In Python, comments and layout do not count."""
    return before != now and (path.suffix != ".py" or meaning_of(before) != meaning_of(now))


class SentClass(NamedTuple):
    """A class from `__main__`, pickled for a worker process.

    Its descriptions travel with it, since unpickling keeps neither its source nor its scope.
    """

    pickled: bytes
    description: Description
    bytecode_description: Description

    @classmethod
    def of(cls, name: str) -> "SentClass":
        """Pack the class that has this name in `__main__`."""
        try:
            pickled = pickle_for_a_worker(getattr(sys.modules["__main__"], name.split(".")[0]))
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to a worker ({type(error).__name__}: {error}). "
                "Move it into a file, and name it as file.py:Class."
            ) from None
        return cls(pickled, description_of(name), bytecode_description_of(name))

    def install(self, name: str) -> None:
        """Put the class into this process's `__main__`, where a config expects it."""
        setattr(sys.modules["__main__"], name.split(".")[0], pickle.loads(self.pickled))
        RECEIVED_DESCRIPTIONS[name] = self.description
        RECEIVED_BYTECODE[name] = self.bytecode_description
