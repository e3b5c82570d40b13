"""What models and baselines both do with a batch of images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from pdabench.beyond_rnn.grid import images
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.config.schema import Config


def targets_of(batch: ItemBatch, spec: Mapping[str, Any]) -> Tensor:
    labels = np.array([image.label for image in batch.items])
    return batch.tensor(np.searchsorted(spec["classes"], labels))


def warped(batch: ItemBatch, config: Config) -> ItemBatch:
    items = [images.warped(image, config.grid.warp, config.data_seed) for image in batch.items]
    return ItemBatch(items, batch.device)


def by_image(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).sum(1)
