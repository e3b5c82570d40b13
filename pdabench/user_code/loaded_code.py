"""Tells whether a module that was imported earlier still runs the code that its file holds.

A digest of the source is kept from the first time that pdabench sees a module. That alone would
miss an edit made between the user's own import and then, as in a notebook. Python keeps no source,
so on that first sight the loaded bytecode and constants are compared with the file's.
"""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import psutil

# A process's start is known only to about a second.
_SLACK_SECONDS = 2

_first_seen: dict[int, tuple[object, bytes]] = {}
"""By the id of a module's spec, which a reload replaces: that spec, and the source at the time."""


def is_outdated(module: ModuleType, path: Path, source: bytes) -> bool:
    spec = module.__spec__
    if id(spec) in _first_seen:
        return _first_seen[id(spec)][1] != source
    was_edited = path.stat().st_mtime > psutil.Process().create_time() - _SLACK_SECONDS
    # Other loaders rewrite the code, so that it would never equal its source's.
    if was_edited and type(getattr(spec, "loader", None)) is SourceFileLoader:
        try:
            if _differs(module, ast.parse(source), str(module.__file__)):
                return True
        except SyntaxError:
            return True
    _first_seen[id(spec)] = spec, source
    return False


def _differs(module: ModuleType, tree: ast.Module, file: str) -> bool:
    written = set(map(_behaviour, _nested(compile(tree, file, "exec", dont_inherit=True))))
    loaded = (code for code in _codes_in(module, module.__name__) if code.co_filename == file)
    return not written.issuperset(map(_behaviour, loaded)) or _literals_differ(module, tree.body)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _behaviour(code: CodeType) -> tuple[object, ...]:
    constants = (_behaviour(c) if isinstance(c, CodeType) else (type(c), c) for c in code.co_consts)
    return code.co_qualname, code.co_code, code.co_names, *constants


def _codes_in(scope: object, module: str) -> Iterator[CodeType]:
    for name, value in vars(scope).items():
        if inspect.isfunction(value):
            yield inspect.unwrap(value).__code__
        elif inspect.isclass(value) and value.__module__ == module and value.__name__ == name:
            yield from _codes_in(value, module)


def _literals_differ(scope: object, body: list[ast.stmt]) -> bool:
    """Compare the constants and default arguments, which are no part of a function's code."""
    constants: dict[str, ast.expr] = {}
    deletions = (node for node in body if isinstance(node, ast.Delete))
    deleted = {ast.unparse(target) for node in deletions for target in node.targets}
    for node in body:
        loaded = vars(scope).get(getattr(node, "name", ""))
        if getattr(node, "name", "") in deleted:
            continue
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name not in vars(scope):
            return True
        if isinstance(node, ast.ClassDef) and _literals_differ(loaded, node.body):
            return True
        if isinstance(node, ast.FunctionDef) and inspect.isfunction(loaded):
            defaults = inspect.unwrap(loaded).__defaults__ or ()
            if not node.decorator_list and any(map(_is_other, node.args.defaults, defaults)):
                return True
        target = node.targets[0] if isinstance(node, ast.Assign) else None
        if isinstance(target, ast.Name) and (target.id.isupper() or inspect.isclass(scope)):
            constants[target.id] = node.value  # type: ignore[attr-defined]
    return any(_is_other(node, vars(scope).get(name)) for name, node in constants.items())


def _is_other(node: ast.expr, value: object) -> bool:
    with suppress(ValueError, TypeError):
        literal = ast.literal_eval(node)
        return isinstance(literal, int | float | str | tuple) and literal != value
    return False
