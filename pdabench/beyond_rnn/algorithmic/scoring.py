"""Losses and sums from logits, over classes or over bits. Models and baselines share them."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from pdabench.beyond_rnn.algorithmic.problem import UNSCORED
from pdabench.beyond_rnn.items.batches import LOSS, ItemBatch
from pdabench.metrics.ratios import Sums


def item_losses(logits: Tensor, targets: Tensor) -> Tensor:
    if logits.ndim > targets.ndim:
        return cross_entropy(logits.mT, targets, ignore_index=UNSCORED, reduction="none").sum(1)
    wanted, asked = targets.clamp(min=0).to(logits), (targets != UNSCORED).to(logits)
    return binary_cross_entropy_with_logits(logits, wanted, asked, reduction="none").sum((1, 2))


def best_outputs(logits: Tensor, of_classes: bool) -> Tensor:
    return logits.argmax(-1) if of_classes else (logits > 0).long()


def sums_of(logits: Tensor, batch: ItemBatch) -> Sums:
    targets = batch.padded("targets", UNSCORED)
    right = (best_outputs(logits, logits.ndim > targets.ndim) == targets).flatten(1).sum(1)
    return {
        LOSS: item_losses(logits, targets),
        "right": right,
        "exact": right == batch.column("scored"),
    }
