"""Imports a user's class. Whether the user asked for it is the caller's to settle."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from torch import nn

from pdabench.config.identity import digest
from pdabench.config.user_class import UserClass, search_in
from pdabench.errors import InputError, suggest

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<frozen")
_chosen_folders: dict[str, Path] = {}


def import_class(own: UserClass) -> type[nn.Module]:
    search_in(Path(own.source).parent if own.is_file else Path.cwd())
    # Whatever the module draws as it loads must not move the seeded weights.
    with (
        blamed_on(f"importing {own.source}"),
        torch.device("cpu"),
        torch.random.fork_rng([]),
        in_its_folder(own.source),
    ):
        if own.is_file:
            module = _run_file(own.source, Path(own.source).read_bytes())
        else:
            module = import_module(own.source)
    found = reduce(lambda outer, name: getattr(outer, name, None), own.name.split("."), module)  # type: ignore[arg-type,return-value]
    if found is None:
        classes = [name for name, value in vars(module).items() if _is_module_class(value)]
        hint = suggest(own.name, classes) if classes else ""
        raise InputError(f"model.backbone: {own.source} has no class {own.name}. {hint}")
    if not _is_module_class(found):
        raise InputError(f"model.backbone: {own} is not a subclass of torch.nn.Module")
    return found  # type: ignore[return-value]


@contextmanager
def in_its_folder(source: str) -> Iterator[None]:
    """Code that changes the current folder finds itself there again, and our paths stay right."""
    start = _chosen_folders.get(source, Path.cwd())
    with chdir(start):
        yield
        if Path.cwd() != start:
            _chosen_folders[source] = Path.cwd()


def _is_module_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


@cache
def _run_file(path: str, code: bytes) -> ModuleType:
    """From the source, since cached bytecode beside it could hold anything."""
    module = ModuleType(f"_pdabench_backbone_{digest([path, code.hex()])[:12]}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile(code, path, "exec"), vars(module))
    return module


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Turn a failure in a backbone's code into a short error with the user's own line."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
        raise InputError(f"model.backbone: {what} failed{place} with {cause}") from error
