"""Estimates the training time of runs and comparisons by timing a few steps on this machine."""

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
from pdabench.config.languages import entry_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.data.base_datamodule import TaskDataModule, data_module_of
from pdabench.data.batching import Request
from pdabench.data.builder import SplitBuilder
from pdabench.data.datamodule import PDADataModule
from pdabench.errors import PdabenchWarning
from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.stored_cells import ShippedCells
from pdabench.models.budget import parameters_of
from pdabench.models.hardware import training_on, trains_on_gpu
from pdabench.training.base_module import TaskModule, module_of
from pdabench.training.optimizer import with_decay

_TIMED_STEPS = 8
_SECONDS_FOR_ONE_MODEL, _SECONDS_FOR_ALL = 1, 20
# Rough estimates of the overhead per step and per run, which the timing does not cover.
_SECONDS_A_STEP, SECONDS_A_RUN = 0.002, 3


class _Timed(NamedTuple):
    backbone: str
    work: float
    """The model's parameters times the tokens of a batch."""
    seconds: float


def small_sample(config: Config) -> TaskDataModule:
    """Return a data module for the config, with only enough examples for a few steps."""
    size = min(_TIMED_STEPS * config.data.batch_size, config.data.train_size)
    small_sizes = {"data.train_size": size, "data.val_size": 50, "data.test_size": 50}
    # A stream would begin by drawing thousands of examples, whatever the sizes.
    left_out = {"data.long_val_size": 0, "data.stream": False}
    return data_module_of(validate(settings_of(config) | small_sizes | left_out))


def seconds_of(configs: Sequence[Config]) -> list[float]:
    """Estimate each run's duration in seconds, assuming that no phase stops early.

    Once the time budget for measuring is spent, a model's step time is extrapolated from the
    timed model of the same backbone that is nearest in size.
    """
    threads, deadline = torch.get_num_threads(), time.monotonic() + _SECONDS_FOR_ALL
    seconds_by_key: dict[str, float] = {}
    timed: list[_Timed] = []
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
            for key, config in zip(keys := list(map(_cost_key, configs)), configs, strict=True):
                if key not in seconds_by_key:
                    seconds_by_key[key] = _run_seconds(config, timed, time.monotonic() < deadline)
    finally:
        torch.set_num_threads(threads)
    return [seconds_by_key[key] for key in keys]


def timed_device(configs: Sequence[Config]) -> str:
    """Return a phrase that names the hardware on which `seconds_of` times these runs."""
    if any(trains_on_gpu(config.trainer.accelerator) for config in configs):
        return "each as fast as one alone on this machine's GPU"
    return "on one of this machine's cores each"


def _cost_key(config: Config) -> str:
    """Return a digest that is equal for runs that differ only in keys with no effect on cost."""
    ignored_keys = ("seed", "data.seed", "model.lr", "run_dir", "wandb.name")
    return digest(settings_of(config) | dict.fromkeys(ignored_keys))


def _run_seconds(config: Config, timed: list[_Timed], has_time: bool) -> float:
    sample = small_sample(config)
    device = torch.device("cuda" if trains_on_gpu(config.trainer.accelerator) else "cpu")
    with training_on(device, config.trainer.precision):
        module, backbone = module_of(sample.spec, config).to(device), config.model.backbone
    work = parameters_of(module) * config.data.batch_size * (config.data.max_length or 12)
    same_backbone = [other for other in timed if other.backbone == backbone]
    seconds = float(SECONDS_A_RUN)
    for phase in filter(config.definition.trains, config.phases):
        module.train().start_phase(phase)
        if has_time or not same_backbone:
            timed.append(_Timed(backbone, work, step_seconds := _batch_seconds(sample, module)))
        else:
            nearest = min(same_backbone, key=lambda other: abs(math.log(other.work / work)))
            step_seconds = nearest.seconds * work / nearest.work
        if config.data.stream:
            step_seconds += _drawing_seconds(sample)
        seconds += _max_batches(config, sample, module.objectives) * (
            _SECONDS_A_STEP + step_seconds
        )
    return seconds


def _max_batches(config: Config, sample: TaskDataModule, objectives: tuple[str, ...]) -> float:
    trainer, examples = config.trainer, config.data.train_size * (1 + ("recognize" in objectives))
    batches = math.ceil(examples / config.data.batch_size)
    if config.data.path or entry_of(config.data.language).corpus:
        batches = len(sample.batches(Request("train", objectives)))
    if (limit := trainer.limit_train_batches) is not None:
        batches = min(batches, limit if isinstance(limit, int) else int(limit * batches))
    steps = trainer.max_steps if trainer.max_steps > 0 else math.inf
    max_batches = min(batches * trainer.max_epochs, steps * trainer.accumulate_grad_batches)
    return with_decay(max_batches) if config.model.schedule == "wsd" else max_batches


def _drawing_seconds(sample: TaskDataModule) -> float:
    """Return the time that `data.stream` takes to draw the examples of one batch."""
    assert isinstance(sample, PDADataModule)
    data, rng = sample.config.data, np.random.default_rng(0)
    builder = SplitBuilder(sample.language, data, sample.config.data_seed, negatives=False)
    # The first draw also prepares the sampler.
    builder.streamed(1, data.max_length or 0, rng)
    start = time.perf_counter()
    builder.streamed(_TIMED_STEPS * data.batch_size, data.max_length or 0, rng)
    return (time.perf_counter() - start) / _TIMED_STEPS


def _batch_seconds(data: TaskDataModule, module: TaskModule) -> float:
    """Return the median time of a forward and backward pass on one batch."""
    batches, seconds = data.batches(Request("train", module.objectives)), list[float]()
    module.checks.choose_precision(batches.origin.most_positions)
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


# A rough estimate for a scored run's long test and counterexample search.
_SECONDS_OF_FINDINGS = 4
_FEWEST_STEPS = 125
# For one depth of a linear recurrence at 40 symbols, if torch's cache does not have it yet.
_SECONDS_TO_COMPILE = 30


class Cost(NamedTuple):
    """A cell's remaining runs, and their time in seconds: a range, since runs can stop early."""

    runs: int = 0
    least: float = 0
    """The seconds if each run reaches the target as early as the fastest shipped backbone."""
    most: float = 0
    """The seconds if no run stops early, and any open search adds a run and selects the
    slowest depth."""
    compiling: float = 0
    """The seconds of `most` that compiling takes. `least` assumes that the result is cached."""


def costs_of(cells: Sequence[CellRuns], shipped: ShippedCells) -> dict[str, Cost]:
    """Estimate each cell's remaining cost, by the cell's key."""
    depths_by_cell = {cell: depths for cell in cells if (depths := cell.depths_left())}
    timed = [(cell, layers) for cell in depths_by_cell for layers in cell.depths]
    seconds_by_cell_and_depth = dict(
        zip(timed, seconds_of([c.plan.at_depth(n) for c, n in timed]), strict=True)
    )
    costs = {cell.plan.key: Cost() for cell in cells}
    for cell, depths in depths_by_cell.items():
        seconds = {layers: seconds_by_cell_and_depth[cell, layers] for layers in cell.depths}
        quickest, slowest = min(seconds.values()), max(seconds.values())
        evaluation_seconds = _SECONDS_OF_FINDINGS * min(len(depths), len(cell.seeds))
        training_seconds = sum(
            seconds.get(layers or 0, quickest) - SECONDS_A_RUN for layers in depths
        )
        least = _min_fraction_of_steps(cell, shipped) * training_seconds + SECONDS_A_RUN * len(
            depths
        )
        most = sum(seconds.get(layers or 0, slowest) for layers in depths)
        if None in depths and cell.plan.method.widens:
            most += slowest
        is_compiled = cell.compiles or cell.plan.config.trainer.compile
        compiling = _SECONDS_TO_COMPILE * len(cell.depths) if is_compiled else 0
        most += evaluation_seconds + compiling
        costs[cell.plan.key] = Cost(len(depths), least, most, compiling)
    return costs


def _min_fraction_of_steps(cell: CellRuns, shipped: ShippedCells) -> float:
    """Estimate the smallest fraction of the step limit that a run needs."""
    if not (limit := cell.plan.method.steps) or cell.plan.config.model.stop_at is None:
        return 1 if cell.plan.config.model.stop_at is None else 0
    steps = [other.median_steps or limit for other in shipped.made_under(cell.plan.conditions)]
    return min(1, min(steps, default=_FEWEST_STEPS) / limit)
