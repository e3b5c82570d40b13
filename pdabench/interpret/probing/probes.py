"""Linear and MLP probes for the state, the depth and each slot, with control baselines."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from pdabench.formal.strings import Array
from pdabench.interpret.probing.probed_model import Labelled, ProbedModel, whitening
from pdabench.runs.probing import KINDS

LAST_TOKENS = 3
STEPS = 500

_BATCH, _LEARNING_RATE, _MLP_WIDTH, _RIDGE = 512, 0.03, 128, 1e-4
_ABSENT = -100

Item = TypeVar("Item")


def probe_all(
    trained: ProbedModel,
    untrained: ProbedModel,
    train: Labelled,
    test: Labelled,
    steps: int = STEPS,
) -> list[dict[str, Any]]:
    """Return a record of accuracies for each site, type of probe and target.

    Each has three controls: the untrained model, shuffled labels, and a probe on the last few
    tokens alone. This uses torch's global random generator.
    """
    names, train_labels = _targets(train)
    _, test_labels = _targets(test)
    sites = trained.sites.probed
    classes = 1 + int(max(train_labels.max(), test_labels.max()))
    shuffled = train_labels.clone()
    for labels in shuffled:
        present = labels != _ABSENT
        labels[present] = labels[present][torch.randperm(int(present.sum()))]

    def accuracies(probe_type: str, vectors: tuple[Tensor, ...], labels: Tensor) -> list[float]:
        """Fit a probe to the training vectors, and return its test accuracy on each target."""
        logits = fit_probe(probe_type, vectors[0], labels, classes, steps)
        predicted = torch.cat(
            [logits(batch).max(1).indices for batch in vectors[1].split(4_096)], 1
        )
        right = (predicted == test_labels).sum(1).double()
        return (right / (test_labels != _ABSENT).sum(1)).tolist()

    counts = (test_labels != _ABSENT).sum(1).tolist()
    tokens = 1 + int(max(train.inputs.max(), test.inputs.max()))
    recent = tuple(_last_tokens(strings, tokens) for strings in (train, test))
    from_tokens = {probe_type: accuracies(probe_type, recent, train_labels) for probe_type in KINDS}
    trained_splits = [trained.vectors(strings, sites) for strings in (train, test)]
    fresh_splits = [untrained.vectors(strings, sites) for strings in (train, test)]
    records = []
    for site in with_bar(sites, "probes"):
        vectors = tuple(split[site] for split in trained_splits)
        fresh_vectors = tuple(split[site] for split in fresh_splits)
        for probe_type in KINDS:
            columns = {
                "accuracy": accuracies(probe_type, vectors, train_labels),
                "untrained": accuracies(probe_type, fresh_vectors, train_labels),
                "shuffled": accuracies(probe_type, vectors, shuffled),
                "last_tokens": from_tokens[probe_type],
            }
            records += [
                {"site": site, "probe": probe_type, "target": name, "entries": counts[row]}
                | {column: values[row] for column, values in columns.items()}
                for row, name in enumerate(names)
                if counts[row]
            ]
    return records


def _targets(strings: Labelled) -> tuple[list[str], Tensor]:
    """Return the targets' names, and their labels as (targets, positions).

    An empty slot has no label, so a probe that knows only the depth scores nothing on the slots.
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
    """Return the last few tokens at each position, one-hot, as (positions, features)."""
    padded = nn.functional.pad(strings.inputs, (LAST_TOKENS - 1, 0), value=tokens)
    return one_hot(padded.unfold(1, LAST_TOKENS, 1)[strings.real], tokens + 1).flatten(1).float()


def fit_probe(
    probe_type: str, vectors: Tensor, labels: Tensor, classes: int, steps: int
) -> Callable[[Tensor], Tensor]:
    """Fit a "linear" or "mlp" probe to (positions, size) vectors and (targets, positions) labels.

    Return a function from other vectors to logits of the shape (targets, classes, positions).
    """
    # After whitening one learning rate suits every model, so nothing is tuned.
    mean, transform = vectors.mean(0), whitening(vectors, _RIDGE)
    inputs = (vectors - mean) @ transform
    width = vectors.shape[1]
    hidden = [nn.Linear(width, _MLP_WIDTH), nn.ReLU()] if probe_type == "mlp" else []
    last = nn.Linear(_MLP_WIDTH if hidden else width, len(labels) * classes)
    probe = nn.Sequential(*hidden, last)

    def logits(batch: Tensor) -> Tensor:
        features = probe[:-1](batch).T
        return torch.addmm(last.bias[:, None], last.weight, features).view(len(labels), classes, -1)

    learning_rate = _LEARNING_RATE * (1 if hidden else 5)
    optimizer = torch.optim.Adam(probe.parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for rows in torch.randint(len(inputs), (steps, _BATCH)):
        optimizer.zero_grad()
        cross_entropy(logits(inputs[rows]), labels[:, rows], ignore_index=_ABSENT).backward()
        optimizer.step()
        schedule.step()

    probe.requires_grad_(False)
    return lambda others: logits((others - mean) @ transform)


def separation(vectors: Array, stacks: Array, strings: Array) -> tuple[float, float]:
    """Return the 1-nearest-neighbour accuracy at predicting stacks, and the silhouette score.

    `vectors` is (positions, width). `stacks` and `strings` identify each vector's stack and source
    string. Neighbours are taken from other strings.
    """
    # Only the paper's figure needs these, and they are slow to import.
    from sklearn.metrics import silhouette_score
    from sklearn.model_selection import GroupKFold, cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    folds = GroupKFold(min(5, len(set(strings))))
    nearest = cross_val_score(KNeighborsClassifier(1), vectors, stacks, groups=strings, cv=folds)
    return float(nearest.mean()), float(silhouette_score(vectors, stacks))


def with_bar(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Return the items with a progress bar on a terminal, since a large model takes minutes."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, description, console=console, transient=True)
