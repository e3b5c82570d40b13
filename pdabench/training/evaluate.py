"""`pdabench test`: score a stored run again, on its own test split or on other data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pdabench.config.identity import digest
from pdabench.errors import warn
from pdabench.tasks.base import Task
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
    task, other = open_task(folder, overrides, trust_code)
    team = Team(task.config.trainer)
    check_phase(task, phase)
    sources = (
        source_phases(task)
        if phase is None
        else dict.fromkeys(task.heads_scored_after(phase), phase)
    )
    check_memory(task, team.size, team.on_gpu)
    model = task.build_model()
    with team.assembled():
        scores = {}
        for index in sorted(set(sources.values())):
            weights = team.from_leader(partial(phase_weights, folder, task, model, index))
            scores[index] = score_phase(task, model, weights, index, team)
            refuse_divergence(
                scores[index]["scores"], f"the test of phase {index}", task.config.model.lr
            )
    if not team.leads:
        return None
    _compare_data(folder, task)
    found = {"format": FORMAT, **summary(task, model, scores, sources), "data": task.data_record}
    if other and phase is None:
        folder.add_finding("tests", digest(other)[:12], found | {"settings": other})
    return found


def _compare_data(folder: RunFolder, task: Task) -> None:
    then = ((folder.result() or {}).get("data") or {}).get("train", {}).get("fingerprint")
    if then not in (None, task.data_record["train"]["fingerprint"]):
        warn(
            "the seed gives other strings here than it gave this run, as happens with another "
            "version of NumPy. They come from the same splits, so scores differ by sampling alone."
        )
