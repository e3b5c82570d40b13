"""Counts a model's parameters, and finds the width at which it meets a budget."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import islice

import torch
from torch import nn

from pdabench.errors import InputError, warn
from pdabench.util.randomness import keeping_random_state

# A class may take only some widths, such as multiples of its number of heads.
LARGEST_GAP = 64
# Up to here, to build a model is quicker than to outline it on the meta device.
_WIDEST_TO_BUILD = 128
_WIDEST = 2**20
_MOST_PARAMETERS_TO_RUN = 50_000_000
NEAR_ENOUGH = 0.1


def count_parameters(build: Callable[[], nn.Module], width: int) -> int:
    """Count a model's parameters. A wide one is only outlined, where its class allows that."""
    if width > _WIDEST_TO_BUILD:
        with suppress(InputError), torch.device("meta"):
            return parameters_of(build())
    with keeping_random_state():
        return parameters_of(build())


def parameters_of(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def width_for(
    budget: int,
    build: Callable[[int], nn.Module],
    narrowest: int = 1,
    runs_at: Callable[[int], bool] = lambda width: True,
) -> int:
    """Return the width whose parameters are nearest to the budget, of those that build and run."""

    @cache
    def from_width(least: int) -> tuple[int, int]:
        """The first width from `least` on that the model takes, and its parameters there."""
        for width in range(least, least + LARGEST_GAP):
            with suppress(InputError):
                return width, count_parameters(lambda: build(width), width)  # noqa: B023
        return least, count_parameters(lambda: build(least), least)

    enough = narrowest
    while from_width(enough)[1] < budget and enough < _WIDEST:
        enough *= 2
    widths = range(narrowest, enough + 1)
    first = bisect_left(widths, budget, hi=len(widths) - 1, key=lambda w: from_width(w)[1])
    nearby = list(map(from_width, widths[max(0, first - 1) : first + 1]))
    below, above = nearby[0][0], nearby[-1][0]
    sides = (
        range(below, max(narrowest - 1, below - LARGEST_GAP), -1),
        range(above, above + LARGEST_GAP),
    )
    if budget <= _MOST_PARAMETERS_TO_RUN:
        nearby = [
            from_width(w) for side in sides for w in islice(filter(runs_at, side), 1)
        ] or nearby
    width, count = min(nearby, key=lambda pair: abs(pair[1] - budget))
    miss = f"model.parameters: the nearest to {budget:,} is {count:,}, at width {width:,}"
    if not budget / 2 <= count <= 2 * budget:
        raise InputError(miss)
    if abs(count - budget) > NEAR_ENOUGH * budget:
        warn(miss)
    return width
