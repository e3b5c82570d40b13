"""Rehearses a run, to learn what pdabench's own code computes for it.

A rehearsal is a whole run in miniature, through the code that trains and tests: four steps a phase
on a few examples, from a fixed seed and at a fixed learning rate. It runs on the CPU in float64,
where no kernel is used and where processors and numbers of threads agree to many digits.
"""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from pdabench.config.backbones import mixers_in
from pdabench.config.identity import affects_result, digest
from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.config.sections import ModelConfig
from pdabench.config.user_class import classes_in, with_classes
from pdabench.data.cache import file_contents
from pdabench.errors import InputError
from pdabench.models.encoder import BackboneEncoder
from pdabench.runs.behaviour import Behaviour
from pdabench.tasks.data import TaskDataModule, data_module_of
from pdabench.tasks.module import TaskModule, module_of, named_values
from pdabench.tasks.schedules import Validated, WarmupStableDecay
from pdabench.tasks.weights import weights_of
from pdabench.training.display import Display
from pdabench.training.phase import Phases
from pdabench.training.progress import Progress
from pdabench.training.ranks import Ranks
from pdabench.training.seeding import seed_torch

RECIPE = 1
"""Raise it with any change here that moves the numbers. Older runs are then checked by score."""

_FIXED: Settings = {
    "seed": 0,
    "data.batch_size": 4,
    "model.lr": 0.01,
    "model.init_from": None,
    "model.finetune": False,
    "trainer.max_epochs": 2,
    "trainer.min_epochs": 2,
    "trainer.max_steps": -1,
    "trainer.limit_train_batches": 2,
    "trainer.limit_val_batches": 1,
    "trainer.limit_test_batches": 1,
    "trainer.accelerator": "cpu",
    "trainer.callbacks": [],
}
_SAMPLE: Settings = {
    "data.seed": None,
    "data.train_size": 16,
    "data.val_size": 4,
    "data.test_size": 4,
}
_AT_MOST: Settings = {
    "model.alpha": 4,
    "model.hidden_size": 128,
    "model.parameters": 300_000,
    "model.layers": 4,
    "trainer.accumulate_grad_batches": 2,
}
_TOLERANCE, _TOLERANCE_IN_FLOAT32 = 1e-5, 2e-3
_NOT_OF_THE_DATA = ("model.backbone", "model.arguments", "model.layers", "model.parameters")
_LONG_STRING = 150


@dataclass
class _Memory:
    behaviours: dict[str, Behaviour | None] = field(default_factory=dict)
    samples: dict[str, TaskDataModule] = field(default_factory=dict)


_memory: ContextVar[_Memory | None] = ContextVar("rehearsals", default=None)


class StandInMixer(nn.Module):
    """Takes the place of a user's mixer, whose code is part of the run's identity.

    It uses each convention of published layers, so that a change in how we follow them shows.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = (nn.Parameter(torch.full((width,), 0.5)) for _ in range(2))
        vars(self.scale)["_no_weight_decay"], vars(self.shift)["_optim"] = True, {"lr": 0.002}

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        self.aux_loss = 0.1 * self.shift.square().mean()
        return (self.scale * inputs.cumsum(1) + self.shift).sin(), 0.1 * self.scale.square().mean()


class StandIn(nn.Module):
    """Takes the place of a user's whole backbone."""

    causal = True

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        self.widen, self.mixer = nn.Linear(input_size, hidden_size), StandInMixer(hidden_size)

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.mixer(self.widen(inputs))


@contextmanager
def remembering() -> Iterator[None]:
    """Meanwhile, runs that differ only in their seeds, rates and sizes share one rehearsal."""
    token = _memory.set(_memory.get() or _Memory())
    try:
        yield
    finally:
        _memory.reset(token)


def rehearse(data: TaskDataModule) -> Behaviour | None:
    """Return the behaviour for the config of `data`, or None if it cannot run in miniature."""
    settings, memory = _in_miniature(data.config), _memory.get() or _Memory()
    if data.config.data.path:
        # Here their warnings and errors reach the user.
        data.variant(data.config)
    files = file_contents(data.config.data, data.config.definition.file_kind)
    if (key := digest([settings, files])) not in memory.behaviours:
        behaviour = None
        smaller = {k: min(settings[k], most) for k, most in _AT_MOST.items() if settings[k]}
        of_data = {k: v for k, v in settings.items() if not k.startswith(_NOT_OF_THE_DATA)}
        # A backbone's arguments may need its full width.
        for config in map(validate, [settings | smaller, settings]):
            with suppress(InputError), _isolated(config):
                sample = data if config.data.path else data_module_of(config)
                sample = memory.samples.setdefault(digest([of_data, files]), sample)
                behaviour = _rehearsed(sample.variant(config))
                break
        memory.behaviours[key] = behaviour
    return memory.behaviours[key]


def _in_miniature(config: Config) -> Settings:
    settings = {k: v if affects_result(k) else DEFAULTS[k] for k, v in settings_of(config).items()}
    # A user's files are not read a second time, so there the run's own splits serve.
    settings |= _FIXED | ({"data.seed": config.data_seed} if config.data.path else _SAMPLE)
    settings["model.warmup"] = 0.5 if config.model.warmup else 0.0
    settings["model.warmup_steps"] = min(2, config.model.warmup_steps)
    settings["data.long_val_size"] = min(4, config.data.long_val_size)
    settings["trainer.precision"] = "32-true" if config.model.pretrained else "64-true"
    if classes_in(backbone := config.model.backbone):
        stand_in = f"{__name__}:{(StandInMixer if mixers_in(backbone) else StandIn).__name__}"
        settings["model.backbone"] = with_classes(backbone, lambda own: stand_in)
        settings["model.arguments"], settings["model.width_arguments"] = {}, None
    return settings


@contextmanager
def _isolated(config: Config) -> Iterator[None]:
    usual = torch.get_default_dtype()
    # Weights that are drawn in float32 differ in their last bits from processor to processor.
    torch.set_default_dtype(torch.float64 if config.trainer.precision == "64-true" else usual)
    try:
        with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_default_dtype(usual)


def _rehearsed(data: TaskDataModule) -> Behaviour:
    config, spec = data.config, data.spec
    seed_torch(config.seed)
    module = module_of(spec, config)
    values = {"the width": float(module.width), **_on_a_long_string(module)}
    values |= _of_a_long_schedule(config.model)
    phases = Phases(data, module, Ranks(config), Path())
    progress, display = Progress(weights_of(module.model), ""), Display(config, enabled=False)
    for index, phase in enumerate(config.phases):
        if config.definition.trains(phase):
            start = progress.weights
            phases.train(progress, display, [], save=lambda: None)
            values |= _prefixed(f"phase {index}", _of_training(progress, start))
        tested = phases.test(index, progress.weights)
        values |= _prefixed(f"phase {index}", named_values("test", tested))
        progress = progress.after_phase({"best_epoch": 0}, config.model.continuous_phases)
    # The rule for recognition takes seconds to import and to fit.
    objectives = [objective for objective in module.tested_objectives if objective != "recognize"]
    if objectives and not config.data.path:
        values |= _prefixed("the baseline", module.references(data, objectives).baseline.scores)
    return Behaviour(
        recipe=RECIPE,
        data_seed=config.data_seed,
        data="" if config.data.path else data.fingerprint[:16],
        tolerance=_TOLERANCE if config.trainer.precision == "64-true" else _TOLERANCE_IN_FLOAT32,
        values={name: float(f"{value:.8g}") for name, value in values.items()},
    )


def _of_training(progress: Progress, start: Mapping[str, Tensor]) -> dict[str, float]:
    """Measure a phase. The optimizer's settings show in its moments long before a loss."""
    assert progress.optimizer is not None
    states, last = progress.optimizer["state"].values(), progress.history[-1]
    moved = (weight - start[name] for name, weight in progress.weights.items())
    return {
        **{name: value for name, value in last.items() if name.endswith("/loss")},
        "size of the weights": _norm(progress.weights.values()),
        "change in the weights": _norm(moved),
        "first moment": _norm(state["exp_avg"] for state in states),
        "second moment": _norm(state["exp_avg_sq"].sqrt() for state in states),
    }


def _of_a_long_schedule(model: ModelConfig) -> dict[str, float]:
    """Follow `wsd` along a made-up validation curve, since no rehearsal reaches its target."""
    if model.schedule != "wsd":
        return {}
    optimizer, total = torch.optim.SGD([torch.zeros(1)], lr=1), 0.0
    schedule = WarmupStableDecay(optimizer, model, limit=100)
    while not schedule.is_over:
        total += float(schedule.get_last_lr()[0])
        schedule.step()
        score = 1 - 0.9**schedule.last_epoch
        schedule.note_validation(Validated(1 - score, score > 0.9, long_score=0.9 * score))
    return {"the sum of a long schedule's rates": total}


def _norm(tensors: Iterable[Tensor]) -> float:
    return math.hypot(*(float(tensor.abs().double().norm()) for tensor in tensors))


@torch.no_grad()
def _on_a_long_string(module: TaskModule) -> dict[str, float]:
    """Run a long string, since an edit may matter only past the lengths of training."""
    if not isinstance(encoder := getattr(module, "encoder", None), BackboneEncoder):
        return {}
    tokens = torch.arange(_LONG_STRING)[None] ** 2 // 3 % encoder.embedding.num_embeddings
    with suppress(InputError):
        hidden = encoder.eval()(tokens, torch.tensor([_LONG_STRING]))
        return {"the output on a long string": float(hidden[0, _LONG_STRING // 2 :].abs().mean())}
    return {}


def _prefixed(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}'s {name}": value for name, value in values.items()}
