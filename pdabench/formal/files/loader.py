"""Picks the reader for a file, and puts the file's name in front of whatever is wrong with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from pdabench.errors import InputError
from pdabench.formal.files.bnf import read_productions
from pdabench.formal.files.jflap import machine_from_jflap
from pdabench.formal.files.machine import Machine
from pdabench.formal.files.yaml_format import machine_from_yaml
from pdabench.formal.languages import Language
from pdabench.formal.pda import Acceptance
from pdabench.text import parse_yaml, read_document

_SUFFIXES = {
    ".yaml": "yaml",
    ".yml": "yaml",
    ".json": "yaml",
    ".jff": "jflap",
    ".xml": "jflap",
    ".bnf": "bnf",
}


def read_machine(path: Path) -> Machine:
    with _naming(path):
        return _machine_of(read_document(path), path)


def read_language(
    path: Path, depth: int | None, bottom: str | None, accept: Acceptance | None
) -> Language:
    with _naming(path):
        return read_machine(path).language(path.stem, depth, bottom, accept)


@lru_cache(maxsize=8)
def _machine_of(text: str, path: Path) -> Machine:
    # Editors add .txt to a name, so any suffix counts.
    kinds = [_SUFFIXES[suffix.lower()] for suffix in path.suffixes if suffix.lower() in _SUFFIXES]
    kind = (
        kinds[-1]
        if kinds
        else "jflap"
        if "<structure" in text
        else "bnf"
        if "::=" in text
        else "yaml"
    )
    if kind == "jflap":
        return machine_from_jflap(text)
    if kind == "yaml":
        return machine_from_yaml(parse_yaml(text, str(path), typed=False))
    from pdabench.formal.files.shift_reduce import machine_from_grammar  # It imports Lark.

    return machine_from_grammar(read_productions(text))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
