"""`pdabench test`: score a stored run again, on its own test split or on other data."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from pdabench.config.identity import digest
from pdabench.config.keys import DECODING_KEYS
from pdabench.errors import warn
from pdabench.storage import DamagedFileError
from pdabench.tasks.base import Task
from pdabench.training.findings import add_finding, source_of
from pdabench.training.memory import check_memory
from pdabench.training.phase import refuse_divergence, score_phase
from pdabench.training.result import source_phases, summary
from pdabench.training.run_folder import FORMAT, Record, RunFolder
from pdabench.training.stored import check_phase, open_task, phase_weights
from pdabench.training.team import Team


def evaluate(
    folder: RunFolder, overrides: Mapping[str, Any], phase: int | None, trust_code: bool = False
) -> Record | None:
    """Return the scores; or None in a process that is not the leader."""
    task, changes = open_task(folder, overrides, trust_code)
    team = Team(task.config)
    check_phase(task, phase)
    sources = (
        source_phases(task)
        if phase is None
        else dict.fromkeys(task.heads_scored_after(phase), phase)
    )
    check_memory(task, team.size, team.on_gpu)
    model = task.build_model()
    with team.assembled(_command(folder, overrides, phase, trust_code)):
        team.agree("test data", task.data_record["test"]["fingerprint"])
        scores = {}
        for index in sorted(set(sources.values())):
            weights = team.from_leader(partial(phase_weights, folder, task, model, index))
            scores[index] = score_phase(task, model, weights, index, team)
            refuse_divergence(
                scores[index]["scores"], f"the test of phase {index}", task.config.model.lr
            )
    if not team.leads:
        return None
    _compare_with_result(folder, task, sources.values())
    settings = changes.data | changes.scoring
    found = {"format": FORMAT, **summary(task, model, scores, sources), "data": task.data_record}
    found["source"] = source_of(folder, sorted(scores), settings, changes.files)
    for note in task.cautions():
        warn(note)
    if phase is None and (changes.data or settings.keys() & DECODING_KEYS):
        add_finding(folder, "tests", digest(settings)[:12], found | {"settings": settings})
    return found


def _command(
    folder: RunFolder, overrides: Mapping[str, Any], phase: int | None, trust_code: bool
) -> list[str]:
    """The same test, for the other processes."""
    flags = [f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in overrides.items()]
    if phase is not None:
        flags.append(f"--phase={phase}")
    if trust_code:
        flags.append("--trust_code")
    return ["test", os.path.abspath(folder.path), *flags]


def _compare_with_result(folder: RunFolder, task: Task, phases: Iterable[int]) -> None:
    try:
        result = folder.result() or {}
    except DamagedFileError as error:
        warn(str(error))
        return
    then = (result.get("data") or {}).get("train", {}).get("fingerprint")
    if then not in (None, task.data_record["train"]["fingerprint"]):
        warn(
            "the seed gives other strings here than it gave this run, as happens with another "
            "version of NumPy. They come from the same splits, so scores differ by sampling alone."
        )
    if (
        "weights" in result
        and not folder.weights_digests(phases).items() <= result["weights"].items()
    ):
        warn(f"the checkpoints of {folder.path} are not those that its result.json came from")
