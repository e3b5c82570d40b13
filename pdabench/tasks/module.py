"""The LightningModule that each task's own derives from."""

import math
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from pdabench.config.keys import FIELDS
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.config.sections import ModelConfig
from pdabench.config.task import Task
from pdabench.data.batching import BatchPlan, Origin
from pdabench.data.splitting import leaked
from pdabench.errors import InputError, Notes
from pdabench.formal.strings import Array
from pdabench.models.building import check_user_backbone, check_user_backbone_at
from pdabench.models.importing import blamed_on_backbone, name_of
from pdabench.models.memory import check_model_fits
from pdabench.runs import trust
from pdabench.runs.checkpoints import Weights, phase_of_checkpoint, read_weights
from pdabench.runs.folder import RunFolder, starting_checkpoint
from pdabench.runs.opening import stored_settings
from pdabench.runs.result import Example
from pdabench.tasks.data import data_module_of
from pdabench.tasks.ratios import Evaluation, Ratios
from pdabench.tasks.run_data import trained_on
from pdabench.tasks.schedule import Schedule
from pdabench.tasks.weights import misfits

Record = dict[str, Any]


@dataclass
class References:
    """What a model's scores are set against."""

    baseline: Evaluation
    ceiling: dict[str, float] = field(default_factory=dict)
    entropy: float | None = None
    recognition_baseline: str | None = None


class TaskModule(LightningModule, ABC):
    """A task's `model`, with its losses and metrics. It trains one phase at a time.

    At the end of each epoch it logs `train/…` and `val/…`, and after a test `test/…`.
    """

    model: Any
    width: int
    phase: str
    objectives: tuple[str, ...]
    """What the phase trains and validates."""
    tested_objectives: tuple[str, ...]

    def __init__(self, task: Task, spec: Mapping[str, Any], settings: ModelConfig) -> None:
        """A subclass goes on to set what its model needs, and then calls `build`."""
        super().__init__()
        trust.check_class(settings)
        self.task, self.spec, self.settings = task, dict(spec), settings
        self.evaluation = Evaluation()
        """Of the last validation or test, with its breakdown."""
        self.training_values: dict[str, float] = {}
        """What the last epoch logged of its training."""
        self.has_listeners = True
        """Whether a callback or a logger may read what it logs. Each value costs a millisecond."""
        self.loss_sums: dict[str, Tensor] = {}
        self._batches, self._rate = 0, settings.lr
        self._metrics: dict[tuple[str, tuple[str, ...]], Ratios] = {}
        self.trained_on: Array = np.zeros(0, np.uint64)
        """The hashes of the inputs that these weights have been trained on. No test scores them."""
        self._checked_origin, self._checked_length = "", 0
        self._trained_origins: set[str] = set()
        self._further_passes: Sequence[BatchPlan] = ()

    @classmethod
    @abstractmethod
    def from_config(cls, spec: Mapping[str, Any], config: Config) -> Self: ...

    def build(self, width: int, phase: str) -> None:
        self.width = width
        check_model_fits(self.settings, width, self.build_model)
        if (size := self.backbone_input_size()) is not None:
            check_user_backbone(self.settings, size, width)
        self.model = self.build_model()
        self.start_phase(phase)

    def check_lengths(self, plan: BatchPlan) -> None:
        """Refuse a user's backbone that sees later symbols on strings as long as these."""
        length, size = int(plan.sizes.max(initial=0)), self.backbone_input_size()
        if size is not None and length > self._checked_length:
            check_user_backbone_at(length, self.settings, size, self.width)
            self._checked_length = length

    def start_phase(self, phase: str, after: Sequence[str] = ()) -> None:
        """Train `phase` from now on. A test also scores what the phases `after` have left."""
        self.phase = phase
        self.objectives = self.existing(self.task.objectives(phase))
        self.tested_objectives = self.existing(self.task.tested_objectives([*after, phase]))
        # DDP fails on a parameter that wants a gradient and gets none.
        self.model.requires_grad_(False)
        for parameter in self.trained_parameters():
            parameter.requires_grad_(True)

    # What each task defines

    @abstractmethod
    def build_model(self) -> nn.Module: ...

    def backbone_input_size(self) -> int | None:
        """Return the size of the vectors that `model.backbone` reads, if the task has one."""
        return None

    def check_strings(self, data: Any) -> None:
        """Refuse data that the model cannot read, before it trains."""

    def existing(self, objectives: Iterable[str]) -> tuple[str, ...]:
        """Those of the objectives that this model has."""
        return tuple(objectives)

    @abstractmethod
    def trained_parameters(self) -> Iterable[nn.Parameter]: ...

    @abstractmethod
    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to minimise, and its unweighted terms."""

    @abstractmethod
    def metric_names(self, objective: str) -> Sequence[str]: ...

    @abstractmethod
    def new_metrics(self, origin: Origin, **options: Any) -> Ratios: ...

    @abstractmethod
    def score(self, batch: Any, metrics: Any) -> None:
        """Add a batch to the metrics of its origin."""

    @abstractmethod
    def predictions(self, batch: Any, objective: str) -> list[Record]:
        """For each example, what it is and what the model says of it."""

    @abstractmethod
    def references(self, data: Any, objectives: Sequence[str]) -> References:
        """The baseline, and any ceiling, on the test split."""

    @abstractmethod
    def parameter_counts(self) -> Record:
        """`parameters`, and any counts of parts."""

    def undecayed_parameters(self) -> Iterable[nn.Parameter]:
        """Those that `model.weight_decay` leaves alone."""
        return ()

    def part_of(self, evaluation: Evaluation, objective: str) -> Evaluation:
        """The scores that belong to one objective."""
        return evaluation

    def logged_values(self) -> dict[str, float]:
        """What an epoch logs beside its losses and scores."""
        return {}

    def watched_accuracies(self) -> Sequence[str]:
        """For `model.stopping: accuracy_or_loss`."""
        return ()

    def examples(self, data: Any) -> list[Example]:
        """A few test examples for the report."""
        return []

    def sees_future(self) -> Sequence[str]:
        """The metrics that are no predictions, since the backbone is not causal."""
        return ()

    def notes(self) -> Notes:
        return {}

    def differences_from(self, spec: Mapping[str, Any]) -> list[str]:
        """The parts of another spec under which this model's weights would mean something else."""
        return [name for name, value in self.spec.items() if spec.get(name, value) != value]

    # Weights

    def stored_name(self, name: str) -> str:
        """A weight's name in a run folder, where it never changes."""
        return name

    def weights(self) -> Weights:
        """A copy on the CPU, as a run folder keeps it."""
        state = self.model.state_dict().items()
        return {self.stored_name(name): value.to("cpu", copy=True) for name, value in state}

    def load_weights(self, weights: Weights, source: str = "the checkpoint") -> None:
        """Refuse them, by name, unless all fit."""
        own = self.model.state_dict()
        if problems := misfits({self.stored_name(name): own[name] for name in own}, weights):
            raise InputError(f"{source} does not fit this model: {problems}")
        self.model.load_state_dict({name: weights[self.stored_name(name)] for name in own})

    def usable_part(self, weights: Weights) -> Weights:
        """What this model takes of another run's weights."""
        return weights

    def start_from(self, source: str) -> None:
        """Load the weights of a run folder's last phase, or of a phase's checkpoint."""
        path = starting_checkpoint(source)
        self.load_weights(self.usable_part(read_weights(path)), f"model.init_from: {path}")
        self.trained_on = trained_on(source)

    # Lightning's hooks

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings
        precision, clips = self.trainer.precision, bool(self.trainer.gradient_clip_val)
        # Under mixed precision Lightning refuses to clip the gradients of a fused optimizer.
        fused = precision != "16-mixed" and not (precision == "bf16-mixed" and clips)
        fused = fused and not any(weight.is_complex() for weight in self.parameters())
        self.model.zero_grad()
        kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        optimizer = kind(
            self._parameter_groups(),
            settings.lr,
            betas=(0.9, settings.beta2),
            weight_decay=settings.weight_decay,
            fused=fused,
        )
        if settings.schedule == "constant" and not settings.warmup:
            return optimizer
        schedule = Schedule(optimizer, settings, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _parameter_groups(self) -> list[Record]:
        """All parameters, frozen or not: a stored run has Adam's state by their positions."""
        spared = list(self.undecayed_parameters()) if self.settings.weight_decay else []
        others = [p for p in self.model.parameters() if not any(p is own for own in spared)]
        groups: list[Record] = [{"params": others}]
        return [*groups, {"params": spared, "weight_decay": 0.0}] if spared else groups

    @property
    def schedule(self) -> Schedule | None:
        """That of the Trainer's present `fit`. A constant rate has none."""
        schedulers = (config.scheduler for config in self.trainer.lr_scheduler_configs)
        return next((one for one in schedulers if isinstance(one, Schedule)), None)

    def on_train_epoch_start(self) -> None:
        self.loss_sums, self._batches = {}, 0

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        self._check_origin(batch.origin, self.objectives)
        with blamed_on_backbone(self.settings):
            loss, terms = self.loss(batch)
        self._batches += 1
        self._rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        for name, term in terms.items():
            self.loss_sums[name] = self.loss_sums.get(name, 0) + term.detach()
        # Logging costs a good part of a step, so it happens only when a logger would write.
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self.has_listeners and every and (self.global_step + 1) % every == 0:
            self.log("train/step_loss", loss.detach(), prog_bar=True, batch_size=1)
        return loss

    def on_train_epoch_end(self) -> None:
        if not self.loss_sums:
            return
        sums = self.trainer.strategy.reduce(
            torch.stack([*self.loss_sums.values()]), reduce_op="mean"
        )
        losses = dict(zip(self.loss_sums, (sums / self._batches).tolist(), strict=True))
        self.training_values = named_values("train", Evaluation(losses=losses))
        self.training_values |= {"train/lr": float(self._rate)} | self.logged_values()
        self._log(self.training_values)

    def on_validation_start(self) -> None:
        self._metrics = {}
        self.model.train(self.settings.eval_dropout)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if dataloader_idx:
            raise InputError(f"{type(self).__name__} evaluates one dataloader at a time")
        origin = batch.origin
        self._check_origin(origin)
        if (key := (origin.split, origin.objectives)) not in self._metrics:
            self._metrics[key] = self.new_metrics(origin).to(self.device)
        with blamed_on_backbone(self.settings):
            self.score(batch, self._metrics[key])

    def on_validation_epoch_end(self) -> None:
        on_test = self.trainer.state.fn == "fit" and any(s == "test" for s, _ in self._metrics)
        self._log_evaluation("test_epoch" if on_test else "val")
        is_training = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if is_training and self.schedule is not None:
            self.schedule.note_validation(sum(self.evaluation.losses.values()))

    on_test_start = on_validation_start

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch_idx == 0:
            plan = batch.origin.plan
            self._further_passes = plan.further_passes if plan else ()
            self._random_state = torch.get_rng_state()
            if plan and len(seen := leaked(plan.hashes, self.trained_on, plan.training_hashes)):
                raise InputError(
                    f"this model was trained on {len(seen):,} of these test examples. Give the "
                    "Trainer the DataModule and not its loader, and they are left out."
                )
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        for plan in self._further_passes:
            # With dropout in evaluation, no pass depends on those before it.
            torch.set_rng_state(self._random_state)
            with self.trainer.precision_plugin.test_step_context():
                for number, batch in enumerate(plan.evaluation(self.device)):
                    self.validation_step(batch, number)
        self._further_passes = ()
        self._log_evaluation("test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[Record]:
        """A record for each example, as `pdabench predict --json` prints them."""
        self._check_origin(batch.origin)
        with blamed_on_backbone(self.settings):
            parts = [self.predictions(batch, objective) for objective in self.objectives]
        return [reduce(or_, records) for records in zip(*parts, strict=True)]

    def on_save_checkpoint(self, checkpoint: Record) -> None:
        trust.record_class(self.settings)
        checkpoint["trained_on"] = torch.from_numpy(self.trained_on.view(np.int64))

    def on_load_checkpoint(self, checkpoint: Record) -> None:
        if "trained_on" in checkpoint:
            self.trained_on = checkpoint["trained_on"].cpu().numpy().view(np.uint64)

    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: Any, *arguments: Any, trust_code: bool = False, **options: Any
    ) -> Self:
        """Load one of Lightning's checkpoints, or `checkpoints/phase-I.ckpt` of a run folder.

        A backbone class that it names is imported only if it was trained on this machine, or if
        `trust_code` is true.
        """
        is_file = isinstance(checkpoint_path, str | os.PathLike)
        if is_file and (phase := phase_of_checkpoint(Path(checkpoint_path))) is not None:
            return cls._of_run(Path(checkpoint_path), phase, trust_code, options)
        options.setdefault("weights_only", True)
        with trust.only_known_classes(not trust_code and "backbone" not in options):
            return super().load_from_checkpoint(checkpoint_path, *arguments, **options)

    @classmethod
    def _of_run(cls, path: Path, phase: int, trust_code: bool, options: Record) -> Self:
        folder = RunFolder.existing(path.absolute().parent.parent)
        keys = {f"model.{k}": v for k, v in options.items() if f"model.{k}" in FIELDS}
        if isinstance(backbone := keys.get("model.backbone"), type):
            keys["model.backbone"] = name_of(backbone)
        config = validate(stored_settings(folder, trust_code or backbone is not None) | keys)
        module = module_of(folder.spec() or data_module_of(config).spec, config)
        if not isinstance(module, cls):
            raise InputError(f"{path} is of the task {config.task}, which is no {cls.__name__}")
        module.load_weights(read_weights(path), str(path))
        module.start_phase(options.get("phase", config.phases[phase]), after=config.phases[:phase])
        module.trained_on = trained_on(str(path))
        return module

    def _check_origin(self, origin: Origin, needed: Iterable[str] = ()) -> None:
        """`needed` are the objectives that the batch is about to train."""
        if self._checked_origin == (checked := f"{origin.name} {needed}"):
            return
        if different := self.differences_from(origin.spec):
            raise InputError(
                f"this model was built for other data: its spec differs in {', '.join(different)}"
            )
        if not set(needed) <= set(origin.objectives):
            raise InputError(
                f"these batches are not for the phase {self.phase}. Give the Trainer the "
                f"DataModule, or ask it for `train_dataloader(phase={self.phase!r})`."
            )
        if (plan := origin.plan) is not None:
            self.check_lengths(plan)
            if needed and origin.name not in self._trained_origins:
                self._trained_origins.add(origin.name)
                self.trained_on = np.union1d(self.trained_on, plan.hashes)
        self._checked_origin = checked

    def _log_evaluation(self, prefix: str) -> None:
        # Each `compute` sums over the ranks, so all of them log the same values.
        parts = (metrics.compute() for metrics in self._metrics.values())
        self.evaluation, self._metrics = reduce(or_, parts, Evaluation()), {}
        if any(map(math.isnan, self.evaluation.losses.values())):
            # The likeliest of some NaNs is the first class, which is often right.
            self.evaluation.scores = dict.fromkeys(self.evaluation.scores, math.nan)
        counts = {f"{prefix}/{name}": float(n) for name, n in self.evaluation.counts.items()}
        self._log(named_values(prefix, self.evaluation) | counts)

    def _log(self, values: Mapping[str, float]) -> None:
        if self.has_listeners:
            self.log_dict(values, sync_dist=True)


def named_values(prefix: str, evaluation: Evaluation) -> dict[str, float]:
    """The losses, their sum and the scores, under the names that are logged."""
    values = {f"{prefix}/{name}_loss": loss for name, loss in evaluation.losses.items()}
    values[f"{prefix}/loss"] = sum(evaluation.losses.values())
    return values | {f"{prefix}/{name}": score for name, score in evaluation.scores.items()}


def module_of(spec: Mapping[str, Any], config: Config) -> TaskModule:
    return pkgutil.resolve_name(config.definition.module).from_config(spec, config)
