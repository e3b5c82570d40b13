"""The LightningDataModule that each task's own derives from."""

import copy
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import IO, Any, ClassVar, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from pdabench.config.identity import digest
from pdabench.config.schema import Config
from pdabench.data.batching import BatchPlan, Request
from pdabench.data.leaks import leaked
from pdabench.data.loader import Loader
from pdabench.data.splits import NAMES, overlap_note
from pdabench.errors import Notes, warn
from pdabench.formal.strings import Array

TRAINING_STREAM = 1
"""Keeps the random numbers of training apart from the others that a seed gives."""


class TaskDataModule(LightningDataModule, ABC):
    """A task's three splits. It serves the batches that the Trainer's module needs.

    Without a Trainer, a loader serves `phase`, by default the config's first.
    """

    shared_properties: ClassVar[tuple[str, ...]] = ("own_splits", "spec")
    """The cached properties that depend on the data's source alone, which a `variant` shares."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.seen_elsewhere: Array = np.zeros(0, np.uint64)
        """The hashes of the inputs that the model was trained on before it met this data. The test
        leaves them out. Set it before use."""
        self.other_test: Config | None = None
        """The config of other data, to take the place of the test split. Set it before use."""
        self.is_redrawn = False
        """Whether it stands for a stored run's data, whose seed gave other examples."""
        self.phase_index = 0
        """With the seed and the epoch's number, it seeds the order of the batches."""
        self.epoch_tokens: list[int] = []
        """The real tokens in each batch of this epoch, over all devices."""
        self._has_warned = False
        self._left_out: Notes = {}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config)

    # What a task must define

    @cached_property
    def spec(self) -> dict[str, Any]:
        """What a model must know of the data, as plain values."""
        return {}

    @abstractmethod
    def batches(self, request: Request) -> BatchPlan:
        """Return the plan from which a split's batches are cut."""

    @property
    @abstractmethod
    def record(self) -> dict[str, Any]:
        """Each split's `fingerprint` and sizes, and the `overlap` of each two."""

    @abstractmethod
    def input_hashes(self, split: str) -> Array:
        """Return a uint64 for each example, which is equal where the inputs are."""

    @abstractmethod
    def to_arrays(self) -> dict[str, Array]:
        """Return the data's own splits as named arrays, for a run to keep."""

    @abstractmethod
    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Take the splits from what `to_arrays` gave, and not from their source."""

    @property
    @abstractmethod
    def contents_digest(self) -> str:
        """A digest of the data's own splits that also covers their labels."""

    @abstractmethod
    def read_input(self, stream: IO[bytes], name: str) -> Iterator[Any]:
        """Yield batches of a user's own input, for `pdabench predict`."""

    # What all tasks share

    @property
    def fingerprint(self) -> str:
        return digest([self.record[split]["fingerprint"] for split in NAMES])

    def variant(self, config: Config) -> Self:
        """Return the same data under a config that batches or limits it otherwise."""
        variant = copy.copy(self)
        vars(variant).update({name: getattr(self, name) for name in self.shared_properties})
        variant.config = config
        return variant

    # What a task may define

    def check_source(self) -> None:
        """Refuse data that cannot be made, if possible at less cost than making it."""
        self.prepare()

    def redrawn(self, batches: BatchPlan, epoch: int, rng: np.random.Generator) -> BatchPlan:
        """Return the training examples of one epoch, in a task that draws new ones."""
        return batches

    def test_passes(self, objectives: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
        """Return each split that a test runs over, with the objectives that it scores there."""
        return [("test", objectives)]

    def longer_validation(self) -> list[str]:
        """Return the split of longer examples that each validation also scores, if there is one."""
        return []

    def cautions(self) -> Notes:
        """Return what is wrong with the data. Each is a warning, and a note on the scores."""
        # This makes the splits, and so finds what they leave out.
        overlaps = _overlap_notes(self, ("train", "val"))
        return self._left_out | (overlaps if self.config.data.splits == "disjoint" else {})

    def notes(self) -> Notes:
        """Return all that a reader of the scores must know of the data."""
        notes = _overlap_notes(self, ("train",)) if self.config.data.splits == "overlapping" else {}
        if self.config.model.select_on == "test":
            notes["selected_on_test"] = "This run picks its epoch on the test split."
        return notes | self.cautions()

    def prepare(self) -> None:
        """Make all splits, and warn of what is wrong with them."""
        self.warn_of_cautions()

    def warn_of_cautions(self) -> None:
        self._has_warned = True
        for note in self.cautions().values():
            warn(note)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        if self.config.data.path is not None and not self._has_warned:
            self.prepare()

    def train_dataloader(self, phase: str | None = None) -> Loader:
        """Return shuffled batches of the training split, already shared out among the ranks.

        They serve the phase of the Trainer's module, or without a Trainer `phase`.
        """
        usual, epochs = self.batches(self._request("train", self._objectives(phase))), count()

        def one_epoch() -> Iterator[Any]:
            epoch = self.trainer.current_epoch if self.trainer else next(epochs)
            stream = (TRAINING_STREAM, self.phase_index, epoch)
            rng = np.random.default_rng((self.config.data_seed, *stream))
            batches = self.redrawn(usual, epoch, rng)
            if self.config.data_seed != self.config.seed:
                rng = np.random.default_rng((self.config.seed, *stream))
            plan = batches.plan_epoch(rng)
            self.epoch_tokens = [int(batches.tokens[rows].sum()) for rows in plan]
            return batches.training(plan, self._device())

        return Loader(len(usual), one_epoch)

    def val_dataloader(self, phase: str | None = None) -> Loader:
        """Return batches of the validation split, with each example once."""
        request = self._request(self.config.model.select_on, self._objectives(phase))
        longer = (self.batches(request._replace(split=name)) for name in self.longer_validation())
        return self._evaluation(replace(self.batches(request), further_passes=tuple(longer)))

    def test_dataloader(self, phase: str | None = None) -> Loader:
        """Return batches with each test example once, but for any that the model was trained on."""
        data, objectives = _for_the_model(self), self._objectives(phase, "tested_objectives")
        first, *others = (data.batches(self._request(*p)) for p in data.test_passes(objectives))
        if self.trainer is None or not hasattr(self.trainer.lightning_module, "batch_checks"):
            first = data.batches(self._request("test", objectives))
            others = [plan for plan in others if plan.request.split != "test"]
        return self._evaluation(replace(first, further_passes=tuple(others)))

    def predict_dataloader(self, phase: str | None = None) -> Loader:
        """Return batches of the test split in its own order."""
        batches = self.batches(self._request("test", self._objectives(phase)))
        plan = batches.plan_in_order()
        return Loader(len(plan), lambda: batches.cut(plan, self._device()))

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the splits. A spawned process makes them again, from the cache."""
        made = {n for n in vars(self) if isinstance(getattr(type(self), n, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in made}

    def _evaluation(self, plan: BatchPlan) -> Loader:
        return Loader(len(plan.plan_evaluation()), lambda: plan.evaluation(self._device()))

    def _objectives(self, phase: str | None, attribute: str = "objectives") -> tuple[str, ...]:
        module = self.trainer.lightning_module if self.trainer and phase is None else None
        usual = self.config.definition.objectives(phase or self.config.phases[0])
        return getattr(module, attribute, usual)

    def _request(self, split: str, objectives: tuple[str, ...]) -> Request:
        if self.trainer is None:
            return Request(split, objectives)
        width = getattr(self.trainer.lightning_module, "width", 1)
        return Request(split, objectives, self.trainer.global_rank, self.trainer.world_size, width)

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")


def _overlap_notes(data: TaskDataModule, splits: Sequence[str]) -> Notes:
    """Say how much of the test split is in each of these splits."""
    names = {"train": "training", "val": "validation"}
    return {
        f"{split}_overlap": note
        for split in splits
        if data.record["overlap"][f"{split}_test"]
        if (note := overlap_note(data.input_hashes("test"), data.input_hashes(split), names[split]))
    }


def _for_the_model(data: TaskDataModule) -> TaskDataModule:
    """Return the data without the test examples that its Trainer's module was trained on."""
    checks = getattr(data.trainer and data.trainer.lightning_module, "batch_checks", None)
    if checks is None or data.config.data.splits == "overlapping":
        return data
    if not len(leaked(data.input_hashes("test"), checks.trained_on, data.input_hashes("train"))):
        return data
    unseen = data.variant(data.config)
    unseen.seen_elsewhere = np.union1d(data.seen_elsewhere, checks.trained_on)
    warn(unseen.cautions()["seen_elsewhere"])
    return unseen


def data_module_of(config: Config) -> TaskDataModule:
    return pkgutil.resolve_name(config.definition.data_module).from_config(config)
