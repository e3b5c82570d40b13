"""A close look at what a model does on a few test strings. It runs on the CPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdabench.data.examples import SLOTS, Examples
from pdabench.formal.languages import Language
from pdabench.formal.strings import Array, Strings
from pdabench.models.network import Network

_EXAMPLE_STRINGS = 4
# Long enough to use the stack, and short enough to read.
_EXAMPLE_LENGTH = 14


@dataclass
class Inspector:
    network: Network
    language: Language
    strings: Strings
    examples: Examples

    def predicted_stacks(self) -> list[dict[str, Any]]:
        distances = np.abs(self.strings.lengths - _EXAMPLE_LENGTH)
        rows = np.argsort(distances, kind="stable")[:_EXAMPLE_STRINGS]
        _, true, predicted = self._run(rows)
        return [
            {
                "tokens": tokens,
                "true": true[row, : len(tokens) + 1].tolist(),
                "predicted": predicted[row, : len(tokens) + 1].tolist(),
            }
            for row, tokens in enumerate(self._spelled(rows))
        ]

    def hidden_vectors(self, strings: int) -> tuple[Array, Array, Array]:
        """A vector for each distinct prefix, its stack as text, and the string it came from."""
        rows = np.arange(min(strings, len(self.strings)))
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
        return self.strings[rows].spell(self.language.automaton.alphabet)

    @torch.no_grad()
    def _run(self, rows: Array) -> tuple[Tensor, Array, Array]:
        """The hidden vectors, and the names in the true and predicted slots: (strings, time, …)."""
        test, network = self.examples, self.network.cpu().eval()
        test.to(torch.device("cpu"))
        batch = test.batch(torch.from_numpy(rows), int(test.sizes[rows].max()))
        hidden, head = network(batch.inputs, batch.sizes), network.head("stack")
        targets = batch.entries[SLOTS:]
        predicted = head.score(hidden.flatten(0, 1), targets).best
        # With the published sizes, a head has classes that no stack symbol uses.
        names = np.array(["", *self.language.automaton.slot_labels, *"?" * head.bias2.shape[1]])
        true, guessed = (
            names[s.T.reshape(*batch.inputs.shape, -1).numpy()] for s in (targets, predicted)
        )
        return hidden, true, guessed
