"""A close look at what a model does on a few test strings. Its results are on the CPU."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdabench.data.batching import Request
from pdabench.formal.strings import Array
from pdabench.runs.result import Example
from pdabench.tasks.oracle.data import PDADataModule
from pdabench.tasks.oracle.network import Network

_EXAMPLE_STRINGS = 4
# Long enough to use the stack, and short enough to read.
_EXAMPLE_LENGTH = 14
_STRINGS_SEARCHED, _BEFORE_A_MISTAKE, _AFTER_IT = 32, 6, 3


@dataclass
class Inspector:
    network: Network
    data: PDADataModule
    head: str = "stack"
    """Or `state`, for a language without a stack."""

    def predictions(self) -> list[Example]:
        distances = np.abs(self.data.splits["test"].accepted.lengths - _EXAMPLE_LENGTH)
        rows = np.argsort(distances, kind="stable")[:_EXAMPLE_STRINGS]
        _, true, predicted = self._run(rows)
        return [
            self._stretch(tokens, true[row], predicted[row], 0, len(tokens))
            for row, tokens in enumerate(self._spelled(rows))
        ]

    def mistakes(self, after: int) -> list[Example]:
        """Return the stretches around the first mistakes that come `after` so many symbols."""
        rows = np.arange(min(_STRINGS_SEARCHED, len(self.data.splits["test"].accepted)))
        (_, true, predicted), found = self._run(rows), []
        for row, tokens in enumerate(self._spelled(rows)):
            wrong = np.flatnonzero((true[row] != predicted[row]).any(1)[: len(tokens) + 1])
            for first in wrong[wrong > after][:1].tolist():
                start, end = max(0, first - _BEFORE_A_MISTAKE), min(len(tokens), first + _AFTER_IT)
                found.append(self._stretch(tokens, true[row], predicted[row], start, end))
        return found[: _EXAMPLE_STRINGS - 1]

    def _stretch(
        self, tokens: list[str], true: Array, predicted: Array, start: int, end: int
    ) -> Example:
        steps = slice(start, end + 1)
        labels = {"true": true[steps].tolist(), "predicted": predicted[steps].tolist()}
        return Example(tokens=tokens[start:end], head=self.head, skipped=start, **labels)

    def hidden_vectors(self, strings: int) -> tuple[Array, Array, Array]:
        """Return a vector for each distinct prefix, its stack as text, and its string."""
        rows = np.arange(min(strings, len(self.data.splits["test"].accepted)))
        hidden, true, _ = self._run(rows)
        places = {
            tuple(tokens[:step]): (row, step)
            for row, tokens in enumerate(self._spelled(rows))
            for step in range(len(tokens) + 1)
        }
        owners, steps = np.array(list(places.values())).T
        stacks = [f"[{' '.join(filter(None, slots))}]" for slots in true[owners, steps]]
        return hidden.numpy()[owners, steps], np.array(stacks), owners

    def _spelled(self, rows: Array) -> list[list[str]]:
        return self.data.splits["test"].accepted[rows].spell(self.data.language.alphabet)

    @torch.no_grad()
    def _run(self, rows: Array) -> tuple[Tensor, Array, Array]:
        """Return the hidden vectors, and the true and predicted names as (strings, time, slots)."""
        network, spec, head = self.network, self.data.language_spec, self.head
        (batch,) = self.data.batches(Request("test", (head,))).cut([rows], torch.device("cpu"))
        hidden = network.encoder(batch.tokens, batch.lengths)
        logits = network.logits(head, hidden, batch.verdict_at)
        # With the published sizes, a head has classes that no stack symbol uses.
        known = ["", *spec.stack_symbols] if head == "stack" else spec.states
        names = np.array([*known, *"?" * logits.shape[-1]])
        upwards = slice(None, None, -1 if spec.from_top else 1)
        true, predicted = (
            np.atleast_3d(names[codes.numpy()])[..., upwards]
            for codes in (batch.labels[head], logits.argmax(-1))
        )
        return hidden, true, predicted
