"""Dyer et al.'s parser: Stack LSTMs over the stack, the buffer and the history of moves."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from pdabench.beyond_rnn.dependency import arc_standard
from pdabench.beyond_rnn.dependency.arc_standard import (
    LEFT,
    RIGHT,
    ROOT,
    SHIFT,
    SWAP,
    ArcStandard,
    Move,
)
from pdabench.beyond_rnn.dependency.config import DependencyConfig
from pdabench.beyond_rnn.dependency.treebank import ParsedSentence
from pdabench.beyond_rnn.transitions import (
    EMPTY,
    Chooser,
    Phrases,
    StackLSTM,
    TransitionSystem,
    using_all,
)
from pdabench.beyond_rnn.words import Words
from pdabench.models.backbones.lstm import LSTM


class StackLSTMParser(nn.Module):
    def __init__(
        self, spec: Mapping[str, Any], config: DependencyConfig, width: int, layers: int
    ) -> None:
        super().__init__()
        self.moves: list[Move] = [(SHIFT, ""), (SWAP, "")]
        self.moves += [(kind, name) for kind in (LEFT, RIGHT) for name in spec["relations"]]
        self.moves += [(ROOT, name) for name in spec["root_relations"]]
        self._actions = {move: action for action, move in enumerate(self.moves)}
        self._column, quarter = config.tags, -(-width // 4)
        self._tags = {tag: code for code, tag in enumerate(spec["tags"], start=1)}
        self.words = Words(spec, width, config.word_dropout)
        self.tags = nn.Embedding(len(self._tags) + 1, quarter) if self._tags else None
        self.token = nn.Sequential(
            nn.Dropout(config.dropout),
            nn.Linear(self.words.size + quarter * bool(self._tags), width),
            nn.ReLU(),
        )
        self.actions, self.relations = (nn.Embedding(len(self.moves), quarter) for _ in range(2))
        self.composition = nn.Linear(2 * width + quarter, width)
        self.stack, self.buffer = LSTM(width, width, layers), LSTM(width, width, layers)
        self.history = LSTM(quarter, width, layers)
        self.chooser = Chooser(3, width, [kind for kind, _ in self.moves], config.dropout)

    def forward(self, sentences: Sequence[ParsedSentence]) -> Tensor:
        """Return -log p of each sentence's gold moves."""
        trees = (arc_standard.moves_of(one.heads, one.relations) for one in sentences)
        gold = [list(map(self._action_of, moves)) for moves in trees]
        losses = self.chooser.losses(*self._begin(sentences), gold)
        return using_all(losses, self.composition, self.relations)

    def parse(self, sentences: Sequence[ParsedSentence]) -> Sequence[ArcStandard]:
        stacks, parsers = self._begin(sentences)
        self.chooser.run(stacks, parsers)
        return parsers

    def _action_of(self, move: Move) -> int:
        """Return a move's class. A relation that training lacks counts as the first of its kind."""
        if move in self._actions:
            return self._actions[move]
        return next(action for action, (kind, _) in enumerate(self.moves) if kind == move[0])

    def _begin(
        self, sentences: Sequence[ParsedSentence]
    ) -> tuple[list[StackLSTM], list["_Parser"]]:
        vectors = self.words([word for sentence in sentences for word in sentence.words])
        if self.tags is not None:
            codes = [self._tags.get(t, 0) for one in sentences for t in getattr(one, self._column)]
            vectors = torch.cat([vectors, self.tags(torch.tensor(codes, device=vectors.device))], 1)
        phrases = Phrases(self.token(vectors), self._compose)
        stacks = [StackLSTM(lstm, phrases.__getitem__) for lstm in (self.stack, self.buffer)]
        stacks.append(StackLSTM(self.history, lambda taken: self.actions.weight[list(taken)]))
        firsts = accumulate((sentence.length for sentence in sentences), initial=0)
        return stacks, [
            _Parser(range(first, first + sentence.length), self.moves, phrases, stacks)
            for sentence, first in zip(sentences, firsts, strict=False)
        ]

    def _compose(self, parts: Tensor, counts: Tensor, actions: Tensor) -> Tensor:
        """Return a subtree, from its head, its dependent and their relation."""
        return self.composition(torch.cat([parts.flatten(1), self.relations(actions)], 1)).tanh()


class _Parser(ArcStandard, TransitionSystem):
    """Beside each word on the stack and in the buffer, it keeps the node of its Stack LSTM."""

    def __init__(
        self, words: range, moves: Sequence[Move], phrases: Phrases, lstms: Sequence[StackLSTM]
    ) -> None:
        super().__init__(len(words))
        self._moves, self._phrases, self._lstms = moves, phrases, lstms
        self._subtrees = dict(enumerate(words, start=1))
        self._stack_nodes, self._buffer_nodes, self._history = [EMPTY], [EMPTY], EMPTY
        for word in self.buffer:
            self._push_on_buffer(word)

    def tops(self) -> tuple[int, int, int]:
        return self._stack_nodes[-1], self._buffer_nodes[-1], self._history

    def take(self, action: int) -> None:
        (kind, relation), two = self._moves[action], self.stack[-2:]
        self.move(kind, relation)
        self._history = self._lstms[2].push(self._history, action)
        if kind == SHIFT:
            self._buffer_nodes.pop()
        elif kind == SWAP:
            self._push_on_buffer(two[0])
        elif kind in (LEFT, RIGHT):
            head, dependent = two[::-1] if kind == LEFT else two
            parts = self._subtrees[head], self._subtrees[dependent]
            self._subtrees[head] = self._phrases.compose(parts, action)
        # Every move leaves a new top, on a stack that is otherwise as it was.
        del self._stack_nodes[len(self.stack) :]
        if self.stack:
            top = self._subtrees[self.stack[-1]]
            self._stack_nodes.append(self._lstms[0].push(self._stack_nodes[-1], top))

    def _push_on_buffer(self, word: int) -> None:
        self._buffer_nodes.append(self._lstms[1].push(self._buffer_nodes[-1], self._subtrees[word]))
