"""Imports a user's class. Whether the user asked for it is the caller's to settle."""

import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import torch
from torch import nn

from pdabench.config.identity import digest
from pdabench.config.user_class import UserClass, search_in
from pdabench.errors import InputError, suggest

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<frozen")
_chosen_folders: dict[str, Path] = {}
_unnamed_classes: dict[str, type] = {}


def import_class(user_class: UserClass, base: type = nn.Module) -> type:
    """The class that a config names, which must be a subclass of `base`."""
    source, key = user_class.source, user_class.key
    if (found := _unnamed_classes.get(str(user_class))) is not None:
        return found
    search_in(Path(source).parent if user_class.is_file else Path.cwd())
    # Whatever the module draws as it loads must not move the seeded weights.
    with (
        blamed_on(f"importing {source}", key),
        torch.device("cpu"),
        torch.random.fork_rng([]),
        in_its_folder(source),
    ):
        is_file = user_class.is_file
        module = _run_file(source, Path(source).read_bytes()) if is_file else import_module(source)
    try:
        found = attrgetter(user_class.name)(module)
    except AttributeError:
        classes = [name for name, value in vars(module).items() if _is_subclass(value, base)]
        hint = suggest(user_class.name, classes) if classes else ""
        raise InputError(f"{key}: {source} has no class {user_class.name}. {hint}") from None
    if not _is_subclass(found, base):
        wanted = "torch.nn.Module" if base is nn.Module else f"Lightning's {base.__name__}"
        raise InputError(f"{key}: {user_class} is not a subclass of {wanted}")
    return found


def name_of(kind: type) -> str:
    """The name under which `import_class` gives this very class, in this process at least."""
    name = f"{kind.__module__}:{kind.__qualname__}"
    with suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(name) is kind:
            return name
    # It is local to a function, or a notebook has defined another under its name since.
    name = f"{kind.__module__}:{kind.__name__}_{id(kind):x}"
    _unnamed_classes[name] = kind
    return name


@contextmanager
def in_its_folder(source: str) -> Iterator[None]:
    """Code that changes the current folder finds itself there again, and our paths stay right."""
    start = _chosen_folders.get(source, Path.cwd())
    with chdir(start):
        yield
        if Path.cwd() != start:
            _chosen_folders[source] = Path.cwd()


def _is_subclass(value: object, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


@cache
def _run_file(path: str, code: bytes) -> ModuleType:
    """From the source, since cached bytecode beside it could hold anything."""
    module = ModuleType(f"_pdabench_user_{digest([path, code.hex()])[:12]}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile(code, path, "exec"), vars(module))
    return module


@contextmanager
def blamed_on(what: str, key: str = "model.backbone") -> Iterator[None]:
    """Turn a failure in a user's code into a short error with the user's own line."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        theirs = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        place = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
        cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
        raise InputError(f"{key}: {what} failed{place} with {cause}") from error
