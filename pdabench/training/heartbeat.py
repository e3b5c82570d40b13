"""Tells the process that waits for a run how far the run has got, through a small file."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from pdabench.errors import InputError
from pdabench.training.schedules import WarmupStableDecay, schedule_of, with_decay
from pdabench.util.storage import write_text

_SECONDS_BETWEEN = 0.5
_path: ContextVar[Path | None] = ContextVar("heartbeat", default=None)


@contextmanager
def beating_in(path: Path) -> Iterator[None]:
    """Meanwhile every Trainer writes its step to `path` as it goes."""
    token = _path.set(path)
    try:
        yield
    finally:
        _path.reset(token)
        with suppress(OSError):
            path.unlink()


def heartbeats() -> list[Callback]:
    return [_Heartbeat(path)] if (path := _path.get()) else []


class _Heartbeat(Callback):
    def __init__(self, path: Path) -> None:
        self._path, self._last = path, 0.0

    def on_train_batch_end(self, trainer: Trainer, *arguments: Any, **named: Any) -> None:
        if (now := time.monotonic()) - self._last > _SECONDS_BETWEEN:
            self._last = now
            schedule, steps = schedule_of(trainer), trainer.estimated_stepping_batches
            if isinstance(schedule, WarmupStableDecay):
                steps = min(
                    schedule.last_step, with_decay(max(schedule.steps, trainer.global_step))
                )
            beat = {"step": trainer.global_step, "steps": steps}
            with suppress(InputError):
                write_text(self._path, json.dumps(beat))

    def on_validation_batch_end(self, *arguments: Any, **named: Any) -> None:
        with suppress(OSError):
            os.utime(self._path)

    on_test_batch_end = on_validation_batch_end
