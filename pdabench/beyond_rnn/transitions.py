"""Dyer et al.'s transition-based models: Stack LSTMs sum up a parser's stacks, and pick its action.

A parser is plain Python for one sentence. What it pushes or composes is only noted, and is computed
for the whole batch when it is needed. In training all actions are known beforehand, so the steps
that torch takes in turn are as many as a stack is deep, and not as a parser has actions.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pdabench.models.backbones.lstm import LSTM

EMPTY = 0
"""The node of an empty stack."""


class _Table:
    """Numbered nodes, of which the later ones wait to be computed, level by level."""

    def __init__(self, known: int, device: torch.device) -> None:
        self._device = device
        self._rows, self._levels = list(range(known)), [0] * known
        self._waiting: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        self._filled = known

    def _add(self, recipe: Any, level: int) -> int:
        self._waiting[level].append((node := len(self._rows), recipe))
        self._rows.append(-1)
        self._levels.append(level)
        return node

    def _take_waiting(self) -> list[list[Any]]:
        """Return each level's recipes. Their nodes get the table's next rows, in this order."""
        levels = [self._waiting.pop(level) for level in sorted(self._waiting)]
        for node, _ in (entry for level in levels for entry in level):
            self._rows[node], self._levels[node] = self._filled, 0
            self._filled += 1
        return [[recipe for _, recipe in level] for level in levels]

    def _rows_of(self, nodes: Sequence[int], first: int = 0) -> Tensor:
        return torch.tensor([self._rows[node] - first for node in nodes], device=self._device)


class Phrases(_Table):
    """The vectors of `words`, and of what is composed of them.

    `compose` takes the parts' vectors (phrases, most parts, size), their counts, and the labels.
    """

    def __init__(self, words: Tensor, compose: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
        super().__init__(len(words), words.device)
        self._vectors, self._compose = words, compose

    def compose(self, parts: Sequence[int], label: int) -> int:
        return self._add((parts, label), 1 + max(self._levels[part] for part in parts))

    def __getitem__(self, nodes: Sequence[int]) -> Tensor:
        for level in self._take_waiting():
            most = max(len(parts) for parts, _ in level)
            padded = [node for parts, _ in level for node in (*parts, *[0] * (most - len(parts)))]
            vectors = self._vectors[self._rows_of(padded)].view(len(level), most, -1)
            numbers = torch.tensor([(len(p), label) for p, label in level], device=self._device)
            composed = self._compose(vectors, *numbers.unbind(1))
            self._vectors = torch.cat([self._vectors, composed.type_as(self._vectors)])
        return self._vectors[self._rows_of(nodes)]


class StackLSTM(_Table):
    """A node is the LSTM's state after a push. To pop is to go back to the node below."""

    def __init__(self, lstm: LSTM, elements: Callable[[Sequence[int]], Tensor]) -> None:
        weight = lstm.lstm.all_weights[0][0]
        super().__init__(1, weight.device)
        self._cells, self._elements = lstm.cells(), elements
        self._states = [weight.new_zeros(1, 2 * lstm.lstm.hidden_size) for _ in self._cells]

    def push(self, below: int, element: int) -> int:
        return self._add((below, element), self._levels[below] + 1)

    def __getitem__(self, nodes: Sequence[int]) -> Tensor:
        """Return the last layer's hidden vectors."""
        if self._waiting:
            self._compute()
        return self._states[-1][self._rows_of(nodes)].chunk(2, 1)[0]

    def _compute(self) -> None:
        first, end, levels, places = 0, self._filled, self._take_waiting(), []
        for level in levels:
            # The nodes below those of a level are all in the level before it.
            places.append(self._rows_of([below for below, _ in level], first))
            first, end = end, end + len(level)
        inputs = self._elements([element for level in levels for _, element in level])
        for layer, cell in enumerate(self._cells):
            states = [self._states[layer]]
            prepared = cell.prepare(inputs).split(list(map(len, levels)))
            for own, below in zip(prepared, places, strict=True):
                states.append(torch.cat(cell.step(own, states[-1][below].chunk(2, 1))[1], 1))
            self._states[layer] = torch.cat(states)
            inputs = self._states[layer][len(states[0]) :].chunk(2, 1)[0]


class TransitionSystem(ABC):
    """Where one sentence stands."""

    @property
    @abstractmethod
    def done(self) -> bool: ...

    @abstractmethod
    def allowed(self) -> Sequence[bool]:
        """Return whether each kind of action may come next."""

    @abstractmethod
    def tops(self) -> Sequence[int]:
        """Return the top node of each Stack LSTM."""

    @abstractmethod
    def take(self, action: int) -> None: ...


class Chooser(nn.Module):
    """From the tops of the stacks to an action. `kinds` has the kind of each action."""

    _kinds: Tensor

    def __init__(self, stacks: int, width: int, kinds: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.register_buffer("_kinds", torch.tensor(list(kinds)), persistent=False)
        self.layers = nn.Sequential(
            *(nn.Dropout(dropout), nn.Linear(stacks * width, 2 * width), nn.ReLU()),
            nn.Linear(2 * width, len(kinds)),
        )

    def losses(
        self,
        stacks: Sequence[StackLSTM],
        parsers: Sequence[TransitionSystem],
        gold: Sequence[Sequence[int]],
    ) -> Tensor:
        """Return -log p of each sentence's actions."""
        seen = []
        for parser, actions in zip(parsers, gold, strict=True):
            for action in actions:
                seen.append((parser.tops(), parser.allowed()))
                parser.take(action)
        steps = [(row, action) for row, actions in enumerate(gold) for action in actions]
        rows, wanted = torch.tensor(steps, device=self._kinds.device).unbind(1)
        losses = cross_entropy(self._logits(stacks, seen), wanted, reduction="none")
        return losses.new_zeros(len(gold)).index_add(0, rows, losses)

    def run(self, stacks: Sequence[StackLSTM], parsers: Sequence[TransitionSystem]) -> None:
        """Take the likeliest action until every parser is done."""
        while parsers := [parser for parser in parsers if not parser.done]:
            logits = self._logits(stacks, [(parser.tops(), parser.allowed()) for parser in parsers])
            # A diverged model must still pick an action that is allowed.
            best = logits.nan_to_num(neginf=-torch.inf).argmax(1).tolist()
            for parser, action in zip(parsers, best, strict=True):
                parser.take(action)

    def _logits(
        self, stacks: Sequence[StackLSTM], seen: Sequence[tuple[Sequence[int], Sequence[bool]]]
    ) -> Tensor:
        tops, allowed = zip(*seen, strict=True)
        summaries = [stack[own] for stack, own in zip(stacks, zip(*tops, strict=True), strict=True)]
        is_allowed = torch.tensor(allowed, device=self._kinds.device)[:, self._kinds]
        return self.layers(torch.cat(summaries, 1)).masked_fill(~is_allowed, -torch.inf)


def using_all(losses: Tensor, *modules: nn.Module) -> Tensor:
    """Return the same losses. DDP needs a gradient even for weights that a batch had no use for."""
    return losses + 0 * sum(p.sum() for module in modules for p in module.parameters())
