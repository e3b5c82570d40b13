"""The LightningDataModule that each task's own derives from."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import IO, Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from pdabench.config.schema import Config
from pdabench.data.batching import BatchPlan, Request
from pdabench.data.splitting import overlap_note
from pdabench.errors import Notes, warn
from pdabench.reading import Reading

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

    keeps_spec = True
    """Whether a run stores `spec`, since `predict` could not make it again without the data."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.reading = Reading(config.data.reader_version)
        self.other_test: Config | None = None
        """The config of other data, to take the place of the test split. Set it before use."""
        self.phase_index = 0
        """With the seed and the epoch's number, it seeds the order of the batches."""
        self.epoch_tokens: list[int] = []
        """The real tokens in each batch of this epoch, over all devices."""
        self._has_warned = False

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
    def inputs(self, split: str) -> Sequence[Hashable]:
        """A key for each example, equal where the inputs are."""

    @abstractmethod
    def read_input(self, stream: IO[bytes], name: str) -> Iterator[Any]:
        """Batches of a user's own input, for `pdabench predict`."""

    def read_files(self) -> None:
        """Read the files that the config names, so that `reading` has their faults."""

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
        notes = {"misread": self.reading.note()}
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
        return overlap_note(self.inputs("test"), set(self.inputs(split)), name)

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
        return self._evaluation([(self.config.model.select_on, self._objectives(phase))])

    def test_dataloader(self, phase: str | None = None) -> Loader:
        return self._evaluation(self.test_passes(self._objectives(phase, "tested_objectives")))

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

    def _evaluation(self, passes: Sequence[tuple[str, tuple[str, ...]]]) -> Loader:
        plans = [self.batches(self._request(*one)) for one in passes]
        return Loader(
            sum(len(plan.plan_evaluation()) for plan in plans),
            lambda: (batch for plan in plans for batch in plan.evaluation(self._device())),
        )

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
