"""Lample et al.'s BiLSTM-CRF, and their transition-based chunker with Stack LSTMs."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pdabench.beyond_rnn.entities.config import EntitiesConfig
from pdabench.beyond_rnn.entities.crf import CRF
from pdabench.beyond_rnn.entities.files import TaggedSentence
from pdabench.beyond_rnn.entities.tags import Entity, entities_of, tags_of
from pdabench.beyond_rnn.transitions import (
    EMPTY,
    Chooser,
    Phrases,
    StackLSTM,
    TransitionSystem,
    using_all,
)
from pdabench.beyond_rnn.words import BiLSTM, Words
from pdabench.models.backbones.lstm import LSTM

OUT, SHIFT, REDUCE = range(3)
"""Type i is reduced by REDUCE + i."""


class Tagger(nn.Module):
    """`forward` gives -log p of each sentence's entities, and `find` the likeliest ones."""

    def __init__(self, spec: Mapping[str, Any], config: EntitiesConfig, width: int) -> None:
        super().__init__()
        self.types: list[str] = spec["types"]
        self.words, self.dropout = (
            Words(spec, width, config.word_dropout),
            nn.Dropout(config.dropout),
        )
        self.size = self.words.size + spec["vector_size"]

    def tokens(self, sentences: Sequence[TaggedSentence]) -> Tensor:
        """Return a vector for each word of all the sentences, as (words, size)."""
        parts = [self.words([word for sentence in sentences for word in sentence.words])]
        if given := [one.vectors for one in sentences if one.vectors is not None]:
            parts.append(torch.from_numpy(np.concatenate(given)).to(parts[0]))
        return self.dropout(torch.cat(parts, 1))

    def known(self, sentence: TaggedSentence) -> list[Entity]:
        """Return the entities whose types training has. The others count only in the scores."""
        return [entity for entity in sentence.entities if entity.type in self.types]


class CRFTagger(Tagger):
    """Its tags are BIOES, and only sequences that fit that scheme have a probability."""

    def __init__(
        self, spec: Mapping[str, Any], config: EntitiesConfig, width: int, layers: int
    ) -> None:
        super().__init__(spec, config, width)
        self._tags = ["O", *(f"{x}-{kind}" if kind else x for kind in self.types for x in "BIES")]
        self._codes, with_ends = {t: code for code, t in enumerate(self._tags)}, [*self._tags, "O"]
        self.lstm = BiLSTM(self.size, width, layers)
        self.emissions = nn.Sequential(
            *(nn.Dropout(config.dropout), nn.Linear(2 * width, width), nn.Tanh()),
            nn.Linear(width, len(self._tags)),
        )
        self.crf = CRF(torch.tensor([[_may_follow(a, b) for b in with_ends] for a in with_ends]))

    def forward(self, sentences: Sequence[TaggedSentence]) -> Tensor:
        emissions, lengths = self._emit(sentences)
        rows = (tags_of(self.known(one), emissions.shape[1], with_ends=True) for one in sentences)
        tags = torch.tensor(
            [[self._codes[tag] for tag in row] for row in rows], device=lengths.device
        )
        return self.crf(emissions, lengths, tags)

    def find(self, sentences: Sequence[TaggedSentence]) -> list[list[Entity]]:
        rows = self.crf.best(*self._emit(sentences))
        return [entities_of(self._tags[code] for code in row) for row in rows]

    def _emit(self, sentences: Sequence[TaggedSentence]) -> tuple[Tensor, Tensor]:
        counts = [sentence.length for sentence in sentences]
        tokens = pad_sequence(list(self.tokens(sentences).split(counts)), batch_first=True)
        lengths = torch.tensor(counts, device=tokens.device)
        return self.emissions(self.lstm(tokens, lengths)), lengths


def _may_follow(before: str, tag: str) -> bool:
    if before[0] in "BI":
        return tag[0] in "IE" and tag[1:] == before[1:]
    return tag[0] not in "IE"


class Chunker(Tagger):
    """OUT moves a word from the buffer to the output, and SHIFT to the stack.

    REDUCE makes an entity of the whole stack, and moves that to the output.
    """

    def __init__(
        self, spec: Mapping[str, Any], config: EntitiesConfig, width: int, layers: int
    ) -> None:
        super().__init__(spec, config, width)
        kinds, quarter = [OUT, SHIFT, *[REDUCE] * len(self.types)], -(-width // 4)
        self.token = nn.Sequential(nn.Linear(self.size, width), nn.ReLU())
        self.actions, self.labels = (nn.Embedding(len(kinds), quarter) for _ in range(2))
        self.reader, self.composition = BiLSTM(width, width), nn.Linear(2 * width + quarter, width)
        self.output, self.stack, self.buffer = (LSTM(width, width, layers) for _ in range(3))
        self.history = LSTM(quarter, width, layers)
        self.chooser = Chooser(4, width, kinds, config.dropout)

    def forward(self, sentences: Sequence[TaggedSentence]) -> Tensor:
        losses = self.chooser.losses(
            *self._begin(sentences), list(map(self._actions_of, sentences))
        )
        idle = (self.labels, self.reader, self.composition, self.stack)
        return using_all(losses, *idle)

    def find(self, sentences: Sequence[TaggedSentence]) -> list[list[Entity]]:
        stacks, parsers = self._begin(sentences)
        self.chooser.run(stacks, parsers)
        return [parser.entities for parser in parsers]

    def _actions_of(self, sentence: TaggedSentence) -> list[int]:
        actions, read = [], 0
        for start, end, kind in self.known(sentence):
            actions += [
                *[OUT] * (start - read),
                *[SHIFT] * (end - start),
                REDUCE + self.types.index(kind),
            ]
            read = end
        return actions + [OUT] * (sentence.length - read)

    def _begin(
        self, sentences: Sequence[TaggedSentence]
    ) -> tuple[list[StackLSTM], list["_Parser"]]:
        phrases = Phrases(self.token(self.tokens(sentences)), self._compose)
        lstms = (self.output, self.stack, self.buffer)
        stacks = [StackLSTM(lstm, phrases.__getitem__) for lstm in lstms]
        stacks.append(StackLSTM(self.history, lambda taken: self.actions.weight[list(taken)]))
        firsts = accumulate((sentence.length for sentence in sentences), initial=0)
        return stacks, [
            _Parser(range(first, first + sentence.length), self.types, phrases, stacks)
            for sentence, first in zip(sentences, firsts, strict=False)
        ]

    def _compose(self, words: Tensor, counts: Tensor, actions: Tensor) -> Tensor:
        read = BiLSTM.summary(self.reader(words, counts), counts)
        return self.composition(torch.cat([read, self.labels(actions)], 1)).tanh()


class _Parser(TransitionSystem):
    """The words from `_start` up to `_read` are on the stack."""

    def __init__(
        self, words: range, types: Sequence[str], phrases: Phrases, lstms: Sequence[StackLSTM]
    ) -> None:
        self.entities: list[Entity] = []
        self._words, self._types, self._phrases, self._lstms = words, types, phrases, lstms
        self._start = self._read = 0
        self._output = self._stack = self._history = EMPTY
        self._buffers = list(accumulate(reversed(words), lstms[2].push, initial=EMPTY))[::-1]

    @property
    def done(self) -> bool:
        return self._start == len(self._words)

    def allowed(self) -> tuple[bool, bool, bool]:
        has_more, is_open = self._read < len(self._words), self._start < self._read
        return has_more and not is_open, has_more, is_open

    def tops(self) -> tuple[int, int, int, int]:
        return self._output, self._stack, self._buffers[self._read], self._history

    def take(self, action: int) -> None:
        output, stack, _, history = self._lstms
        self._history = history.push(self._history, action)
        if action == SHIFT:
            self._stack = stack.push(self._stack, self._words[self._read])
            self._read += 1
            return
        if action == OUT:
            finished = self._words[self._read]
            self._read += 1
        else:
            self.entities.append(Entity(self._start, self._read, self._types[action - REDUCE]))
            finished = self._phrases.compose(self._words[self._start : self._read], action)
        self._output, self._stack, self._start = (
            output.push(self._output, finished),
            EMPTY,
            self._read,
        )
