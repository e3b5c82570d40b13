"""Refuses a comparison that would be unfair or would fail, before anything trains."""

import math
import warnings
from collections.abc import Sequence

import torch

from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.data.base_datamodule import TaskDataModule
from pdabench.data.batching import Request
from pdabench.errors import InputError, PdabenchWarning, warn
from pdabench.experiments.cell_plan import CellPlan
from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.cost import small_sample
from pdabench.interpret.falsifying.run import why_not_falsifiable
from pdabench.models.budget import NEAR_ENOUGH
from pdabench.models.hardware import trains_on_gpu
from pdabench.training.base_module import TaskModule
from pdabench.training.fit import starting_module
from pdabench.training.module import OracleModule
from pdabench.util.wording import counted

# Compiling was measured to repay at 3,000 steps and 40 symbols. Its cost grows with the length.
_FEWEST_STEPS_TO_COMPILE, _MOST_SYMBOLS_TO_COMPILE = 3_000, 64


def check_cells(cells: Sequence[CellRuns]) -> None:
    """Build and try each cell's model. A language with no longer strings loses its `long` test."""
    has_long: dict[str, bool] = {}
    for cell in cells:
        plan = cell.plan
        try:
            with warnings.catch_warnings():
                # They would be about the sample's size. The runs give their own.
                warnings.simplefilter("ignore", PdabenchWarning)
                data, module = _check_depths(cell)
                if plan.language not in has_long:
                    _check_metric(plan, data, module)
                    has_long[plan.language] = _has_longer_strings(plan)
        except InputError as error:
            raise InputError(f"{plan.backbone} on {plan.language}: {error}") from None
        for note in cell.notes if cell.depths != plan.depths else ():
            warn(f"{plan.backbone} on {plan.language}: {note}")
        assert isinstance(module, OracleModule)
        cell.parameters = module.parameter_counts()["parameters"]
        cell.falsifies = module.encoder.causal and not why_not_falsifiable(plan.config)
        cell.compiles = _repays_compiling(plan, module)
        if not has_long[plan.language]:
            if cell.long_test:
                warn(
                    f"{plan.language} has no strings past data.max_length, so it has no `long` test"
                )
            cell.long_test = {}


def _repays_compiling(plan: CellPlan, module: TaskModule) -> bool:
    """Return whether the cell's runs are compiled, though `trainer.compile` is not set."""
    return (
        "trainer.compile" not in plan.settings
        and trains_on_gpu(plan.config.trainer.accelerator)
        and module.checked.steps_in_python
        and (plan.method.steps or 0) >= _FEWEST_STEPS_TO_COMPILE
        and (plan.config.data.max_length or math.inf) <= _MOST_SYMBOLS_TO_COMPILE
    )


def _check_depths(cell: CellRuns) -> tuple[TaskDataModule, TaskModule]:
    """Leave the cell the depths at which its model can be built, and return the deepest model."""
    plan, built, errors = cell.plan, {}, {}
    for layers in plan.depths:
        try:
            module = starting_module(data := small_sample(plan.at_depth(layers)))
            _check_budget(plan, module)
        except InputError as error:
            errors[layers] = error
            continue
        built[layers] = data, module
    if not built:
        raise errors[plan.depths[-1]]
    cell.depths = tuple(built)
    cell.notes += [f"It was not tried with {counted(n, 'layer')}: {e}" for n, e in errors.items()]
    if len(plan.depths) == 1 and list(plan.depths) != plan.method.layers:
        cell.notes.append("The depth was fixed, and not searched.")
    return built[cell.depths[-1]]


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
    module.for_inspection()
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
    data = small_sample(plan.config)
    long_test = validate(settings_of(data.config) | plan.long_test | {"data.test_size": 10})
    try:
        data.variant(data.config, other_test=long_test).prepare()
    except InputError:
        return False
    return True
