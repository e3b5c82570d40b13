"""A user's images and labels, from IDX, npy or npz files."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pdabench.beyond_rnn.arrays import check_numbers, read_arrays
from pdabench.beyond_rnn.grid.config import GridConfig
from pdabench.beyond_rnn.grid.images import Image, labelled
from pdabench.beyond_rnn.grid.pairing import (
    Name,
    chosen_arrays,
    pairs_by_name,
    plainly_named,
)
from pdabench.data.files import FilesBySplit
from pdabench.data.splits import POOL
from pdabench.errors import InputError
from pdabench.formal.strings import Array
from pdabench.util.text import decode, open_bytes

MAX_PIXELS = 1_000_000
_MOST_CHANNELS = 4


def read_images(path: str, files: FilesBySplit, config: GridConfig) -> dict[str, list[Image]]:
    """Return the images by the split that an array or its file is named after, or as a POOL."""
    arrays: dict[Name, Array] = {}
    for own in files.values():
        for file in own:
            if not (file.suffix == ".gz" and file.with_suffix("") in own):
                with open_bytes(file) as stream:
                    arrays |= {Name(file, k): a for k, a in read_arrays(stream, str(file)).items()}
    arrays = chosen_arrays(arrays, config.arrays) if config.arrays else plainly_named(arrays)
    parts = {
        split: [
            image
            for pixels, labels in pairs
            for image in _paired(str(pixels), arrays[pixels], str(labels), arrays[labels], config)
        ]
        for split, pairs in pairs_by_name(path, files, arrays).items()
    }
    if len(shapes := {image.pixels.shape for part in parts.values() for image in part}) > 1:
        raise InputError(f"data.path: the images must have one shape, not {sorted(shapes)}")
    return {POOL: parts.popitem()[1]} if len(parts) == 1 else parts


def images_in(arrays: Mapping[str, Array], name: str, shape: Sequence[int]) -> Array:
    """Read one image or many for `predict`, for a run whose images had `shape`."""
    named = [key for key in arrays if len(arrays) == 1 or Name(Path(name), key).role == "images"]
    if len(named) != 1:
        raise InputError(f"{name}: expected one array of images, not {', '.join(arrays) or 'none'}")
    array, (*sides, channels) = arrays[named[0]], shape
    if array.ndim in (1, 2) and array.shape[-1] == math.prod(shape):
        array = array.reshape(-1, *shape)
    is_one = array.shape == tuple(shape) or (
        array.ndim == len(sides) + (channels > 1) and array.shape[1:] != tuple(sides)
    )
    images = as_images(array[None] if is_one else array, name, len(sides))
    # One colour image looks like many grey ones that are three pixels wide.
    if images.shape[1:-1] != tuple(sides) and min(images.shape[1:-1]) <= _MOST_CHANNELS:
        raise InputError(
            f"{name}: its shape {array.shape} is neither one image of the run's shape, "
            f"{tuple(shape)}, nor several"
        )
    return images


def as_images(array: Array, name: str, dimensions: int) -> Array:
    """Reshape an array to (images, *sides, channels)."""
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
    if labels.dtype.kind == "S":
        names, codes = np.unique(labels, return_inverse=True)
        labels = np.array([decode(name, label_name) for name in names.tolist()])[codes]
    if labels.dtype.kind == "U":
        return labelled(pixels, labels.reshape(wanted))
    check_numbers(labels, label_name)
    if (labels != labels.astype(np.int64)).any():
        raise InputError(f"{label_name}: labels must be whole numbers or text")
    return labelled(pixels, labels.reshape(wanted).astype(np.int64))
