"""Estimates how long runs, and what is left of a comparison, take on this machine."""

import math
import time
import warnings
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
import torch

from pdabench.config.identity import digest
from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.data.base_datamodule import TaskDataModule, data_module_of
from pdabench.data.batching import Request
from pdabench.errors import PdabenchWarning
from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.stored_cells import ShippedCells
from pdabench.models.budget import parameters_of
from pdabench.models.hardware import training_on, trains_on_gpu
from pdabench.training.base_module import TaskModule, module_of
from pdabench.training.optimizer import with_decay

_TIMED_STEPS = 8
_SECONDS_FOR_ONE_MODEL, _SECONDS_FOR_ALL = 1, 20
# Rough guesses at what a step costs beside the model, and a run beside its steps.
_SECONDS_A_STEP, SECONDS_A_RUN = 0.002, 3


class _Timed(NamedTuple):
    backbone: str
    work: float
    """The model's parameters times the tokens of a batch."""
    seconds: float


def small_sample(config: Config) -> TaskDataModule:
    """Return the config's kind of data, with only enough examples for a few steps."""
    size = min(_TIMED_STEPS * config.data.batch_size, config.data.train_size)
    few = {"data.train_size": size, "data.val_size": 50, "data.test_size": 50}
    return data_module_of(validate(settings_of(config) | few | {"data.long_val_size": 0}))


def seconds_of(configs: Sequence[Config]) -> list[float]:
    """Return the seconds that each run takes if none of its phases stops early.

    Once timing has taken too long, a model's time is scaled from that of the nearest in size.
    """
    threads, deadline = torch.get_num_threads(), time.monotonic() + _SECONDS_FOR_ALL
    known: dict[str, float] = {}
    timed: list[_Timed] = []
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
            for key, config in zip(keys := list(map(_cost_key, configs)), configs, strict=True):
                if key not in known:
                    known[key] = _run_seconds(config, timed, time.monotonic() < deadline)
    finally:
        torch.set_num_threads(threads)
    return [known[key] for key in keys]


def timed_device(configs: Sequence[Config]) -> str:
    """Say on what `seconds_of` times these runs."""
    if any(trains_on_gpu(config.trainer.accelerator) for config in configs):
        return "each as fast as one alone on this machine's GPU"
    return "on one of this machine's cores each"


def _cost_key(config: Config) -> str:
    free = ("seed", "data.seed", "model.lr", "run_dir", "wandb.name")
    return digest(settings_of(config) | dict.fromkeys(free))


def _run_seconds(config: Config, timed: list[_Timed], has_time: bool) -> float:
    sample = small_sample(config)
    device = torch.device("cuda" if trains_on_gpu(config.trainer.accelerator) else "cpu")
    with training_on(device, config.trainer.precision):
        module, backbone = module_of(sample.spec, config).to(device), config.model.backbone
    work = parameters_of(module) * config.data.batch_size * (config.data.max_length or 12)
    alike = [other for other in timed if other.backbone == backbone]
    seconds = float(SECONDS_A_RUN)
    for phase in filter(config.definition.trains, config.phases):
        module.train().start_phase(phase)
        if has_time or not alike:
            timed.append(_Timed(backbone, work, step := _batch_seconds(sample, module)))
        else:
            nearest = min(alike, key=lambda other: abs(math.log(other.work / work)))
            step = nearest.seconds * work / nearest.work
        seconds += _most_batches(config, sample, module.objectives) * (_SECONDS_A_STEP + step)
    return seconds


def _most_batches(config: Config, sample: TaskDataModule, objectives: tuple[str, ...]) -> float:
    trainer, examples = config.trainer, config.data.train_size * (1 + ("recognize" in objectives))
    batches = math.ceil(examples / config.data.batch_size)
    if config.data.path or config.data.language == "scan":
        batches = len(sample.batches(Request("train", objectives)))
    if (limit := trainer.limit_train_batches) is not None:
        batches = min(batches, limit if isinstance(limit, int) else int(limit * batches))
    steps = trainer.max_steps if trainer.max_steps > 0 else math.inf
    most = min(batches * trainer.max_epochs, steps * trainer.accumulate_grad_batches)
    return with_decay(most) if config.model.schedule == "wsd" else most


def _batch_seconds(data: TaskDataModule, module: TaskModule) -> float:
    batches, seconds = data.batches(Request("train", module.objectives)), list[float]()
    first_steps = batches.plan_epoch(np.random.default_rng(0))[:_TIMED_STEPS]
    for batch in batches.training(first_steps, module.device):
        start = time.perf_counter()
        module.loss(batch)[0].backward()
        if module.on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        if sum(seconds[1:]) > _SECONDS_FOR_ONE_MODEL:
            break
    return median(seconds)


# A rough guess at a scored run's long test and its search for counterexamples.
_SECONDS_OF_FINDINGS = 4
_FEWEST_STEPS = 125


class Cost(NamedTuple):
    """A cell's remaining runs, and their seconds. That is a range, since solved runs stop."""

    runs: int = 0
    least: float = 0
    """If each run solves as soon as those of the quickest shipped backbone did."""
    most: float = 0
    """If none solves, at the slower depth, and the search tries one further rate."""


def costs_of(cells: Sequence[CellRuns], shipped: ShippedCells) -> dict[str, Cost]:
    left = {cell: depths for cell in cells if (depths := cell.depths_left())}
    timed = [(cell, layers) for cell in left for layers in cell.depths]
    every = dict(zip(timed, seconds_of([c.plan.at_depth(n) for c, n in timed]), strict=True))
    costs = {cell.plan.key: Cost() for cell in cells}
    for cell, depths in left.items():
        seconds = {layers: every[cell, layers] for layers in cell.depths}
        quickest, slowest = min(seconds.values()), max(seconds.values())
        findings = _SECONDS_OF_FINDINGS * min(len(depths), len(cell.seeds))
        training = sum(seconds.get(layers or 0, quickest) - SECONDS_A_RUN for layers in depths)
        least = _least_share(cell, shipped) * training + SECONDS_A_RUN * len(depths)
        most = sum(seconds.get(layers or 0, slowest) for layers in depths)
        if None in depths:
            most += slowest
        costs[cell.plan.key] = Cost(len(depths), least, most + findings)
    return costs


def _least_share(cell: CellRuns, shipped: ShippedCells) -> float:
    """Return the share of the step limit that a run takes at the least."""
    if not (limit := cell.plan.method.steps) or cell.plan.config.model.stop_at is None:
        return 1 if cell.plan.config.model.stop_at is None else 0
    steps = [other.median_steps or limit for other in shipped.made_under(cell.plan.conditions)]
    return min(1, min(steps, default=_FEWEST_STEPS) / limit)
