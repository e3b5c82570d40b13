"""The registry of tasks. Each entry names a `Task` class in a module that does not import torch."""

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
    # External tasks come from the environment, which sweep workers and DDP ranks inherit.
    *os.environ.get("PDABENCH_TASKS", "").split(),
]

TASKS: dict[str, Task] = {task.name: task() for task in map(pkgutil.resolve_name, _REGISTERED)}
