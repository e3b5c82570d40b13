"""The learning rate of each step of a phase: a warm-up, and then `model.schedule`."""

import math

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pdabench.config.sections import ModelConfig
from pdabench.errors import InputError


class Schedule(LRScheduler):
    """It steps with the optimizer. Its state is plain values, so a run resumes bit for bit.

    One class does all, since torch's `ReduceLROnPlateau` cannot follow a warm-up in a sequence.
    """

    def __init__(self, optimizer: Optimizer, settings: ModelConfig, steps: float) -> None:
        """`steps` is the most that the phase can take."""
        if math.isinf(steps) and (settings.warmup or settings.schedule == "cosine"):
            raise InputError("a warm-up or a cosine schedule needs max_epochs or max_steps")
        self.kind, self.patience, self.steps = settings.schedule, settings.plateau_patience, steps
        self.warmup_steps = round(settings.warmup * steps) if settings.warmup else 0
        self.best_loss, self.stale_epochs, self.halvings = math.inf, 0, 0
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        return [peak * self._share(self.last_epoch) for peak in self.base_lrs]

    def _share(self, step: int) -> float:
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        if self.kind == "cosine":
            done = (step - self.warmup_steps) / max(1, self.steps - self.warmup_steps)
            return (1 + math.cos(math.pi * min(1, done))) / 2
        return 0.5**self.halvings

    def note_validation(self, loss: float) -> None:
        """Under `plateau`, halve the rate once the loss has stalled since the warm-up."""
        if self.kind != "plateau" or self.last_epoch < self.warmup_steps:
            return
        self.stale_epochs = 0 if loss < self.best_loss else self.stale_epochs + 1
        self.best_loss = min(self.best_loss, loss)
        if self.stale_epochs >= self.patience:
            self.stale_epochs, self.halvings = 0, self.halvings + 1
            self.apply()

    def apply(self) -> None:
        """Give the optimizer the rate of the coming step."""
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate
