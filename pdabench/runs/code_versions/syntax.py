"""Reads the package's source as syntax, so that comments, docstrings and layout do not count."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from pdabench.sources import Sources

_C_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
WHOLE_FILE = "*"


class Definition(NamedTuple):
    """A top-level name of one of the package's files."""

    path: str
    name: str = WHOLE_FILE


def text_of(path: str, content: bytes) -> str:
    """Return a Python or C file as normalized text, without comments, docstrings or layout."""
    if path.endswith(".py"):
        return canonical(parsed(content))
    return " ".join(_C_COMMENT.sub(" ", content.decode()).split())


@cache
def parsed(content: bytes) -> ast.Module:
    """Return a file's syntax tree, which is empty if the file does not parse."""
    try:
        return ast.parse(content)
    except SyntaxError:
        # A syntax error in an unfinished backbone must not block runs that use other backbones.
        return ast.Module([], [])


def canonical(node: object) -> str:
    """Write a syntax tree as text. Unlike `ast.dump`, this is the same in every Python."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, map(canonical, node)))}]"
    if _is_docstring(node):
        return ""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    # A later Python has further fields, which are empty in code that an earlier one can read.
    filled = (f"{name}={canonical(v)}" for name, v in fields.items() if v not in (None, []))
    return f"{type(node).__name__}({','.join(filled)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def statements_behind(
    roots: Iterable[Definition], sources: Sources, is_followed: Callable[[str], bool]
) -> list[ast.stmt]:
    """Return the top-level statements that define the `roots` and their transitive dependencies.

    An import is followed into another file of the package if that file `is_followed`.
    """
    pending, seen = list(roots), set[Definition]()
    used: dict[tuple[str, int], ast.stmt] = {}
    while pending:
        if (definition := pending.pop()) in seen:
            continue
        seen.add(definition)
        path, name = definition
        for number, statement in enumerate(_statements_in(sources.get(path, b""))):
            names = _names_bound_by(statement)
            # A statement that binds no name is there for its effect, which may be on anything.
            if (path, number) in used or (names and name not in {*names, WHOLE_FILE}):
                continue
            used[path, number] = statement
            for dependency in _used_by(statement, path, sources):
                if dependency.path == path or is_followed(dependency.path):
                    pending.append(dependency)
    return [used[place] for place in sorted(used)]


@cache
def _statements_in(content: bytes) -> list[ast.stmt]:
    """Return a file's top-level statements, with one import for each imported name."""
    statements: list[ast.stmt] = []
    for statement in parsed(content).body:
        if isinstance(statement, ast.ImportFrom):
            module, level = statement.module, statement.level
            statements += [ast.ImportFrom(module, [alias], level) for alias in statement.names]
        elif not _is_docstring(statement):
            statements.append(statement)
    return statements


@cache
def _names_bound_by(statement: ast.stmt) -> set[str]:
    """Return the top-level names that a statement defines or imports."""
    match statement:
        case ast.ClassDef(name) | ast.FunctionDef(name):
            return {name}
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases} - {"*"}
        case ast.Assign() | ast.AnnAssign():
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            return {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return set()


def _used_by(statement: ast.stmt, path: str, sources: Sources) -> Iterator[Definition]:
    """Yield the definitions that a statement in the file at `path` names or imports."""
    for node in ast.walk(statement):
        match node:
            case ast.Name(name):
                yield Definition(path, name)
            case ast.Import(aliases):
                yield from (Definition(_path_of(alias.name)) for alias in aliases)
            case ast.ImportFrom(module, aliases, level):
                above = ["pdabench", *PurePosixPath(path).parts[:-level]] if level else []
                module = ".".join(filter(None, [*above, module]))
                for alias in aliases:
                    if (submodule := _path_of(f"{module}.{alias.name}")) in sources:
                        yield Definition(submodule)
                    else:
                        yield Definition(_path_of(module), alias.name)


def _path_of(module: str) -> str:
    """Return a module's path within the package, or "" for another package's."""
    package, _, inner = module.partition(".")
    return f"{inner.replace('.', '/')}.py" if package == "pdabench" else ""
