"""Refuses a pair that is too long for a system which sets each input beside each output."""

import torch

from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.errors import InputError
from pdabench.models.budget import available_memory


def check_pairs_fit(data: ItemDataModule, system: str, floats_a_cell: int) -> None:
    """Name the longest training pair if its batch cannot fit. All of a batch is padded to it."""
    train, config = data.splits["train"], data.config
    pair = max(train, key=lambda pair: len(pair.source) * len(pair.target))
    cells = min(config.data.batch_size, len(train)) * len(pair.source) * (len(pair.target) + 1)
    on_gpu = config.trainer.accelerator != "cpu" and torch.cuda.is_available()
    available, limit = available_memory(on_gpu)
    if (needed := 4 * floats_a_cell * cells) > available:
        raise InputError(
            f"{pair.place or 'data.max_length'}: a pair of {len(pair.source):,} inputs and "
            f"{len(pair.target):,} outputs is too long for the {system}: its batch needs "
            f"{needed / 1e9:,.0f} GB, and {limit}. Remove it, leave it out with data.max_length, "
            "or lower data.batch_size."
        )
