"""Does this sequence model learn a stack?

The public interface is the command line, the config keys, the stored files, the names in `__all__`
and `pdabench.testing`. Every other submodule is private and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pdabench.errors import InputError
from pdabench.version import __version__

if TYPE_CHECKING:
    from pdabench.api.pda import PDA
    from pdabench.api.runs import Run, fit, load

__all__ = ["PDA", "InputError", "Run", "__version__", "fit", "load"]


def __getattr__(name: str) -> Any:
    # On first use, so that `pdabench --help` loads neither NumPy nor torch.
    if name == "testing":
        return import_module("pdabench.testing")
    if name not in __all__:
        raise AttributeError(f"module 'pdabench' has no attribute {name!r}")
    return getattr(import_module(f"pdabench.api.{'pda' if name == 'PDA' else 'runs'}"), name)


def __dir__() -> list[str]:
    return [*__all__, "testing"]
