"""A multi-dimensional RNN and a CNN on one set of images: their data, losses and scores."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pdabench.config.schema import Config
from pdabench.data.splits import NAMES
from pdabench.errors import InputError
from pdabench.tasks.grid import files, images
from pdabench.tasks.grid.images import Image
from pdabench.tasks.grid.networks import CNN, Scanner
from pdabench.tasks.items import splitting
from pdabench.tasks.items.arrays import read_arrays
from pdabench.tasks.items.batches import ItemBatch
from pdabench.tasks.items.ratios import LOSS, SCORED, Ratio, Sums
from pdabench.tasks.items.task import ItemTask

_MOST_CLASSES = 10_000
_IMAGES_FOR_THE_SCALE = 2_000
_WIDEST_SHOWN = 64


class GridTask(ItemTask):
    # Data

    def make_splits(self) -> dict[str, list[Image]]:
        config = self.config
        if config.data.path is not None:
            return splitting.completed(
                files.read_images(config.data.path, config.grid), config.seed
            )
        if config.grid.source == "digits":
            return splitting.completed({"train": images.digits()}, config.seed)
        return {name: images.shapes(config, name) for name in NAMES}

    def make_other_test(self, other: Config) -> list[Image]:
        if other.data.path is None:
            is_drawn = other.grid.source == "shapes"
            return images.shapes(other, "test") if is_drawn else self.own_splits["test"]
        parts = files.read_images(other.data.path, self.config.grid)
        given = parts.get("test") or parts.get("val") or parts["train"]
        self._check_channels(given[0], "data.path")
        if new := set(_classes_of(given)) - set(self.vocabulary["classes"]):
            raise InputError(f"data.path: the run has no class {min(new)!r}")
        return given

    def _check_channels(self, image: Image, name: str) -> None:
        if image.pixels.shape[-1] != (shape := tuple(self.vocabulary["shape"]))[-1]:
            raise InputError(
                f"{name}: its images have shape {image.pixels.shape}, and other channels than the "
                f"run's, {shape}"
            )

    @cached_property
    def vocabulary(self) -> dict[str, Any]:
        """Pixels are standardised by the training images."""
        splits = self.own_splits
        classes = _classes_of([image for part in splits.values() for image in part])
        if not 2 <= len(classes) <= _MOST_CLASSES:
            raise InputError(f"data.path: {len(classes):,} classes, not 2 to {_MOST_CLASSES:,}")
        sample = np.array([image.pixels for image in splits["train"][:_IMAGES_FOR_THE_SCALE]])
        mean, spread = float(sample.mean(dtype=float)), float(sample.std(dtype=float)) or 1.0
        return {"classes": classes, "shape": list(sample.shape[1:]), "mean": mean, "spread": spread}

    def _targets(self, batch: ItemBatch) -> Tensor:
        labels = np.array([image.label for image in batch.items])
        return batch.tensor(np.searchsorted(self.vocabulary["classes"], labels))

    def _warped(self, batch: ItemBatch) -> ItemBatch:
        strength, seed = self.config.grid.warp, self.config.seed
        return ItemBatch([images.warped(one, strength, seed) for one in batch.items], batch.device)

    # The model

    def build_system(self, system: str, width: int) -> nn.Module:
        sizes = self.vocabulary["shape"][-1], len(self.vocabulary["classes"])
        return (Scanner if system == "mdrnn" else CNN)(self.config, *sizes, width)

    def _logits(self, network: nn.Module, batch: ItemBatch) -> Tensor:
        pixels = batch.tensor(np.array([image.pixels for image in batch.items], float))
        return network((pixels - self.vocabulary["mean"]) / self.vocabulary["spread"])

    def losses(self, model: Any, batch: ItemBatch, system: str) -> Tensor:
        logits = self._logits(model[system], batch)
        return _by_image(cross_entropy(logits, self._targets(batch), reduction="none"))

    # Scores

    def ratios(self, system: str) -> dict[str, Ratio]:
        names = ("error", "warped_error")
        return {f"{system}_{name}": Ratio(name, SCORED) for name in names}

    def sums(self, model: Any, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        logits, targets = self._logits(model[system], batch), self._targets(batch)
        sums = {
            LOSS: _by_image(cross_entropy(logits, targets, reduction="none")),
            "error": _by_image(logits.argmax(1) != targets),
        }
        if is_test:
            sums["warped_error"] = self.sums(model, self._warped(batch), system, False)["error"]
        return sums

    def reference_sums(self, reference: str, batch: ItemBatch, system: str) -> Sums:
        if reference != "baseline":
            return {}
        both = {"error": batch, "warped_error": self._warped(batch)}
        return {name: _by_image(self._targets(b) != self._commonest) for name, b in both.items()}

    @cached_property
    def _commonest(self) -> int:
        targets = [
            self._targets(batch).flatten() for batch in self.in_batches(self.splits["train"])
        ]
        return int(torch.cat(targets).bincount().argmax())

    @torch.no_grad()
    def shown_examples(self, model: Any, phase: str) -> list[dict[str, Any]]:
        *sides, _ = self.vocabulary["shape"]
        if len(sides) != 2 or max(sides) > _WIDEST_SHOWN or phase != self.config.phases[0]:
            return []
        (batch,) = self.in_batches(self.splits["test"][:1])
        pictures: dict[str, Any] = {}
        for name, shown in (("image", batch), ("warped", self._warped(batch))):
            grey = shown.items[0].pixels.mean(-1)
            pictures[name] = (grey - grey.min()) / (np.ptp(grey) or 1)
        if self.config.grid.goal == "segment":
            network = model[phase].to("cpu", torch.get_default_dtype()).eval()
            masks = {"labels": self._targets(batch), phase: self._logits(network, batch).argmax(1)}
            highest = len(self.vocabulary["classes"]) - 1
            pictures |= {name: mask[0].numpy() / highest for name, mask in masks.items()}
        return [{"pictures": {n: p.astype(float).round(2).tolist() for n, p in pictures.items()}}]

    def predict(
        self, model_for: Callable[[str], Any], stream: IO[bytes], name: str
    ) -> Iterator[dict[str, Any]]:
        pixels = files.images_in(read_arrays(stream, name), name, self.vocabulary["shape"])
        given, classes = list(map(Image, pixels)), np.array(self.vocabulary["classes"])
        self._check_channels(given[0], name)
        numbers = iter(range(len(given)))
        for batch in self.in_batches(given):
            records: list[dict[str, Any]] = [{"image": next(numbers)} for _ in batch.items]
            for system in self.config.phases:
                chances, best = self._logits(model_for(system)[system], batch).softmax(1).max(1)
                for record, chance, code in zip(records, chances, best.numpy(), strict=True):
                    record[system] = classes[code].tolist()
                    record |= {} if chance.ndim else {f"{system}_probability": chance.item()}
            yield from records


def _classes_of(given: list[Image]) -> list[Any]:
    return np.unique(np.concatenate([np.unique(image.label) for image in given])).tolist()


def _by_image(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).sum(1)
