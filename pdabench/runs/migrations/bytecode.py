"""Describes a class in `__main__` by its bytecode, as run formats 1 and 2 identify it.

It is used only to match such runs. It misses many edits, so their scores are also re-checked.
"""

import dis
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from pdabench.config.keys import Settings
from pdabench.config.user_class import UserClass
from pdabench.runs.migrations import Naming
from pdabench.runs.result import Record
from pdabench.user_code.code import code_of
from pdabench.user_code.notebook import Description, description_of

RECEIVED_BYTECODE: dict[str, Description] = {}
"""The descriptions of the classes that another process has sent, by name."""


class _Definition:
    """The bytecode and constants of a class in `__main__`, and of the globals that it uses."""

    def __init__(self, name: str) -> None:
        self.modules: set[str] = set()
        """The other modules that it uses."""
        self._scope, self._seen = vars(sys.modules["__main__"]), set[int]()
        self.text = repr(list(self._parts(self._scope.get(name.split(".")[0]))))

    def _parts(self, value: object) -> Iterator[object]:
        """Yield the plain values that stand for `value`, and note the modules that it is from."""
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
        """Return the constants and functions in `__main__` that the code names."""
        named = [(name, self._scope.get(name)) for name in code.co_names]
        self.modules |= {i.argval for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME"}
        for _, value in named:
            if isinstance(value, ModuleType):
                self.modules |= {value.__name__, *(f"{value.__name__}.{n}" for n in code.co_names)}
        # Attribute names are among these, so most of a notebook's variables must not count.
        return tuple(value for name, value in named if name.isupper() or callable(value))


def bytecode_description_of(name: str) -> Description:
    """Describe a class in `__main__` as releases up to 0.2.0 did."""
    if name in RECEIVED_BYTECODE:
        return RECEIVED_BYTECODE[name]
    definition = _Definition(name)
    return Description(definition.text, frozenset(definition.modules))


def is_recorded_backbone(user_class: UserClass, arguments: Settings, record: Record) -> bool:
    """Return whether a class, as it is now, is the one that a run of any format recorded."""
    describe = description_of if record["naming"] == Naming.SOURCE else bytecode_description_of
    code = code_of(user_class, arguments, describe)
    recorded = record["identity"]["model.backbone"]
    return code.identity in recorded or code.exact_identity in recorded
