"""The recurrence that DeltaNet, Mamba-2 and the mLSTM share. Each head's state S is a matrix.

S ← decay S;  S ← S + strength k (v − Sᵀk)ᵀ;  output = Sᵀq

Without `erases`, the term Sᵀk is left out.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pdabench.kernels.agreement import WithProgram
from pdabench.kernels.program import NoKernelError, Program, Value

_CHUNK = 32
# A decay this strong leaves nothing in a float. A stronger one would round away the decays of the
# later steps in the running sum of their logarithms.
_LOG_OF_NOTHING = -88.0
# Past this many numbers in a head's state, the chunks' matrix products are faster than the kernel.
_LARGEST_STATE_FOR_KERNEL = 64 * 64


class Terms(NamedTuple):
    """Each is (batch, time, heads), or (batch, heads) for a step. The vectors add their size."""

    query: Tensor
    key: Tensor
    value: Tensor
    strength: Tensor
    log_decay: Tensor


class MatrixMemory(WithProgram):
    def __init__(self, heads: int, key_size: int, value_size: int, erases: bool) -> None:
        super().__init__(heads * (2 * key_size + value_size + 2), width=1)
        self._shape, self._erases = (heads, key_size, value_size), erases

    def start(self, like: Tensor) -> Tensor:
        return like.new_zeros(len(like), *self._shape)

    def step(self, terms: Terms, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output, and the new memory."""
        query, key, value, strength, log_decay = terms
        memory = memory * log_decay.exp()[..., None, None]
        if self._erases:
            value = value - (key[..., None] * memory).sum(-2)
        memory = memory + (strength[..., None] * key)[..., None] * value[..., None, :]
        return (query[..., None] * memory).sum(-2), memory

    def forward(self, terms: Terms) -> Tensor:
        """Return the outputs, (batch, time, heads, value size): in parallel within each chunk of
        steps.
        """
        precision = torch.promote_types(terms.strength.dtype, torch.float32)
        chunks = (term.to(precision).transpose(1, 2).split(_CHUNK, 2) for term in terms)
        memory, outputs = self.start(terms.strength).to(precision), []
        with torch.autocast(memory.device.type, enabled=False):
            for chunk in zip(*chunks, strict=True):
                output, memory = self._chunk(Terms(*chunk), memory)
                outputs.append(output)
        return torch.cat(outputs, 2).transpose(1, 2)

    def _chunk(self, terms: Terms, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return one chunk's outputs and the memory after it.

        The terms are (batch, heads, time).
        """
        query, key, value, strength, log_decay = terms
        logs = log_decay.clamp(min=_LOG_OF_NOTHING).cumsum(-1)[..., None]
        steps = torch.arange(logs.shape[2], device=logs.device)
        # How much is left at step t of what step s wrote, and of the memory before the chunk.
        left = (logs - logs.mT).masked_fill(steps[:, None] < steps, -math.inf).exp()
        left_of_memory = logs.exp()
        if self._erases:
            # Each write depends on the earlier ones, which makes a triangular system.
            overlaps = strength[..., None] * (key @ key.mT) * left
            wanted = strength[..., None] * (value - left_of_memory * (key @ memory))
            written = torch.linalg.solve_triangular(
                overlaps.tril(-1), wanted, upper=False, unitriangular=True
            )
        else:
            written = strength[..., None] * value
        output = left_of_memory * (query @ memory) + (query @ key.mT * left) @ written
        memory = left_of_memory[:, :, -1:] * memory + (key.mT * left[:, :, -1:]) @ written
        return output, memory

    def write(self, program: Program, inputs: Value) -> Value:
        heads, keys, values = self._shape
        if keys * values > _LARGEST_STATE_FOR_KERNEL:
            raise NoKernelError
        terms = (head.split([keys, keys, values, 1, 1]) for head in inputs.chunk(heads))
        return program.cat([program.matrix_memory(own, self._erases) for own in terms])

    def through(self, kernel: Callable[..., Tensor], *arguments: Terms) -> Tensor:
        ((*vectors, strength, log_decay),) = arguments
        joined = torch.cat([*vectors, strength[..., None], log_decay.exp()[..., None]], -1)
        return kernel(joined.flatten(2)).unflatten(2, (self._shape[0], -1))

    def example(self, time: int) -> tuple[list[Tensor], tuple[Terms]]:
        heads, key_size, value_size = self._shape
        query, key = nn.functional.normalize(torch.randn(2, 3, time, heads, key_size), dim=-1)
        strength, decay = torch.rand(2, 3, time, heads)
        value = torch.randn(3, time, heads, value_size)
        inputs = [x.requires_grad_() for x in (query, key, value, 2 * strength, -0.2 * decay)]
        return inputs, (Terms(*inputs),)


class SelectiveDecay(nn.Module):
    """Mamba's step size Δ = softplus(x + b), and its decay exp(−Δ A), with an A for each head."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        step = torch.empty(heads).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step_bias = nn.Parameter(step.expm1().log())
        self.log_rate = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the step size, and the decay's logarithm."""
        step = nn.functional.softplus(inputs + self.step_bias)
        return step, -step * self.log_rate.exp()

    def write(self, program: Program, inputs: Value) -> tuple[Value, Value]:
        """Return the step size, and the decay itself."""
        step = program.function("softplus", program.add(inputs, program.parameter(self.step_bias)))
        rate = program.function("exp", program.parameter(self.log_rate))
        return step, program.function("exp", program.multiply(step, rate), inner=-1)
