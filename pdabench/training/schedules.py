"""The learning rate of each step of a phase, and when a phase that has solved its task ends."""

import math
from typing import Any, NamedTuple

from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pdabench.config.sections import ModelConfig
from pdabench.errors import InputError

STEPS_FOR_ONE_OF_DECAY = 6
# A solved run goes on while its mistakes on longer strings fall by this share.
_LEAST_GAIN = 0.05
_MOST_PATIENCES = 4


class Validated(NamedTuple):
    """What a schedule needs to know of a validation."""

    loss: float
    meets_target: bool = False
    long_score: float | None = None
    """On the longer validation strings, if there are any. It is an accuracy."""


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
        return [peak * self._share(self.last_epoch) for peak in self.base_lrs]

    def _share(self, step: int) -> float:
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        if self.kind == "cosine":
            done = (step - self.warmup_steps) / max(1, self.steps - self.warmup_steps)
            return (1 + math.cos(math.pi * min(1, done))) / 2
        return 0.5**self.halvings

    def note_validation(self, validated: Validated) -> None:
        """Under `plateau`, halve the rate once the loss has stalled since the warm-up."""
        loss = validated.loss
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


class WarmupStableDecay(Schedule):
    """A constant rate until the target is met or the step limit is, and then a linear decay.

    Nothing before the decay depends on the limit, so a run can go on from there under a higher one.
    """

    def __init__(self, optimizer: Optimizer, settings: ModelConfig, limit: float) -> None:
        self.solved_at: int | None = None
        self.decay_from: int | None = None
        self.long_patience, self.best_long_score, self.epochs_solved = (
            settings.long_patience,
            0.0,
            0,
        )
        super().__init__(optimizer, settings, limit)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "steps"}

    @property
    def _decay_start(self) -> float:
        if self.solved_at is None:
            return self.steps
        return math.inf if self.decay_from is None else self.decay_from

    @property
    def last_step(self) -> float:
        """Where the decay will end. It is infinite while a solved run goes on."""
        return with_decay(self._decay_start)

    @property
    def is_over(self) -> bool:
        return self.last_epoch >= self.last_step

    def _share(self, step: int) -> float:
        start, share = self._decay_start, super()._share(step)
        if step <= start:
            return share
        return share * max(0, self.last_step - step) / (self.last_step - start)

    def note_validation(self, validated: Validated) -> None:
        """Begin the decay once the target has been met, and the longer strings gain no more."""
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
    """Return the steps of a `wsd` run in all, if its decay begins after these."""
    return steps if math.isinf(steps) else steps + math.ceil(steps / STEPS_FOR_ONE_OF_DECAY)


def steps_before_decay(steps: float) -> float:
    """Undo `with_decay`."""
    if math.isinf(steps):
        return steps
    return max(1, steps * STEPS_FOR_ONE_OF_DECAY // (STEPS_FOR_ONE_OF_DECAY + 1))
