"""Refuses a comparison that would be unfair or would fail, before anything trains."""

import warnings
from collections.abc import Sequence

import torch

from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.data.batching import Request
from pdabench.errors import InputError, PdabenchWarning, warn
from pdabench.execution.cost import small_sample
from pdabench.experiments.cell_plan import CellPlan
from pdabench.experiments.cell_runs import CellRuns
from pdabench.models.budget import NEAR_ENOUGH
from pdabench.tasks.data import TaskDataModule
from pdabench.tasks.module import TaskModule
from pdabench.training.fit import starting_module


def check_cells(cells: Sequence[CellRuns]) -> None:
    """Build and try each cell's model. A language with no longer strings loses its `long` test."""
    has_long: dict[str, bool] = {}
    for cell in cells:
        plan = cell.plan
        try:
            with warnings.catch_warnings():
                # They would be about the sample's size. The runs give their own.
                warnings.simplefilter("ignore", PdabenchWarning)
                module = starting_module(data := small_sample(plan.config))
                cell.parameters = module.parameter_counts()["parameters"]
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
    data.other_test = validate(settings_of(data.config) | plan.long_test | {"data.test_size": 10})
    try:
        data.prepare()
    except InputError:
        return False
    return True
