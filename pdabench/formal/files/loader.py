"""Selects the reader for a language file, and prefixes its errors with the file's name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pdabench.errors import InputError, warn
from pdabench.formal.files.att import machine_from_att
from pdabench.formal.files.bnf import read_productions
from pdabench.formal.files.grammar_checks import check_size, unused_rules, without_empty_marks
from pdabench.formal.files.jflap import read_jflap
from pdabench.formal.files.machine import LimitError, Machine, determinised
from pdabench.formal.files.shorthand import check_shorthand
from pdabench.formal.files.weighted_rules import productions_from_pautomac, productions_from_weights
from pdabench.formal.files.yaml_format import machine_from_yaml
from pdabench.formal.grammars.rules import Production
from pdabench.formal.language import Language
from pdabench.formal.pda import Acceptance
from pdabench.util.text import read_document
from pdabench.util.yaml_text import parse_yaml

_SUFFIXES = {
    "YAML": (".yaml", ".yml", ".json"),
    "JFLAP": (".jff", ".jflap", ".xml"),
    "BNF": (".bnf",),
    "GBNF": (".gbnf",),
    "NLTK": (".cfg", ".pcfg", ".fcfg"),
    "Lark": (".lark",),
    "AT&T": (".att",),
    "Graphviz": (".dot", ".gv"),
    "weighted rules": (".gr",),
}
_NO_AUTOMATON = "it is a grammar and not an automaton"


class LanguageFile(NamedTuple):
    """What a file holds: a machine, or else the rules of a grammar."""

    machine: Machine | None = None
    productions: tuple[Production, ...] = ()
    no_labels_because: str = _NO_AUTOMATON
    warnings: tuple[str, ...] = ()


def read_source(path: Path) -> LanguageFile:
    """Parse a file in any notation, and issue its warnings."""
    with _errors_naming(path):
        text = read_document(path)
        source = _parsed(text, path, tuple(map(read_document, imported_files(path))))
    for message in source.warnings:
        warn(f"{path.name}: {message}")
    return source


def read_pcfg(path: Path) -> list[Production]:
    """Return the rules of a PCFG in NLTK's notation, with those of the start symbol first."""
    from pdabench.formal.files.nltk_format import productions_from_nltk

    with _errors_naming(path):
        productions, _ = without_empty_marks(productions_from_nltk(read_document(path)))
        defined = {production.left for production in productions}
        for production in productions:
            if production.probability is None:
                raise InputError(f"line {production.line}: each choice must end in a [probability]")
            if lacking := [name for name in production.nonterminals if name not in defined]:
                raise InputError(
                    f"line {production.line}: {lacking[0]} has no rule. Quote it if it is a word."
                )
    return productions


def imported_files(path: Path) -> list[Path]:
    """Return the local files that a grammar imports, directly or through others."""
    text = read_document(path)
    if "%import" not in text or _notation_of(text, path) != "Lark":
        return []
    from pdabench.formal.files.lark_format import files_imported_by

    with _errors_naming(path):
        return files_imported_by(text, path)


def is_deterministic(path: Path, machine: Machine, bottom: str | None, accept: Acceptance) -> bool:
    """Return whether the machine is deterministic, or can be made so."""
    with _errors_naming(path):
        return determinised(machine.automaton(1, bottom, accept, True)) is not None


def read_language(
    file: Path | str,
    m: int | None,
    bottom: str | None,
    accept: Acceptance | None,
    is_bounded: bool = True,
) -> Language:
    """Return a file's language. `m` is its stack bound, or the labelled slots if unbounded."""
    path = Path(file)
    source = read_source(path)
    with _errors_naming(path):
        if (machine := source.machine) is None:
            return _grammar_language(path, source)
        language = machine.language(path.stem, machine.automaton(m, bottom, accept, is_bounded))
    for message in machine.idle_stack_symbols(bottom or machine.bottom):
        warn(f"{path.name}: {message}")
    return language


def _grammar_language(path: Path, source: LanguageFile) -> Language:
    from pdabench.formal.grammars.grammar import Grammar, GrammarLanguage  # It imports SciPy.

    grammar = Grammar(source.productions)
    if grammar.finite_share < 1 - 1e-9:
        warn(
            f"{path.name}: a derivation ends with probability {grammar.finite_share:.4g} only. "
            "The next symbols' probabilities are those of the derivations that do."
        )
    return GrammarLanguage.of(path.stem, grammar, source.no_labels_because)


@lru_cache(maxsize=8)
def _parsed(text: str, path: Path, imported_texts: tuple[str, ...]) -> LanguageFile:
    """Parse the file. The texts that it imports are given only to keep the cache up to date."""
    warnings: list[str] = []
    content: Machine | list[Production]
    match notation := _notation_of(text, path):
        case "YAML":
            content = machine_from_yaml(parse_yaml(text, str(path), typed=False))
        case "JFLAP":
            content = read_jflap(text)
        case "AT&T":
            content, warnings = machine_from_att(text)
        case "Graphviz":
            from pdabench.formal.files.dot import machine_from_dot

            content = machine_from_dot(text)
        case "PAutomaC":
            content = productions_from_pautomac(text)
        case "weighted rules":
            content = productions_from_weights(text)
        case "NLTK":
            from pdabench.formal.files.nltk_format import productions_from_nltk

            content = productions_from_nltk(text)
        case "Lark":
            from pdabench.formal.files.lark_format import productions_from_lark

            content, warnings = productions_from_lark(text, path)
        case _:
            productions = read_productions(text, is_gbnf=notation == "GBNF")
            return _shift_reduce_source(productions)
    if isinstance(content, Machine):
        return LanguageFile(content, warnings=(*warnings, *check_shorthand(content)))
    check_size(content)
    content, about_marks = without_empty_marks(content)
    warnings += about_marks
    return LanguageFile(None, tuple(content), warnings=(*warnings, *unused_rules(content)))


def _shift_reduce_source(productions: list[Production]) -> LanguageFile:
    """Return the grammar's shift-reduce machine, or only its rules if it has none."""
    from pdabench.formal.files.shift_reduce import ConflictError, machine_from_grammar

    warnings = tuple(unused_rules(productions))
    try:
        return LanguageFile(machine_from_grammar(productions), warnings=warnings)
    except ConflictError as conflict:
        cause = f"the grammar is not LALR(1). It has {conflict}"
    except LimitError as limit:
        cause = f"the grammar's parser has {limit}"
    check_size(productions)
    warning = f"it has no state and stack labels, since {cause}."
    return LanguageFile(None, tuple(productions), cause, (*warnings, warning))


def _notation_of(text: str, path: Path) -> str:
    """Tell a file's notation by its suffix, or else by its text."""
    # Editors add .txt to a name, so any suffix counts.
    suffixes = [suffix.lower() for suffix in reversed(path.suffixes)]
    named = [
        notation
        for suffix in suffixes
        for notation, endings in _SUFFIXES.items()
        if suffix in endings
    ]
    # Settings files are named .cfg too, and so are grammars in any notation.
    if named and named[0] != "NLTK":
        return named[0]
    if "<structure" in text:
        return "JFLAP"
    if re.search(r"(?im)^\s*(strict\s+)?digraph\b[^{\n]*\s*\{", text):
        return "Graphviz"
    if re.match(r"\s*I: *\(state\)", text):
        return "PAutomaC"
    if "::=" in text:
        return "BNF"
    if re.search(r"""(^|[{,])[ \t]*["']?transitions["']?[ \t]*:""", text, re.MULTILINE):
        return "YAML"
    if named or re.search(r"""(->|→)[^'"\n]{0,200}['"]""", text):
        return "NLTK"
    known = "; ".join(
        f"{notation} ({', '.join(endings)})" for notation, endings in _SUFFIXES.items()
    )
    raise InputError(f"its format is not known. Name the file for one of these: {known}.")


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Put the file's path in front of any `InputError` that lacks it."""
    try:
        yield
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
