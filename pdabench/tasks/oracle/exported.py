"""Opens a folder that `generate` wrote, with one of its files as the test split."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.data import export
from pdabench.data.lines import Line, parse_lines
from pdabench.data.splits import Split, Splits
from pdabench.data.tokenizer import Tokenizer
from pdabench.errors import InputError
from pdabench.formal.corruption import KINDS
from pdabench.formal.language import Language
from pdabench.formal.strings import Strings
from pdabench.runs.migrations import current_dataset_keys
from pdabench.storage import DamagedFileError, read_json
from pdabench.tasks.oracle.data import DRAWS, PDADataModule
from pdabench.text import open_bytes, read_lines


class ExportedTest(NamedTuple):
    data: PDADataModule
    path: Path
    lines: list[Line]
    split: str
    """`test`, or `draws` for a file that serves the excess cross-entropy."""


def open_exported(path: Path) -> ExportedTest:
    """Open one of the files, or a folder for its `test.jsonl`."""
    if not path.exists():
        raise InputError(f"no such file or folder: {path}")
    path = path / "test.jsonl" if path.is_dir() else path
    if not (about_path := path.with_name(export.ABOUT)).exists():
        raise InputError(
            f"{path} has no {export.ABOUT} beside it, which says what its language is. "
            "Name a file in a folder that `pdabench generate` wrote."
        )
    about = read_json(about_path, export.FORMAT)
    try:
        config, longer = _configs_of(about)
        fingerprints = {n: own.get("fingerprint") for n, own in about["splits"].items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(f"{about_path} is damaged: {error!r}") from None
    is_long = path.stem in (export.LONG, export.DRAWS[export.LONG])
    data = PDADataModule.from_config(config)
    files = {name: path.with_name(f"{name}.jsonl") for name in ("train", "val")} | {"test": path}
    lines = {name: _lines_in(file, data.language) for name, file in files.items()}
    parts = {name: _split_of(lines[name], files[name], data.language) for name in files}
    splits = Splits(parts)
    for name, file in files.items():
        if parts[name].fingerprint(data.language.alphabet) != fingerprints.get(file.stem):
            splits.notes[f"edited_{name}"] = f"{file.name} is not as `generate` wrote it."
    is_of_draws = path.stem in export.DRAWS.values()
    data.other_test = longer if is_long else None
    if is_of_draws and not (
        data.draws
        and Split(data.draws.strings).fingerprint(data.language.alphabet)
        == parts["test"].fingerprint(data.language.alphabet)
    ):
        raise InputError(
            f"{path} has other strings than its seed gives here, so their probabilities are not "
            "known. Generate it again."
        )
    data.use(splits, with_draws=is_of_draws)
    return ExportedTest(data, path, lines["test"], DRAWS if is_of_draws else "test")


def _configs_of(about: dict[str, Any]) -> tuple[Config, Config]:
    """Return the config of the splits, and that of the long test."""
    keys, cell = current_dataset_keys(about["data"]), about.get("cell", {})
    settings = {f"data.{key}": value for key, value in keys.items()} | {"seed": about["seed"]}
    settings |= {"model.slots": cell["slots"]} if cell else {}
    config = validate(settings | {"model.phases": ["oracle"]})
    return config, validate(settings_of(config) | cell.get("long", {}))


def _lines_in(path: Path, language: Language) -> list[Line]:
    with open_bytes(path) as stream:
        return list(parse_lines(read_lines(stream, str(path)), str(path), language.symbol_codes))


def _split_of(lines: list[Line], path: Path, language: Language) -> Split:
    """Return the strings. `generate` puts each negative example after the one it was made from."""
    tokenizer = Tokenizer(language)
    codes = [tokenizer.encode(line.words, f"{path}:{line.number}", False) for line in lines]
    strings = Strings.from_lists(codes)
    if not len(strings) or not (accepted := language.accepts(strings)).any():
        raise InputError(f"{path} has no string that {language.name} accepts")
    for line, verdict in zip(lines, accepted.tolist(), strict=True):
        if line.accepted is not verdict:
            raise InputError(f"{path}:{line.number}: its label is not that of {language.name}")
    kinds = np.array([KINDS.index(line.kind) for line in lines], np.int8)[~accepted]
    sources = np.where(kinds == KINDS.index("given"), -1, accepted.cumsum()[~accepted] - 1)
    return Split(strings[accepted], strings[~accepted], kinds, sources)
