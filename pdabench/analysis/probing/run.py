"""Probes a stored run, and keeps the findings in its folder for the report."""

import numpy as np
import torch

from pdabench.analysis.probing import probes
from pdabench.analysis.probing.interventions import intervene
from pdabench.analysis.probing.subject import Labelled, Subject
from pdabench.errors import InputError
from pdabench.tasks.oracle.task import OracleTask
from pdabench.training.findings import add_finding, source_of
from pdabench.training.module import seed_torch
from pdabench.training.run_folder import FORMAT, Record, RunFolder
from pdabench.training.stored import open_task, trained_model

STRINGS = 2_000
_MOST_ENTRIES = 200_000
_MOST_SLOTS = 100
_PROBING = 3


def probe_run(
    folder: RunFolder, phase: int | None = None, strings: int = STRINGS, trust_code: bool = False
) -> Record:
    if strings < 1:
        raise InputError(f"--strings: must be at least 1, not {strings}")
    task = open_oracle(folder, trust_code)
    if task.language.automaton.slots > _MOST_SLOTS:
        raise InputError(f"probes take stacks of at most {_MOST_SLOTS} slots")
    phase = probed_phase(task) if phase is None else phase
    train, test = (_labelled(task, split, strings) for split in ("train", "test"))
    with torch.random.fork_rng([]):
        network = trained_model(folder, task, phase).network.float()
        seed_torch(task.config.seed)
        subject, untrained = Subject.of(network), Subject.of(task.build_model().network)
        seed_torch(task.config.seed, _PROBING)
        obstacle = _obstacle(task, phase, subject, network.causal)
        swaps = [] if obstacle else intervene(subject, train, test, len(task.language.closers))
        records = probes.probe_all(subject, untrained, train, test)
    notes = task.notes()[:1] if task.config.data.splits == "overlapping" else task.cautions()
    if not network.causal:
        notes.append("The backbone sees later symbols, which give the stack away.")
    if not swaps:
        notes.append(f"No interventions: {obstacle or 'no test string is deep enough'}.")
    finding = {
        "format": FORMAT,
        "phase": phase,
        "strings": {"train": len(train), "test": len(test)},
        # A state with one class has nothing to find.
        "probes": [r for r in records if r["target"] != "state" or "state" in task.sizes.classes],
        "interventions": swaps,
        "notes": notes,
        "source": source_of(folder, [phase], {"phase": phase, "strings": strings}),
    }
    add_finding(folder, "probes", f"phase-{phase}", finding)
    return finding


def open_oracle(folder: RunFolder, trust_code: bool = False) -> OracleTask:
    task, _ = open_task(folder, {}, trust_code)
    if not isinstance(task, OracleTask):
        raise InputError(f"this needs a run of the task oracle, not of {task.config.task}")
    return task


def probed_phase(task: OracleTask) -> int:
    """The last phase that trained the symbol or stack heads, or else the last of all."""
    phases = task.config.phases
    fitting = (i for i, phase in enumerate(phases) if {"symbol", "stack"} & {*task.heads(phase)})
    return max(fitting, default=len(phases) - 1)


def _labelled(task: OracleTask, split: str, count: int) -> Labelled:
    strings = task.splits[split].accepted
    rows = np.random.default_rng([task.config.seed, _PROBING]).permutation(len(strings))[:count]
    fitting = np.searchsorted((strings.lengths[rows] + 1).cumsum(), _MOST_ENTRIES)
    return Labelled.of(task.language, strings[rows[: max(1, fitting)]])


def _obstacle(task: OracleTask, phase: int, subject: Subject, causal: bool) -> str | None:
    obstacles = {
        "they need Dyck with k of at least 2 and m of at least 3": (
            len(task.language.closers) < 2 or task.language.automaton.slots < 3
        ),
        "the symbol head, which closes the brackets, has not been trained": (
            "symbol" not in task.heads(*task.config.phases[: phase + 1])
        ),
        "the backbone is not causal": not causal,
        "the backbone has neither a `step` method nor a list of `layers`": (
            not subject.tracer.patched
        ),
    }
    return next((obstacle for obstacle, applies in obstacles.items() if applies), None)
