"""The LightningDataModule that each task's own derives from."""

import copy
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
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
from pdabench.data.split_names import NAMES
from pdabench.data.splitting import leaked, overlap_note
from pdabench.errors import InputError, Notes, warn
from pdabench.formal.strings import Array

TRAINING_STREAM = 1
"""Keeps the random numbers of training apart from the others that a seed gives."""


class Loader:
    """Batches on the Trainer's device, with no workers, and already shared out among the ranks."""

    def __init__(self, length: int, batches: Callable[[], Iterator[Any]]) -> None:
        self._length, self._batches = length, batches

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        # Lightning opens an iterator before the epoch starts, so nothing is made until it is read.
        yield from self._batches()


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
        self._has_warned, self._left_out = False, 0

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config)

    # What each task defines

    @cached_property
    def spec(self) -> dict[str, Any]:
        """What a model must know of the data, as plain values."""
        return {}

    @abstractmethod
    def batches(self, request: Request) -> BatchPlan: ...

    @property
    @abstractmethod
    def record(self) -> dict[str, Any]:
        """For each split a `fingerprint` and its sizes; and the `overlap` of each two."""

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
        """Batches of a user's own input, for `pdabench predict`."""

    # What they share

    @property
    def fingerprint(self) -> str:
        return digest([self.record[split]["fingerprint"] for split in NAMES])

    def variant(self, config: Config) -> Self:
        """Return the same data under a config that batches or limits it otherwise."""
        variant = copy.copy(self)
        vars(variant).update({name: getattr(self, name) for name in self.shared_properties})
        variant.config = config
        return variant

    @property
    def has_seen_elsewhere(self) -> bool:
        """Overlapping splits are meant to test on what was trained on."""
        return len(self.seen_elsewhere) > 0 and self.config.data.splits == "disjoint"

    def unseen_rows(self, test: Array, train: Array) -> Array:
        """Mark the test's examples that are not `seen_elsewhere`.

        Both arguments are the hashes of this data's own splits.
        """
        is_seen = np.isin(test, leaked(test, self.seen_elsewhere, train))
        if is_seen.all():
            raise InputError(
                "the model has already been trained on every example of this test split. "
                "Give both the same data.seed and sizes, or test on other data."
            )
        self._left_out = int(is_seen.sum())
        return ~is_seen

    def check_data(self) -> None:
        """Refuse data that cannot be made, if possible at less cost than making it."""
        self.prepare()

    def redrawn(self, batches: BatchPlan, epoch: int, rng: np.random.Generator) -> BatchPlan:
        """The training examples of one epoch, for a task that draws new ones."""
        return batches

    def test_passes(self, objectives: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
        """Each split that a test runs over, with the objectives that it scores there."""
        return [("test", objectives)]

    def cautions(self) -> Notes:
        """What is wrong with the data: a warning when it is used, and a note on the scores."""
        notes = {}
        if self.record and self._left_out:
            notes["seen_elsewhere"] = (
                f"{self._left_out:,} test examples are left out, since the model was trained on "
                "them before it met this data."
            )
        if self.config.data.splits == "disjoint":
            notes["train_overlap"] = self._overlap("train", "training")
            notes["val_overlap"] = self._overlap("val", "validation")
        return {key: text for key, text in notes.items() if text}

    def notes(self) -> Notes:
        """All that a reader of the scores must know of the data."""
        notes = {}
        if self.config.data.splits == "overlapping":
            notes["train_overlap"] = self._overlap("train", "training")
        if self.config.model.select_on == "test":
            notes["selected_on_test"] = "This run picks its epoch on the test split."
        return {key: text for key, text in notes.items() if text} | self.cautions()

    def prepare(self) -> None:
        """Make all splits, and warn of what is wrong with them."""
        self.warn_of_cautions()

    def warn_of_cautions(self) -> None:
        self._has_warned = True
        for note in self.cautions().values():
            warn(note)

    def _overlap(self, split: str, name: str) -> str:
        if not self.record["overlap"][f"{split}_test"]:
            return ""
        return overlap_note(self.input_hashes("test"), self.input_hashes(split), name)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        if self.config.data.path is not None and not self._has_warned:
            self.prepare()

    def train_dataloader(self, phase: str | None = None) -> Loader:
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
        request = self._request(self.config.model.select_on, self._objectives(phase))
        return self._evaluation(self.batches(request))

    def test_dataloader(self, phase: str | None = None) -> Loader:
        """The test split, with each example once, but for any that the model was trained on."""
        data, objectives = self._for_the_model(), self._objectives(phase, "tested_objectives")
        first, *others = (data.batches(self._request(*p)) for p in data.test_passes(objectives))
        if self.trainer is None or not hasattr(self.trainer.lightning_module, "trained_on"):
            first = data.batches(self._request("test", objectives))
            others = [plan for plan in others if plan.request.split != "test"]
        return self._evaluation(replace(first, further_passes=tuple(others)))

    def predict_dataloader(self, phase: str | None = None) -> Loader:
        """The test split, in its own order."""
        batches = self.batches(self._request("test", self._objectives(phase)))
        plan = batches.plan_in_order()
        return Loader(len(plan), lambda: batches.cut(plan, self._device()))

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process makes the splits again, from the cache."""
        made = {n for n in vars(self) if isinstance(getattr(type(self), n, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in made}

    def _evaluation(self, plan: BatchPlan) -> Loader:
        return Loader(len(plan.plan_evaluation()), lambda: plan.evaluation(self._device()))

    def _for_the_model(self) -> Self:
        """Return this data without the test examples that the Trainer's module was trained on."""
        seen = getattr(self.trainer and self.trainer.lightning_module, "trained_on", None)
        if seen is None or self.config.data.splits == "overlapping":
            return self
        if not len(leaked(self.input_hashes("test"), seen, self.input_hashes("train"))):
            return self
        data = self.variant(self.config)
        data.seen_elsewhere = np.union1d(self.seen_elsewhere, seen)
        warn(data.cautions()["seen_elsewhere"])
        return data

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


def data_module_of(config: Config) -> TaskDataModule:
    return pkgutil.resolve_name(config.definition.data_module).from_config(config)
