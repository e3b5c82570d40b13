"""Refuses what would give a wrong result, under `fit` or under a user's own Trainer."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from pdabench.data.base_datamodule import leaked
from pdabench.data.batching import BatchPlan, Origin
from pdabench.errors import InputError
from pdabench.formal.strings import Array, distinct
from pdabench.models.user_backbone import (
    check_trained_user_backbone,
    check_user_backbone_at,
    check_user_backbone_repeats,
)

if TYPE_CHECKING:
    from pdabench.training.base_module import TaskModule


class ModuleChecks:
    """Checks a module's batches and a user's backbone, each once, and remembers what it trained on.

    A check of the backbone does nothing for a built-in one.
    """

    def __init__(self, module: "TaskModule") -> None:
        self._module = module
        self.trained_on: Array = np.zeros(0, np.uint64)
        """The hashes of the inputs that the weights have been trained on. No test scores them."""
        self._last_checked, self._longest_checked = "", 0
        self._trained_origins: set[str] = set()
        self._may_train = False

    def before_training(self, length: int = 0) -> None:
        """Refuse a user's backbone whose run would not repeat, or would not open again."""
        module = self._module
        if not self._may_train and (size := module.backbone_input_size()) is not None:
            hardware = module.checked.hardware
            check_user_backbone_repeats(length, module.settings, hardware, size, module.width)
        self._may_train = True

    def check_trained_backbone(self, backbone: nn.Module, input_size: int) -> None:
        """Check a user's backbone again, on its device, with the state that training gave it."""
        module = self._module
        hardware = module.checked.hardware._replace(device=module.device)
        check_trained_user_backbone(backbone, module.settings, hardware, input_size, module.width)

    def check_origin(self, origin: Origin, to_train: Iterable[str] = ()) -> None:
        """Refuse a batch of other data, or one that lacks the labels of `to_train`."""
        key = f"{origin.name} {to_train}"
        if key == self._last_checked:
            return
        if different := self._module.differences_from(origin.spec):
            raise InputError(
                f"this model was built for other data: its spec differs in {', '.join(different)}"
            )
        if not set(to_train) <= set(origin.objectives):
            phase = self._module.phase
            raise InputError(
                f"these batches are not for the phase {phase}. Give the Trainer the "
                f"DataModule, or ask it for `train_dataloader(phase={phase!r})`."
            )
        if (plan := origin.plan) is not None:
            self.check_lengths(plan)
            if to_train and origin.name not in self._trained_origins:
                self._trained_origins.add(origin.name)
                self.trained_on = distinct(np.append(self.trained_on, plan.hashes))
        self._last_checked = key

    def check_lengths(self, plan: BatchPlan) -> None:
        """Refuse a user's backbone that sees later symbols at the plan's greatest length."""
        module, length = self._module, int(plan.sizes.max(initial=0))
        if length > self._longest_checked and (size := module.backbone_input_size()) is not None:
            hardware = module.checked.hardware
            check_user_backbone_at(length, module.settings, hardware, size, module.width)
            self._longest_checked = length

    def refuse_a_leak(self, test: BatchPlan) -> None:
        """Refuse test batches with examples that the weights were trained on in other data."""
        if len(seen := leaked(test.hashes, self.trained_on, test.training_hashes)):
            raise InputError(
                f"this model was trained on {len(seen):,} of these test examples. Give the "
                "Trainer the DataModule and not its loader, and they are left out."
            )
