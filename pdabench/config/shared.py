"""The part of a config that does not depend on which tasks are registered."""

from typing import TYPE_CHECKING, Any, Literal

from pdabench.config.fields import Integer, Section, key
from pdabench.config.sections import DataConfig, ModelConfig, TrainerConfig, WandbConfig


class SharedConfig(Section):
    """The keys that every task has. A task's own are in the section that bears its name."""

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
    def data_seed(self) -> int:
        return self.seed if self.data.seed is None else self.data.seed

    if TYPE_CHECKING:

        def __getattr__(self, task: str) -> Any: ...
