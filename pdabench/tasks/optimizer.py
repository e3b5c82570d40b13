"""The optimizer of a phase, and the learning rate of each of its steps."""

import math
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pdabench.config.sections import ModelConfig
from pdabench.errors import InputError
from pdabench.models.conventions import marked_options


def optimizer_for(
    model: nn.Module, settings: ModelConfig, trainer: Trainer
) -> OptimizerLRScheduler:
    """Return what `configure_optimizers` returns: Adam or AdamW, with any schedule."""
    precision, clips = trainer.precision, bool(trainer.gradient_clip_val)
    # Under mixed precision Lightning refuses to clip the gradients of a fused optimizer.
    fused = precision != "16-mixed" and not (precision == "bf16-mixed" and clips)
    model.zero_grad()
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    optimizer = kind(
        parameter_groups(model, settings),
        settings.lr,
        betas=(0.9, settings.beta2),
        weight_decay=settings.weight_decay,
        fused=fused and not any(weight.is_complex() for weight in model.parameters()),
    )
    if settings.schedule == "constant" and not settings.warmup:
        return optimizer
    schedule = Schedule(optimizer, settings, trainer.estimated_stepping_batches)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def parameter_groups(model: nn.Module, settings: ModelConfig) -> list[dict[str, Any]]:
    """Group all parameters, frozen or not: a stored run has Adam's state by their positions.

    The first group has the run's own settings, and each other one some that a parameter asks for.
    """
    usual = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    groups: dict[str, dict[str, Any]] = {repr([]): {"params": []}}
    for name, parameter in model.named_parameters():
        # Decay of the learned loss weights would be a further term of the paper's equation 6.
        is_spared = name.startswith("loss_weights.")
        asked = ({"weight_decay": 0.0} if is_spared else {}) | marked_options(name, parameter)
        own = {key: value for key, value in asked.items() if value != usual.get(key)}
        groups.setdefault(repr(sorted(own.items())), {"params": [], **own})["params"] += [parameter]
    return list(groups.values())


def schedule_of(trainer: Trainer) -> "Schedule | None":
    """Return the schedule of the Trainer's present `fit`. A constant rate has none."""
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return next((one for one in schedulers if isinstance(one, Schedule)), None)


class Schedule(LRScheduler):
    """A warm-up, and then `model.schedule`. Its state is plain values, so a run resumes exactly.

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
