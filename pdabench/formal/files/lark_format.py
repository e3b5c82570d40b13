"""Lark's grammars, through its own loader. Each of their tokens is one symbol."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lark import Tree
from lark.exceptions import LarkError
from lark.lexer import Pattern, PatternStr
from lark.load_grammar import Grammar, load_grammar

from pdabench.errors import InputError
from pdabench.formal.files.grammar_checks import MAX_RULES, terminal
from pdabench.formal.files.machine import check_limit
from pdabench.formal.grammars.rules import Production, Symbol, starting_with
from pdabench.util.text import read_document


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn Lark's errors into an `InputError` of one line."""
    try:
        yield
    except (LarkError, OSError, RecursionError) as error:
        raise InputError(" ".join(str(error).split())[:300]) from None


def _loaded(text: str, path: Path) -> tuple[Grammar, list[Path]]:
    """Load a grammar, and list the files that it imported from its own folder."""
    imported = []

    def beside_the_grammar(folder: object, name: str) -> tuple[str, str]:
        # An import with no leading dot has no folder. Lark's own library is tried after this.
        file = Path(folder if isinstance(folder, str) else path.parent, name)
        if not file.is_file():
            raise FileNotFoundError(name)
        imported.append(file)
        return str(file), read_document(file)

    return load_grammar(text, str(path), [beside_the_grammar], False)[0], imported


def files_imported_by(text: str, path: Path) -> list[Path]:
    """Return the local files that a grammar imports, directly or through others."""
    with _plain_errors():
        return sorted(set(_loaded(text, path)[1]))


def productions_from_lark(text: str, path: Path) -> tuple[list[Production], list[str]]:
    """Return the rules, and warnings."""
    with _plain_errors():
        grammar, _ = _loaded(text, path)
        names = [str(name) for name, parameters, *_ in grammar.rule_defs if not parameters]
        if not names:
            raise InputError('no rules. A rule looks like: start: "(" start ")" | "x"')
        start = "start" if "start" in names else names[0]
        for name, _, tree, _ in grammar.rule_defs:
            check_limit(
                _alternatives(tree), MAX_RULES, f"rules once the parts of {name} are spelt out"
            )
        tokens, rules, _ = grammar.compile([start], set())
    literals = {t.name: t.pattern.value for t in tokens if isinstance(t.pattern, PatternStr)}
    unnamed = {t.name: f"/{t.pattern.value}/" for t in tokens if t.name.startswith("__ANON")}
    texts, patterns = unnamed | literals, set()
    productions = []
    for rule in rules:
        right: list[Symbol] = []
        for part in rule.expansion:
            name = texts.get(part.name, str(part.name))
            right += terminal(name) if part.is_term else [Symbol(name, False)]
            if part.is_term and part.name not in literals:
                patterns.add(name)
        productions.append(Production(str(rule.origin.name), tuple(right)))
    warnings = [] if start == "start" else [f"no rule is named start, so the first starts: {start}"]
    if patterns:
        warnings.append(f"each of these tokens is one symbol: {', '.join(sorted(patterns)[:8])}")
    for token in (token for token in tokens if texts.get(token.name, token.name) in patterns):
        if matched := [text for text in literals.values() if _matches(token.pattern, text)]:
            warnings.append(
                f"{texts.get(token.name, token.name)} also matches {', '.join(matched[:5])}. "
                "Here each of these is only itself, so the language differs from Lark's."
            )
    return starting_with(start, productions), warnings


def _matches(pattern: Pattern, text: str) -> bool:
    with suppress(re.error):
        return bool(re.fullmatch(pattern.to_regexp(), text))
    return False


def _alternatives(tree: object) -> int:
    """Count the plain rules that Lark makes of a rule. Each optional part doubles them."""
    if not isinstance(tree, Tree):
        return 1
    counts = list(map(_alternatives, tree.children))
    if tree.data == "expansions":
        return sum(counts)
    if tree.data == "maybe":
        return counts[0] + 1
    if tree.data != "expr":
        return math.prod(counts)
    operator, *bounds = map(str, tree.children[1:])
    if operator == "~":
        # Lark spells out a short range, and gives a long one rules of its own.
        low, high = int(bounds[0]), int(bounds[-1])
        return sum(counts[0] ** n for n in range(low, high + 1)) if high < 50 else counts[0]
    # What is repeated gets a rule of its own, which is only checked here.
    return counts[0] + 1 if operator == "?" or counts[0] > MAX_RULES else 1 + (operator == "*")
