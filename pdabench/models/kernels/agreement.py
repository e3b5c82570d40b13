"""Decides whether a kernel may stand in for a module's `forward`, by trying both."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pdabench.errors import warn
from pdabench.models.kernels import library

_TOLERANCE = 1e-3
_SHORTEST_TRIAL, _LONGEST_TRIAL = 64, 512


class WithKernel(nn.Module):
    """A module whose `forward` is plain torch, and is the truth. Its kernel only saves time.

    The kernel runs once it has given the same values and gradients as `forward`, in the same mode
    and on inputs as long. So an edit to `forward`, a subclass or a hook is what gets trained.
    """

    def __init__(self) -> None:
        super().__init__()
        self._verdicts: dict[tuple[Any, ...], bool] = {}

    def both_ways(self, time: int) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        """Return random inputs that want a gradient, and what `forward` and the kernel make of
        them.
        """
        raise NotImplementedError

    def may_use_kernel(self, inputs: Tensor, time: int = 1) -> bool:
        if not library.usable(inputs):
            return False
        parts = list(self.modules())
        if any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in parts):
            return False
        time = min(_LONGEST_TRIAL, max(_SHORTEST_TRIAL, 1 << (time - 1).bit_length()))
        forwards = (id(vars(part).get("forward", type(part).forward)) for part in parts)
        if (key := (self.training, time, *forwards)) not in self._verdicts:
            self._verdicts[key] = self._kernel_agrees(time)
            if not self._verdicts[key]:
                warn(
                    f"the CPU kernel of {type(self).__name__} differs from its forward(), "
                    "so it runs on plain torch, which is slower"
                )
        return self._verdicts[key]

    def _kernel_agrees(self, time: int) -> bool:
        """Compare the two on a copy with seeded weights, so a resumed run gets the same verdict."""
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            twin = copy.deepcopy(self).requires_grad_()
            for parameter in twin.parameters():
                nn.init.normal_(parameter, std=0.5 * max(parameter.shape[-1:], default=1) ** -0.5)
            try:
                inputs, plain, fast = twin.both_ways(time)
            except RuntimeError:
                return False
            if plain.shape != fast.shape or not plain.requires_grad:
                return False
            leaves, direction = [*inputs, *twin.parameters()], torch.randn_like(plain)
            gradients = [
                torch.autograd.grad(output, leaves, direction, materialize_grads=True)
                for output in (plain, fast)
            ]
        return all(map(_is_close, (plain, *gradients[0]), (fast, *gradients[1])))


def _is_close(plain: Tensor, fast: Tensor) -> bool:
    return bool((plain - fast).abs().max() <= _TOLERANCE * plain.abs().max())
