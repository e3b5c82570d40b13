"""Training batches that depend on the step: newly drawn examples, and a length curriculum."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pdabench.config.sections import DataConfig
from pdabench.data.builder import SplitBuilder
from pdabench.data.drawing_ahead import drawn_in_order
from pdabench.data.examples import Examples, StringBatches
from pdabench.data.splits import Split
from pdabench.formal.answers import TaskLanguage
from pdabench.formal.language import Language
from pdabench.formal.strings import Array

# Few enough to keep the memory small, and enough to repay the cost of a call.
_EXAMPLES_AT_ONCE = 4_096
# A worker compares its copy of the task with the original on this many examples.
_EXAMPLES_TO_COMPARE = 40


class Stage(NamedTuple):
    """Consecutive batches of an epoch whose examples are chosen together."""

    batches: int
    longest: int
    """The greatest length that the curriculum allows."""
    rng: np.random.Generator
    """It depends on no other stage's draws."""


def batches_in_an_epoch(training: StringBatches, data: DataConfig) -> int:
    """Return the length of an epoch. Under `data.stream`, `training` is only a sample of it."""
    if not data.stream:
        return len(training)
    return math.ceil(data.train_size * _strings_per_example(training) / data.batch_size)


def plan_epoch(
    training: StringBatches,
    language: Language,
    builder: SplitBuilder,
    data: DataConfig,
    steps: Array,
    rng: np.random.Generator,
) -> Iterator[tuple[StringBatches, list[Array]]]:
    """Yield the examples of each stage of an epoch, with the rows of each of its batches.

    `steps` is the optimizer step of each batch. Under `data.stream`, `builder` draws the examples.
    """
    if not data.stream and steps[0] >= data.curriculum_steps:
        yield training, training.plan_epoch(rng)
        return
    lengths = training.examples.reported_lengths[: training.count]
    allowed = range(data.min_length or 0, (data.max_length or int(lengths.max())) + 1)
    stages = list(_stages_of(data, steps, allowed, rng))
    if data.stream:
        draws = _draws(stages, training, language, builder, data)
    for stage in stages:
        if data.stream:
            split, stage = next(draws)
            batches = _labelled(split, training, language)
            rows = stage.rng.permutation(batches.count)
        else:
            batches, rows = training, _rows_up_to(lengths, stage, data.batch_size)
        # Losses are divided by the stage's own averages, so that they stay true means.
        origin, shares = copy.copy(training.origin), stage.batches * training.request.world_size
        origin.scored_per_batch = int(batches.examples.predictions[rows].sum()) / shares
        origin.examples_per_batch = len(rows) / shares
        plan = _in_batches(rows, batches.sizes, stage, batches.by_length)
        yield replace(batches, part_of=origin), plan


def _strings_per_example(training: StringBatches) -> int:
    """Recognition pairs each accepted string with a rejected one."""
    return 2 if "recognize" in training.request.objectives else 1


def _draws(
    stages: list[Stage],
    training: StringBatches,
    language: Language,
    builder: SplitBuilder,
    data: DataConfig,
) -> Iterator[tuple[Split, Stage]]:
    """Yield new examples for each stage, from the hashes that the training split owns.

    The stage comes with them, since its generator may have advanced in another process.
    """

    def draw(builder: SplitBuilder, stage: Stage) -> tuple[Split, Stage]:
        count = math.ceil(stage.batches * training.batch_size / _strings_per_example(training))
        return builder.streamed(count, stage.longest, stage.rng), stage

    if not isinstance(language, TaskLanguage) or len(stages) == 1:
        return map(partial(draw, builder), stages)
    lengths = training.examples.reported_lengths[:_EXAMPLES_TO_COMPARE]
    digest = language.digest(lengths)

    def draw_for_a_worker() -> Callable[[Stage], tuple[Split, Stage]]:
        assert training.sampling_seed is not None
        # A worker cannot use the files that the task has open, so it opens its own.
        rebuilt = replace(language, task=language.rebuild()) if language.rebuild else language
        if rebuilt.digest(lengths) != digest:
            raise RuntimeError("the task has been changed since it was built")
        return partial(draw, SplitBuilder(rebuilt, data, training.sampling_seed, negatives=False))

    return drawn_in_order(stages, partial(draw, builder), draw_for_a_worker)


def _labelled(split: Split, training: StringBatches, language: Language) -> StringBatches:
    """Return the batches of a stage's new examples."""
    padded_to = max(training.longest, split.accepted.width, split.rejected.width)
    examples = Examples(language, training.examples.spec, split, padded_to, needs_masks=False)
    return replace(training, examples=examples, sizes=examples.sizes, tokens=examples.lengths + 1)


def _stages_of(
    data: DataConfig, steps: Array, lengths: range, rng: np.random.Generator
) -> Iterator[Stage]:
    """Divide an epoch into stages. `steps` is the optimizer step of each of its batches.

    The longest length grows linearly through `lengths` over `data.curriculum_steps` steps.
    """
    progress = np.minimum(1, steps / data.curriculum_steps) if data.curriculum_steps else 1
    longest = lengths[0] + np.broadcast_to(progress, len(steps)) * (lengths[-1] - lengths[0])
    most_batches = max(1, _EXAMPLES_AT_ONCE // data.batch_size)
    for length, batches in groupby(longest.astype(int).tolist()):
        count = len(list(batches))
        for first in range(0, count, most_batches):
            yield Stage(min(most_batches, count - first), length, rng.spawn(1)[0])


def _rows_up_to(lengths: Array, stage: Stage, batch_size: int) -> Array:
    """Choose a stage's rows of a fixed split. They repeat only if too few are short enough."""
    allowed = np.flatnonzero(lengths <= max(stage.longest, lengths.min()))
    return np.resize(stage.rng.permutation(allowed), stage.batches * batch_size)


def _in_batches(rows: Array, sizes: Array, stage: Stage, by_length: bool) -> list[Array]:
    """Cut rows, which are in random order, into the stage's batches.

    `sizes` has the positions of each example. With `by_length`, like sizes share a batch.
    """
    if by_length:
        rows = rows[np.argsort(sizes[rows], kind="stable")]
    batches = np.array_split(rows, stage.batches)
    return [batches[index] for index in stage.rng.permutation(stage.batches)]
