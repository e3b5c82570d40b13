"""The keys and defaults that tasks over items share."""

from pathlib import Path
from typing import ClassVar

from pdabench.config.task import Draft, SharedConfig, Task

SIZE_KEYS = ("data.train_size", "data.val_size", "data.test_size")
LENGTH_KEYS = ("data.min_length", "data.max_length")
BACKBONE_KEYS = ("model.backbone", "model.arguments", "model.width_arguments")
COMMON_KEYS = (
    *SIZE_KEYS,
    *("data.path", "data.seed", "data.batch_size", "data.batching"),
    *("model.hidden_size", "model.parameters", "model.layers", "model.init_from"),
    *("model.lr", "model.optimizer", "model.weight_decay", "model.decay_biases", "model.beta2"),
    *("model.schedule", "model.warmup", "model.warmup_steps", "model.plateau_patience"),
    *("model.stop_at", "model.stop_metric"),
    *("model.patience", "model.select_on"),
)
_WIDTH = 100


class ItemTask(Task):
    """A task that compares several systems lists them under `systems`, and each has a phase."""

    shared_keys: ClassVar[tuple[str, ...]] = COMMON_KEYS

    def fill(self, settings: Draft) -> None:
        if not settings["model.parameters"]:
            settings["model.hidden_size"] = settings["model.hidden_size"] or _WIDTH
        self.fill_task_keys(settings)
        if not self.is_generated(settings):
            settings.ignore(*SIZE_KEYS, because="all of the data is used")

    def fill_task_keys(self, settings: Draft) -> None:
        """Fill in and check the task's own keys."""

    def is_generated(self, settings: Draft) -> bool:
        """Return whether the examples are drawn, so that the user chooses the splits' sizes."""
        return settings["data.path"] is None

    def phases(self, config: SharedConfig) -> list[str]:
        return list(getattr(getattr(config, self.name, None), "systems", ["solve"]))

    def built_in_data(self, config: SharedConfig) -> str:
        """Name the data that is used without `data.path` or `data.file`."""
        return ""

    def data_name(self, config: SharedConfig) -> str:
        source = config.data.path or config.data.file or self.built_in_data(config)
        return f"{self.name} {Path(source).stem}".strip()


class CorpusTask(ItemTask):
    """A task on the examples in `data.path`. Each system's first metric may pick the epoch."""

    shared_keys = (*COMMON_KEYS, *LENGTH_KEYS, "model.stopping")

    def is_generated(self, settings: Draft) -> bool:
        return False

    def model_label(self, config: SharedConfig) -> str:
        return "+".join(self.phases(config))
