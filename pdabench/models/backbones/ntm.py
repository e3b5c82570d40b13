"""Graves et al.'s Neural Turing Machine. Memory is (batch, size, locations)."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import softplus

from pdabench.models.backbones.lstm import lstm_update
from pdabench.models.backbones.recurrent import Recurrence, Recurrent, State, zeros

# A memory that starts at a small constant trains faster than a random or a learned one.
_EMPTY = 1e-6
_LARGEST_CONTROL = 20.0
# Below e to this power, weights would become denormal numbers, which are very slow.
_LEAST_LOG_WEIGHT = -25.0
_SHIFTS = (-1, 0, 1)


def address(memory: Tensor, before: Tensor, controls: Tensor) -> Tensor:
    """Return the heads' new weights, (batch, heads, locations), by NTM addressing.

    Content addressing comes first, then interpolation with the previous weights `before`, shifting
    and sharpening. `controls` holds each head's key, strength, gate, sharpness and shifts, as
    pre-activations.
    """
    key, strength, gate, sharpness, shifts = controls.split([memory.shape[1], 1, 1, 1, 3], -1)
    key = key.tanh()
    scaled = key * (softplus(strength) * _inverse_length(key, -1))
    by_content = ((scaled @ memory) * _inverse_length(memory, 1)).softmax(-1)
    gated = before + gate.sigmoid() * (by_content - before)
    moved = torch.stack([gated.roll(shift, -1) for shift in _SHIFTS], -2)
    shifted = (shifts.softmax(-1)[..., None] * moved).sum(-2)
    # Sharpen in log space, since the power itself underflows and gives 0 / 0.
    logs = (1 + softplus(sharpness)) * (shifted + 1e-12).log()
    return (logs - logs.detach().amax(-1, keepdim=True)).clamp(min=_LEAST_LOG_WEIGHT).softmax(-1)


def read(memory: Tensor, weights: Tensor) -> Tensor:
    """Return what each head reads, (batch, heads, size), at `weights` (batch, heads, locations)."""
    return weights @ memory.mT


def write(memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    """Return the memory after all heads erase, then add. Both vectors are (batch, heads, size)."""
    for where, what in zip(weights.split(1, 1), erase.split(1, 1), strict=True):
        memory = memory - memory * (what.mT * where)
    return torch.baddbmm(memory, add.mT, weights)


def _inverse_length(vectors: Tensor, dimension: int) -> Tensor:
    return ((vectors * vectors).sum(dimension, keepdim=True) + 1e-6).rsqrt()


class NTM(Recurrent, Recurrence):
    """A controller of `layers` layers, whose heads read the memory before they write to it."""

    parts: tuple[str, ...]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layers: int,
        controller: Literal["lstm", "feedforward"] = "lstm",
        read_heads: PositiveInt = 1,
        write_heads: PositiveInt = 1,
        locations: PositiveInt = 16,
        memory_size: PositiveInt = 8,
    ) -> None:
        super().__init__()
        self._is_lstm, self._heads = controller == "lstm", [read_heads, write_heads]
        self._memory_shape, self._width = (memory_size, locations), hidden_size
        self.parts = ("reads", "weights", "memory")
        if self._is_lstm:
            for number in range(1, layers + 1):
                self.parts += (f"controller {number} hidden", f"controller {number} cell")
        reads = read_heads * memory_size
        recalled = hidden_size if self._is_lstm else 0
        gates = hidden_size * (4 if self._is_lstm else 1)
        self.from_input = nn.Linear(input_size, gates)
        self.controller = nn.ModuleList(
            nn.Linear((hidden_size if layer else reads) + recalled, gates, bias=layer > 0)
            for layer in range(layers)
        )
        self._controls = [sum(self._heads) * (memory_size + 6), *[write_heads * memory_size] * 2]
        self.heads = nn.Linear(hidden_size, sum(self._controls))
        self.output = nn.Linear(hidden_size + reads, hidden_size)

    def cells(self) -> list[Recurrence]:
        return [self]

    def prepare(self, inputs: Tensor) -> Tensor:
        return self.from_input(inputs)

    def start(self, prepared: Tensor) -> State:
        batch, (size, locations) = len(prepared), self._memory_shape
        # Uniform weights would stay uniform, since all locations start alike.
        weights = prepared.new_zeros(batch, sum(self._heads), locations)
        weights[..., 0] = 1
        memory = prepared.new_full((batch, size, locations), _EMPTY)
        controller_state = [zeros(prepared, self._width)] * (len(self.parts) - 3)
        return zeros(prepared, self._heads[0] * size), weights, memory, *controller_state

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        reads, weights, memory, *controller_state = state
        hidden, controller_state = self._control(prepared, reads, controller_state)
        controls = self.heads(hidden).clamp(-_LARGEST_CONTROL, _LARGEST_CONTROL)
        addressing, erase, add = controls.split(self._controls, -1)
        weights = address(memory, weights, addressing.unflatten(-1, (sum(self._heads), -1)))
        reading, writing = weights.split(self._heads, 1)
        reads, by_head = read(memory, reading).flatten(1), (len(memory), self._heads[1], -1)
        memory = write(memory, writing, erase.sigmoid().view(by_head), add.tanh().view(by_head))
        return torch.cat([hidden, reads], -1), (reads, weights, memory, *controller_state)

    def leave(self, outputs: Tensor) -> Tensor:
        return self.output(outputs)

    def head_weights(self, inputs: Tensor) -> dict[str, Tensor]:
        """Return each head's weights, as (batch, time, locations)."""
        weights = self.trace(inputs, {})[1]["layer 1 weights"].chunk(sum(self._heads), -1)
        counts = zip(("read", "write"), self._heads, strict=True)
        names = [f"{role} head {number}" for role, count in counts for number in range(count)]
        return dict(zip(names, weights, strict=True))

    def _control(
        self, prepared: Tensor, reads: Tensor, controller_state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the controller's output, and each LSTM layer's new hidden vector and cell."""
        hidden, new_state = reads, []
        for number, layer in enumerate(self.controller):
            before = controller_state[2 * number : 2 * number + 2]
            gates = layer(torch.cat([hidden, *before[:1]], -1))
            if number == 0:
                gates = gates + prepared
            if self._is_lstm:
                hidden, cell = lstm_update(gates, before[1])
                new_state += [hidden, cell]
            else:
                hidden = gates.tanh()
        return hidden, new_state
