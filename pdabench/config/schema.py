"""A whole config: the shared sections, and a section for each task that has keys of its own."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import create_model

from pdabench.config.fields import Integer, Section, key
from pdabench.config.registry import TASKS
from pdabench.config.sections import DataConfig, ModelConfig, TrainerConfig, WandbConfig
from pdabench.config.task import Task

TASK_SECTIONS = tuple(name for name, task in TASKS.items() if task.section)

if TYPE_CHECKING:
    TaskName = str

    class _TaskSections(Section):
        def __getattr__(self, task: str) -> Any: ...

else:
    TaskName = Literal[*TASKS]
    _TaskSections = create_model(
        "_TaskSections",
        __base__=Section,
        **{name: (TASKS[name].section, TASKS[name].section()) for name in TASK_SECTIONS},
    )


class Config(_TaskSections):
    task: TaskName = key(next(iter(TASKS)), "what is predicted")
    protocol: Literal["standard", "published"] = key(
        "standard", "a preset for the keys that are not given"
    )
    seed: Integer = key(0, "seeds the data and the model", ge=0, lt=2**63)
    run_dir: str | None = key(None, "runs/<name>-<hash of the identity> if unset")
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    trainer: TrainerConfig = TrainerConfig()
    wandb: WandbConfig = WandbConfig()

    @property
    def definition(self) -> Task:
        return TASKS[self.task]

    @property
    def phases(self) -> list[str]:
        return self.definition.phases(self)

    @property
    def data_seed(self) -> int:
        return self.seed if self.data.seed is None else self.data.seed

    def stored(self) -> dict[str, Any]:
        """As plain values, without the keys that mean nothing to its task."""
        values = self.model_dump()
        for section in ("data", "model"):
            given = values[section].items()
            values[section] = {k: v for k, v in given if self.definition.takes(f"{section}.{k}")}
        own = [self.task] if self.task in TASK_SECTIONS else []
        order = ["task", "protocol", "seed", "run_dir", "data", "model", *own, "trainer", "wandb"]
        return {name: values[name] for name in order}
