"""Describes a class in `__main__`. A notebook has no file, and most edits of a script spare it."""

import dis
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import cloudpickle

from pdabench.errors import InputError


class _Definition:
    """The bytecode and constants of a class in `__main__`, and of all there that it names."""

    def __init__(self, name: str) -> None:
        self.modules: set[str] = set()
        """The other modules that it uses."""
        self._scope, self._seen = vars(sys.modules["__main__"]), set[int]()
        self.text = repr(list(self._parts(self._scope.get(name.split(".")[0]))))

    def _parts(self, value: object) -> Iterator[object]:
        if isinstance(value, bool | int | float | str | None):
            yield value
        elif isinstance(value, tuple):
            for item in value:
                yield from self._parts(item)
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names
            yield from self._parts((value.co_consts, self._used_by(value)))
        elif (module := getattr(value, "__module__", None)) != "__main__":
            self.modules |= {module} if isinstance(module, str) else set()
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            if isinstance(value, FunctionType):
                yield from self._parts((value.__code__, value.__defaults__))
            elif isinstance(value, type):
                members = (v for name, v in vars(value).items() if name != "__firstlineno__")
                yield [base.__name__ for base in value.__bases__]
                yield from self._parts((value.__bases__, tuple(members)))

    def _used_by(self, code: CodeType) -> tuple[object, ...]:
        named = [(name, self._scope.get(name)) for name in code.co_names]
        self.modules |= {i.argval for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME"}
        for _, value in named:
            if isinstance(value, ModuleType):
                self.modules |= {value.__name__, *(f"{value.__name__}.{n}" for n in code.co_names)}
        # Attribute names are among these, so most of a notebook's variables must not count.
        return tuple(value for name, value in named if name.isupper() or callable(value))


class SentClass(NamedTuple):
    """A class in `__main__` on its way to another process, with what tells it from other ones."""

    pickled: bytes
    text: str
    modules: frozenset[str]

    @classmethod
    def of(cls, name: str) -> "SentClass":
        try:
            pickled = cloudpickle.dumps(getattr(sys.modules["__main__"], name.split(".")[0]))
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to a worker ({type(error).__name__}: {error}). "
                "Move it into a file, and name it as file.py:Class."
            ) from None
        return cls(pickled, *description_of(name))

    def install(self, name: str) -> None:
        """Put the class into this process's `__main__`, where a config expects it."""
        setattr(sys.modules["__main__"], name.split(".")[0], cloudpickle.loads(self.pickled))
        _received[name] = self


_received: dict[str, SentClass] = {}


def description_of(name: str) -> tuple[str, frozenset[str]]:
    """Return a text that changes with the code of a class in `__main__`, and its modules."""
    if name in _received:
        return _received[name].text, _received[name].modules
    definition = _Definition(name)
    return definition.text, frozenset(definition.modules)
