"""The LightningModule and LightningDataModule of one phase, for any task."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor, nn

from pdabench.data.batching import BatchPlan
from pdabench.formal.strings import Array
from pdabench.tasks.base import Task
from pdabench.training.team import Team


def seed_torch(*parts: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(parts).generate_state(1, np.uint64)[0] >> 1))


class _Loader:
    """Lightning opens an iterator before the epoch starts, so batches are made only when read."""

    def __init__(self, length: int, batches: Callable[[], Iterator[Any]]) -> None:
        self._length, self._batches = length, batches

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        yield from self._batches()


class PhaseData(LightningDataModule):
    """Serves the batches that `heads` need. They come on the device, with no workers."""

    def __init__(self, task: Task, team: Team, heads: Collection[str], scored: str) -> None:
        super().__init__()
        self._task, self._team, self._heads, self._scored = task, team, heads, scored
        self.plan: list[Array] = []

    def batches(self, split: str) -> BatchPlan:
        return self._task.batches(split, self._heads, self._team.rank, self._team.size)

    def _device(self) -> torch.device:
        assert self.trainer is not None
        return self.trainer.strategy.root_device

    def train_dataloader(self) -> _Loader:
        length = len(self.batches("train"))
        return _Loader(length, lambda: self.batches("train").training(self.plan, self._device()))

    def val_dataloader(self) -> _Loader:
        batches = self.batches(self._scored)
        return _Loader(len(batches.plan_evaluation()), lambda: batches.evaluation(self._device()))

    test_dataloader = val_dataloader

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch


class PhaseModule(LightningModule):
    """Trains `model` on the losses of `phase`, and scores `heads` on the split `scored`."""

    def __init__(
        self, task: Task, model: nn.Module, phase: str, heads: Collection[str], scored: str
    ) -> None:
        super().__init__()
        self.task, self.model, self.phase, self._scored = task, model, phase, scored
        self.metrics = task.metrics(heads, scored)
        self.scores: dict[str, Any] = {}
        self.per_batch = (1.0, 1.0)
        self.optimizer_state: dict[str, Any] | None = None
        self.loss_sums: dict[str, Tensor] = {}
        self._loss = task.loss
        if task.config.trainer.compile:
            self._loss = torch.compile(task.loss, dynamic=True)
        # DDP fails on a parameter that wants a gradient and gets none.
        model.requires_grad_(False)
        for parameter in task.trained_parameters(model, phase):
            parameter.requires_grad_(True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        config = self.task.config
        precision, clips = config.trainer.precision, bool(config.trainer.gradient_clip_val)
        # Under mixed precision Lightning refuses to clip the gradients of a fused optimizer.
        fused = precision != "16-mixed" and not (precision == "bf16-mixed" and clips)
        self.model.zero_grad()
        optimizer = torch.optim.Adam(self.model.parameters(), config.model.lr, fused=fused)
        if self.optimizer_state is not None:
            optimizer.load_state_dict(self.optimizer_state)
        return optimizer

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss, terms = self._loss(self.model, batch, self.phase, self.per_batch)
        for name, term in terms.items():
            self.loss_sums[name] = self.loss_sums.get(name, 0) + term.detach()
        return loss

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.task.after_step(self.model)

    def on_validation_start(self) -> None:
        self.metrics.reset()
        self.model.train(self.task.config.model.eval_dropout)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.task.score(self.model, batch, self._scored, self.metrics)

    def on_validation_epoch_end(self) -> None:
        self.scores = self.metrics.compute()

    on_test_start = on_validation_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end
