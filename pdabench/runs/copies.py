"""The copies that a run keeps of the user's files, so that it opens after these have changed."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from pdabench.config.keys import Settings
from pdabench.config.schema import Config
from pdabench.config.user_class import UserClass, classes_in, with_classes
from pdabench.errors import InputError
from pdabench.formal.files.loader import imported_files
from pdabench.runs.folder import RunFolder
from pdabench.user_code.code import code_of
from pdabench.user_code.namespace import namespace_of
from pdabench.user_code.source import meaning_of

LANGUAGE, BACKBONE = Path("language"), Path("backbone")
ENTRY = "_named_class.py"
"""Beside the copy of a package or module, a file that imports the run's class from it."""


def callback_place(number: int) -> Path:
    return Path("callbacks", str(number))


def backbone_places(backbone: str) -> dict[UserClass, Path]:
    """Return for each of the user's classes in a backbone the place of its copies in a run."""
    places = chain([BACKBONE], (Path(f"{BACKBONE}-{number}") for number in count(2)))
    return dict(zip(classes_in(backbone), places, strict=False))


def named_classes(config: Config) -> dict[Path, UserClass]:
    """Return the user's backbone and callbacks, each under the place of its copies in a run."""
    named = {place: own for own, place in backbone_places(config.model.backbone).items()}
    for number, callback in enumerate(config.trainer.callbacks):
        if own := UserClass.of_class_path(str(callback["class_path"]), "trainer.callbacks"):
            named[callback_place(number)] = own
    return named


def renamed_classes(config: Config, names: Mapping[Path, str]) -> Settings:
    """Return the keys that name classes, with the class of each place in `names` named so."""
    places = backbone_places(config.model.backbone)
    backbone = with_classes(config.model.backbone, lambda own: names.get(places[own], own))
    callbacks = [
        callback | {"class_path": names.get(callback_place(number), callback["class_path"])}
        for number, callback in enumerate(config.trainer.callbacks)
    ]
    return {"model.backbone": backbone, "trainer.callbacks": callbacks}


def kept_class(folder: RunFolder, place: Path, user_class: UserClass) -> UserClass:
    """Return the class in the run's copy; or the class itself, if the run has no copy of it."""
    copy = folder.path / place / (Path(user_class.source).name if user_class.is_file else ENTRY)
    return replace(user_class, source=os.path.abspath(copy)) if copy.is_file() else user_class


def kept_language(folder: RunFolder, file: str) -> str:
    """Return the run's copy of `data.file`, or the file itself if the copy cannot be read."""
    with suppress(InputError):
        imported_files(copy := folder.path / LANGUAGE / Path(file).name)
        return os.path.abspath(copy)
    return file


def classes_to_open(folder: RunFolder, config: Config) -> Settings:
    """Return the keys that name classes, as a stored run opens with them. Check trust first."""
    paths = {}
    for place, user_class in named_classes(config).items():
        kept = kept_class(folder, place, user_class)
        if kept is not user_class and not _is_unchanged(folder.path / place, user_class):
            original = Path(user_class.source).parent if user_class.is_file else Path.cwd()
            namespace_of(Path(kept.source).parent).copied_from = original
            paths[place] = str(kept)
    return renamed_classes(config, paths)


def _is_unchanged(copies: Path, user_class: UserClass) -> bool:
    """Return whether the class itself serves in place of the run's copies. Nothing is imported.

    A program that has imported it expects its own class, and a file may read others around it.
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
            original = originals / place
            if not original.is_file() or is_edited(place, copy.read_bytes(), original.read_bytes()):
                yield place


def is_edited(path: Path, before: bytes, now: bytes) -> bool:
    """Return whether a file has changed. In Python, comments and layout do not count."""
    return before != now and (path.suffix != ".py" or meaning_of(before) != meaning_of(now))
