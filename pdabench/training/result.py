"""Puts the phases' scores together as `result.json`, and says what a reader must know of them."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from pdabench.config.protocols import modified_switches
from pdabench.models.kernels import library
from pdabench.tasks.base import SEES_FUTURE, Task, merged
from pdabench.training.progress import Progress
from pdabench.training.run_folder import FORMAT, Record, RunFolder
from pdabench.version import __version__

_COUNTS = {"recognize": ("strings",), "symbol": ("entries", "closings")}


def source_phases(task: Task) -> dict[str, int]:
    """For each head, the last phase that trained it."""
    phases = task.config.phases
    return {head: index for index, phase in enumerate(phases) for head in task.heads(phase)}


def summary(
    task: Task, model: nn.Module, scores: Mapping[int, Record], sources: Mapping[str, int]
) -> Record:
    """Each head's scores from the phase that `sources` gives it, beside the baselines."""
    picked = merged(*(_of_head(task, scores[phase], head) for head, phase in sources.items()))
    references = task.references(list(sources))
    baseline, future = references.pop("baseline"), task.sees_future(model, sources)
    return {
        "test": picked["scores"],
        "baseline": baseline["scores"],
        **{name: value for name, value in references.items() if value},
        "from_phase": {
            m: p for h, p in sources.items() for m in task.head_metrics[h] if m in picked["scores"]
        },
        "sees_future": [name for name in future if name in picked["scores"]],
        "notes": [SEES_FUTURE] * bool(future) + task.notes(),
        "modified": modified_switches(task.config),
        "breakdown": {"test": picked["breakdown"], "baseline": baseline["breakdown"]},
    }


def result_of(
    task: Task, model: nn.Module, progress: Progress, folder: RunFolder, devices: str
) -> Record:
    scores = {
        index: {"scores": phase["test"], "breakdown": phase["breakdown"]}
        for index, phase in enumerate(progress.finished)
    }
    sources = source_phases(task)
    by_phase = [
        _speeds(
            [
                t
                for t, row in zip(progress.timings, progress.history, strict=True)
                if row["phase"] == i
            ]
        )
        for i in scores
    ]
    phases = [{k: v for k, v in phase.items() if k != "examples"} for phase in progress.finished]
    return {
        "format": FORMAT,
        "config": task.config.stored(),
        "hidden_size": task.width,
        **task.parameter_counts(model),
        **summary(task, model, scores, sources),
        "phases": phases,
        "kept_epochs": progress.kept_epochs(),
        "weights": folder.weights_digests(scores),
        "examples": next((p["examples"] for p in progress.finished[::-1] if p["examples"]), []),
        "data": task.data_record,
        "timing": {
            **_speeds(progress.timings),
            "phases": by_phase,
            "devices": devices,
            "threads": torch.get_num_threads(),
            "cpu_kernels": "cpu" in devices and library.available(),
        },
        "versions": {"pdabench": __version__, "torch": str(torch.__version__)},
    }


def _of_head(task: Task, scores: Record, head: str) -> Record:
    names = (*task.head_metrics[head], *_COUNTS.get(head, ("entries",)))
    breakdown = {
        grouping: table
        if grouping == "by_slot_and_depth"
        else {n: table[n] for n in names if n in table}
        for grouping, table in scores["breakdown"].items()
        if head == "stack" or not grouping.startswith("by_slot")
    }
    return {
        "scores": {name: value for name, value in scores["scores"].items() if name in names},
        "breakdown": {grouping: table for grouping, table in breakdown.items() if table},
    }


def _speeds(timings: Sequence[Mapping[str, float]]) -> dict[str, float]:
    total = {key: sum(timing[key] for timing in timings) for key in timings[0]}
    return {
        "train_tokens_per_second": total["tokens"] / total["seconds"],
        "step_tokens_per_second": total["tokens"] / total["step_seconds"],
        "eval_tokens_per_second": total["eval_tokens"] / total["eval_seconds"],
        "train_seconds": total["seconds"],
    }
