"""The optimizer of a phase, and the schedules of its learning rate."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch._utils import _flatten_dense_tensors
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pdabench.config.meaning import headline_metric
from pdabench.config.sections import ModelConfig
from pdabench.config.task import Task
from pdabench.errors import InputError
from pdabench.metrics.ratios import Evaluation
from pdabench.models.conventions import marked_options
from pdabench.training import adam

STEPS_PER_DECAY_STEP = 6
# After reaching `model.stop_at`, a run postpones its decay while its error on the long validation
# strings falls by this fraction, for at most `_MOST_PATIENCES` times `model.long_patience` epochs.
_LEAST_GAIN = 0.05
_MOST_PATIENCES = 4
_MOST_NUMBERS_TO_COPY = 100_000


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
    fused &= not any(weight.is_complex() for weight in model.parameters())
    optimizers = adam if fused and all(w.is_cpu for w in model.parameters()) else torch.optim
    optimizer = (optimizers.AdamW if settings.optimizer == "adamw" else optimizers.Adam)(
        parameter_groups(model, settings),
        settings.lr,
        betas=(0.9, settings.beta2),
        weight_decay=settings.weight_decay,
        fused=fused,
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
    """Return the optimizer's parameter groups, split by learning rate and weight decay.

    The first group uses the run's settings, and the others have per-parameter overrides. Frozen
    parameters are included, since checkpoints store Adam's state by parameter index.
    """
    usual = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    groups: dict[str, dict[str, Any]] = {repr([]): {"params": []}}
    for name, parameter in model.named_parameters():
        # Decay of the learned loss weights would be a further term of the paper's equation 6.
        is_spared = name.startswith("loss_weights.")
        is_bias_or_norm = parameter.ndim < 2 or "bias" in name.rpartition(".")[2]
        is_spared |= is_bias_or_norm and not settings.decay_biases
        asked = ({"weight_decay": 0.0} if is_spared else {}) | marked_options(name, parameter)
        options = {key: value for key, value in asked.items() if value != usual.get(key)}
        group = groups.setdefault(repr(sorted(options.items())), {"params": [], **options})
        group["params"].append(parameter)
    return list(groups.values())


def gradient_norm(weights: Sequence[Tensor]) -> Tensor:
    """Return the 2-norm of all the weights' gradients together."""
    gradients = [gradient for weight in weights if (gradient := weight.grad) is not None]
    if not 0 < sum(map(Tensor.numel, gradients)) <= _MOST_NUMBERS_TO_COPY:
        return nn.utils.get_total_norm(gradients)
    # For a small model, one copy and one norm take much less time than a norm for each weight.
    return torch.linalg.vector_norm(_flatten_dense_tensors(gradients))


class Validated(NamedTuple):
    """The summary of a validation pass that the schedule and early stopping use."""

    loss: float
    meets_target: bool = False
    long_score: float | None = None
    """The accuracy on the longer validation strings, if there are any."""


def summarize_validation(
    task: Task, settings: ModelConfig, evaluation: Evaluation, long_evaluation: Evaluation | None
) -> Validated:
    """Return a validation's total loss, and whether its score meets `model.stop_at`."""
    scores, target = evaluation.scores, settings.stop_at
    loss = sum(evaluation.losses.values())
    if target is None or not scores:
        return Validated(loss)
    # A phase that does not score the metric that was asked for uses its headline metric.
    asked = settings.stop_metric or headline_metric(scores)
    metric = asked if asked in scores else headline_metric(scores)
    sign = task.meaning(metric).sign
    meets_target = sign == task.meaning(asked).sign and sign * scores[metric] >= sign * target
    long_score = long_evaluation.scores.get(metric) if long_evaluation and sign > 0 else None
    return Validated(loss, meets_target, long_score)


def schedule_of(trainer: Trainer) -> "Schedule | None":
    """Return the Trainer's current `Schedule`, or None if its learning rate is constant."""
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return next((scheduler for scheduler in schedulers if isinstance(scheduler, Schedule)), None)


class Schedule(LRScheduler):
    """A linear warm-up followed by a constant, cosine or halve-on-plateau learning rate.

    Its state is plain values, so a run resumes exactly. One class handles all three, since torch's
    `ReduceLROnPlateau` cannot follow a warm-up in a sequence.
    """

    def __init__(self, optimizer: Optimizer, settings: ModelConfig, steps: float) -> None:
        """`steps` is the phase's maximum number of optimizer steps."""
        if math.isinf(steps) and (settings.warmup or settings.schedule == "cosine"):
            raise InputError("a warm-up or a cosine schedule needs max_epochs or max_steps")
        # These attributes' names are the keys of the state in stored runs.
        self.kind, self.patience, self.steps = settings.schedule, settings.plateau_patience, steps
        self.warmup_steps = (
            round(settings.warmup * steps) if settings.warmup else settings.warmup_steps
        )
        self.best_loss, self.stale_epochs, self.halvings = math.inf, 0, 0
        super().__init__(optimizer)

    @property
    def is_over(self) -> bool:
        """Whether the schedule itself ends the training now."""
        return False

    def get_lr(self) -> list[float | Tensor]:
        return [peak * self._factor(self.last_epoch) for peak in self.base_lrs]

    def _factor(self, step: int) -> float:
        """Return what the peak learning rate is multiplied by at a step."""
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        if self.kind == "cosine":
            done = (step - self.warmup_steps) / max(1, self.steps - self.warmup_steps)
            return (1 + math.cos(math.pi * min(1, done))) / 2
        return 0.5**self.halvings

    def note_validation(self, validated: Validated) -> None:
        """Under `plateau`, halve the learning rate once the loss has stalled after the warm-up."""
        loss = validated.loss
        if self.kind != "plateau" or self.last_epoch < self.warmup_steps:
            return
        self.stale_epochs = 0 if loss < self.best_loss else self.stale_epochs + 1
        self.best_loss = min(self.best_loss, loss)
        if self.stale_epochs >= self.patience:
            self.stale_epochs, self.halvings = 0, self.halvings + 1
            self.apply()

    def apply(self) -> None:
        """Set the optimizer's learning rates for the next step."""
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate


class WarmupStableDecay(Schedule):
    """Warm-up, a constant learning rate until `model.stop_at` or the step limit, then linear decay.

    Nothing before the decay depends on the limit, so a run can resume there with a higher one. A
    run is *solved* once its validation score has reached `model.stop_at`.
    """

    def __init__(self, optimizer: Optimizer, settings: ModelConfig, limit: float) -> None:
        self.solved_at: int | None = None
        self.decay_from: int | None = None
        self.long_patience = settings.long_patience
        self.best_long_score, self.epochs_solved = 0.0, 0
        super().__init__(optimizer, settings, limit)

    def state_dict(self) -> dict[str, Any]:
        """Return the state without the step limit, which a run that resumes may have raised."""
        return {name: value for name, value in super().state_dict().items() if name != "steps"}

    @property
    def _decay_start(self) -> float:
        if self.solved_at is None:
            return self.steps
        return math.inf if self.decay_from is None else self.decay_from

    @property
    def last_step(self) -> float:
        """The step at which the decay will end; infinite while a solved run postpones its decay."""
        return with_decay(self._decay_start)

    @property
    def is_over(self) -> bool:
        return self.last_epoch >= self.last_step

    def _factor(self, step: int) -> float:
        start, factor = self._decay_start, super()._factor(step)
        if step <= start:
            return factor
        return factor * max(0, self.last_step - step) / (self.last_step - start)

    def note_validation(self, validated: Validated) -> None:
        """Start the decay once the target is met and the long validation score stops improving."""
        if self.last_epoch > self._decay_start or self.decay_from is not None:
            return
        if self.solved_at is None and not validated.meets_target:
            return
        self.solved_at = self.solved_at or self.last_epoch
        score = 1 if validated.long_score is None else validated.long_score
        has_gained = 1 - score < (1 - _LEAST_GAIN) * (1 - self.best_long_score)
        self.stale_epochs = 0 if has_gained else self.stale_epochs + 1
        self.best_long_score = score if has_gained else self.best_long_score
        is_spent = self.epochs_solved >= _MOST_PATIENCES * self.long_patience
        self.epochs_solved += 1
        if is_spent or score == 1 or self.stale_epochs >= self.long_patience:
            self.decay_from = self.last_epoch


def with_decay(steps: float) -> float:
    """Return the total steps of a `wsd` run whose decay begins after `steps`."""
    return steps if math.isinf(steps) else steps + math.ceil(steps / STEPS_PER_DECAY_STEP)


def steps_before_decay(steps: float) -> float:
    """Return the step at which a `wsd` run of `steps` in all begins its decay."""
    if math.isinf(steps):
        return steps
    return max(1, steps * STEPS_PER_DECAY_STEP // (STEPS_PER_DECAY_STEP + 1))
