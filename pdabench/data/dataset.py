"""A split as a torch Dataset, for a DataLoader or a loop of one's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from pdabench.data.examples import Batch, StringBatches

_CPU = torch.device("cpu")


class LabelledStrings(Dataset[dict[str, Any]]):
    """An item has `symbols`, `accepted`, `tokens` with the start token first, and for an accepted
    string the labels at each position: `symbol`, `allowed`, and any `state` and `stack`.
    """

    def __init__(self, batches: StringBatches) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return self._batches.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        batch = self.collate([{"index": index}])
        tokens, accepted = batch.tokens[0], bool(batch.kinds[0] == 0)
        symbols = self._batches.examples.spec.vocabulary.spell(tokens.tolist())
        item = {"index": index, "symbols": symbols, "accepted": accepted, "tokens": tokens}
        if accepted:
            labels = {"allowed": batch.allowed, **batch.targets}
            item |= {name: value[0] for name, value in labels.items() if name != "recognize"}
        return item

    def collate(self, items: Sequence[Mapping[str, Any]]) -> Batch:
        """Pad items into a batch for `OracleModule`. Give it to a DataLoader as `collate_fn`."""
        return next(self._batches.cut([np.array([item["index"] for item in items])], _CPU))
