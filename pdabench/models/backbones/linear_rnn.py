"""A gated linear recurrence, h = a h + (1 - |a|) b, whose a and b depend on the input alone."""

import torch
from torch import Tensor, nn

from pdabench.models.backbones.recurrent import (
    Recurrence,
    RecurrentWithKernel,
    State,
    layer_inputs,
    zeros,
)


def scan(a: Tensor, b: Tensor) -> Tensor:
    """Compute h[t] = a[t] h[t - 1] + b[t] by a parallel scan. All are (batch, time, size)."""
    time = b.shape[1]
    if time == 1:
        return b
    if time % 2:
        return scan(*(nn.functional.pad(x, (0, 0, 0, 1)) for x in (a, b)))[:, :-1]
    # Join each two steps into one, solve that half as long problem, and fill in the steps between.
    (a_even, a_odd), (b_even, b_odd) = (x.unflatten(1, (-1, 2)).unbind(2) for x in (a, b))
    odd = scan(a_odd * a_even, torch.addcmul(b_odd, a_odd, b_even))
    even = torch.addcmul(b_even, a_even, nn.functional.pad(odd[:, :-1], (0, 0, 1, 0)))
    return torch.stack([even, odd], 2).flatten(1, 2)


class _Layer(nn.Module, Recurrence):
    def __init__(self, input_size: int, width: int, negative_eigenvalues: bool) -> None:
        super().__init__()
        self.negative_eigenvalues = negative_eigenvalues
        self.from_input = nn.Linear(input_size, 3 * width)
        self.from_state = nn.Linear(width, width, bias=False)

    def prepare(self, inputs: Tensor) -> Tensor:
        return self.from_input(inputs)

    def start(self, prepared: Tensor) -> State:
        return (zeros(prepared, self.from_state.in_features),)

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        a, b, direct = self._terms(prepared)
        hidden = a * state[0] + b
        return (self.from_state(hidden) + direct).tanh(), (hidden,)

    def forward(self, inputs: Tensor) -> Tensor:
        a, b, direct = self._terms(self.prepare(inputs))
        return (self.from_state(scan(a, b)) + direct).tanh()

    def _terms(self, prepared: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return a, the term added to a h, and the input's direct share of the output."""
        gate, value, direct = prepared.chunk(3, -1)
        a = gate.tanh() if self.negative_eigenvalues else (2 * gate).sigmoid()
        return a, (1 - a.abs()) * value, direct


class LinearRNN(RecurrentWithKernel):
    """Stacked gated linear recurrences with `a` in (-1, 1), or else in (0, 1).

    `negative_eigenvalues` selects the first range.
    """

    def __init__(
        self, input_size: int, hidden_size: int, layers: int, negative_eigenvalues: bool = True
    ) -> None:
        super().__init__(input_size, hidden_size)
        sizes = layer_inputs(input_size, hidden_size, layers)
        self.layers = nn.Sequential(*(_Layer(n, hidden_size, negative_eigenvalues) for n in sizes))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return self.layers(inputs)
