"""Tasks by name. Each is imported when it runs, so none slows another's start."""

import pkgutil

from pdabench.config.schema import Config
from pdabench.tasks.base import Task

_TASKS = {
    "oracle": "pdabench.tasks.oracle.task:OracleTask",
    "algorithmic": "pdabench.tasks.algorithmic.task:AlgorithmicTask",
    "transduce": "pdabench.tasks.transduce.task:TransduceTask",
    "parse": "pdabench.tasks.parse.task:ParseTask",
    "grid": "pdabench.tasks.grid.task:GridTask",
}


def task_of(config: Config) -> Task:
    return pkgutil.resolve_name(_TASKS[config.task])(config)
