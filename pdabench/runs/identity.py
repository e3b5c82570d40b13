"""A run's identity: its settings, with the contents of the files and the code that they name."""

from contextlib import suppress
from pathlib import Path

from pdabench.config.identity import identity_of
from pdabench.config.keys import Settings, settings_of
from pdabench.config.schema import Config
from pdabench.data.cache import file_contents
from pdabench.data.files import contents_digest
from pdabench.formal.files.loader import imported_files
from pdabench.models.importing import import_source
from pdabench.runs.copies import (
    ENTRY,
    LANGUAGE,
    copies_that_differ,
    is_edited,
    named_classes,
    renamed_classes,
)
from pdabench.runs.folder import RunFolder, starting_checkpoint
from pdabench.user_code.code import Code, code_of


def identify(config: Config, exact: bool = False, is_earlier: bool = False) -> Settings:
    """Return the identity of the run that `config` makes. This imports the user's classes.

    An `exact` identity names each file of the user's by its very bytes, and follows no imports.
    With `is_earlier`, a class in `__main__` is named as in the runs of 0.2.0 and before.
    """
    contents: Settings = file_contents(config.data, config.definition.file_kind)
    if exact and config.data.file:
        contents["data.file"] = contents_digest([Path(config.data.file)])
    if config.model.init_from is not None:
        contents["model.init_from"] = contents_digest([starting_checkpoint(config.model.init_from)])
    named = named_code(config, is_earlier).items()
    classes = {place: code.exact_identity if exact else code.identity for place, code in named}
    contents |= renamed_classes(config, classes)
    return identity_of(config, contents | own_file_contents(config))


def own_file_contents(config: Config) -> Settings:
    """Return a digest for each file that a key of the config's task names."""
    paths = {key: settings_of(config)[key] for key in config.definition.file_keys}
    return {key: contents_digest([Path(path)]) for key, path in paths.items() if path}


def named_code(config: Config, is_earlier: bool = False) -> dict[Path, Code]:
    """Import the user's classes, and return their code as it is now."""
    found = {}
    for place, user_class in named_classes(config).items():
        import_source(user_class)
        is_backbone = user_class.key == "model.backbone"
        found[place] = code_of(
            user_class, config.model.arguments if is_backbone else {}, is_earlier
        )
    return found


def files_to_keep(config: Config) -> dict[Path, bytes]:
    """Return the contents of the user's language and classes, by their places in a run folder."""
    files = {}
    if config.data.file is not None:
        language = Path(config.data.file)
        for file in (language, *imported_files(language)):
            files[LANGUAGE / file.relative_to(language.parent)] = file.read_bytes()
    for place, code in named_code(config).items():
        files |= {
            place / name: source
            for name, source in (*code.files.items(), *code.opened_files.items())
        }
        named = code.user_class
        if code.files and not named.is_file and named.source != "__main__":
            line = f"from {named.source} import {named.name.partition('.')[0]}\n"
            files[place / ENTRY] = line.encode()
    return files


def edited_files(folder: RunFolder, config: Config) -> list[str]:
    """Name the files of `config` that differ from the run's copies of them."""
    files = files_to_keep(config)
    for place, code in named_code(config).items():
        # A class that has not been built in this process has yet to read its further files.
        if code.folder is None:
            continue
        for path in copies_that_differ(folder.path / place, code.folder):
            with suppress(OSError):
                files.setdefault(place / path, (code.folder / path).read_bytes())
    copies = (place for place in files if (folder.path / place).is_file())
    return [
        Path(*place.parts[2 if place.parts[0] == "callbacks" else 1 :]).as_posix()
        for place in copies
        if is_edited(place, (folder.path / place).read_bytes(), files[place])
    ]
