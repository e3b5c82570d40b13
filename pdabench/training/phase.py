"""Trains one phase, from wherever a `Progress` says it stands, and scores a phase's weights."""

import copy
import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import RichModelSummary
from torch import nn

from pdabench.errors import InputError
from pdabench.tasks.base import Task, merged
from pdabench.training.display import Display
from pdabench.training.module import PhaseData, PhaseModule, seed_torch
from pdabench.training.progress import Progress, Weights
from pdabench.training.team import Team

_TRAINING, _TESTING = 1, 2


def weights_of(model: nn.Module) -> Weights:
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


def load_weights(task: Task, model: nn.Module, weights: Weights) -> None:
    model.to(torch.float64 if task.config.trainer.precision == "64-true" else torch.float32)
    model.load_state_dict(weights)


def train_phase(
    task: Task,
    model: nn.Module,
    progress: Progress,
    team: Team,
    display: Display,
    save: Callable[[Progress], None],
) -> None:
    """Train until `progress.stopped`, with a call to `save` after each epoch."""
    config = task.config
    phase, scored = config.phases[progress.phase], config.model.select_on
    load_weights(task, model, progress.weights)
    module = PhaseModule(task, model.train(), phase, task.heads(phase), scored)
    data = PhaseData(task, team, task.heads(phase), scored)
    module.per_batch = data.batches("train").per_batch()
    module.optimizer_state = copy.deepcopy(progress.optimizer)
    limit = config.trainer.limit_train_batches
    if isinstance(limit, float):
        limit = max(1, int(limit * len(data.batches("train"))))
    callbacks: list[Callback] = [_Epochs(module, data, progress, display, save)]
    if config.trainer.enable_model_summary:
        callbacks.append(RichModelSummary(max_depth=4))
    trainer = team.trainer(
        callbacks=callbacks,
        max_epochs=config.trainer.max_epochs - progress.epochs,
        limit_train_batches=limit,
        accumulate_grad_batches=config.trainer.accumulate_grad_batches,
        gradient_clip_val=config.trainer.gradient_clip_val,
        gradient_clip_algorithm=config.trainer.gradient_clip_algorithm,
        detect_anomaly=config.trainer.detect_anomaly,
        profiler=config.trainer.profiler,
    )
    trainer.fit(module, datamodule=data)
    if config.trainer.profiler:
        display.say(trainer.profiler.summary())  # type: ignore[attr-defined]


def score_phase(
    task: Task, model: nn.Module, weights: Weights, index: int, team: Team
) -> dict[str, Any]:
    """Score, on the test split, every head that the phases up to `index` have trained."""
    phases = task.config.phases
    load_weights(task, model, weights)

    def score(heads: Sequence[str], split: str) -> dict[str, Any]:
        module = PhaseModule(task, model, phases[index], heads, split)
        seed_torch(task.config.seed, _TESTING, index, team.rank)
        data = PhaseData(task, team, heads, split)
        team.trainer(callbacks=[_OwnSignals()], inference_mode=False).test(
            module, data, verbose=False
        )
        return module.scores

    passes = task.test_passes(task.heads_scored_after(index))
    return merged(*(team.deterministically(partial(score, *one)) for one in passes))


class _OwnSignals(Callback):
    """Puts back the SIGTERM handler that Lightning replaces: its own exits with 0."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)

    on_train_start = on_test_start = on_fit_start


class _Epochs(_OwnSignals):
    def __init__(
        self,
        module: PhaseModule,
        data: PhaseData,
        progress: Progress,
        display: Display,
        save: Callable[[Progress], None],
    ) -> None:
        super().__init__()
        self._module, self._data, self._progress = module, data, progress
        self._display, self._save = display, save
        self._config = module.task.config
        self._clock = self._started_at = self._trained_at = 0.0
        self._first_step = self._batches = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if self._progress.scaler:
            trainer.precision_plugin.load_state_dict(self._progress.scaler)
        self._clock = time.perf_counter()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # All randomness restarts here, so a resumed epoch is the epoch that was cut short.
        seed = (self._config.seed, _TRAINING, self._progress.phase, self._progress.epochs)
        rng = np.random.default_rng(seed)
        self._module.task.start_epoch(self._progress.epochs, rng)
        self._data.plan = self._data.batches("train").plan_epoch(rng)
        seed_torch(*seed, trainer.global_rank)
        self._module.loss_sums.clear()
        self._module.train()
        self._first_step = trainer.global_step
        self._display.start_epoch(self._progress, int(trainer.num_training_batches))
        self._started_at = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._batches = batch_idx + 1
        self._display.advance(self._batches, self._module.loss_sums)
        steps = self._progress.phase_steps + trainer.global_step - self._first_step
        if steps == self._config.trainer.max_steps:
            trainer.should_stop = True

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.device.type == "cuda":
            torch.cuda.synchronize()
        self._trained_at = time.perf_counter()
        # Each rank has updated its buffers on its own strings, and rank 0's are the ones saved.
        for buffer in self._module.model.buffers() if trainer.world_size > 1 else ():
            torch.distributed.broadcast(buffer, 0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validated_at = time.perf_counter()
        progress, module = self._progress, self._module
        progress.steps += trainer.global_step - self._first_step
        progress.phase_steps += trainer.global_step - self._first_step
        row = self._row(trainer)
        progress.weights = weights_of(module.model)
        progress.optimizer = _on_cpu(trainer.optimizers[0].state_dict())
        progress.scaler = trainer.precision_plugin.state_dict()
        accuracies = [
            module.scores["scores"][name] for name in module.task.accuracies(module.phase)
        ]
        progress.judge_epoch(sum(module.scores["losses"].values()), accuracies, self._config)
        progress.history.append(row)
        scored = self._data.batches(self._config.model.select_on)
        now = time.perf_counter()
        progress.timings.append(
            {
                # From one epoch's end to the next, so checkpoints and logging are counted.
                "seconds": now - self._clock,
                "step_seconds": self._trained_at - self._started_at,
                "eval_seconds": validated_at - self._trained_at,
                "tokens": self._data.batches("train").real_tokens(self._data.plan[: self._batches]),
                "eval_tokens": scored.real_tokens([np.arange(scored.strings)]),
            }
        )
        self._clock = now
        self._save(progress)
        self._display.end_epoch(progress)
        trainer.should_stop = progress.stopped

    def _row(self, trainer: Trainer) -> dict[str, Any]:
        module, progress = self._module, self._progress
        sums = trainer.strategy.reduce(
            torch.stack(list(module.loss_sums.values())), reduce_op="mean"
        )
        training = dict(zip(module.loss_sums, (sums / self._batches).tolist(), strict=True))
        split = "val" if self._config.model.select_on == "val" else "test_epoch"
        values: dict[str, float] = {}
        for prefix, losses in (("train", training), (split, module.scores["losses"])):
            values |= {f"{prefix}/{name}_loss": loss for name, loss in losses.items()}
            values[f"{prefix}/loss"] = sum(losses.values())
        values |= {f"{split}/{name}": score for name, score in module.scores["scores"].items()}
        values |= module.task.logged_values(module.model, module.phase)
        where = f"epoch {progress.epochs} of phase {progress.phase} ({module.phase})"
        refuse_divergence(values, where, self._config.model.lr)
        place = {"phase": progress.phase, "phase_name": module.phase, "epoch": progress.epochs}
        return {**place, "step": progress.steps, **values}


def refuse_divergence(values: dict[str, float], where: str, lr: float) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            raise InputError(
                f"training diverged: {name} is {'NaN' if math.isnan(value) else 'infinite'} in "
                f"{where}. Lower model.lr from {lr:g}, or set trainer.gradient_clip_val."
            )


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else value
