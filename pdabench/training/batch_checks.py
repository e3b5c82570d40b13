"""Refuses batches that would give a wrong result, under `fit` or under a user's own Trainer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pdabench.data.batching import BatchPlan, Origin
from pdabench.data.leaks import leaked
from pdabench.errors import InputError
from pdabench.formal.strings import Array, distinct


class BatchChecks:
    """Checks each source of batches once, and remembers which examples were trained on.

    `differences_from` names the parts of a spec that the model was not built for.
    `check_length` refuses a user's backbone that sees later symbols at that length.
    """

    def __init__(
        self,
        differences_from: Callable[[Mapping[str, Any]], list[str]],
        check_length: Callable[[int], None],
    ) -> None:
        self._differences_from, self._check_length = differences_from, check_length
        self.trained_on: Array = np.zeros(0, np.uint64)
        """The hashes of the inputs that the weights have been trained on. No test scores them."""
        self._last_checked, self._longest_checked = "", 0
        self._trained_origins: set[str] = set()

    def check(self, origin: Origin, phase: str, to_train: Iterable[str] = ()) -> None:
        """Check where a batch comes from. `to_train` are the objectives that it will train."""
        if self._last_checked == (checked := f"{origin.name} {to_train}"):
            return
        if different := self._differences_from(origin.spec):
            raise InputError(
                f"this model was built for other data: its spec differs in {', '.join(different)}"
            )
        if not set(to_train) <= set(origin.objectives):
            raise InputError(
                f"these batches are not for the phase {phase}. Give the Trainer the "
                f"DataModule, or ask it for `train_dataloader(phase={phase!r})`."
            )
        if (plan := origin.plan) is not None:
            self.check_lengths(plan)
            if to_train and origin.name not in self._trained_origins:
                self._trained_origins.add(origin.name)
                self.trained_on = distinct(np.append(self.trained_on, plan.hashes))
        self._last_checked = checked

    def check_lengths(self, plan: BatchPlan) -> None:
        if (length := int(plan.sizes.max(initial=0))) > self._longest_checked:
            self._check_length(length)
            self._longest_checked = length

    def refuse_a_leak(self, test: BatchPlan) -> None:
        if len(seen := leaked(test.hashes, self.trained_on, test.training_hashes)):
            raise InputError(
                f"this model was trained on {len(seen):,} of these test examples. Give the "
                "Trainer the DataModule and not its loader, and they are left out."
            )
