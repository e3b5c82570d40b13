"""Picks the reader for a file, and puts the file's name in front of whatever is wrong with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from pdabench.errors import InputError, warn
from pdabench.formal.files.bnf import read_productions, unused_rules
from pdabench.formal.files.jflap import machine_from_jflap
from pdabench.formal.files.machine import Machine
from pdabench.formal.files.yaml_format import machine_from_yaml
from pdabench.formal.language import PDALanguage
from pdabench.formal.pda import Acceptance
from pdabench.reading import Reading
from pdabench.text import read_document
from pdabench.yaml_text import parse_yaml

_SUFFIXES = {
    ".yaml": "yaml",
    ".yml": "yaml",
    ".json": "yaml",
    ".jff": "jflap",
    ".xml": "jflap",
    ".bnf": "bnf",
    ".gbnf": "gbnf",
}


def read_machine(path: Path, reading: Reading) -> Machine:
    with _naming(path):
        machine, faults, warnings = _machine_of(read_document(path), path, reading.version)
    reading.faults |= faults
    for message in warnings:
        warn(f"{path.name}: {message}")
    return machine


def read_language(
    path: Path, depth: int | None, bottom: str | None, accept: Acceptance | None, reading: Reading
) -> PDALanguage:
    with _naming(path):
        machine = read_machine(path, reading)
        language = machine.language(path.stem, depth, bottom, accept)
    for message in machine.idle_stack_symbols(language.automaton.bottom):
        warn(f"{path.name}: {message}")
    return language


@lru_cache(maxsize=8)
def _machine_of(text: str, path: Path, version: int) -> tuple[Machine, set[str], list[str]]:
    """The machine, the faults that its reading met, and warnings."""
    reading, kind = Reading(version), _kind_of(text, path)
    if kind == "jflap":
        return machine_from_jflap(text, reading), reading.faults, []
    if kind == "yaml":
        return machine_from_yaml(parse_yaml(text, str(path), typed=False)), set(), []
    from pdabench.formal.files.shift_reduce import machine_from_grammar  # It imports Lark.

    productions = read_productions(text, reading, is_gbnf=kind == "gbnf")
    return machine_from_grammar(productions), reading.faults, unused_rules(productions)


def _kind_of(text: str, path: Path) -> str:
    # Editors add .txt to a name, so any suffix counts.
    for suffix in reversed(path.suffixes):
        if suffix.lower() in _SUFFIXES:
            return _SUFFIXES[suffix.lower()]
    if "<structure" in text:
        return "jflap"
    return "bnf" if "::=" in text else "yaml"


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
