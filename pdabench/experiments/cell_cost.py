"""Estimates what is left of a comparison. A run stops once it has solved, so that is a range."""

from collections.abc import Sequence
from typing import NamedTuple

from pdabench.experiments.cell_runs import CellRuns
from pdabench.experiments.executors.cost import SECONDS_A_RUN, seconds_of
from pdabench.experiments.stored_cells import ShippedCells

# A rough guess at a scored run's long test and its search for counterexamples.
_SECONDS_OF_FINDINGS = 4
_FEWEST_STEPS = 125


class Cost(NamedTuple):
    """The runs that are left, and their seconds on one core."""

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
        most = sum(seconds.get(layers or 0, slowest) for layers in depths) + slowest * (
            None in depths
        )
        costs[cell.plan.key] = Cost(len(depths), least, most + findings)
    return costs


def _least_share(cell: CellRuns, shipped: ShippedCells) -> float:
    """Return the share of the step limit that a run takes at the least."""
    if not (limit := cell.plan.method.steps) or cell.plan.config.model.stop_at is None:
        return 1 if cell.plan.config.model.stop_at is None else 0
    steps = [other.median_steps or limit for other in shipped.made_under(cell.plan.conditions)]
    return min(1, min(steps, default=_FEWEST_STEPS) / limit)
