"""Beck et al.'s sLSTM: an exponential input gate, a normaliser, and recurrence within each head.

c ← f c + i z;  n ← f n + i;  h = o c / n. The state here is c / n and log n, which gives the same h
and cannot overflow.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from pdabench.kernels.agreement import WithProgram
from pdabench.models.backbones.recurrent import Recurrence, State, unroll
from pdabench.models.backbones.residual import (
    HeadNorm,
    RecurrentMixer,
    ShortConvolution,
    head_size,
)

# Stands for the logarithm of 0.
_EMPTY = -1e4


class ScalarMemory(WithProgram, Recurrence):
    """The sLSTM's recurrence, from (batch, time, heads, 4 × size) to (batch, time, heads, size).

    Its input is the input-dependent term of the pre-activations of i, f, z and o.
    """

    def __init__(self, heads: int, size: int) -> None:
        super().__init__(4 * heads * size, size)
        self.recurrent = nn.Parameter(torch.zeros(heads, 4 * size, size))

    def start(self, prepared: Tensor) -> State:
        heads, _, size = self.recurrent.shape
        zeros = self.recurrent.new_zeros(len(prepared), heads, size)
        return zeros, zeros, zeros + _EMPTY

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell, log_normaliser = state
        gates = prepared + torch.einsum("hgs,bhs->bhg", self.recurrent, hidden)
        write, forget, candidate, show = gates.type_as(cell).chunk(4, -1)
        log_normaliser = torch.logaddexp(logsigmoid(forget) + log_normaliser, write)
        cell = torch.lerp(cell, candidate.tanh(), (write - log_normaliser).exp())
        hidden = show.sigmoid() * cell
        return hidden, (hidden, cell, log_normaliser)

    def forward(self, gates: Tensor) -> Tensor:
        return unroll(self, gates)[0]


class ScalarLSTM(RecurrentMixer):
    """The sLSTM's mixer."""

    def __init__(self, width: int, heads: PositiveInt = 4, convolution: PositiveInt = 4) -> None:
        super().__init__()
        # LayerNorm over only two dimensions would reduce them to a sign.
        self.heads, size = heads, head_size(width, heads, least=3)
        self.convolution = ShortConvolution(width, convolution) if convolution > 1 else None
        self.input_and_forget = nn.Linear(width, 2 * heads * size)
        self.candidate_and_output = nn.Linear(width, 2 * heads * size)
        self.memory = ScalarMemory(heads, size)
        self.norm = HeadNorm(heads, size, centred=True)
        self.out = nn.Linear(heads * size, width, bias=False)
        self.parts = ["", "cell", "normaliser"]
        if self.convolution:
            self.parts.append("convolution")
        for gates in (self.input_and_forget, self.candidate_and_output):
            nn.init.normal_(gates.weight, std=(2 / (5 * width)) ** 0.5)
            nn.init.zeros_(gates.bias)
        self.initialise_at(0)

    @torch.no_grad()
    def initialise_at(self, depth: float) -> None:
        """Set the forget biases as the authors do: later layers get more long memories."""
        biases = self.input_and_forget.bias.view(self.heads, 2, -1)
        biases[:, 1] = 5 - 12 * torch.linspace(0, 1, biases.shape[2]) ** (0.3 + 1.3 * depth)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        filtered = self.convolution(inputs) if self.convolution else inputs
        return self.out(self.norm(self.memory(self._gates(inputs, filtered))))

    def start(self, prepared: Tensor) -> State:
        earlier = [self.convolution.start(prepared)] if self.convolution else []
        return *self.memory.start(prepared), *earlier

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        filtered, earlier = prepared, list(state[3:])
        if self.convolution:
            filtered, earlier[0] = self.convolution.step(prepared, earlier[0])
        hidden, state = self.memory.step(self._gates(prepared, filtered), state[:3])
        return self.out(self.norm(hidden)), (*state, *earlier)

    def _gates(self, inputs: Tensor, filtered: Tensor) -> Tensor:
        halves = self.input_and_forget(filtered), self.candidate_and_output(inputs)
        return torch.cat([half.unflatten(-1, (self.heads, -1)) for half in halves], -1)
