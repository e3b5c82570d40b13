"""`pdabench.metrics` against counts by hand."""

import pytest
import torch
from torch.nn.functional import one_hot
from torchmetrics import MetricCollection

from pdabench import InputError, metrics

TRUE = torch.tensor([[[1, 2], [1, 0], [0, 0]], [[2, 0], [2, 2], [1, 1]]])
GUESSED = torch.tensor([[[1, 1], [1, 0], [0, 0]], [[2, 1], [2, 2], [0, 0]]])
MASK = torch.tensor([[1, 1, 1], [1, 1, 0]])


@pytest.mark.parametrize("as_logits", [False, True])
@pytest.mark.parametrize(
    ("kind", "share"), [("slots", 8 / 10), ("occupied", 5 / 6), ("exact", 3 / 5)]
)
def test_the_stack_accuracies(kind, share, as_logits):
    preds = one_hot(GUESSED).float() if as_logits else GUESSED
    assert metrics.StackAccuracy(kind)(preds, TRUE, MASK) == pytest.approx(share)
    padded = TRUE.masked_fill(MASK[..., None] == 0, -100)
    assert metrics.StackAccuracy(kind)(preds, padded) == pytest.approx(share)


def test_a_collection_keeps_apart_two_that_start_alike():
    both = MetricCollection({kind: metrics.StackAccuracy(kind) for kind in ("slots", "exact")})
    both.update(TRUE[:1, :1, :1], TRUE[:1, :1, :1])
    both.update(GUESSED, TRUE, MASK)
    assert both.compute() == pytest.approx({"slots": 9 / 11, "exact": 4 / 6})


def test_batches_add_up_by_their_counts_beyond_float32():
    state = metrics.StateAccuracy()
    state.update(torch.zeros(2**24, dtype=torch.int8), torch.zeros(2**24, dtype=torch.int8))
    for _ in range(4):
        state.update(torch.ones(1, dtype=torch.int8), torch.zeros(1, dtype=torch.int8))
    assert state.compute() < 1


def test_the_lm_mask_and_verdicts():
    allowed = torch.tensor([[[1, 0, 1], [0, 1, 0], [0, 0, 0]]])
    assert metrics.LMMaskAccuracy()(torch.tensor([[2, 0, 1]]), allowed) == 0.5
    assert metrics.ClassificationAccuracy()(torch.tensor([0.9, 0.6]), torch.tensor([1, 0])) == 0.5


def test_logits_with_the_classes_first_are_refused():
    with pytest.raises(InputError, match="further dimension"):
        metrics.StateAccuracy().update(torch.zeros(2, 4, 3), torch.zeros(2, 3, dtype=torch.long))


def test_a_class_beyond_the_lm_mask_is_refused():
    with pytest.raises(InputError, match="beyond the 2"):
        metrics.LMMaskAccuracy().update(torch.tensor([[2, 0]]), torch.ones(1, 2, 2))
