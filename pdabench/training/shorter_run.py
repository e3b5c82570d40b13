"""Resumes a `wsd` run from a stored one that differs only in `trainer.max_steps`.

The final weights are identical to those of training from scratch.
"""

import glob
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pdabench.config.identity import differences, run_label
from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.errors import InputError
from pdabench.runs.checkpoints import Checkpoints
from pdabench.runs.findings import finding_paths
from pdabench.runs.folder import RunFolder
from pdabench.training.reuse import PlannedRun
from pdabench.util.storage import copy_file

_LIMIT = "trainer.max_steps"


class _ShorterRun(NamedTuple):
    folder: RunFolder
    is_solved: bool
    """Whether every phase reached `model.stop_at` within the new limit, leaving nothing to
    train."""
    limit: int


def resume_from_shorter_run(planned: PlannedRun, folder: RunFolder) -> RunFolder | None:
    """Copy into a new run's `folder` the checkpoints of the most advanced compatible sibling run.

    Return that run's folder, or None if there is no such run.
    """
    config = planned.config
    # A warm-up that is a share of the steps depends on the limit.
    if config.model.schedule != "wsd" or config.model.warmup or config.trainer.max_steps < 0:
        return None
    candidates = sorted(_shorter_runs(planned, folder), key=lambda run: (run.is_solved, run.limit))
    for shorter in reversed(candidates):
        with suppress(InputError):
            at_its_limit = PlannedRun(validate(settings_of(config) | {_LIMIT: shorter.limit}))
            if at_its_limit.change_since(shorter.folder):
                continue
            Checkpoints(folder).copy_from(shorter.folder, from_its_end=shorter.is_solved)
            if shorter.is_solved:
                _copy_findings(shorter.folder, folder)
            return shorter.folder
    return None


def _shorter_runs(planned: PlannedRun, folder: RunFolder) -> Iterator[_ShorterRun]:
    """Yield the sibling runs of `folder` whose training is a prefix of the planned run's."""
    limit = planned.config.trainer.max_steps
    for path in folder.path.parent.glob(f"{glob.escape(run_label(planned.config))}-*"):
        with suppress(InputError):
            sibling = RunFolder(path)
            identity = sibling.record()["identity"]
            if _LIMIT not in identity or differences(identity | {_LIMIT: limit}, planned.identity):
                continue
            # Compiled steps round differently, so the weights would not be those of a fresh run.
            if sibling.config().trainer.compile != folder.config().trainer.compile:
                continue
            is_solved = _is_solved_within(sibling, limit)
            if is_solved or (identity[_LIMIT] < limit and sibling.stable_path.exists()):
                yield _ShorterRun(sibling, is_solved, identity[_LIMIT])


def _is_solved_within(folder: RunFolder, limit: int) -> bool:
    result = folder.finished_result()
    if result is None or not result.phases:
        return False
    return all(0 < (phase.solved_at or 0) <= limit for phase in result.phases)


def _copy_findings(source: RunFolder, target: RunFolder) -> None:
    """Copy the results of `test` and `falsify`, which stay valid since the weights are the same."""
    for subfolder in ("tests", "counterexamples"):
        for path in finding_paths(source, subfolder):
            copy_file(path, target.path / subfolder / path.name)
