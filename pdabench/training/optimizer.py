"""The optimizer of a phase, and which of its options each parameter gets."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn

from pdabench.config.sections import ModelConfig
from pdabench.models.conventions import marked_options
from pdabench.training.schedules import Schedule, WarmupStableDecay, steps_before_decay


def optimizer_for(
    model: nn.Module, settings: ModelConfig, trainer: Trainer, step_limit: int | None
) -> OptimizerLRScheduler:
    """Return what `configure_optimizers` returns: Adam or AdamW, with any schedule.

    Without a `step_limit`, the schedule ends with the Trainer's last step.
    """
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
    if settings.schedule == "constant" and not (settings.warmup or settings.warmup_steps):
        return optimizer
    steps = step_limit or trainer.estimated_stepping_batches
    if settings.schedule == "wsd":
        limit = step_limit or steps_before_decay(steps)
        schedule: Schedule = WarmupStableDecay(optimizer, settings, limit)
    else:
        schedule = Schedule(optimizer, settings, steps)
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
        is_bias_or_norm = parameter.ndim < 2 or "bias" in name.rpartition(".")[2]
        is_spared |= is_bias_or_norm and not settings.decay_biases
        asked = ({"weight_decay": 0.0} if is_spared else {}) | marked_options(name, parameter)
        own = {key: value for key, value in asked.items() if value != usual.get(key)}
        groups.setdefault(repr(sorted(own.items())), {"params": [], **own})["params"] += [parameter]
    return list(groups.values())
