"""The tasks. Each line names a `Task`, in a module that imports no torch."""

import os
import pkgutil

from pdabench.config.task import Task

_REGISTERED = [
    "pdabench.config.oracle:OracleTask",
    "pdabench.beyond_rnn.algorithmic.config:AlgorithmicTask",
    "pdabench.beyond_rnn.transduce.config:TransduceTask",
    "pdabench.beyond_rnn.parse.config:ParseTask",
    "pdabench.beyond_rnn.grid.config:GridTask",
    "pdabench.beyond_rnn.translate.config:TranslateTask",
    "pdabench.beyond_rnn.dependency.config:DependencyTask",
    "pdabench.beyond_rnn.entities.config:EntitiesTask",
    "pdabench.beyond_rnn.qa.config:QATask",
    # For a task that is not in the package. A sweep's workers and the other ranks inherit it.
    *os.environ.get("PDABENCH_TASKS", "").split(),
]

TASKS: dict[str, Task] = {task.name: task() for task in map(pkgutil.resolve_name, _REGISTERED)}
