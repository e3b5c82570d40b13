"""The callbacks and loggers that a config names, built as LightningCLI builds them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pdabench.config.schema import Config
from pdabench.config.user_class import UserClass
from pdabench.errors import InputError
from pdabench.models.importing import blamed_on, import_class
from pdabench.training.base_module import TaskModule
from pdabench.user_code.namespace import noting_opened_files


def loggers_of(config: Config) -> list[Logger]:
    return [_built(named, Logger, "trainer.logger") for named in config.trainer.logger]


def callbacks_for(module: TaskModule, config: Config) -> list[Callback]:
    """Build the callbacks for a phase, but for one that monitors a value of other phases."""
    built = [_built(named, Callback, "trainer.callbacks") for named in config.trainer.callbacks]
    if not built:
        return []
    elsewhere = set().union(*(_logged_in(phase, module) for phase in config.phases))
    elsewhere -= _logged_in(module.phase, module)
    return [
        one for one in built if str(getattr(one, "monitor", "")).partition("/")[2] not in elsewhere
    ]


def _logged_in(phase: str, module: TaskModule) -> set[str]:
    objectives = module.objectives_of(phase)
    return {name for one in objectives for name in (f"{one}_loss", *module.metric_names(one))}


def _built(named: Mapping[str, Any], base: type, key: str) -> Any:
    path = named["class_path"]
    if user_class := UserClass.of_class_path(path, key):
        kind = import_class(user_class, base)
        named = {**named, "class_path": f"{kind.__module__}.{kind.__qualname__}"}
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(base, "object", fail_untyped=False)
    try:
        parsed = parser.parse_object({"object": dict(named)})
    except ArgumentError as error:
        cause = " ".join(str(error).replace('Parser key "object":', "").split())
        raise InputError(f"{key}: {path}: {cause}") from None
    sources = [user_class.source] if user_class else []
    with blamed_on(f"building {path}", key), noting_opened_files(*sources):
        return parser.instantiate(parsed)["object"]


@contextmanager
def explained_errors() -> Iterator[None]:
    """Turn Lightning's complaints about a callback's settings into bad input."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "Early stopping conditioned" not in str(error):
            raise
        raise InputError(f"trainer: {' '.join(str(error).split())}") from None
