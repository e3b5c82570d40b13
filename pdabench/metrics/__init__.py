"""The paper's accuracies as torchmetrics, for any training loop.

Each takes `update(preds, target, mask=None)`, as tensors or as NumPy arrays. `preds` are logits or
probabilities with the classes last, or the predicted classes. `mask` is true or 1 at the positions
that count, and a target of -100 does not count either. `compute` gives a share from 0 to 1. It
gives NaN if nothing was counted, or if a prediction that counts is NaN.
"""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torchmetrics import Metric

from pdabench.errors import InputError, suggest

__all__ = ["ClassificationAccuracy", "LMMaskAccuracy", "StackAccuracy", "StateAccuracy"]

Values = Tensor | ArrayLike
_IGNORED = -100
_STACK_KINDS = ("slots", "occupied", "exact")


class _Accuracy(Metric):
    """It counts in int64, since float32 sums stop growing at 2²⁴."""

    full_state_update = False
    higher_is_better = True
    is_differentiable = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Named after the class, or a MetricCollection would take two that start alike for one.
        self._states = [f"{self._kind()}_{name}" for name in ("right", "total", "nans")]
        for name in self._states:
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def _kind(self) -> str:
        return type(self).__name__

    def update(self, preds: Values, target: Values, mask: Values | None = None) -> None:
        self._add(
            self._tensor(preds), self._tensor(target), None if mask is None else self._tensor(mask)
        )

    def _tensor(self, values: Values) -> Tensor:
        if isinstance(values, Tensor):
            return values
        # The copy also serves arrays that are reversed or read-only, as JAX's are.
        array = np.array(values, order="C")
        is_whole = array.dtype.kind in "iu"
        return torch.from_numpy(array.astype(np.int64) if is_whole else array).to(self.device)

    def _add(self, preds: Tensor, target: Tensor, mask: Tensor | None) -> None:
        raise NotImplementedError

    def _count(self, preds: Tensor, right: Tensor, counted: Tensor) -> None:
        is_nan = preds.isnan().reshape(*counted.shape, -1 if preds.numel() else 0).any(-1)
        amounts = (right & counted, counted, is_nan & counted)
        for name, amount in zip(self._states, amounts, strict=True):
            setattr(self, name, getattr(self, name) + amount.sum())

    def compute(self) -> Tensor:
        right, total, nans = (getattr(self, name) for name in self._states)
        return torch.where(nans > 0, torch.nan, right / total)


class ClassificationAccuracy(_Accuracy):
    """The share of strings that are rightly accepted (1) or rejected (0).

    `target` is (strings,). `preds` may also be one probability of acceptance for each string.
    """

    def _add(self, preds: Tensor, target: Tensor, mask: Tensor | None) -> None:
        if preds.is_floating_point() and preds.shape == target.shape:
            if ((preds < 0) | (preds > 1)).any():
                raise InputError("preds: one number for each string must be a probability")
            preds = torch.stack([1 - preds, preds], -1)
        self._count(preds, _classes(preds, target.shape) == target, _counted(target, mask))


class StateAccuracy(_Accuracy):
    """The share of positions at which the state is right. `target` is (strings, positions)."""

    def _add(self, preds: Tensor, target: Tensor, mask: Tensor | None) -> None:
        self._count(preds, _classes(preds, target.shape) == target, _counted(target, mask))


class LMMaskAccuracy(_Accuracy):
    """The share of positions at which the likeliest next symbol, or the end, may follow.

    `target` is (strings, positions, classes), and true for what may follow. A position at which
    nothing may follow does not count.
    """

    def _add(self, preds: Tensor, target: Tensor, mask: Tensor | None) -> None:
        if preds.ndim == target.ndim and preds.shape != target.shape:
            raise InputError(
                f"preds has shape {(*preds.shape,)}, and the LM mask {(*target.shape,)}"
            )
        allowed, best = target.bool(), _classes(preds, target.shape[:-1])
        counted = _counted(best, mask) & allowed.any(-1)
        right = allowed.gather(-1, best.clamp(min=0)[..., None].long())[..., 0]
        self._count(preds, right, counted)


class StackAccuracy(_Accuracy):
    """The share of stack slots, or of whole stacks, that are right.

    `target` is (strings, positions, slots), with 0 for an empty slot. `kind` is `slots` for the
    paper's metric over all slots, `occupied` for those that hold a symbol, or `exact` for the
    positions at which every slot is right.
    """

    def __init__(
        self, kind: Literal["slots", "occupied", "exact"] = "slots", **options: Any
    ) -> None:
        if kind not in _STACK_KINDS:
            raise InputError(f"kind: {kind!r} is not valid. {suggest(kind, _STACK_KINDS)}")
        self.kind = kind
        super().__init__(**options)

    def _kind(self) -> str:
        return f"stack_{self.kind}"

    def _add(self, preds: Tensor, target: Tensor, mask: Tensor | None) -> None:
        right, counted = _classes(preds, target.shape) == target, _counted(target, mask)
        if self.kind == "exact":
            right, counted = (right | ~counted).all(-1), counted.any(-1)
        elif self.kind == "occupied":
            counted &= target != 0
        self._count(preds, right, counted)


def _classes(preds: Tensor, shape: torch.Size) -> Tensor:
    if preds.shape[:-1] == shape:
        return preds.argmax(-1)
    if preds.shape != shape or preds.is_floating_point():
        raise InputError(
            f"preds: expected classes of shape {(*shape,)}, or scores with the classes as a "
            f"further dimension, not {preds.dtype} of shape {(*preds.shape,)}"
        )
    return preds


def _counted(target: Tensor, mask: Tensor | None) -> Tensor:
    counted = target.long() != _IGNORED
    if mask is None:
        return counted
    if mask.shape != target.shape[: mask.ndim]:
        raise InputError(f"mask: its shape {(*mask.shape,)} does not begin {(*target.shape,)}")
    return counted & mask.bool().reshape(*mask.shape, *[1] * (target.ndim - mask.ndim))
