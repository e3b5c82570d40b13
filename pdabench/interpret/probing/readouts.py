"""Turns a model's vectors into a yes or a no for each class: a margin above or below 0."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pdabench.interpret.probing.probed_model import Labelled, ProbedModel, Read
from pdabench.interpret.probing.probes import fit_probe

Margins = Callable[[Tensor], Tensor]
Readout = Literal["likeliest closer", "valid symbols", "state head"]

_CERTAIN = 1e4


def margins_of(
    readout: Readout, model: ProbedModel, train: Labelled, steps: int, states: int
) -> Margins:
    """Return the function that reads a model's answers. One with no head gets a fitted one."""
    read = model.read_state if readout == "state head" else model.read
    classes = train.valid.shape[2]
    if read is None and readout == "state head":
        read = _fitted_head(model, train, train.states, states, steps)
    elif read is None:
        read = _fitted_head(model, train, train.following, classes, steps)
    if readout == "state head":
        return lambda vectors: _leads(read(vectors))
    if readout == "likeliest closer":
        return lambda vectors: _leads(read(vectors)[:, classes // 2 : -1])
    logs = read(model.outputs(train)).log_softmax(1)
    comes_next, is_invalid = one_hot(train.following[train.real], classes), ~train.valid[train.real]
    thresholds = torch.stack(list(map(_threshold, logs.T, (comes_next - is_invalid.long()).T)))
    return lambda vectors: read(vectors).log_softmax(1) - thresholds


def _fitted_head(
    model: ProbedModel, train: Labelled, labels: Tensor, classes: int, steps: int
) -> Read:
    logits = fit_probe(
        "mlp", model.outputs(train).float(), labels[train.real][None], classes, steps
    )
    return lambda vectors: logits(vectors)[0].T


def _leads(logits: Tensor) -> Tensor:
    """Return each class's lead over the best of the others."""
    best, second = logits.topk(2, 1).values.split(1, 1)
    return logits - torch.where(logits == best, second, best)


def _threshold(logs: Tensor, signs: Tensor) -> Tensor:
    """Return the log-probability that best divides where a symbol comes, 1, from where it may not,
    -1.
    """
    logs, order = logs[signs != 0].sort()
    if not len(logs):
        return logs.new_tensor(-_CERTAIN)
    # Each 1 below a threshold is one more error, and each -1 is one fewer.
    errors = torch.cat([logs.new_zeros(1), signs[signs != 0][order].cumsum(0)])
    bounds = torch.cat([logs[:1] - _CERTAIN, logs, logs[-1:] + _CERTAIN])
    errors[bounds[:-1] == bounds[1:]] = torch.inf
    return bounds[(cut := int(errors.argmin())) : cut + 2].mean()
