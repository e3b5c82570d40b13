"""A close look at what a model does on a few test strings. It runs on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdabench.formal.strings import Array
from pdabench.tasks.oracle import OracleModel, OracleTask, head_inputs

_EXAMPLE_STRINGS = 4
# Long enough to use the stack, and short enough to read.
_EXAMPLE_LENGTH = 14


def predicted_stacks(task: OracleTask, model: OracleModel) -> list[dict[str, Any]]:
    lengths = task.splits["test"].accepted.lengths
    rows = np.argsort(np.abs(lengths - _EXAMPLE_LENGTH), kind="stable")[:_EXAMPLE_STRINGS]
    _, true, predicted = _run(task, model, rows)
    return [
        {
            "tokens": tokens,
            "true": true[row, : len(tokens) + 1].tolist(),
            "predicted": predicted[row, : len(tokens) + 1].tolist(),
        }
        for row, tokens in enumerate(_spelled(task, rows))
    ]


def hidden_vectors(
    task: OracleTask, model: OracleModel, strings: int
) -> tuple[Array, Array, Array]:
    """A vector for each distinct prefix, its stack as text, and the string it came from."""
    rows = np.arange(min(strings, len(task.splits["test"].accepted)))
    hidden, true, _ = _run(task, model, rows)
    places = {
        tuple(tokens[:step]): (row, step)
        for row, tokens in enumerate(_spelled(task, rows))
        for step in range(len(tokens) + 1)
    }
    owners, steps = np.array(list(places.values())).T
    stacks = [f"[{' '.join(filter(None, slots))}]" for slots in true[owners, steps]]
    return hidden.numpy()[owners, steps], np.array(stacks), owners


def _spelled(task: OracleTask, rows: Array) -> list[list[str]]:
    return task.splits["test"].accepted[rows].spell(task.language.automaton.alphabet)


@torch.no_grad()
def _run(task: OracleTask, model: OracleModel, rows: Array) -> tuple[Tensor, Array, Array]:
    """The hidden vectors, and the names in the true and predicted slots: (strings, time, …)."""
    test, network = task.examples("test"), model.network.cpu().eval()
    test.to(torch.device("cpu"))
    batch = test.batch(torch.from_numpy(rows), int(test.sizes[rows].max()))
    hidden = network(batch.inputs, batch.sizes)
    inputs, targets = head_inputs("stack", hidden, batch)
    predicted = network.head("stack").score(inputs, targets).best
    # With the published sizes, a head has classes that no stack symbol uses.
    names = np.array(["", *task.language.automaton.slot_labels, *"?" * task.sizes.classes["stack"]])
    true, guessed = (
        names[s.T.reshape(*batch.inputs.shape, -1).numpy()] for s in (targets, predicted)
    )
    return hidden, true, guessed
