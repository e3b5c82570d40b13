"""The C kernels of the heads. `weights` are each layer's weight and bias, in order."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from pdabench.formal.layout import Windows
from pdabench.kernels.library import call
from pdabench.kernels.running import summed_gradients


class _Heads(ctypes.Structure):
    """The sizes and addresses that `heads.c` reads."""

    _fields_ = (("sizes", ctypes.c_int64 * 9), ("tensors", ctypes.c_void_p * 6))

    @classmethod
    def of(cls, windows: Windows, targets: Tensor, hidden: Tensor, *weights: Tensor) -> "_Heads":
        copies, classes, middle = weights[-2].shape
        if len(weights) == 2:
            middle, weights = 0, weights * 2
        assert targets.shape == (windows.count, len(hidden)) and targets.dtype == torch.int64
        assert windows.end <= hidden.shape[1]
        placement = (windows.start, windows.shift, windows.count)
        sizes = (*hidden.shape, *placement, copies, windows.width, middle, classes)
        return cls(sizes, tuple(tensor.data_ptr() for tensor in (hidden, *weights, targets)))


def heads_score(
    windows: Windows, targets: Tensor, hidden: Tensor, *weights: Tensor, with_probabilities: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return the fields of a `HeadScores`, for `hidden` (tokens, features)."""
    targets, hidden = targets.contiguous(), hidden.contiguous()
    losses, best = hidden.new_empty(targets.shape), torch.empty_like(targets)
    shape = (windows.count, weights[-2].shape[1], len(hidden))
    probabilities = hidden.new_empty(shape) if with_probabilities else None
    call("heads_score", _Heads.of(windows, targets, hidden, *weights), probabilities, losses, best)
    return losses, best, probabilities


def heads_loss(
    windows: Windows, targets: Tensor, shares: Tensor, hidden: Tensor, *weights: Tensor
) -> Tensor:
    """Return the sum of the cross-entropies over heads and tokens, weighted by `shares`."""
    arrays = (targets.contiguous(), shares.float().contiguous(), hidden.contiguous())
    loss: Tensor = _HeadsLoss.apply(windows, *arrays, *weights)
    return loss


class _HeadsLoss(Function):
    """Computes the loss and its gradients in one pass, and keeps those for `backward`."""

    @staticmethod
    def forward(
        ctx: Any,
        windows: Windows,
        targets: Tensor,
        shares: Tensor,
        hidden: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        sums = hidden.new_zeros(threads := torch.get_num_threads())
        gradients = (
            torch.zeros_like(hidden),
            hidden.new_zeros(threads * sum(map(Tensor.numel, weights))),
        )
        call("heads_train", _Heads.of(windows, targets, hidden, *weights), shares, sums, *gradients)
        ctx.save_for_backward(*gradients, *weights)
        return sums.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        d_hidden, parts, *weights = ctx.saved_tensors
        if d_loss.item() != 1:
            d_hidden = d_hidden * d_loss
        return None, None, None, d_hidden, *summed_gradients(parts * d_loss, weights)
