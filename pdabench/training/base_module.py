"""`TaskModule`, the LightningModule that the module of every task derives from."""

import math
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer

from pdabench.config.keys import FIELDS
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.config.sections import ModelConfig
from pdabench.config.task import Task
from pdabench.data.base_datamodule import data_module_of
from pdabench.data.batching import BatchPlan, Origin
from pdabench.data.splits import LONG_VAL
from pdabench.errors import InputError, Notes
from pdabench.kernels.agreement import remembering_kernels
from pdabench.metrics.ratios import NON_FINITE_FROM, Evaluation, Ratios
from pdabench.models.budget import check_model_fits
from pdabench.models.building import has_users_code
from pdabench.models.checks import Checked
from pdabench.models.compiling import CompiledLoss
from pdabench.models.conventions import autocast_users_layers, auxiliary_losses
from pdabench.models.encoder import BackboneEncoder
from pdabench.models.hardware import HALF_PRECISIONS
from pdabench.models.user_backbone import check_user_backbone
from pdabench.runs import trust
from pdabench.runs.checkpoints import phase_of_checkpoint, read_weights
from pdabench.runs.folder import RunFolder
from pdabench.runs.migrations import missing_hyperparameters
from pdabench.runs.result import Example, Record
from pdabench.runs.run_data import streams_behind, trained_on
from pdabench.runs.trust import stored_settings
from pdabench.training.checks import ModuleChecks
from pdabench.training.optimizer import (
    Validated,
    gradient_norm,
    optimizer_for,
    schedule_of,
    summarize_validation,
)
from pdabench.training.progress import load_starting_weights, load_weights
from pdabench.user_code.importing import blamed_on_backbone, name_of

if TYPE_CHECKING:
    from pdabench.training.divergence import DivergenceCheck

_AUXILIARY, _STEP_LOSS = "auxiliary", "train/step_loss"
_SET_AT_EACH_STEP = {"_current_fx_name", "_epoch_batches", "_learning_rate"}


@dataclass
class References:
    """The baseline and the ceiling that a model's test scores are compared with, and notes."""

    baseline: Evaluation
    ceiling: dict[str, float] = field(default_factory=dict)
    entropy: float | None = None
    recognition_baseline: str | None = None
    sees_future: Sequence[str] = ()
    """The metrics that are not predictions, because the backbone sees later symbols."""
    notes: Notes = field(default_factory=dict)


class TaskModule(LightningModule, ABC):
    """A task's `model`, with its losses and metrics. It trains one phase at a time.

    A task lists its `metrics`, and implements `build_model`, `loss`, `score` and `predictions`.
    Lightning's hooks call them: `training_step` calls `loss`, `validation_step` and `test_step`
    call `score`, and `predict_step` calls `predictions`.

    At the end of each epoch the module logs `train/…` and `val/…`, and after a test `test/…`. It
    does not stop early, keep the best epoch or resume: callbacks do that.
    """

    model: Any
    width: int
    phase: str
    objectives: tuple[str, ...]
    """What the phase trains and validates: some heads, or one of several systems."""
    tested_objectives: tuple[str, ...]
    """What a test scores. It may include objectives that earlier phases trained."""
    absent_objectives: Collection[str] = ()
    """The objectives of the task that this model lacks, as a language may lack a stack."""
    metrics: Mapping[str, Collection[str]]
    """The metrics that score each objective. Iterating over them gives their names."""
    validation: Validated
    """The last validation's loss, and whether it met `model.stop_at`."""
    watched_accuracies: Sequence[str] = ()
    """Under `model.stopping: accuracy_or_loss`, an epoch is the best if one of these rises."""

    def __init__(self, task: Task, spec: Mapping[str, Any], settings: ModelConfig) -> None:
        """Store the settings. A subclass then calls `build` and `start_phase`."""
        super().__init__()
        trust.check_class(settings)
        self.task, self.spec, self.settings = task, dict(spec), settings
        self.evaluation = Evaluation()
        """The scores of the last validation or test, with their breakdown."""
        self.long_evaluation: Evaluation | None = None
        """The scores of the last validation on longer examples, if the data has any."""
        self.step_limit: int | None = None
        """The step at which a `wsd` decay begins at the latest, if the Trainer has no limit."""
        self.training_values: dict[str, float] = {}
        """The `train/…` values that the last epoch logged."""
        self.has_listeners = True
        """Whether to call `log`. A value takes a millisecond, which is wasted if none reads it."""
        self.logged_names = {_STEP_LOSS}
        """The names that the module has logged. Any other comes from a callback."""
        self.divergence_check: DivergenceCheck | None = None
        """What `fit` checks each step with. A user's own Trainer has none."""
        self.checks = ModuleChecks(self)
        self.checked = Checked()
        """What the checks found out about a user's backbone, such as the hardware it needs."""
        self.loss_sums: dict[str, Tensor] = {}
        """Each term of the loss, summed over this epoch's batches so far."""
        self._step_losses: list[Tensor] = []
        self._gradient_norms: list[Tensor] = []
        self._kernels: dict[Any, Any] | None = None
        self._may_have_auxiliary = has_users_code(settings)
        self._epoch_batches, self._learning_rate = 0, settings.lr
        self._accumulators: dict[tuple[str, tuple[str, ...]], Ratios] = {}
        self._further_passes: Sequence[BatchPlan] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets the first 50 times a step, and nn.Module's checks would take 5% of it.
        if name in _SET_AT_EACH_STEP:
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        # A callback may copy the module, as `WeightAveraging` does, and the check holds the run.
        return super().__getstate__() | {"divergence_check": None, "_kernels": None}

    # The protocol, which each task implements

    @abstractmethod
    def build_model(self, width: int, phases: Sequence[str]) -> nn.Module:
        """Return a new network of this width, with the parts that these phases need."""

    @abstractmethod
    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to minimise, and its unweighted term for each objective."""

    @abstractmethod
    def score(self, batch: Any, metrics: Any) -> None:
        """Run the model on a batch, and add its sums to `metrics`, which `new_metrics` made."""

    @abstractmethod
    def predictions(self, batch: Any, objective: str) -> list[Record]:
        """Return a record for each example, with its input and the objective's prediction."""

    # What depends on the kind of model: one network with heads, or a network for each phase

    @classmethod
    @abstractmethod
    def from_config(cls, spec: Mapping[str, Any], config: Config) -> Self:
        """Build the module for a DataModule's `spec`, in the config's first phase."""

    @abstractmethod
    def trained_parameters(self) -> Iterable[nn.Parameter]:
        """Return the parameters that the current phase trains."""

    @abstractmethod
    def parameter_counts(self) -> Record:
        """Return the fields of a result that count parameters: `parameters`, and any by part."""

    @abstractmethod
    def new_metrics(self, origin: Origin) -> Ratios:
        """Return an empty torchmetric for the batches of the split that `origin` describes."""

    @abstractmethod
    def references(self, data: Any, objectives: Sequence[str]) -> References:
        """Score the baseline, and any ceiling, on the test split."""

    # Optional hooks

    def backbone_input_size(self) -> int | None:
        """Return the size of the backbone's input vectors, or None if the task has no backbone."""
        return None

    def check_data(self, data: Any) -> None:
        """Raise `InputError` before training if the model cannot read this data."""

    def compile_training(self, precision: str) -> None:
        """Run the training steps through `torch.compile` from now on."""
        self.loss = CompiledLoss(self.loss)  # type: ignore[method-assign]

    def part_of(self, evaluation: Evaluation, objective: str) -> Evaluation:
        """Return the scores and breakdowns of `evaluation` that belong to one objective."""
        return evaluation

    def examples(self, data: Any) -> list[Example]:
        """Return a few test examples, with the model's answers, for the report."""
        return []

    def differences_from(self, spec: Mapping[str, Any]) -> list[str]:
        """Return the keys in which `spec` differs from the spec that the model was built for."""
        return [name for name, value in self.spec.items() if spec.get(name, value) != value]

    # What all tasks share

    def build(self, width: int, phases: Sequence[str]) -> None:
        """Set `self.model`, after checking that it fits in memory and has a valid backbone."""
        self.width = width
        check_model_fits(self.settings, width, lambda: self.build_model(width, phases))
        if (size := self.backbone_input_size()) is not None:
            self.checked = check_user_backbone(self.settings, size, width)
        self.model = self.build_model(width, phases)
        self.autocast_layers(self.checked.hardware.half)

    def autocast_layers(self, half: torch.dtype | None) -> None:
        """Make a user's layers compute in `half` from now on, if it is given."""
        if half is not None:
            self.checked = self.checked._replace(hardware=self.checked.hardware._replace(half=half))
            autocast_users_layers(self.model, half)

    def start_phase(self, phase: str, after: Sequence[str] = ()) -> None:
        """Train and score `phase` from now on. Each phase needs a new Trainer.

        Args:
            phase: `oracle`, `lm`, `pda`, `recognize` or `joint`; or a system of another task.
            after: The phases that came before. A test also scores the heads that they trained.
        """
        self.hparams["phase"] = phase
        self.phase, self.objectives = phase, self.objectives_of(phase)
        tested = self.task.tested_objectives([*after, phase])
        self.tested_objectives = tuple(o for o in tested if o not in self.absent_objectives)
        # DDP fails on a parameter that wants a gradient and gets none.
        self.model.requires_grad_(False)
        for parameter in self.trained_parameters():
            parameter.requires_grad_(True)

    def total_loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """Return what `loss` does, with the auxiliary losses of a user's layers added."""
        loss, terms = self.loss(batch)
        if not self._may_have_auxiliary:
            return loss, terms
        auxiliary = sum(auxiliary_losses(self.model).values(), torch.zeros_like(loss))
        return loss + auxiliary, terms | {_AUXILIARY: auxiliary}

    def objectives_of(self, phase: str) -> tuple[str, ...]:
        """Return the objectives of a phase, without those that this model lacks."""
        return tuple(o for o in self.task.objectives(phase) if o not in self.absent_objectives)

    def for_inspection(self) -> Self:
        """Switch to evaluation mode on the CPU. A user's backbone goes where it is known to run."""
        for part in self.cpu().eval().modules():
            if isinstance(part, BackboneEncoder):
                part.move_to(self.checked.hardware)
        return self

    # Lightning's hooks

    def on_fit_start(self) -> None:
        self.checks.before_training()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return optimizer_for(self.model, self.settings, self.trainer, self.step_limit)

    def on_train_epoch_start(self) -> None:
        self.loss_sums, self._epoch_batches = {}, 0
        self._step_losses, self._gradient_norms = [], []
        # A user's callback or layer may edit the model at any step.
        self._kernels = None if self.has_listeners or has_users_code(self.settings) else {}

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        self.checks.check_origin(batch.origin, self.objectives)
        if self.divergence_check:
            self.divergence_check.before_forward(batch)
        with blamed_on_backbone(self.settings), remembering_kernels(self._kernels):
            loss, terms = self.total_loss(batch)
        self._step_losses.append(loss.detach())
        self._epoch_batches += 1
        self._learning_rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        for name, term in terms.items():
            self.loss_sums[name] = self.loss_sums.get(name, 0) + term.detach()
        # Logging costs a good part of a step, so it happens only when a logger would write.
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self.has_listeners and every and (self.global_step + 1) % every == 0:
            self.log(_STEP_LOSS, loss.detach(), prog_bar=True, batch_size=1)
        return loss

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
        """Drop the gradients as `optimizer.zero_grad` does, without its costly wrappers."""
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip as Lightning does, and keep the norm from before, which Lightning would discard.

        By now the gradients are unscaled, and averaged over the ranks.
        """
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        norm = gradient_norm(weights)
        if gradient_clip_val and gradient_clip_algorithm == "value":
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        # A CPU skips the clipping if the norm is small. A GPU would have to wait to read the norm.
        elif gradient_clip_val and not (norm.is_cpu and norm.item() < gradient_clip_val):
            nn.utils.clip_grads_with_norm_(weights, gradient_clip_val, norm)
        self._gradient_norms.append(norm)
        if self.divergence_check:
            self.divergence_check.before_update(tuple(self._step_losses), norm)
        self._step_losses.clear()

    def on_train_batch_end(self, *arguments: Any, **options: Any) -> None:
        """Stop training once the learning-rate schedule has ended."""
        if (schedule := schedule_of(self.trainer)) and schedule.is_over:
            self.trainer.should_stop = True

    def on_train_epoch_end(self) -> None:
        """Log the epoch's mean losses and gradient norm over all ranks, and the learning rate."""
        if not self.loss_sums:
            return
        sums = self.trainer.strategy.reduce(
            torch.stack([*self.loss_sums.values()]), reduce_op="mean"
        )
        losses = dict(zip(self.loss_sums, (sums / self._epoch_batches).tolist(), strict=True))
        auxiliary = losses.pop(_AUXILIARY, 0.0)
        self.training_values = named_values("train", Evaluation(losses=losses))
        if auxiliary or self.checked.auxiliary:
            self.training_values[f"train/{_AUXILIARY}"] = auxiliary
        self.training_values["train/lr"] = float(self._learning_rate)
        norms = torch.stack(self._gradient_norms).tolist() if self._gradient_norms else []
        # A loss scaler overflows on purpose from time to time, and skips that step.
        if finite_norms := list(filter(math.isfinite, norms)):
            self.training_values["train/grad_norm"] = fmean(finite_norms)
        self._log(self.training_values)

    def on_validation_start(self) -> None:
        self._accumulators = {}
        # A layer may cache its weights for evaluation until `train` is called. Lightning does not
        # call it between epochs, and sets the flags itself.
        self.model.train().train(self.settings.eval_dropout)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if dataloader_idx:
            raise InputError(f"{type(self).__name__} evaluates one dataloader at a time")
        if batch_idx == 0:
            self._further_passes = plan.further_passes if (plan := batch.origin.plan) else ()
        self._add_to_metrics(batch)

    def _add_to_metrics(self, batch: Any) -> None:
        """Score a batch, and add it to the torchmetric of its split and objectives."""
        origin = batch.origin
        self.checks.check_origin(origin)
        if (key := (origin.split, origin.objectives)) not in self._accumulators:
            self._accumulators[key] = self.new_metrics(origin).to(self.device)
        with blamed_on_backbone(self.settings):
            self.score(batch, self._accumulators[key])

    def on_validation_epoch_end(self) -> None:
        """Log the scores, score any longer validation split, and pass both to the schedule."""
        on_test = self.trainer.state.fn == "fit" and any(s == "test" for s, _ in self._accumulators)
        self.evaluation = self._compute_and_log("test_epoch" if on_test else "val")
        self.long_evaluation = None
        for plan in self._further_passes:
            if plan.request.split == LONG_VAL:
                self._score_further_pass(plan)
                self.long_evaluation = self._compute_and_log(LONG_VAL)
        self.validation = summarize_validation(
            self.task, self.settings, self.evaluation, self.long_evaluation
        )
        is_training = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if is_training and (schedule := schedule_of(self.trainer)):
            schedule.note_validation(self.validation)

    on_test_start = on_validation_start

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch_idx == 0:
            self._random_state = torch.get_rng_state()
            if plan := batch.origin.plan:
                self.checks.refuse_a_leak(plan)
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        """Score the further passes of the test, and log the scores of all passes together."""
        for plan in self._further_passes:
            # With dropout in evaluation, no pass depends on those before it.
            torch.set_rng_state(self._random_state)
            self._score_further_pass(plan)
        self._further_passes = ()
        self.evaluation = self._compute_and_log("test")

    def _score_further_pass(self, plan: BatchPlan) -> None:
        """Score all batches of a further pass: a split that no dataloader serves."""
        with self.trainer.precision_plugin.test_step_context():
            for batch in plan.evaluation(self.device):
                self._add_to_metrics(batch)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[Record]:
        """Return a record for each example, as `pdabench predict --json` prints them."""
        self.checks.check_origin(batch.origin)
        with blamed_on_backbone(self.settings):
            parts = [self.predictions(batch, objective) for objective in self.objectives]
        return list(map(merged_predictions, zip(*parts, strict=True)))

    def on_save_checkpoint(self, checkpoint: Record) -> None:
        """Record the backbone's class as trusted, and save what the weights were trained on."""
        trust.record_class(self.settings)
        checkpoint["trained_on"] = torch.from_numpy(self.checks.trained_on.view(np.int64))
        checkpoint["streamed_seeds"] = list(self.checks.streamed_seeds)

    def on_load_checkpoint(self, checkpoint: Record) -> None:
        """Restore what the weights were trained on, and an old checkpoint's optimizer setting."""
        if "decay_biases" in missing_hyperparameters(checkpoint.get("hyper_parameters", {})):
            # This old checkpoint's optimizer has one parameter group, which resuming must keep.
            self.settings = self.settings.model_copy(update={"decay_biases": True})
            self.hparams["decay_biases"] = True
        if "trained_on" in checkpoint:
            self.checks.trained_on = checkpoint["trained_on"].cpu().numpy().view(np.uint64)
        self.checks.streamed_seeds = set(checkpoint.get("streamed_seeds", ()))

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
            module = _module_of_run(Path(checkpoint_path), phase, trust_code, options)
            if not isinstance(module, cls):
                raise InputError(
                    f"{checkpoint_path} is of the task {module.task.name}, "
                    f"which is no {cls.__name__}"
                )
            return module
        options.setdefault("weights_only", True)
        if is_file and Path(checkpoint_path).is_file() and "backbone" not in options:
            stored = torch.load(checkpoint_path, "cpu", weights_only=options["weights_only"])
            options = missing_hyperparameters(stored.get("hyper_parameters", {})) | options
        with trust.only_known_classes(not trust_code and "backbone" not in options):
            return super().load_from_checkpoint(checkpoint_path, *arguments, **options)

    def _log(self, values: Mapping[str, float]) -> None:
        if self.has_listeners:
            self.logged_names.update(values)
            self.log_dict(values, sync_dist=True)

    def _compute_and_log(self, prefix: str) -> Evaluation:
        """Compute the accumulated metrics, log them as `prefix/…`, reset them, and return them."""
        # Each `compute` sums over the ranks, so all of them log the same values.
        parts = (metrics.compute() for metrics in self._accumulators.values())
        evaluation, self._accumulators = reduce(or_, parts, Evaluation()), {}
        if any(map(math.isnan, evaluation.losses.values())):
            # The argmax of NaN logits is class 0, which is often right by accident.
            evaluation.scores = dict.fromkeys(evaluation.scores, math.nan)
        counts = {f"{prefix}/{name}": float(n) for name, n in evaluation.counts.items()}
        self._log(named_values(prefix, evaluation) | counts)
        return evaluation


def named_values(prefix: str, evaluation: Evaluation) -> dict[str, float]:
    """Return the losses, their sum and the scores, under the names that are logged."""
    values = {f"{prefix}/{name}_loss": loss for name, loss in evaluation.losses.items()}
    values[f"{prefix}/loss"] = sum(evaluation.losses.values())
    return values | {f"{prefix}/{name}": score for name, score in evaluation.scores.items()}


def merged_predictions(records: Sequence[Record]) -> Record:
    """Merge the records that the objectives gave for one example into one record."""
    merged = reduce(or_, records)
    positions = [record[NON_FINITE_FROM] for record in records if NON_FINITE_FROM in record]
    return merged | {NON_FINITE_FROM: min(positions)} if positions else merged


def module_of(spec: Mapping[str, Any], config: Config) -> TaskModule:
    """Build the LightningModule of the config's task."""
    return pkgutil.resolve_name(config.definition.module).from_config(spec, config)


def module_as_trained(folder: RunFolder, spec: Mapping[str, Any], config: Config) -> TaskModule:
    """Build a stored run's module, at the width and in the precision that it was trained at.

    A user's class may take other widths on this device, and other precisions at these lengths.
    """
    if config.model.parameters and (fingerprint := folder.fingerprint()):
        size = {"parameters": None, "hidden_size": fingerprint.width}
        config = config.model_copy(update={"model": config.model.model_copy(update=size)})
    module, half_name = module_of(spec, config), folder.record().get("half_precision")
    if not module.checked.hardware.half:
        module.autocast_layers(HALF_PRECISIONS.get(str(half_name)))
    return module


def start_from(module: TaskModule, source: str) -> None:
    """Load another run's weights, and the hashes of the inputs that they were trained on."""
    load_starting_weights(module.model, source)
    _recall_training(module, source)


def _recall_training(module: TaskModule, source: str) -> None:
    """Tell the module's checks which inputs and streams a stored run was trained on."""
    module.checks.trained_on = trained_on(source)
    module.checks.streamed_seeds = {*streams_behind(source)}


def _module_of_run(path: Path, phase: int, trust_code: bool, options: Record) -> TaskModule:
    """Open `checkpoints/phase-I.ckpt` of a run folder. `options` replace its `model.*` keys."""
    folder = RunFolder.existing(path.absolute().parent.parent)
    keys = {f"model.{k}": v for k, v in options.items() if f"model.{k}" in FIELDS}
    if isinstance(backbone := keys.get("model.backbone"), type):
        keys["model.backbone"] = name_of(backbone)
    config = validate(stored_settings(folder, trust_code or backbone is not None) | keys)
    module = module_as_trained(folder, folder.spec() or data_module_of(config).spec, config)
    load_weights(module.model, read_weights(path), str(path))
    module.start_phase(options.get("phase", config.phases[phase]), after=config.phases[:phase])
    _recall_training(module, str(path))
    return module
