"""Puts the phases' scores together as `result.json`, and says what a reader must know of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pdabench.config.protocols import modified_switches
from pdabench.models.kernels import library
from pdabench.tasks.metrics import HEAD_METRICS
from pdabench.tasks.oracle import OracleModel, OracleTask
from pdabench.training.phase import merged
from pdabench.training.progress import Progress
from pdabench.training.run_folder import FORMAT, Record
from pdabench.version import __version__

_COUNTS = {"recognize": ("strings",), "symbol": ("entries",), "state": ("entries",)}


def source_phases(task: OracleTask) -> dict[str, int]:
    """For each head, the last phase that trained it."""
    phases = task.config.model.phases
    return {head: index for index, phase in enumerate(phases) for head in task.heads(phase)}


def summary(
    task: OracleTask, model: OracleModel, scores: Mapping[int, Record], sources: Mapping[str, int]
) -> Record:
    """Each head's scores from the phase that `sources` gives it, beside the baselines."""
    picked = merged(*(_of_head(scores[phase], head) for head, phase in sources.items()))
    references = task.references(list(sources))
    future = () if model.network.causal or "symbol" not in sources else HEAD_METRICS["symbol"]
    return {
        "test": picked["scores"],
        "baseline": references["baseline"]["scores"],
        **({"ceiling": references["ceiling"]} if references["ceiling"] else {}),
        "from_phase": {
            m: p for h, p in sources.items() for m in HEAD_METRICS[h] if m in picked["scores"]
        },
        "sees_future": [name for name in future if name in picked["scores"]],
        "notes": _notes(task, bool(future)),
        "modified": modified_switches(task.config),
        "breakdown": {"test": picked["breakdown"], "baseline": references["baseline"]["breakdown"]},
    }


def result_of(task: OracleTask, model: OracleModel, progress: Progress, devices: str) -> Record:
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
        "config": task.config.model_dump(),
        "hidden_size": task.sizes.layout.width,
        "parameters": sum(parameter.numel() for parameter in model.network.parameters()),
        **summary(task, model, scores, sources),
        "phases": phases,
        "examples": progress.finished[sources["stack"]]["examples"] if "stack" in sources else [],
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


def _of_head(scores: Record, head: str) -> Record:
    names = (*HEAD_METRICS[head], *_COUNTS.get(head, ("entries",)))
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


def _notes(task: OracleTask, sees_future: bool) -> list[str]:
    data, model = task.config.data, task.config.model
    shared: Any = task.data_record["overlap"]["train_test"]
    notes = {
        "The backbone sees later symbols, so its LM figures are not predictions.": sees_future,
        f"This run tests on its training data: {shared:,} strings are in both splits.": shared > 0,
        "This run picks its epoch on the test split.": model.select_on == "test",
        "The latent stack heads are frozen at their random start.": (
            model.freeze_latent_heads and model.decomposition == "latent"
        ),
        "The state and stack labels look one symbol ahead.": data.lookahead,
        "Padding is trained on and scored.": data.score_padding,
    }
    return [note for note, applies in notes.items() if applies]
