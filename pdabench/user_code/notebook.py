"""Describes a class in `__main__`, so that a run's identity can name it.

A notebook has no file, and most edits of a script do not touch the class. So the description has
the source of the class's functions, and of all in `__main__` that they use, with the values of the
variables that they read.
"""

import ast
import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial, partialmethod
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from pdabench.user_code.namespace import find_local
from pdabench.user_code.source import meaning_of

# Python adds these to a class. They tell where it was written, and not what it does.
_BOOKKEEPING = frozenset(
    [
        "__doc__",
        "__dict__",
        "__weakref__",
        "__firstlineno__",
        "__static_attributes__",
        "__annotations__",
        "__annotate_func__",
        "__dataclass_fields__",
        "__dataclass_params__",
        "__slotnames__",
        "_abc_impl",
    ]
)


class Description(NamedTuple):
    """A substitute for the source file of a class in `__main__`, used for its identity."""

    text: str
    """A serialization of the class that changes with any edit except to comments, docstrings and
    layout."""
    modules: frozenset[str]
    """The modules that the class uses."""


Describe = Callable[[str], Description]
"""A function that describes the class with this name in `__main__`."""


class _Describer:
    """Turns Python objects into plain values, and collects the modules that they come from."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._seen: dict[int, object] = {}

    def describe(self, value: Any) -> object:
        """Return nested plain values that stand for `value`."""
        if isinstance(value, bool | int | float | complex | str | bytes | None):
            return value
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if id(value) in self._seen and not isinstance(value, tuple):
            return getattr(value, "__qualname__", "as before")
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return [self.describe(type(value)), self._contents(value)]

    def _contents(self, value: Any) -> object:
        """Describe what an instance holds, by its type."""
        match value:
            case Mapping():
                return [self.describe(pair) for pair in map(list, value.items())]
            case Set():
                return sorted(repr(self.describe(member)) for member in value)
            case list() | tuple():
                return list(map(self.describe, value))
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case property():
                return self.describe([value.fget, value.fset])
            case cached_property():
                return self.describe(value.func)
            case partial() | partialmethod():
                return self.describe([value.func, value.args, value.keywords])
        if type(value).__name__ == "ScriptFunction":
            return value.code
        if hasattr(type(value), "tolist"):
            return hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
        if hasattr(value, "__dict__") and "__wrapped__" in vars(value):
            return self.describe(value.__wrapped__)
        module = type(value).__module__
        if hasattr(value, "__dict__") and (
            module == "__main__" or find_local(module.split(".")[0])
        ):
            return self.describe(vars(value))
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))

    def _class(self, described_class: type) -> object:
        """Describe a class of `__main__` by its bases and members, and any other by its name."""
        if described_class.__module__ != "__main__":
            self.modules.add(described_class.__module__)
            return described_class.__qualname__
        members = {
            name: member
            for name, member in vars(described_class).items()
            if name not in _BOOKKEEPING
        }
        return [
            described_class.__qualname__,
            self.describe(described_class.__bases__),
            self.describe(members),
        ]

    def _function(self, function: FunctionType) -> object:
        """Describe a function of `__main__` by its source and its inputs, and any other by name."""
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                enclosed.append(cell.cell_contents)
        scope = function.__globals__
        if scope.get("__name__") != "__main__":
            self.modules.add(scope.get("__name__", ""))
            # A library's decorator encloses the user's function.
            wrapped = [value for value in enclosed if isinstance(value, FunctionType)]
            return [
                function.__qualname__,
                self.describe([*wrapped, vars(function).get("__wrapped__")]),
            ]
        variables = self._variables_read_by(function)
        defaults = [function.__defaults__, function.__kwdefaults__]
        source = _source_of(function.__code__) or _words_of(function)
        return [source, self.describe([defaults, enclosed, variables])]

    def _variables_read_by(self, function: FunctionType) -> dict[str, object]:
        """Return the global variables that a function reads, and note the modules that it uses."""
        codes = list(nested_code(function.__code__))
        instructions = [instruction for code in codes for instruction in dis.get_instructions(code)]

        def names(*operations: str) -> set[str]:
            return {
                instruction.argval
                for instruction in instructions
                if instruction.opname in operations
            }

        read, scope = names("LOAD_GLOBAL", "LOAD_NAME"), function.__globals__
        packages = {scope[name].__name__ for name in read if inspect.ismodule(scope.get(name))}
        packages |= names("IMPORT_NAME")
        # Any attribute of a package may be a module.
        attributes = names("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        self.modules |= packages | {
            f"{package}.{name}" for package in packages for name in attributes
        }
        # A variable that the function assigns, such as a counter, is its state and not a setting.
        settings = {name: scope[name] for name in read - names("STORE_GLOBAL") if name in scope}
        parts = dict(_parts_read(instructions, settings))
        return {name: parts[name] for name in sorted(parts)}


def _parts_read(
    instructions: Sequence[dis.Instruction], variables: Mapping[str, Any]
) -> Iterator[tuple[str, object]]:
    """Yield each variable that is read. Of `args.leak` or `config["leak"]`, only that part counts.

    The whole may also hold the seed, which would make each seed another model.
    """
    for load, second, third in zip(
        instructions, instructions[1:], [*instructions[2:], None], strict=False
    ):
        name, key = load.argval, second.argval
        if load.opname not in ("LOAD_GLOBAL", "LOAD_NAME") or name not in variables:
            continue
        value = variables[name]
        is_subscript = third and (third.opname == "BINARY_SUBSCR" or third.argrepr == "[]")
        if second.opname == "LOAD_CONST" and is_subscript and type(value) is dict and key in value:
            yield f"{name}[{key!r}]", value[key]
        elif (
            second.opname == "LOAD_ATTR"
            and not (callable(value) or inspect.ismodule(value))
            and key in getattr(value, "__dict__", ())
        ):
            yield f"{name}.{key}", vars(value)[key]
        else:
            yield name, value


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all functions and classes that are defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@cache
def _source_of(code: CodeType) -> str:
    """Return a digest of a function's source, or "" if Python has kept none.

    It is read once, so a script may be edited while it runs.
    """
    try:
        text = inspect.getsource(code)
        # To remove the indentation would fail on a string of several lines.
        (statement,) = ast.parse(f"if True:\n{text}" if text[0].isspace() else text).body
    except (OSError, SyntaxError, ValueError):
        return ""
    is_this_function = f"def {code.co_name}(" in text or code.co_name == "<lambda>"
    return meaning_of(ast.unparse(statement).encode()) if is_this_function else ""


def _words_of(function: FunctionType) -> list[object]:
    """Return the names and constants of a function with no source, as after `exec`.

    Any other edit of it shows only in what the class computes.
    """
    words: list[object] = []
    for code in nested_code(function.__code__):
        constants = [c for c in code.co_consts if isinstance(c, int | float | str | tuple)]
        words += [
            code.co_names,
            [constant for constant in constants if constant != function.__doc__],
        ]
    return words


RECEIVED_DESCRIPTIONS: dict[str, Description] = {}
"""The descriptions of the classes that another process has sent, by name."""
_described: list[dict[str, Description]] = []
"""For each open `describing_once`, the descriptions so far. Nested contexts share them."""
_before_training: dict[str, Description] = {}
"""Maps the description text of a class after training to its description before training."""


@contextmanager
def describing_once() -> Iterator[None]:
    """In this context, cache each class's description, since training may mutate its globals.

    Such mutations, like filling a cache, are not treated as edits after the context ends either.
    """
    _described.append(_described[-1] if _described else {})
    try:
        yield
    finally:
        first_descriptions = _described.pop()
        if not _described:
            for name, first in first_descriptions.items():
                _before_training[_describe(name).text] = first


def description_of(name: str) -> Description:
    """Describe the class with this name in `__main__`, as it was before it trained."""
    if name in RECEIVED_DESCRIPTIONS:
        return RECEIVED_DESCRIPTIONS[name]
    known = _described[-1] if _described else {}
    if name not in known:
        now = _describe(name)
        known[name] = _before_training.get(now.text, now)
    return known[name]


def _describe(name: str) -> Description:
    """Describe a class as it is at this moment."""
    describer = _Describer()
    text = repr(describer.describe(vars(sys.modules["__main__"]).get(name.split(".")[0])))
    return Description(text, frozenset(describer.modules))
