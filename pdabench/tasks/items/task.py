"""A task over lists of items, with one or more systems that each train in a phase of their own."""

import hashlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdabench.config.schema import Config
from pdabench.data.files import FilesBySplit, held_out_part
from pdabench.data.split_names import POOL
from pdabench.data.splitting import NO_TEST_FILE, lacks_its_test_split
from pdabench.data.version_1 import files_as_read
from pdabench.errors import InputError, warn
from pdabench.models.budget import parameters_of, width_for
from pdabench.models.building import trainable
from pdabench.reading import Reading
from pdabench.tasks.base import Task
from pdabench.tasks.items.batches import Item, ItemBatch, ItemBatches
from pdabench.tasks.items.ratios import Ratio, RatioMetrics, Sums


class ItemTask(Task):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.reading = Reading(config.data.reader_version)
        self.head_metrics = {system: tuple(self.ratios(system)) for system in config.phases}
        self._other_test: Config | None = None
        self._batches: dict[tuple[str, int, int], ItemBatches] = {}
        self._epoch_items: list[Any] | None = None

    # What each task defines

    @abstractmethod
    def make_splits(self) -> dict[str, list[Any]]: ...

    @abstractmethod
    def make_other_test(self, other: Config) -> list[Any]: ...

    def input_of(self, item: Any) -> bytes:
        """Equal for items whose inputs are equal as the user wrote them."""
        return item.key

    def given_splits(self) -> Collection[str]:
        """The splits that `data.path` has."""
        return self.files_of(self.config).keys()

    def draw_epoch(self, epoch: int, rng: np.random.Generator) -> list[Any] | None:
        """New training items, as many as before; or None to keep those."""
        return None

    @abstractmethod
    def build_system(self, system: str, width: int) -> nn.Module: ...

    @abstractmethod
    def losses(self, model: Any, batch: ItemBatch, system: str) -> Tensor:
        """For each item, in nats."""

    @abstractmethod
    def ratios(self, system: str) -> Mapping[str, Ratio]: ...

    @abstractmethod
    def sums(self, model: Any, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        """With `loss`. Costly scores may be left out but in a test."""

    def reference_sums(self, reference: str, batch: ItemBatch, system: str) -> Sums:
        """Those of the `baseline` or the `ceiling`, where there is one."""
        return {}

    # The model

    @cached_property
    def width(self) -> int:
        """A budget is that of the first system."""
        model, first = self.config.model, self.config.phases[0]
        self.vocabulary  # noqa: B018 - read now, since `width_for` passes over errors
        if model.parameters is None:
            return model.hidden_size or 1
        return width_for(model.parameters, lambda width: self.build_system(first, width))

    def build_model(self) -> nn.ModuleDict:
        return nn.ModuleDict({s: self.build_system(s, self.width) for s in self.config.phases})

    def backbone_sizes(self) -> Collection[tuple[int, int]]:
        return ()

    def parameter_counts(self, model: nn.ModuleDict) -> dict[str, Any]:
        counts = {system: parameters_of(module) for system, module in model.items()}
        return {"parameters": counts[self.config.phases[0]], "system_parameters": counts}

    def heads(self, *phases: str) -> tuple[str, ...]:
        return phases

    def heads_scored_after(self, phase: int) -> tuple[str, ...]:
        return (self.config.phases[phase],)

    def trained_parameters(self, model: nn.ModuleDict, phase: str) -> list[nn.Parameter]:
        return list(trainable(model[phase]))

    def loss(
        self, model: Any, batch: ItemBatch, phase: str, per_batch: tuple[float, float]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.losses(model, batch, phase).sum() * (batch.present / per_batch[0])
        return loss, {phase: loss}

    # Data

    def files_of(self, config: Config) -> FilesBySplit:
        assert config.data.path is not None
        is_own = config.data.path == self.config.data.path
        return files_as_read(config.data.path, self.reading if is_own else Reading())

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
        if self._other_test is not None:
            splits["test"] = self.make_other_test(self._other_test)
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

    def check_data(self) -> None:
        self.prepare()

    def prepare(self) -> None:
        if count := self.data_record["overlap"]["train_val"]:
            warn(f"data.path: {count:,} examples are in both train and val")
        for note in self.cautions():
            warn(note)

    def cautions(self) -> list[str]:
        path, other = self.config.data.path, self._other_test or self.config
        if path and other.data.path == path and lacks_its_test_split(path, self.given_splits()):
            return [*super().cautions(), NO_TEST_FILE]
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

    def use_other_test_data(self, other: Config) -> None:
        self._other_test = other

    @cached_property
    def data_record(self) -> dict[str, Any]:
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

    def start_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        if (items := self.draw_epoch(epoch, rng)) is not None:
            self._epoch_items = items
            self._batches = {key: b for key, b in self._batches.items() if key[0] != "train"}

    def batches(
        self, split: str, heads: Collection[str], rank: int = 0, world: int = 1
    ) -> ItemBatches:
        if (split, rank, world) not in self._batches:
            items = (split == "train" and self._epoch_items) or self.splits[split]
            sizes = np.array([item.size for item in items])
            self._batches[split, rank, world] = ItemBatches(
                items=items,
                sizes=sizes,
                tokens=sizes,
                scored=sum(item.scored for item in items),
                batch_size=self.config.data.batch_size,
                rank=rank,
                world_size=world,
                by_length=self.config.data.batching == "by_length",
            )
        return self._batches[split, rank, world]

    def in_batches(self, items: Sequence[Any]) -> Iterator[ItemBatch]:
        """In their order, on the CPU."""
        size = self.config.data.batch_size
        for first in range(0, len(items), size):
            yield ItemBatch(items[first : first + size], torch.device("cpu"))

    # Scores

    def metrics(self, heads: Collection[str], split: str = "val", **options: Any) -> RatioMetrics:
        longest = max(item.length for item in self.splits[split])
        return RatioMetrics({head: self.ratios(head) for head in heads}, longest, **options)

    def score(self, model: Any, batch: ItemBatch, split: str, metrics: RatioMetrics) -> None:
        for system in metrics.heads:
            metrics.update(batch, system, self.sums(model, batch, system, split == "test"))

    def references(self, heads: Collection[str]) -> dict[str, Any]:
        found = {}
        for reference in ("baseline", "ceiling"):
            metrics = self.metrics(heads, "test", sync_on_compute=False)
            for batch in self.batches("test", heads).evaluation():
                for system in heads:
                    metrics.update(batch, system, self.reference_sums(reference, batch, system))
            found[reference] = metrics.compute()
        return {"baseline": found["baseline"], "ceiling": found["ceiling"]["scores"]}


def _fingerprint(items: Sequence[Item]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(item.key)
    return digest.hexdigest()[:16]
