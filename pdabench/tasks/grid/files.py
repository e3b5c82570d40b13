"""A user's images and labels, from IDX, npy or npz files."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pdabench.config.task_sections import GridConfig
from pdabench.data.collection import files_by_split
from pdabench.data.readers import POOL, split_named_in
from pdabench.errors import InputError
from pdabench.formal.strings import Array
from pdabench.tasks.grid.images import Image, labelled
from pdabench.tasks.items.arrays import check_numbers, read_arrays
from pdabench.text import open_bytes

MAX_PIXELS = 1_000_000
_MOST_CHANNELS = 4
_IMAGES = re.compile(r"(?<![a-z])(x|images?|data|inputs?|arr_0)(?![a-z])")
_LABELS = re.compile(r"(?<![a-z])(y|labels?|targets?|masks?|arr_1)(?![a-z_]*names)(?![a-z])")


def read_images(path: str, config: GridConfig) -> dict[str, list[Image]]:
    """By split, which an array's name or else its file's may give. With none, all are `train`."""
    found: dict[tuple[str, bool], dict[str, Array]] = {}
    for split, files in files_by_split(path).items():
        for file in files:
            if file.suffix == ".gz" and file.with_suffix("") in files:
                continue
            with open_bytes(file) as stream:
                arrays = read_arrays(stream, str(file))
            for key, array in arrays.items():
                name = (key or file.name).lower()
                if _LABELS.search(name) or _IMAGES.search(name):
                    group = split_named_in(key) or split, bool(_LABELS.search(name))
                    found.setdefault(group, {})[f"{file}{f'[{key}]' * bool(key)}"] = array
    parts = {}
    for split in dict.fromkeys(split for split, _ in found) or [POOL]:
        pixels, labels = (found.get((split, is_label), {}) for is_label in (False, True))
        if not pixels or len(pixels) != len(labels):
            raise InputError(
                f"data.path: {path} has {len(pixels)} arrays of images and {len(labels)} of labels"
                f"{f' for {split}' * (split != POOL)}. An npz file needs x and y, or images and "
                "labels. For IDX files, name the folder that has both."
            )
        pairs = zip(pixels.items(), labels.items(), strict=True)
        parts[split] = [image for one, other in pairs for image in _paired(*one, *other, config)]
    if len(shapes := {image.pixels.shape for part in parts.values() for image in part}) > 1:
        raise InputError(f"data.path: the images must have one shape, not {sorted(shapes)}")
    return {"train": parts.popitem()[1]} if len(parts) == 1 else parts


def images_in(arrays: Mapping[str, Array], name: str, shape: Sequence[int]) -> Array:
    """For `predict`: one image or many, for a run whose images had `shape`."""
    named = [a for key, a in arrays.items() if len(arrays) == 1 or _IMAGES.search(key.lower())]
    if len(named) != 1:
        raise InputError(f"{name}: expected one array of images, not {', '.join(arrays) or 'none'}")
    (array,), (*sides, channels) = named, shape
    if array.ndim in (1, 2) and array.shape[-1] == math.prod(shape):
        array = array.reshape(-1, *shape)
    is_one = array.ndim == len(sides) + (channels > 1) or array.shape == tuple(shape)
    return as_images(array[None] if is_one else array, name, len(sides))


def as_images(array: Array, name: str, dimensions: int) -> Array:
    """As (images, *sides, channels)."""
    check_numbers(array, name)
    shape = array.shape
    if array.ndim == dimensions == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        array = array.reshape(len(array), math.isqrt(shape[1]), -1)
    if array.ndim == dimensions + 1:
        array = array[..., None]
    if array.ndim != dimensions + 2:
        raise InputError(
            f"{name}: its shape {shape} is not (images, {dimensions} sides) with or without "
            "channels. Set grid.dimensions if the images have another number of sides."
        )
    if array.shape[1] <= _MOST_CHANNELS < array.shape[-1]:
        array = np.moveaxis(array, 1, -1)
    if array[0, ..., 0].size > MAX_PIXELS:
        raise InputError(f"{name}: its shape {shape} is past the limit of {MAX_PIXELS:,} pixels")
    return array


def _paired(
    name: str, array: Array, label_name: str, labels: Array, config: GridConfig
) -> list[Image]:
    pixels = as_images(array, name, config.dimensions)
    wanted = pixels.shape[:-1] if config.goal == "segment" else pixels.shape[:1]
    if labels.shape not in (wanted, (*wanted, 1)):
        raise InputError(
            f"{label_name}: the labels have shape {labels.shape}, but images of shape "
            f"{array.shape} need {wanted} to {config.goal}"
        )
    if labels.dtype.kind in "SU":
        return labelled(pixels, labels.reshape(wanted).astype(str))
    check_numbers(labels, label_name)
    if (labels != labels.astype(np.int64)).any():
        raise InputError(f"{label_name}: labels must be whole numbers or text")
    return labelled(pixels, labels.reshape(wanted).astype(np.int64))
