"""Trains one phase, from wherever a `Progress` says it stands, and tests a phase's weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import RichModelSummary
from lightning.pytorch.loggers import Logger

from pdabench.config.schema import Config
from pdabench.data.base_datamodule import TaskDataModule
from pdabench.data.batching import Request
from pdabench.errors import InputError
from pdabench.metrics.ratios import Evaluation
from pdabench.runs.checkpoints import Weights
from pdabench.training import callbacks, user_objects
from pdabench.training.base_module import TaskModule
from pdabench.training.display import Display
from pdabench.training.progress import Progress
from pdabench.training.ranks import Ranks
from pdabench.training.seeding import Seeding
from pdabench.training.weights import load_weights


def set_precision(module: TaskModule, dtype: torch.dtype) -> None:
    """Cast the weights. Unlike `module.to(dtype)`, this keeps a complex tensor complex."""
    if dtype == torch.float64:
        module.double()
    else:
        module.float()
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_complex():
            tensor.data = tensor.data.to(dtype.to_complex())


def enter_phase(module: TaskModule, config: Config, index: int, weights: Weights) -> None:
    set_precision(module, torch.float64 if config.trainer.precision == "64-true" else torch.float32)
    module.has_listeners = bool(config.trainer.callbacks or config.trainer.logger)
    load_weights(module.model, weights)
    module.start_phase(config.phases[index], after=config.phases[:index])


def _batches_in_an_epoch(data: TaskDataModule, objectives: tuple[str, ...]) -> int:
    every, limit = (
        len(data.batches(Request("train", objectives))),
        data.config.trainer.limit_train_batches,
    )
    return max(1, int(limit * every)) if isinstance(limit, float) else min(every, limit or every)


def steps_in_an_epoch(data: TaskDataModule, objectives: tuple[str, ...]) -> int:
    return -(-_batches_in_an_epoch(data, objectives) // data.config.trainer.accumulate_grad_batches)


def step_limit(data: TaskDataModule, objectives: tuple[str, ...]) -> int:
    """Return the steps that `trainer.max_steps` and `trainer.max_epochs` allow a phase."""
    trainer = data.config.trainer
    by_epochs = trainer.max_epochs * steps_in_an_epoch(data, objectives)
    return min(by_epochs, trainer.max_steps) if trainer.max_steps > 0 else by_epochs


@dataclass
class Phases:
    """Each phase gets a new Trainer, and new instances of the user's callbacks."""

    data: TaskDataModule
    module: TaskModule
    ranks: Ranks
    folder: Path
    """Where the user's callbacks write, unless they are told otherwise."""

    def train(
        self,
        progress: Progress,
        display: Display,
        loggers: Sequence[Logger],
        save: Callable[[], None],
    ) -> None:
        """Train until `progress.stopped`, and call `save` after each epoch."""
        data, module, config = self.data, self.module, self.data.config
        enter_phase(module, config, progress.phase, progress.weights)
        data.phase_index = progress.phase
        is_wsd = config.model.schedule == "wsd"
        module.step_limit = step_limit(data, module.objectives) if is_wsd else None
        users = user_objects.callbacks_for(module, config)
        own: list[Callback] = [
            callbacks.KeepSignalHandler(),
            callbacks.Resuming(progress, users),
            Seeding(config.seed, progress.phase),
            callbacks.SharedBuffers(),
            callbacks.ValidateAtLastStep(),
            display,
        ]
        if config.trainer.enable_model_summary:
            own.append(RichModelSummary(max_depth=4))
        trainer = self.ranks.trainer(
            [*own, *users, callbacks.EpochRecord(module, data, progress, users, save)],
            logger=list(loggers) or False,
            default_root_dir=self.folder / f"phase-{progress.phase}",
            max_epochs=-1 if is_wsd else config.trainer.max_epochs,
            max_steps=-1 if is_wsd else config.trainer.max_steps,
            limit_train_batches=_batches_in_an_epoch(data, module.objectives),
            accumulate_grad_batches=config.trainer.accumulate_grad_batches,
            gradient_clip_val=config.trainer.gradient_clip_val,
            gradient_clip_algorithm=config.trainer.gradient_clip_algorithm,
            detect_anomaly=config.trainer.detect_anomaly,
            profiler=config.trainer.profiler,
        )
        with user_objects.explained_errors():
            trainer.fit(module.train(), datamodule=data)
        if config.trainer.profiler:
            display.say(trainer.profiler.summary())  # type: ignore[attr-defined]

    def validate(self, index: int, weights: Weights) -> Evaluation:
        """Score a phase's weights as the end of an epoch does."""
        enter_phase(self.module, self.data.config, index, weights)

        def run() -> None:
            trainer = self.ranks.trainer([callbacks.KeepSignalHandler()], inference_mode=False)
            trainer.validate(self.module, self.data, verbose=False)

        self.ranks.deterministically(run)
        return self.module.evaluation

    def test(self, index: int, weights: Weights) -> Evaluation:
        """Score all that the phases up to `index` have trained."""
        config = self.data.config
        enter_phase(self.module, config, index, weights)

        def run() -> None:
            own = [callbacks.KeepSignalHandler(), Seeding(config.seed, index)]
            trainer = self.ranks.trainer(
                [*own, *user_objects.callbacks_for(self.module, config)],
                default_root_dir=self.folder / f"phase-{index}",
                inference_mode=False,
            )
            trainer.test(self.module, self.data, verbose=False)

        self.ranks.deterministically(run)
        for name, score in self.module.evaluation.scores.items():
            # These weights passed their validation, so it is not training that has failed.
            if not math.isfinite(score):
                raise InputError(
                    f"the test of phase {index} ({config.phases[index]}) has no {name}: the model "
                    "gives NaN or infinity on its examples. If they are longer than those of "
                    "training, test on shorter ones."
                )
        return self.module.evaluation
