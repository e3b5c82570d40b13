"""`pdabench predict`: apply a stored run to a user's input on the CPU, without its data."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import IO, Any

import torch

from pdabench.config.resolve import validate
from pdabench.errors import InputError
from pdabench.storage import read_json
from pdabench.tasks.registry import task_of
from pdabench.training.module import seed_torch
from pdabench.training.result import source_phases
from pdabench.training.run_folder import FORMAT, Record, RunFolder
from pdabench.training.stored import stored_settings, trained_model


@torch.no_grad()
def predict(
    folder: RunFolder,
    stream: IO[bytes],
    name: str,
    overrides: Mapping[str, Any],
    trust_code: bool = False,
) -> Iterator[Record]:
    stored = stored_settings(folder, trust_code)
    for key in overrides:
        if not key.startswith(f"{stored['task']}."):
            raise InputError(f"{key}: the task of this run is {stored['task']}")
    task = task_of(validate({**stored, **overrides, "trainer.precision": "32-true"}))
    if folder.vocabulary_path.exists():
        task.vocabulary = read_json(folder.vocabulary_path, FORMAT)
    model_of = cache(lambda phase: trained_model(folder, task, phase))
    sources = source_phases(task)
    for phase in set(sources.values()):
        model_of(phase)
    seed_torch(task.config.seed)
    yield from task.predict(lambda head: model_of(sources[head]), stream, name)
