"""Linear and MLP probes for the state, the depth and each slot, beside their controls."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from pdabench.interpret.probing.probed_model import Labelled, ProbedModel, whitening
from pdabench.interpret.probing.progress import with_bar
from pdabench.runs.probing import KINDS

LAST_TOKENS = 3
STEPS = 500

_BATCH, _LEARNING_RATE, _MLP_WIDTH, _RIDGE = 512, 0.03, 128, 1e-4
_ABSENT = -100


def probe_all(
    trained: ProbedModel,
    untrained: ProbedModel,
    train: Labelled,
    test: Labelled,
    steps: int = STEPS,
) -> list[dict[str, Any]]:
    """Return a record for each site, kind of probe and target.

    It draws on torch's random numbers.
    """
    names, train_labels = _targets(train)
    test_labels, sites = _targets(test)[1], trained.sites.probed
    classes = 1 + int(max(train_labels.max(), test_labels.max()))
    shuffled = train_labels.clone()
    for labels in shuffled:
        present = labels != _ABSENT
        labels[present] = labels[present][torch.randperm(int(present.sum()))]

    def accuracies(kind: str, vectors: tuple[Tensor, ...], labels: Tensor) -> list[float]:
        logits = fit_probe(kind, vectors[0], labels, classes, steps)
        predicted = torch.cat([logits(some).max(1).indices for some in vectors[1].split(4_096)], 1)
        right = (predicted == test_labels).sum(1).double()
        return (right / (test_labels != _ABSENT).sum(1)).tolist()

    counts = (test_labels != _ABSENT).sum(1).tolist()
    tokens = 1 + int(max(train.inputs.max(), test.inputs.max()))
    recent = tuple(_last_tokens(strings, tokens) for strings in (train, test))
    from_tokens = {kind: accuracies(kind, recent, train_labels) for kind in KINDS}
    ours, fresh = ([s.vectors(part, sites) for part in (train, test)] for s in (trained, untrained))
    records = []
    for site in with_bar(sites, "probes"):
        vectors, fresh_vectors = (tuple(part[site] for part in pair) for pair in (ours, fresh))
        for kind in KINDS:
            columns = {
                "accuracy": accuracies(kind, vectors, train_labels),
                "untrained": accuracies(kind, fresh_vectors, train_labels),
                "shuffled": accuracies(kind, vectors, shuffled),
                "last_tokens": from_tokens[kind],
            }
            records += [
                {"site": site, "probe": kind, "target": name, "entries": counts[row]}
                | {column: values[row] for column, values in columns.items()}
                for row, name in enumerate(names)
                if counts[row]
            ]
    return records


def _targets(strings: Labelled) -> tuple[list[str], Tensor]:
    """Return the targets' names and labels.

    An empty slot has none, so depth alone scores nothing.
    """
    stacks, depths = strings.stacks[strings.real].T, strings.depths[strings.real]
    targets = {"state": strings.states[strings.real]} | ({"depth": depths} if len(stacks) else {})
    for slot, symbols in enumerate(stacks):
        targets[f"bottom {slot}"] = torch.where(depths > slot, symbols - 1, _ABSENT)
    for slot in range(len(stacks)):
        symbols = stacks.gather(0, (depths - 1 - slot).clamp(min=0)[None])[0]
        targets[f"top {slot}"] = torch.where(depths > slot, symbols - 1, _ABSENT)
    return list(targets), torch.stack(list(targets.values()))


def _last_tokens(strings: Labelled, tokens: int) -> Tensor:
    padded = nn.functional.pad(strings.inputs, (LAST_TOKENS - 1, 0), value=tokens)
    return one_hot(padded.unfold(1, LAST_TOKENS, 1)[strings.real], tokens + 1).flatten(1).float()


def fit_probe(
    kind: str, vectors: Tensor, labels: Tensor, classes: int, steps: int
) -> Callable[[Tensor], Tensor]:
    """Fit all targets at once.

    Return a function that gives (targets, classes, positions) logits.
    """
    # After whitening one learning rate suits every model, so nothing is tuned.
    mean, transform = vectors.mean(0), whitening(vectors, _RIDGE)
    inputs, width = (vectors - mean) @ transform, vectors.shape[1]
    hidden = [nn.Linear(width, _MLP_WIDTH), nn.ReLU()] if kind == "mlp" else []
    last = nn.Linear(_MLP_WIDTH if hidden else width, len(labels) * classes)
    probe = nn.Sequential(*hidden, last)

    def logits(batch: Tensor) -> Tensor:
        features = probe[:-1](batch).T
        return torch.addmm(last.bias[:, None], last.weight, features).view(len(labels), classes, -1)

    rate = _LEARNING_RATE * (1 if hidden else 5)
    optimizer = torch.optim.Adam(probe.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for rows in torch.randint(len(inputs), (steps, _BATCH)):
        optimizer.zero_grad()
        cross_entropy(logits(inputs[rows]), labels[:, rows], ignore_index=_ABSENT).backward()
        optimizer.step()
        schedule.step()

    probe.requires_grad_(False)
    return lambda others: logits((others - mean) @ transform)
