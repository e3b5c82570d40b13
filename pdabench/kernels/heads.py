"""The C kernels of the heads. `weights` are each layer's weight and bias, in order."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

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
        assert targets.shape == (windows.count, hidden.shape[0]) and targets.dtype == torch.int64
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


class Classifiers(NamedTuple):
    """The heads on some windows, with their targets: (heads, tokens)."""

    windows: Windows
    targets: Tensor
    weights: Sequence[Tensor]


def heads_losses(
    groups: Sequence[Classifiers], shares: Tensor, scale: float, hidden: Tensor
) -> tuple[Tensor, ...]:
    """Return each group's loss, as `Heads.loss` defines it. It is fastest if they are summed."""
    weights = (weight for group in groups for weight in group.weights)
    arrays = (shares.float().contiguous(), hidden.contiguous())
    losses: tuple[Tensor, ...] = _HeadsLosses.apply(groups, scale, *arrays, *weights)
    return losses


class _HeadsLosses(Function):
    """Computes the losses and the gradients of their sum in one pass."""

    @staticmethod
    def forward(
        ctx: Any,
        groups: Sequence[Classifiers],
        scale: float,
        shares: Tensor,
        hidden: Tensor,
        *weights: Tensor,
    ) -> tuple[Tensor, ...]:
        losses, ctx.gradients = _train(groups, [scale] * len(groups), shares, hidden)
        ctx.groups, ctx.scale = groups, scale
        ctx.save_for_backward(shares, hidden, *weights)
        return tuple(hidden.new_full((), loss) for loss in losses)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_losses: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd may take the gradients over and change them, so they serve only once.
        gradients, ctx.gradients = ctx.gradients, None
        factors = [d_loss.item() for d_loss in d_losses]
        if gradients is None or len(set(factors)) > 1:
            scales = [ctx.scale * factor for factor in factors]
            _, gradients = _train(ctx.groups, scales, *ctx.saved_tensors[:2])
        elif factors[0] != 1:
            torch._foreach_mul_(gradients, factors[0])
        return None, None, None, *gradients


def _train(
    groups: Sequence[Classifiers], scales: Sequence[float], shares: Tensor, hidden: Tensor
) -> tuple[list[float], list[Tensor]]:
    """Return the losses, and the gradients of their sum: for `hidden`, and for each weight."""
    threads, gradients = torch.get_num_threads(), [torch.zeros_like(hidden)]
    losses: list[float] = []
    for (windows, targets, weights), scale in zip(groups, scales, strict=True):
        heads = _Heads.of(windows, targets := targets.contiguous(), hidden, *weights)
        sums = (ctypes.c_float * threads)()
        parts = hidden.new_zeros(threads * sum(map(Tensor.numel, weights)))
        call("heads_train", heads, shares, scale / windows.count, sums, gradients[0], parts)
        losses.append(sum(sums))
        gradients += summed_gradients(parts, weights)
    return losses, gradients
