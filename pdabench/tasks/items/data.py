"""The DataModule of a task over lists of items."""

import hashlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from pdabench.config.schema import Config
from pdabench.data.batching import BatchPlan, Request
from pdabench.data.files import FilesBySplit, held_out_part
from pdabench.data.split_names import POOL
from pdabench.data.splitting import NO_TEST_FILE, lacks_its_test_split
from pdabench.data.version_1 import files_as_read
from pdabench.errors import InputError, Notes, warn
from pdabench.reading import Reading
from pdabench.tasks.data import TaskDataModule
from pdabench.tasks.items.batches import Item, ItemBatch, ItemBatches
from pdabench.tasks.ratios import Sums


class ItemDataModule(TaskDataModule):
    # What each task defines

    @abstractmethod
    def make_splits(self) -> dict[str, list[Any]]:
        """The items of `train`, `val` and `test`."""

    def make_other_test(self, other: Config) -> list[Any]:
        """The test items of other data, for `pdabench test`."""
        raise InputError(f"the task {self.config.task} cannot be tested on other data")

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        raise InputError(f"the task {self.config.task} reads no input of yours")

    def input_of(self, item: Any) -> bytes:
        """Equal for items whose inputs are equal as the user wrote them."""
        return item.key

    def given_splits(self) -> Collection[str]:
        """The splits that `data.path` has."""
        return self.files_of(self.config).keys()

    def draw_epoch(self, epoch: int, rng: np.random.Generator) -> list[Any] | None:
        """New training items, as many as before; or None to keep those."""
        return None

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        """Those of the `baseline` or the `ceiling`, where there is one."""
        return {}

    # What they share

    def files_of(self, config: Config) -> FilesBySplit:
        assert config.data.path is not None
        is_own = config.data.path == self.config.data.path
        return files_as_read(
            config.data.path, self.reading if is_own else Reading(), config.definition.file_kind
        )

    def inputs(self, split: str) -> list[bytes]:
        return list(map(self.input_of, self.splits[split]))

    @cached_property
    def own_splits(self) -> dict[str, list[Any]]:
        splits = self.make_splits()
        for name, items in splits.items():
            if not items:
                raise InputError(f"the {name} split is empty: the data has too few usable examples")
        return splits

    @cached_property
    def splits(self) -> dict[str, list[Any]]:
        splits, trainer = dict(self.own_splits), self.config.trainer
        if self.other_test is not None:
            splits["test"] = self.make_other_test(self.other_test)
            if not splits["test"]:
                raise InputError("the other data has no example within these lengths")
        for name, limit in (
            ("val", trainer.limit_val_batches),
            ("test", trainer.limit_test_batches),
        ):
            if limit is not None:
                unit = self.config.data.batch_size if isinstance(limit, int) else len(splits[name])
                splits[name] = splits[name][: max(1, int(limit * unit))]
        return splits

    def prepare(self) -> None:
        if count := self.record["overlap"]["train_val"]:
            warn(f"data.path: {count:,} examples are in both train and val")
        super().prepare()

    def cautions(self) -> Notes:
        path, other = self.config.data.path, self.other_test or self.config
        if path and other.data.path == path and lacks_its_test_split(path, self.given_splits()):
            return super().cautions() | NO_TEST_FILE
        return super().cautions()

    def tested_files(self, other: Config) -> list[Path]:
        """Of other data; or of the run's own, those that its test split comes from."""
        files = self.files_of(other)
        if other.data.path == self.config.data.path and "test" not in files:
            return files.get(POOL) or files["train"]
        return held_out_part(files)

    def without_own_training(self, items: list[Any], other: Config) -> list[Any]:
        """Another file is scored as it is. Of the run's own data, only what it has not seen."""
        path = self.config.data.path
        if other.data.path != path or (path is not None and "test" in self.given_splits()):
            return items
        seen = {self.input_of(item) for name in ("train", "val") for item in self.own_splits[name]}
        return [item for item in items if self.input_of(item) not in seen]

    @cached_property
    def record(self) -> dict[str, Any]:
        keys = {name: set(self.inputs(name)) for name in self.splits}
        record: dict[str, Any] = {
            name: {
                "examples": len(items),
                "distinct": len(keys[name]),
                "lengths": {str(n): c for n, c in sorted(Counter(i.length for i in items).items())},
                "fingerprint": _fingerprint(items),
            }
            for name, items in self.splits.items()
        }
        overlap = {f"{a}_{b}": len(keys[a] & keys[b]) for a, b in combinations(keys, 2)}
        return record | {"overlap": overlap}

    def batches(self, request: Request) -> ItemBatches:
        items = self.splits[request.split]
        sizes = np.array([item.size for item in items])
        return ItemBatches(
            # A step on items costs much the same at any width.
            request=request._replace(width=1),
            spec=self.spec,
            items=items,
            sizes=sizes,
            tokens=sizes,
            scored=sum(item.scored for item in items),
            longest=max(item.length for item in items),
            batch_size=self.config.data.batch_size,
            by_length=self.config.data.batching == "by_length",
        )

    def redrawn(self, batches: BatchPlan, epoch: int, rng: np.random.Generator) -> BatchPlan:
        """The loss keeps its normaliser, so an easy epoch's examples weigh as the others do."""
        assert isinstance(batches, ItemBatches)
        if (items := self.draw_epoch(epoch, rng)) is None:
            return batches
        sizes = np.array([item.size for item in items])
        return replace(batches, items=items, sizes=sizes, tokens=sizes)

    def in_batches(
        self, items: Sequence[Any], records: Sequence[dict[str, Any]] = ()
    ) -> Iterator[ItemBatch]:
        """In their order, on the CPU."""
        size = self.config.data.batch_size
        for rows in (slice(first, first + size) for first in range(0, len(items), size)):
            yield ItemBatch(items[rows], torch.device("cpu"), records=records[rows])


def _fingerprint(items: Sequence[Item]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(item.key)
    return digest.hexdigest()[:16]
