"""Runs one call of `compare`: reuses shipped and earlier cells, and trains the missing ones.

Before anything trains, it refuses a comparison that would be unfair or would fail.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pdabench.analysis.cells import FORMAT, Cell, by_language, ranked
from pdabench.analysis.suite_rows import summaries_of, with_variants
from pdabench.data import batching
from pdabench.data.base_datamodule import TaskDataModule
from pdabench.data.datamodule import PDADataModule
from pdabench.errors import InputError, PdabenchWarning, warn
from pdabench.experiments.cell_plan import CellPlan
from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.cost import Cost, costs_of, small_sample
from pdabench.experiments.executors.executor import Executor
from pdabench.experiments.executors.local import default_jobs
from pdabench.experiments.executors.trials import Trial
from pdabench.experiments.rehearsal import longest_examples, try_falsify, try_long_test
from pdabench.experiments.request import Request
from pdabench.experiments.setups import with_setups
from pdabench.experiments.sources import KeptSources
from pdabench.experiments.stored_cells import (
    EarlierCells,
    ShippedCells,
    code_change_since,
    others_cells,
)
from pdabench.experiments.suite import Suite
from pdabench.interpret.falsifying.run import why_not_falsifiable
from pdabench.models.budget import NEAR_ENOUGH
from pdabench.models.building import has_users_code, is_foreign
from pdabench.models.hardware import trains_on_gpu
from pdabench.runs.code_versions.stamp import refuse_if_edited
from pdabench.runs.folder import RunFolder, exclusive
from pdabench.training.base_module import TaskModule
from pdabench.training.fit import starting_module
from pdabench.training.module import OracleModule
from pdabench.training.ranks import Ranks
from pdabench.util.grouping import grouped_by
from pdabench.util.provenance import provenance
from pdabench.util.wording import counted, without_paths

_ROUNDING = 2e-4

# Compiling was measured to repay at 3,000 steps and 40 symbols. Its cost grows with the length.
_FEWEST_STEPS_TO_COMPILE, _MOST_SYMBOLS_TO_COMPILE = 3_000, 64
# On a CPU, a matrix product in the loop splits it into kernels that are built one by one. That
# took 68 s for a gated cell, and saved 3.5 ms a step.
_FEWEST_STEPS_TO_COMPILE_PRODUCTS = 20_000


class SuiteComparison:
    """Compares the requested cells with each other and with stored cells, in the folder `out`.

    The constructor builds and checks each model that needs training, but trains nothing. It does
    so where `executor` will train them, or without one in this process.
    """

    def __init__(self, request: Request, out: Path, executor: Executor | None = None) -> None:
        self.request, self.out, self.plans = request, out, request.plans()
        refuse_if_edited({part for plan in self.plans for part in plan.code_parts})
        self._from_files = _cells_from_result_files(request.results, request.suite, self.plans)
        self._all_shipped = ShippedCells()
        self._shipped: dict[str, Cell] = {}
        self._finished: dict[str, Cell] = {}
        self._runs: dict[str, CellRuns] = {}
        for plan in self.plans:
            cell = self._usable_shipped_cell(plan)
            if cell is None or len(cell.seeds) < plan.method.seeds:
                self._runs[plan.key] = CellRuns(plan, out / "runs", cell)
            else:
                # Training fewer seeds would reproduce the first of the shipped ones.
                seeds = cell.seeds[: plan.method.seeds if "seeds" in request.given else None]
                self._shipped[plan.key] = cell.model_copy(update={"seeds": seeds})
        self._check_runs(executor)

    def _check_runs(self, executor: Executor | None) -> None:
        """Check the cells' models. A finished cell needs no device, and no job in a queue."""
        cells = list(self._runs.values())
        away = [c for c in cells if executor and executor.checks_elsewhere(c.plan.config)]
        here = [cell for cell in cells if cell not in away]
        try:
            check_cells(here)
        except InputError:
            unfinished = self._without_finished(here)
            if len(unfinished) == len(here):
                raise
            check_cells(here := unfinished)
        if executor and executor.name == "slurm":
            away = self._without_finished(away, retrying=True)
        if executor and away:
            work = partial(_checked_with_stored_runs, away, self.out / "runs")
            away = executor.in_a_worker(work, [c.plan.config for c in away], self.out / "runs")
        checked = {cell.plan.key: cell for cell in (*here, *away)}
        self._runs = {key: checked[key] for key in self._runs if key in checked}

    def _without_finished(self, cells: list[CellRuns], retrying: bool = False) -> list[CellRuns]:
        """Take the rows of users' classes from `out` where they are finished, and return the rest.

        With `retrying`, a cell whose long test or counterexample search failed is not finished.
        """
        earlier = EarlierCells(self.out)
        for plan in (cell.plan for cell in cells if is_foreign(cell.plan.config.model)):
            if (cell := earlier.finished(plan)) is None:
                continue
            searches = [seed.counterexample_search for seed in cell.seeds]
            if not (retrying and (cell.failed_tests or "failed" in searches)):
                self._finished[plan.key] = cell
        return [cell for cell in cells if cell.plan.key not in self._finished]

    def _usable_shipped_cell(self, plan: CellPlan) -> Cell | None:
        cell = None if self.request.retrain else self._all_shipped.find(plan)
        if cell and (change := code_change_since(cell)):
            warn(f"the shipped results of {plan.backbone} are not used: {change}")
            return None
        return cell

    def _earlier_cells(self) -> EarlierCells:
        return EarlierCells(self.out, self.request.suite.is_draft)

    def planned_cells(self) -> list[Cell]:
        """Return the cells of the results table, without training anything."""
        return self._table(self._earlier_cells().beside(self.request, self.plans))

    @contextmanager
    def run(self, executor: Executor) -> Iterator[list[Cell]]:
        """Train and test what is missing, and yield the table's cells while `out` is locked.

        Each cell is saved as soon as it finishes, for later calls to reuse.
        """
        cell_runs, saved_cells = self._runs.values(), list[Cell]()
        if executor.name == "local" and executor.jobs is None:
            executor = replace(executor, jobs=self.default_jobs)
        with exclusive(self.out):
            # Only under the lock, or the rows of a command that ended meanwhile would be lost.
            earlier = self._earlier_cells()
            self.sources = KeptSources(self.request, self.plans, self.out)
            earlier_rows = earlier.beside(self.request, self.plans)

            def needed() -> list[Trial]:
                if len(ended := [runs.cell() for runs in cell_runs if runs.has_ended]) > len(
                    saved_cells
                ):
                    saved_cells[:] = ended
                    earlier.add(self.request.suite, ended)
                return [trial for runs in cell_runs for trial in runs.trials()]

            executor.run(
                needed, self.out / "runs", lambda: sum(len(r.depths_left()) for r in cell_runs)
            )
            yield self._table(earlier_rows)

    @property
    def default_jobs(self) -> int:
        """How many runs train at once on this machine, unless the user says otherwise."""
        return default_jobs([plan.config for plan in self.plans])

    @property
    def reused(self) -> int:
        """How many runs had finished before this call."""
        of_finished_cells = sum(len(cell.runs) for cell in self._finished.values())
        return of_finished_cells + sum(runs.reused for runs in self._runs.values())

    @property
    def steps_trained(self) -> int:
        """The optimizer steps that this call took for the runs that it finished."""
        return sum(runs.steps_trained() for runs in self._runs.values())

    def cost(self) -> dict[str, Cost]:
        """Return the estimated remaining cost of each cell that is not fully shipped, by key."""
        return costs_of(list(self._runs.values()), self._all_shipped)

    def _requested_cells(self) -> list[Cell]:
        stored = self._shipped | self._finished
        cells = (stored.get(p.key) or self._runs[p.key].cell() for p in self.plans)
        return [
            cell.model_copy(update={"changed": plan.changed, "is_asked": True})
            for cell, plan in zip(cells, self.plans, strict=True)
        ]

    def _table(self, earlier_rows: Sequence[Cell]) -> list[Cell]:
        """Return the whole table, by language, with the cells that were asked for first."""
        request, local_cells = self.request, [*self._requested_cells(), *earlier_rows]
        if not (request.retrain or request.only):
            local_cells += self._all_shipped.beside(request.suite, local_cells)
        from_files = [_unranked_if_on_other_data(cell, local_cells) for cell in self._from_files]
        cells = with_variants([*local_cells, *from_files], request.varied)
        cells = [cell.as_draft() if request.suite.is_draft else cell for cell in cells]
        cells = with_setups(cells, request.suite, self.plans, request.given)
        return [
            cell for group in grouped_by(cells, lambda c: c.language).values() for cell in group
        ]


def _unranked_if_on_other_data(cell: Cell, local_cells: Sequence[Cell]) -> Cell:
    """Mark an imported cell as unranked if its baselines differ from the local ones.

    A baseline depends only on a seed's data and the metric, so a mismatch means one differs.
    """
    comparable_cells = (
        o
        for o in ranked(local_cells)
        if (o.language, o.conditions) == (cell.language, cell.conditions)
    )
    baselines = {
        s.seed: s.baselines for o in comparable_cells for s in o.seeds if not s.has_diverged
    }
    for seed in cell.seeds:
        for test, imported in seed.baselines.items():
            local = baselines.get(seed.seed, {}).get(test, imported)
            if not (cell.is_unranked or seed.has_diverged) and abs(imported - local) > _ROUNDING:
                return cell.unranked_because(
                    f"its seed {seed.seed} has a baseline of {imported:.4f} on `{test}`, and here "
                    f"that is {local:.4f}, which means other strings or another metric"
                )
    return cell


def _cells_from_result_files(
    paths: Sequence[Path], suite: Suite, plans: Sequence[CellPlan]
) -> list[Cell]:
    distinct = list({path.resolve(): path for path in paths}.values())
    if len({path.name for path in distinct}) < len(distinct):
        raise InputError("--results: two files have one name, which their rows would share")
    try:
        return [cell for path in distinct for cell in others_cells(path, suite, plans)]
    except InputError as error:
        raise InputError(f"--results: {error}") from None


def summary_of(suite: Suite, cells: Sequence[Cell], steps_trained: int = 0) -> dict[str, Any]:
    """Return the contents of `compare.json`."""
    made_by = provenance(_devices(cells))
    return {
        "format": FORMAT,
        "suite": suite.name,
        "scale": suite.scale,
        "provenance": made_by
        | {"command": without_paths(made_by["command"]), "suite_version": suite.version},
        "steps_trained": steps_trained,
        "summary": [row._asdict() for row in summaries_of(cells)],
        "cells": [
            results.summary(cell)
            for results in by_language(cells).values()
            for cell in results.cells
        ],
        "published": [publication.model_dump() for publication in suite.published_beside(cells)],
    }


def _devices(cells: Sequence[Cell]) -> str:
    """Name the devices that trained the table's runs. The shipped results are from CPUs."""
    results = (RunFolder(Path(cell.runs[0])).finished_result() for cell in cells if cell.runs)
    devices = {result.provenance.get("device", "cpu") for result in results if result}
    return ", ".join(sorted(devices)) or "cpu"


def _checked_with_stored_runs(cells: list[CellRuns], runs: Path) -> list[CellRuns]:
    """Do all that needs the training device before training, and return the updated cells."""
    check_cells(cells)
    stored_runs = []
    for record in runs.glob("*/run.json"):
        with suppress(InputError):
            stored_runs.append(RunFolder(record.parent).config())
    for cell in cells:
        cell.plan_ahead(stored_runs)
    return cells


def check_cells(cells: Sequence[CellRuns]) -> None:
    """Build and try each cell's model. A language with no longer strings loses its `long` test."""
    long_examples: dict[str, TaskDataModule | None] = {}
    for cell in cells:
        plan = cell.plan
        try:
            with warnings.catch_warnings():
                # They would be about the sample's size. The runs give their own.
                warnings.simplefilter("ignore", PdabenchWarning)
                data, module = _check_depths(cell)
                assert isinstance(module, OracleModule) and isinstance(data, PDADataModule)
                training = data.batches(batching.Request("train", module.objectives))
                module.for_inspection().checks.check_lengths(training)
                if plan.conditions not in long_examples:
                    _check_metric(plan, data, module)
                    long_examples[plan.conditions] = longest_examples(plan)
                is_searchable = module.encoder.causal or plan.config.has_answers
                cell.falsifies = is_searchable and not why_not_falsifiable(plan.config)
                caution = _rehearse(cell, module, data, long_examples[plan.conditions])
        except InputError as error:
            raise InputError(f"{plan.backbone} on {plan.language}: {error}") from None
        for note in filter(None, [*(cell.notes if cell.depths != plan.depths else ()), caution]):
            warn(f"{plan.backbone} on {plan.language}: {note}")
        cell.parameters = module.parameter_counts()["parameters"]
        cell.compiles = _repays_compiling(plan, module, training.origin.most_positions - 1)
        if long_examples[plan.conditions] is None:
            if cell.long_test:
                warn(
                    f"{plan.language} has no strings past data.max_length, so it has no `long` test"
                )
            cell.long_test = {}


def _rehearse(
    cell: CellRuns, module: OracleModule, data: PDADataModule, long: TaskDataModule | None
) -> str:
    """Refuse a model that would lose its long test. Return a warning if `falsify` would fail.

    The table can do without counterexamples, so that is no reason to refuse it.
    """
    cell.later_positions = []
    try:
        if long is not None:
            cell.later_positions.append(try_long_test(module, long))
    except InputError as error:
        raise InputError(
            f"the test `long` would fail after training: {str(error).rstrip('.')}. Let the model "
            "take that length, or lower long.times in the suite's file."
        ) from error
    try:
        if cell.falsifies:
            cell.later_positions.append(try_falsify(module, data))
    except InputError as error:
        return f"the search for counterexamples is likely to fail after training: {error}"
    return ""


def _repays_compiling(plan: CellPlan, module: TaskModule, symbols: int) -> bool:
    """Return whether to compile runs on up to `symbols` symbols, if `trainer.compile` is unset.

    Compiling changes the rounding. So this depends on no timing, and not on which runs are left.
    """
    config, loop, steps = plan.config, module.checked.python_loop, plan.method.steps or 0
    if "trainer.compile" in plan.settings or loop is None or steps < _FEWEST_STEPS_TO_COMPILE:
        return False
    if max(symbols, config.data.max_length or 0) > _MOST_SYMBOLS_TO_COMPILE:
        return False
    return trains_on_gpu(config.trainer.accelerator) or (
        has_users_code(config.model)
        # A callback may change a layer's attributes, after which the compiled code does not apply.
        and not config.trainer.callbacks
        # Torch generates no code for complex numbers, and such a loop ran 28 times slower.
        and not loop.is_complex
        and (steps >= _FEWEST_STEPS_TO_COMPILE_PRODUCTS or not loop.multiplies_by_weights)
    )


def _check_depths(cell: CellRuns) -> tuple[TaskDataModule, TaskModule]:
    """Leave the cell the depths at which its model can be built, and return the deepest model."""
    plan, built, errors = cell.plan, {}, {}
    for layers in plan.depths:
        try:
            data = small_sample(plan.at_depth(layers))
            module = starting_module(data, Ranks.here(data.config))
            _check_budget(plan, module)
        except InputError as error:
            errors[layers] = error
            continue
        built[layers] = data, module
    if not built:
        raise errors[plan.depths[-1]]
    cell.depths = tuple(built)
    cell.notes = [f"It was not tried with {counted(n, 'layer')}: {e}" for n, e in errors.items()]
    if len(plan.depths) == 1 and list(plan.depths) != plan.method.layers:
        cell.notes.append("The depth was fixed, and not searched.")
    return built[cell.depths[-1]]


def _check_budget(plan: CellPlan, module: TaskModule) -> None:
    budget, count = plan.config.model.parameters, module.parameter_counts()["parameters"]
    if budget and abs(count - budget) > NEAR_ENOUGH * budget:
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
        batches = data.batches(batching.Request("val", module.objectives))
        metrics = module.new_metrics(batches.origin)
        for batch in batches.evaluation():
            module.score(batch, metrics)
        scored |= metrics.compute().scores.keys()
    if plan.method.metric not in scored:
        raise InputError(
            f"metric: these phases give no {plan.method.metric} on this language. "
            f"They give {', '.join(sorted(scored))}."
        )
