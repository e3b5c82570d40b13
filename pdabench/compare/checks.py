"""Refuses a comparison before anything trains, and times a few steps for its cost."""

import time
import warnings
from collections.abc import Sequence
from statistics import median

import numpy as np
import torch

from pdabench.compare.runner import CellRuns
from pdabench.compare.suite import CellPlan
from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.data.batching import Request
from pdabench.errors import InputError, PdabenchWarning, warn
from pdabench.models.budget import NEAR_ENOUGH
from pdabench.tasks.data import TaskDataModule, data_module_of
from pdabench.tasks.module import TaskModule
from pdabench.training.fit import starting_module

_TIMED_STEPS = 8
# Rough guesses at what a step costs beside the model, and a run beside its steps.
_SECONDS_A_STEP, _SECONDS_A_RUN = 0.002, 4


def check_cells(cells: Sequence[CellRuns]) -> list[TaskModule]:
    """Return each cell's module. A language with no longer strings loses its `long` test."""
    modules, has_long = [], dict[str, bool]()
    for cell in cells:
        plan = cell.plan
        try:
            with warnings.catch_warnings():
                # They would be about the sample's size. The runs give their own.
                warnings.simplefilter("ignore", PdabenchWarning)
                modules.append(module := starting_module(data := _sample(plan.config)))
                _check_budget(plan, module)
                if plan.language not in has_long:
                    _check_metric(plan, data, module)
                    has_long[plan.language] = _has_longer_strings(plan)
        except InputError as error:
            raise InputError(f"{plan.backbone} on {plan.language}: {error}") from None
        if not has_long[plan.language]:
            cell.long_test = {}
    for language in (language for language, has in has_long.items() if not has):
        warn(f"{language} has no strings past data.max_length, so it has no `long` test")
    return modules


def _sample(config: Config) -> TaskDataModule:
    """The same language and lengths, with few strings."""
    size = _TIMED_STEPS * config.data.batch_size
    few = {"data.train_size": min(size, config.data.train_size), "data.test_size": 50}
    return data_module_of(validate(settings_of(config) | few | {"data.val_size": 50}))


def _check_budget(plan: CellPlan, module: TaskModule) -> None:
    budget, count = plan.config.model.parameters or 0, module.parameter_counts()["parameters"]
    if abs(count - budget) > NEAR_ENOUGH * budget:
        raise InputError(
            f"model.parameters: no width comes within {NEAR_ENOUGH:.0%} of {budget:,}, so the "
            f"comparison would be unfair. The nearest is {count:,}, at width {module.width:,}."
        )


@torch.no_grad()
def _check_metric(plan: CellPlan, data: TaskDataModule, module: TaskModule) -> None:
    scored: set[str] = set()
    for phase in plan.config.phases:
        module.start_phase(phase)
        batches = data.batches(Request("val", module.objectives))
        metrics = module.new_metrics(batches.origin)
        for batch in batches.evaluation():
            module.score(batch, metrics)
        scored |= metrics.compute().scores.keys()
    if plan.method.metric not in scored:
        raise InputError(
            f"metric: these phases give no {plan.method.metric} on this language. "
            f"They give {', '.join(sorted(scored))}."
        )


def _has_longer_strings(plan: CellPlan) -> bool:
    if not plan.long_test:
        return False
    data = _sample(plan.config)
    data.other_test = validate(settings_of(data.config) | plan.long_test | {"data.test_size": 10})
    try:
        data.prepare()
    except InputError:
        return False
    return True


def run_seconds(config: Config, module: TaskModule) -> float:
    """How long one run takes on one of this machine's cores, if no phase stops early."""
    threads, trainer, seconds = torch.get_num_threads(), config.trainer, float(_SECONDS_A_RUN)
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
        whole, sample = data_module_of(config), _sample(config)
        for phase in config.phases:
            module.train().start_phase(phase)
            request = Request("train", module.objectives)
            batches, limit = len(whole.batches(request)), trainer.limit_train_batches
            if limit is not None:
                batches = min(batches, limit if isinstance(limit, int) else int(limit * batches))
            batches *= trainer.max_epochs
            if trainer.max_steps > 0:
                batches = min(batches, trainer.max_steps * trainer.accumulate_grad_batches)
            seconds += batches * (_SECONDS_A_STEP + _batch_seconds(sample, request, module))
    torch.set_num_threads(threads)
    return seconds


def _batch_seconds(data: TaskDataModule, request: Request, module: TaskModule) -> float:
    batches, seconds = data.batches(request), []
    plan = batches.plan_epoch(np.random.default_rng(0))[:_TIMED_STEPS]
    for batch in batches.training(plan):
        start = time.perf_counter()
        module.loss(batch)[0].backward()
        seconds.append(time.perf_counter() - start)
    return median(seconds)
