"""Labelled images, from files, scikit-learn's digits or generated shapes."""

from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

import numpy as np
import torch

from pdabench.beyond_rnn.arrays import read_arrays
from pdabench.beyond_rnn.grid import files, images
from pdabench.beyond_rnn.grid.batches import by_image, targets_of, warped
from pdabench.beyond_rnn.grid.images import Image
from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.config.schema import Config
from pdabench.data.files import held_out_part
from pdabench.data.splits import NAMES, POOL
from pdabench.errors import InputError, Notes, warn
from pdabench.metrics.ratios import Sums
from pdabench.util.wording import first_few

_MOST_CLASSES = 10_000
_IMAGES_FOR_THE_SCALE = 2_000
_OTHER_SCALE = 3


class GridDataModule(ItemDataModule):
    item_type = Image

    def _read(self, config: Config) -> dict[str, list[Image]]:
        assert config.data.path is not None
        return files.read_images(config.data.path, self.files_of(config), self.config.grid)

    @cached_property
    def _given(self) -> dict[str, list[Image]]:
        return self._read(self.config)

    @cached_property
    def given_splits(self) -> list[str]:
        return list(self._given) if self.config.data.path else []

    def make_splits(self) -> dict[str, list[Image]]:
        config = self.config
        if config.data.path is not None:
            given = {"train" if n == POOL else n: part for n, part in self._given.items()}
            return splitting.completed(given, config.data_seed)
        if config.grid.source == "digits":
            return splitting.completed({"train": images.digits()}, config.data_seed)
        return {name: images.shapes(config, name) for name in NAMES}

    def make_other_test(self, other: Config) -> list[Image]:
        if other.data.path == self.config.data.path:
            is_drawn = other.data.path is None and other.grid.source == "shapes"
            return images.shapes(other, "test") if is_drawn else self.own_splits["test"]
        given = held_out_part(self._read(other))
        self._check_channels(given[0], "data.path")
        if new := set(_classes_of(given)) - set(self.spec["classes"]):
            raise InputError(f"data.path: the run has no class {min(new)!r}")
        return given

    def _check_channels(self, image: Image, name: str) -> None:
        if image.pixels.shape[-1] != (shape := tuple(self.spec["shape"]))[-1]:
            raise InputError(
                f"{name}: its images have shape {image.pixels.shape}, and other channels than the "
                f"run's, {shape}"
            )

    def cautions(self) -> Notes:
        notes, trained = super().cautions(), set(_classes_of(self.splits["train"]))
        for split in ("val", "test"):
            if new := sorted(set(_classes_of(self.splits[split])) - trained):
                shown = first_few(list(map(repr, new)))
                notes[f"new_{split}_class"] = (
                    f"The {split} split has a class that training lacks: {shown}."
                )
        return notes | self._unlike_training(self.splits["test"], "The test images")

    def _unlike_training(self, given: list[Image], subject: str) -> Notes:
        notes, known = {}, self.spec
        if (shape := given[0].pixels.shape) != tuple(known["shape"]):
            notes["size"] = f"{subject} have another size, {shape}, than {tuple(known['shape'])}."
        mean, spread = _scale_of(given)
        is_shifted = abs(mean - known["mean"]) > _OTHER_SCALE / 2 * known["spread"]
        if is_shifted or not 1 / _OTHER_SCALE < spread / known["spread"] < _OTHER_SCALE:
            notes["scale"] = (
                f"{subject} are on another scale: their pixels are {mean:.3g} ± {spread:.3g}, "
                f"and those of training {known['mean']:.3g} ± {known['spread']:.3g}."
            )
        return notes

    @cached_property
    def spec(self) -> dict[str, Any]:
        """Pixels are standardised by the training images."""
        splits = self.own_splits
        classes = _classes_of([image for part in splits.values() for image in part])
        if not 2 <= len(classes) <= _MOST_CLASSES:
            raise InputError(f"data.path: {len(classes):,} classes, not 2 to {_MOST_CLASSES:,}")
        (mean, spread), shape = _scale_of(splits["train"]), splits["train"][0].pixels.shape
        return {"classes": classes, "shape": list(shape), "mean": mean, "spread": spread or 1.0}

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        if reference != "baseline":
            return {}
        both = {"error": batch, "warped_error": warped(batch, self.config)}
        return {
            name: by_image(targets_of(b, self.spec) != self._commonest) for name, b in both.items()
        }

    @cached_property
    def _commonest(self) -> int:
        targets = [
            targets_of(batch, self.spec).flatten()
            for batch in self.in_batches(self.splits["train"])
        ]
        return int(torch.cat(targets).bincount().argmax())

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        pixels = files.images_in(read_arrays(stream, name), name, self.spec["shape"])
        given = list(map(Image, pixels))
        self._check_channels(given[0], name)
        for note in self._unlike_training(given, f"The images of {name}").values():
            warn(note)
        return self.in_batches(given, [{"image": number} for number in range(len(given))])


def _scale_of(given: list[Image]) -> tuple[float, float]:
    """Return the mean and the standard deviation of the pixels."""
    sample = np.array([image.pixels for image in given[:_IMAGES_FOR_THE_SCALE]])
    return float(sample.mean(dtype=float)), float(sample.std(dtype=float))


def _classes_of(given: list[Image]) -> list[Any]:
    return np.unique(np.concatenate([np.unique(image.label) for image in given])).tolist()
