"""Tasks by name. Each is imported when it runs, so none slows another's start."""

from importlib import import_module

from pdabench.config.schema import Config
from pdabench.tasks.base import Task

_TASKS = {
    "oracle": "pdabench.tasks.oracle.task:OracleTask",
}


def task_of(config: Config) -> Task:
    module, _, name = _TASKS[config.task].partition(":")
    return getattr(import_module(module), name)(config)
