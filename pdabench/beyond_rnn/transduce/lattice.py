"""The forward-backward algorithm over a transducer's lattice, in log space.

At node (t, u), u outputs have been written and input t is being read. `blank` (batch, T, U + 1)
moves on to the next input, and `emit` (batch, T, U) writes the next output.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable
from torch.nn.functional import pad


def log_likelihood(blank: Tensor, emit: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
    """Sum over all alignments. `inputs` and `outputs` are lengths, and padding must be finite."""
    return _Lattice.apply(blank, emit, inputs, outputs)


def along(arrivals: Tensor, steps: Tensor) -> Tensor:
    """Return x[i] = logaddexp(arrivals[i], x[i - 1] + steps[i - 1]), along the last dimension."""
    walked = pad(steps.cumsum(-1), (1, 0))
    return walked + (arrivals - walked).logcumsumexp(-1)


class _Lattice(Function):
    """The gradient is each edge's posterior, so no -inf ever meets autograd."""

    @staticmethod
    def forward(ctx: Any, blank: Tensor, emit: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        # `along` subtracts long sums, for which float32 has too few digits.
        kind, blank, emit = blank.dtype, blank.double(), emit.double()
        nodes = torch.arange(blank.shape[2], device=blank.device)
        forward, arrivals = torch.empty_like(blank), (nodes == 0).double().log()
        for t in range(blank.shape[1]):
            forward[:, t] = along(arrivals, emit[:, t])
            arrivals = forward[:, t] + blank[:, t]
        total = (forward + blank)[torch.arange(len(blank)), inputs - 1, outputs]
        ctx.save_for_backward(blank, emit, inputs, outputs, forward - total[:, None, None])
        return total.to(torch.promote_types(kind, torch.float32))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        blank, emit, inputs, outputs, forward = ctx.saved_tensors
        end = (torch.arange(blank.shape[2], device=blank.device) == outputs[:, None]).double().log()
        backward, after_blank = torch.empty_like(blank), torch.empty_like(blank)
        later = torch.full_like(end, -torch.inf)
        for t in reversed(range(blank.shape[1])):
            after_blank[:, t] = blank[:, t] + torch.where(inputs[:, None] == t + 1, end, later)
            backward[:, t] = later = along(after_blank[:, t].flip(1), emit[:, t].flip(1)).flip(1)
        scale = d_total[:, None, None]
        d_emit = (forward[..., :-1] + emit + backward[..., 1:]).exp()
        return scale * (forward + after_blank).exp(), scale * d_emit, None, None
