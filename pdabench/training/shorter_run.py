"""Lets a `wsd` run go on from one that differs only in its step limit, and not start again.

It then ends with the very weights that it would have had from its own start.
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


class _Forerunner(NamedTuple):
    folder: RunFolder
    is_whole: bool
    """Whether it solved every phase within the new limit, so that nothing is left to train."""
    limit: int


def go_on_from_a_forerunner(planned: PlannedRun, folder: RunFolder) -> RunFolder | None:
    """Give a new run the checkpoints of the furthest such run beside it, and return that run."""
    model = planned.config.model
    # A warm-up that is a share of the steps depends on the limit.
    if model.schedule != "wsd" or model.warmup or planned.config.trainer.max_steps < 0:
        return None
    for earlier, is_whole, limit in sorted(_forerunners(planned, folder), key=lambda f: f[1:])[
        ::-1
    ]:
        with suppress(InputError):
            if PlannedRun(validate(settings_of(planned.config) | {_LIMIT: limit})).change_since(
                earlier
            ):
                continue
            Checkpoints(folder).take_over(earlier, is_whole)
            for kind in ("tests", "counterexamples") if is_whole else ():
                for path in finding_paths(earlier, kind):
                    copy_file(path, folder.path / kind / path.name)
            return earlier
    return None


def _forerunners(planned: PlannedRun, folder: RunFolder) -> Iterator[_Forerunner]:
    limit = planned.config.trainer.max_steps
    for path in folder.path.parent.glob(f"{glob.escape(run_label(planned.config))}-*"):
        with suppress(InputError):
            identity = (earlier := RunFolder(path)).record()["identity"]
            if differences(identity | {_LIMIT: limit}, planned.identity) or _LIMIT not in identity:
                continue
            phases = result.phases if (result := earlier.finished_result()) else []
            is_whole = bool(phases) and all(0 < (own.solved_at or 0) <= limit for own in phases)
            if is_whole or (identity[_LIMIT] < limit and earlier.stable_path.exists()):
                yield _Forerunner(earlier, is_whole, identity[_LIMIT])
