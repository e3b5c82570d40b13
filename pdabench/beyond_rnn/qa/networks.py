"""Weston et al.'s Memory Network, Sukhbaatar et al.'s end-to-end one, and an LSTM reader."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, pad, relu

from pdabench.models.backbones.lstm import LSTM

PADDING, UNKNOWN, FIRST_WORD = range(3)
NO_FACT = -1
_MARGIN, _STARTING_SIZE = 0.1, 0.1
# Sukhbaatar et al.'s empty memories, which keep the ages from being learned by heart.
_CHANCE_OF_A_GAP = 0.1


class Stories(NamedTuple):
    facts: Tensor
    """(batch, facts, words), oldest first."""
    counts: Tensor
    """Of the facts."""
    question: Tensor
    """(batch, words)"""


class Answers(NamedTuple):
    scores: Tensor
    """(batch, answers)"""
    facts: Tensor
    """(batch, hops): the fact that each hop read, or NO_FACT."""


def _embedding(words: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(words, width, padding_idx=PADDING)
    with torch.no_grad():
        embedding.weight *= _STARTING_SIZE
    return embedding


class MemoryNetwork(nn.Module):
    """Each hop picks the fact that best matches the question and the facts so far, or none.

    All is a bag of words, with a dictionary for each role. Two facts are compared with three
    features of time: whether the last pick is older than either, and whether the first is older.
    """

    def __init__(self, words: int, answers: int, width: int, hops: int) -> None:
        super().__init__()
        self._hops = hops
        # For the question and for each hop's fact, once to find a fact and once to answer.
        self.finding = nn.ModuleList(_embedding(words, width) for _ in range(hops))
        self.answering = nn.ModuleList(_embedding(words, width) for _ in range(hops + 1))
        self.candidates = _embedding(words, width)
        self.no_fact = nn.Parameter(_STARTING_SIZE * torch.randn(width))
        self.time = nn.Parameter(_STARTING_SIZE * torch.randn(width, 3))
        self.response = nn.Linear(width, answers, bias=False)

    def losses(self, stories: Stories, answers: Tensor, supporting: Tensor) -> Tensor:
        """Return the margin ranking loss against every other fact and answer, given the right
        facts.
        """
        picks = pad(supporting, (0, self._hops), value=NO_FACT)[:, : self._hops] + 1
        places = torch.arange(stories.facts.shape[1] + 1, device=picks.device)
        losses = _hinges(self._answer(stories, picks), answers)
        for hop, right in enumerate(picks.split(1, 1)):
            preference = self._preference(stories, picks[:, :hop])
            others = places.expand(len(picks), -1)
            hinges = relu(_MARGIN - preference(right, others)) + relu(
                _MARGIN + preference(others, right)
            )
            losses = losses + (
                hinges * ((others != right) & (others <= stories.counts[:, None]))
            ).sum(1)
        return losses

    def forward(self, stories: Stories) -> Answers:
        picks = stories.counts.new_zeros(len(stories.counts), 0)
        for _ in range(self._hops):
            preference, best = (
                self._preference(stories, picks),
                torch.zeros_like(stories.counts)[:, None],
            )
            # The winner so far meets each newer fact in turn.
            for place in range(1, stories.facts.shape[1] + 1):
                rival = torch.full_like(best, place)
                wins = (preference(best, rival) <= 0) & (rival <= stories.counts[:, None])
                best = torch.where(wins, rival, best)
            picks = torch.cat([picks, best], 1)
        return Answers(self._answer(stories, picks), picks - 1)

    def _known(self, dictionaries: nn.ModuleList, stories: Stories, picks: Tensor) -> Tensor:
        """Return the question and the picked facts as one vector.

        Place 0 is no fact, and has no words.
        """
        facts, rows = (
            pad(stories.facts, (0, 0, 1, 0)),
            torch.arange(len(picks), device=picks.device),
        )
        parts = [stories.question, *(facts[rows, pick] for pick in picks.unbind(1))]
        return torch.stack([d(p).sum(1) for d, p in zip(dictionaries, parts, strict=False)]).sum(0)

    def _answer(self, stories: Stories, picks: Tensor) -> Tensor:
        return self.response(self._known(self.answering, stories, picks))

    def _preference(self, stories: Stories, picks: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Return a function that scores a first fact against a second one, after these picks."""
        known = self._known(self.finding, stories, picks)
        matches = (self.candidates(stories.facts).sum(2) * known[:, None]).sum(-1)
        matches = torch.cat([(known * self.no_fact).sum(-1, keepdim=True), matches], 1)
        weights = (known @ self.time).split(1, 1)
        # The question is newer than every fact.
        last = picks[:, -1:] if picks.shape[1] else stories.counts[:, None] + 1

        def preference(first: Tensor, second: Tensor) -> Tensor:
            features = (last < first, last < second, first < second)
            of_time = sum(weight * holds for weight, holds in zip(weights, features, strict=True))
            return matches.gather(1, first) - matches.gather(1, second) + of_time

        return preference


def _hinges(scores: Tensor, right: Tensor) -> Tensor:
    hinges = relu(_MARGIN - scores.gather(1, right[:, None]) + scores)
    return (hinges * (1 - one_hot(right, scores.shape[1]))).sum(1)


class EndToEndMemoryNetwork(nn.Module):
    """Each hop attends to all facts. Its values are the next hop's keys. Both encode age."""

    def __init__(self, words: int, answers: int, width: int, hops: int, most_facts: int) -> None:
        super().__init__()
        self._ages = 2 * most_facts + 1
        self.words = nn.ModuleList(_embedding(words, width) for _ in range(hops + 1))
        self.ages = nn.ModuleList(_embedding(self._ages + 1, width) for _ in range(hops + 1))
        self.response = nn.Linear(width, answers, bias=False)

    def losses(self, stories: Stories, answers: Tensor, supporting: Tensor) -> Tensor:
        return cross_entropy(self(stories).scores, answers, reduction="none")

    def forward(self, stories: Stories) -> Answers:
        places = torch.arange(stories.facts.shape[1], device=stories.counts.device)
        is_real = places < stories.counts[:, None]
        steps = is_real.long()
        if self.training:
            steps = steps * (1 + (torch.rand(steps.shape, device=steps.device) < _CHANCE_OF_A_GAP))
        ages = steps.flip(1).cumsum(1).flip(1).clamp(max=self._ages)
        memories = [
            _in_order(words, stories.facts) + by_age(ages)
            for words, by_age in zip(self.words, self.ages, strict=True)
        ]
        state, read = _in_order(self.words[0], stories.question), []
        for keys, values in pairwise(memories):
            scores = (keys * state[:, None]).sum(-1).masked_fill(~is_real, -torch.inf)
            state = state + (scores.softmax(1)[..., None] * values).sum(1)
            read.append(scores.argmax(1))
        return Answers(self.response(state), torch.stack(read, 1))


def _in_order(embedding: nn.Module, sentences: Tensor) -> Tensor:
    """Apply position encoding: sum the words, weighted by each word's and each feature's place."""
    vectors = embedding(sentences)
    words, features = (torch.arange(1, n + 1).to(vectors) for n in vectors.shape[-2:])
    share = (words / (sentences != PADDING).sum(-1, keepdim=True).clamp(min=1))[..., None]
    return (vectors * (1 - share - features / len(features) * (1 - 2 * share))).sum(-2)


class Reader(nn.Module):
    """It reads the story and then the question, word by word."""

    def __init__(self, words: int, answers: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(words, width), LSTM(width, width, layers)
        self.response = nn.Linear(width, answers)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        rows = torch.arange(len(words), device=words.device)
        return self.response(self.lstm(self.embedding(words))[rows, lengths - 1])
