"""A multi-dimensional RNN and a CNN on one set of images: their data, losses and scores."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pdabench.config.schema import Config
from pdabench.data.files import held_out_part, listed
from pdabench.data.split_names import NAMES, POOL
from pdabench.data.version_1 import files_as_read
from pdabench.errors import InputError, warn
from pdabench.reading import Reading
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
_OTHER_SCALE = 3


class GridTask(ItemTask):
    # Data

    def _read(self, config: Config, reading: Reading) -> dict[str, list[Image]]:
        assert config.data.path is not None
        found = files_as_read(config.data.path, reading, holds_arrays=True)
        return files.read_images(config.data.path, found, self.config.grid, reading)

    @cached_property
    def _given(self) -> dict[str, list[Image]]:
        return self._read(self.config, self.reading)

    def read_files(self) -> None:
        self._given  # noqa: B018

    def given_splits(self) -> Collection[str]:
        return self._given.keys()

    def make_splits(self) -> dict[str, list[Image]]:
        config = self.config
        if config.data.path is not None:
            given = {"train" if n == POOL else n: part for n, part in self._given.items()}
            return splitting.completed(given, config.seed)
        if config.grid.source == "digits":
            return splitting.completed({"train": images.digits()}, config.seed)
        return {name: images.shapes(config, name) for name in NAMES}

    def make_other_test(self, other: Config) -> list[Image]:
        if other.data.path == self.config.data.path:
            is_drawn = other.data.path is None and other.grid.source == "shapes"
            return images.shapes(other, "test") if is_drawn else self.own_splits["test"]
        given = held_out_part(self._read(other, Reading()))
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

    def cautions(self) -> list[str]:
        notes, trained = super().cautions(), set(_classes_of(self.splits["train"]))
        for split in ("val", "test"):
            if new := sorted(set(_classes_of(self.splits[split])) - trained):
                shown = listed(list(map(repr, new)))
                notes.append(f"The {split} split has a class that training lacks: {shown}.")
        return notes + self._unlike_training(self.splits["test"], "The test images")

    def _unlike_training(self, given: list[Image], subject: str) -> list[str]:
        notes, known = [], self.vocabulary
        if (shape := given[0].pixels.shape) != tuple(known["shape"]):
            notes.append(f"{subject} have another size, {shape}, than {tuple(known['shape'])}.")
        mean, spread = _scale_of(given)
        is_shifted = abs(mean - known["mean"]) > _OTHER_SCALE / 2 * known["spread"]
        if is_shifted or not 1 / _OTHER_SCALE < spread / known["spread"] < _OTHER_SCALE:
            notes.append(
                f"{subject} are on another scale: their pixels are {mean:.3g} ± {spread:.3g}, "
                f"and those of training {known['mean']:.3g} ± {known['spread']:.3g}."
            )
        return notes

    @cached_property
    def vocabulary(self) -> dict[str, Any]:
        """Pixels are standardised by the training images."""
        splits = self.own_splits
        classes = _classes_of([image for part in splits.values() for image in part])
        if not 2 <= len(classes) <= _MOST_CLASSES:
            raise InputError(f"data.path: {len(classes):,} classes, not 2 to {_MOST_CLASSES:,}")
        (mean, spread), shape = _scale_of(splits["train"]), splits["train"][0].pixels.shape
        return {"classes": classes, "shape": list(shape), "mean": mean, "spread": spread or 1.0}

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
        for note in self._unlike_training(given, f"The images of {name}"):
            warn(note)
        numbers = iter(range(len(given)))
        for batch in self.in_batches(given):
            records: list[dict[str, Any]] = [{"image": next(numbers)} for _ in batch.items]
            for system in self.config.phases:
                chances, best = self._logits(model_for(system)[system], batch).softmax(1).max(1)
                for record, chance, code in zip(records, chances, best.numpy(), strict=True):
                    record[system] = classes[code].tolist()
                    record |= {} if chance.ndim else {f"{system}_probability": chance.item()}
            yield from records


def _scale_of(given: list[Image]) -> tuple[float, float]:
    """The mean and the standard deviation of the pixels."""
    sample = np.array([image.pixels for image in given[:_IMAGES_FOR_THE_SCALE]])
    return float(sample.mean(dtype=float)), float(sample.std(dtype=float))


def _classes_of(given: list[Image]) -> list[Any]:
    return np.unique(np.concatenate([np.unique(image.label) for image in given])).tolist()


def _by_image(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).sum(1)
