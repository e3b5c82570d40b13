"""A frozen model and labelled strings, in the form that probes and interventions share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdabench.data.vocabulary import Vocabulary
from pdabench.formal.language import Language
from pdabench.formal.strings import Strings
from pdabench.models.backbones.recurrent import Activations
from pdabench.models.encoder import Encoder

_POSITIONS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Labelled:
    """Each tensor starts with (strings, time). The labels never look ahead."""

    inputs: Tensor
    real: Tensor
    states: Tensor
    stacks: Tensor
    """Bottom first, with 0 for an empty slot."""

    @classmethod
    def of(cls, language: Language, strings: Strings) -> "Labelled":
        trace, vocabulary = language.run(strings), Vocabulary(language.alphabet)
        inputs = vocabulary.encode(strings)
        real = inputs != vocabulary.padding
        states = np.zeros(real.shape, np.int64)
        stacks = np.zeros((*real.shape, language.slots), np.int64)
        states[real], stacks[real] = trace.states, trace.stacks
        return cls(*map(torch.from_numpy, (inputs, real, states, stacks)))

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Tensor | slice) -> "Labelled":
        time = int(self.real[rows].sum(1).max())
        return Labelled(*(tensor[rows, :time] for tensor in vars(self).values()))

    @property
    def depths(self) -> Tensor:
        return (self.stacks > 0).sum(-1)

    def chunks(self) -> Iterator[slice]:
        size = max(1, _POSITIONS_AT_ONCE // self.inputs.shape[1])
        return (slice(first, first + size) for first in range(0, len(self), size))


class ProbedModel:
    """A frozen encoder. `read` maps its vectors, (positions, width), to the symbol's logits."""

    def __init__(self, encoder: Encoder, read: Callable[[Tensor], Tensor]) -> None:
        self._encoder, self._read = encoder.eval(), read
        self.sites = encoder.sites()

    def untrained(self) -> "ProbedModel":
        return ProbedModel(self._encoder.untrained(), self._read)

    @torch.no_grad()
    def run(
        self, inputs: Tensor, real: Tensor, shifts: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Activations]:
        """The logits, (strings, time, classes), and the sites."""
        output, sites = self._encoder.trace(inputs, real.sum(1), shifts)
        return self._read(output.flatten(0, 1)).unflatten(0, inputs.shape), sites

    def vectors(self, strings: Labelled, names: Sequence[str]) -> Activations:
        """For each site, (real positions, size)."""
        pieces = []
        for part in map(strings.__getitem__, strings.chunks()):
            sites = self.run(part.inputs, part.real)[1]
            pieces.append([sites[name][part.real].float() for name in names])
        return dict(zip(names, map(torch.cat, zip(*pieces, strict=True)), strict=True))


def whitening(vectors: Tensor, ridge: float) -> Tensor:
    """A matrix after which centred vectors are uncorrelated. `ridge` damps faint directions."""
    scale = vectors.std(0, correction=0)
    scale = torch.where(scale > 1e-6 * vectors.abs().max(), scale, torch.inf)
    standard = ((vectors - vectors.mean(0)) / scale).double()
    variances, axes = torch.linalg.eigh(standard.T @ standard / len(vectors))
    return (axes / (variances.clamp(min=0) + ridge).sqrt()).float() / scale[:, None]
