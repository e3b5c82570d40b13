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


@dataclass
class Inspector:
    network: Network
    data: PDADataModule

    def predicted_stacks(self) -> list[Example]:
        distances = np.abs(self.data.splits["test"].accepted.lengths - _EXAMPLE_LENGTH)
        rows = np.argsort(distances, kind="stable")[:_EXAMPLE_STRINGS]
        _, true, predicted = self._run(rows)
        return [
            Example(
                tokens=tokens,
                true=true[row, : len(tokens) + 1].tolist(),
                predicted=predicted[row, : len(tokens) + 1].tolist(),
            )
            for row, tokens in enumerate(self._spelled(rows))
        ]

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
        """Return the hidden vectors, and the names in the true and predicted slots: (strings, time,
        …).
        """
        network = self.network
        (batch,) = self.data.batches(Request("test", ("stack",))).cut([rows], torch.device("cpu"))
        hidden = network.encoder(batch.tokens, batch.lengths)
        logits = network.logits("stack", hidden, batch.verdict_at)
        # With the published sizes, a head has classes that no stack symbol uses.
        names = np.array(["", *self.data.language_spec.stack_symbols, *"?" * logits.shape[-1]])
        upwards = slice(None, None, -1 if self.data.language_spec.from_top else 1)
        true, predicted = (
            names[s.numpy()][..., upwards] for s in (batch.labels["stack"], logits.argmax(-1))
        )
        return hidden, true, predicted
