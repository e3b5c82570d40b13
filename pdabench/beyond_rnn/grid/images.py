"""Labelled images: scikit-learn's digits, generated shapes, and their elastic deformation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.batches import hash_of
from pdabench.config.schema import Config
from pdabench.formal.strings import Array

SHAPES = ("ball", "box", "diamond")
_NORMS, _NOISE = (2, np.inf, 1), 0.2
# Simard et al. smooth the displacements over 4 of MNIST's 28 pixels.
_SMOOTHING = 4 / 28


@dataclass(frozen=True)
class Image:
    pixels: Array
    """(*sides, channels)"""
    label: Any = None
    """An array with no dimensions, or with the sides."""
    length = 0

    @property
    def key(self) -> bytes:
        return self.pixels.tobytes()

    @property
    def size(self) -> int:
        return self.pixels[..., 0].size

    @property
    def scored(self) -> int:
        return int(self.label.size)


def labelled(pixels: Array, labels: Array) -> list[Image]:
    return [Image(one, np.asarray(label)) for one, label in zip(pixels, labels, strict=True)]


def digits() -> list[Image]:
    """Return Alpaydin and Kaynak's 1,797 digits of 8 × 8 pixels."""
    from sklearn.datasets import load_digits

    loaded = load_digits()
    return labelled(loaded.images[..., None].astype(np.float32), loaded.target)


def shapes(config: Config, split: str) -> list[Image]:
    """Draw images of one filled shape in noise. To tell which it is takes a pixel's context."""
    own, rng = config.grid, splitting.rng_of(config, split)
    points = np.moveaxis(np.indices((own.size,) * own.dimensions), 0, -1)

    def image() -> Image:
        kind, radius = rng.integers(len(SHAPES)), rng.uniform(0.22, 0.42) * own.size
        centre = rng.uniform(radius - 0.5, own.size - radius - 0.5, own.dimensions)
        inside = np.linalg.norm(points - centre, _NORMS[kind], axis=-1) <= radius
        pixels = (inside + _NOISE * rng.normal(size=inside.shape)).astype(np.float32)
        label = inside * (kind + 1) if own.goal == "segment" else np.array(SHAPES[kind])
        return Image(pixels[..., None], label)

    return [image() for _ in range(getattr(config.data, f"{split}_size"))]


def warped(image: Image, strength: float, seed: int) -> Image:
    """Move the pixels along a smooth random field, by `strength` of a side on average (RMS)."""
    rng, sides = np.random.default_rng(hash_of(image.key, seed)), image.pixels.shape[:-1]
    places = np.indices(sides).astype(float)
    for axis, side in enumerate(sides):
        field = gaussian_filter(
            rng.uniform(-1, 1, sides), _SMOOTHING * np.array(sides), mode="wrap"
        )
        places[axis] += field * strength * side / np.sqrt(np.mean(field**2))
    channels = np.moveaxis(image.pixels.astype(float), -1, 0)
    pixels = np.stack([map_coordinates(c, places, order=1, mode="nearest") for c in channels], -1)
    if not image.label.ndim:
        return Image(pixels, image.label)
    nearest = (np.clip(p.round(), 0, s - 1).astype(int) for p, s in zip(places, sides, strict=True))
    return Image(pixels, image.label[tuple(nearest)])
