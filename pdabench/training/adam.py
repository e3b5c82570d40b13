"""Torch's fused Adam and AdamW on a CPU, with less Python around each step.

For a small model, torch's bookkeeping takes longer than the update itself. The updates and the
stored state are torch's, bit for bit.
"""

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.optim import optimizer as optimizers


class Adam(torch.optim.Adam):
    """`torch.optim.Adam(fused=True)` for real weights on a CPU."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        global_hooks = (
            optimizers._global_optimizer_pre_hooks,
            optimizers._global_optimizer_post_hooks,
        )
        has_hooks = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        if has_hooks or any(global_hooks) or torch.autograd._profiler_enabled():
            return self.profile_hook_step(Adam._step)(self, closure)
        return self._step(closure)

    # Or else torch wraps every step in a profiler's record, which `step` does only if it is needed.
    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for number, group in enumerate(self.param_groups):
                if weights := [weight for weight in group["params"] if weight.grad is not None]:
                    self._update(number, group, weights)
        return loss

    def _update(self, number: int, group: dict[str, Any], weights: list[Any]) -> None:
        states = [self.state[weight] or self._start(weight) for weight in weights]
        update = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
        update(
            weights,
            [weight.grad for weight in weights],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            self._counted_steps(number, states),
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=group["amsgrad"],
            maximize=group["maximize"],
        )

    def _start(self, weight: Tensor) -> dict[str, Tensor]:
        """Give a weight the state that it has before its first update, and return that."""
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        self.state[weight] = state = {"step": torch.zeros((), dtype=torch.float32), **moments}
        return state

    def _counted_steps(
        self, number: int, states: Sequence[dict[str, Tensor]]
    ) -> tuple[Tensor, ...]:
        """Add 1 to each state's step, and return the steps.

        Those of a group are kept as the elements of one tensor, so that this is one operation.
        """
        by_group = vars(self).setdefault("_steps_by_group", {})
        joined, elements = by_group.get(number, (None, ()))
        steps = [state["step"] for state in states]
        if len(steps) != len(elements) or not all(map(is_, steps, elements)):
            joined = torch.stack(steps)
            by_group[number] = joined, (elements := joined.unbind())
            for state, element in zip(states, elements, strict=True):
                state["step"] = element
        joined.add_(1)
        return elements


class AdamW(Adam, torch.optim.AdamW):
    """`torch.optim.AdamW(fused=True)` for real weights on a CPU."""
