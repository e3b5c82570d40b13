"""Pickles a class of `__main__` so that `torch.compile` can take it in a worker process.

Torch looks for a function's globals in the module that the function names, and knows a function by
the identity of its code. Plain cloudpickle gives each loaded copy new globals and new code, so
compiling would fail, or start again for every run.
"""

import io
import marshal
import sys
from functools import cache
from types import CodeType
from typing import Any

import cloudpickle


def pickle_for_a_worker(value: object) -> bytes:
    """Return a pickle whose functions of `__main__` use the `__main__` of the loading process.

    Each load resets the globals that those functions use to their values at pickling.
    """
    pickler = _Pickler(file := io.BytesIO())
    pickler.globals_ref[id(_globals_of_main())] = _GlobalsOfMain()
    pickler.dump(value)
    return file.getvalue()


def _globals_of_main() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _GlobalsOfMain:
    """A placeholder that loads as the globals of the loading process's `__main__`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _globals_of_main, ()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return _loaded_code, (marshal.dumps(value),)
        return super().reducer_override(value)


def _loaded_code(marshalled: bytes) -> CodeType:
    code = marshal.loads(marshalled)
    return _first_equal_to(code, code.co_filename)


@cache
def _first_equal_to(code: CodeType, _file: str) -> CodeType:
    """Return the first equal code loaded. The file is in the cache's key, as `==` ignores it."""
    return code
