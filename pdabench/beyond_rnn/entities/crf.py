"""A linear-chain conditional random field."""

import torch
from torch import Tensor, nn

# It stands for minus infinity, whose gradients would be NaN.
_FORBIDDEN = -1e4


class CRF(nn.Module):
    """`allowed[i, j]` is whether tag j may follow tag i. The last stands for the sentence's ends.

    `emissions` is (batch, time, tags), and `lengths` counts the real steps.
    """

    _allowed: Tensor

    def __init__(self, allowed: Tensor) -> None:
        super().__init__()
        self.register_buffer("_allowed", allowed, persistent=False)
        self.transitions = nn.Parameter(torch.zeros(allowed.shape))

    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores of the first tag, of each pair, and of the last tag."""
        scores = self.transitions.masked_fill(~self._allowed, _FORBIDDEN)
        return scores[-1, :-1], scores[:-1, :-1], scores[:-1, -1]

    def forward(self, emissions: Tensor, lengths: Tensor, tags: Tensor) -> Tensor:
        """Return -log p of each row of tags."""
        (first, between, last), emissions = self._parts(), emissions.type_as(self.transitions)
        is_real = torch.arange(tags.shape[1], device=tags.device) < lengths[:, None]
        gold = (emissions.gather(2, tags[..., None])[..., 0] * is_real).sum(1)
        gold = gold + (between[tags[:, :-1], tags[:, 1:]] * is_real[:, 1:]).sum(1)
        gold = gold + first[tags[:, 0]] + last[tags.gather(1, lengths[:, None] - 1)[:, 0]]
        steps = emissions.unbind(1)
        totals = first + steps[0]
        for emitted, goes_on in zip(steps[1:], is_real[:, 1:, None].unbind(1), strict=True):
            totals = torch.where(
                goes_on, (totals[..., None] + between).logsumexp(1) + emitted, totals
            )
        return (totals + last).logsumexp(1) - gold

    def best(self, emissions: Tensor, lengths: Tensor) -> list[list[int]]:
        """Return the likeliest tags, by Viterbi's algorithm."""
        (first, between, last), emissions = self._parts(), emissions.type_as(self.transitions)
        scores, choices = first + emissions[:, 0], []
        unchanged = torch.arange(len(first), device=scores.device)
        for step in range(1, emissions.shape[1]):
            best, before = (scores[..., None] + between).max(1)
            goes_on = (step < lengths)[:, None]
            scores = torch.where(goes_on, best + emissions[:, step], scores)
            choices.append(torch.where(goes_on, before, unchanged))
        path = [(scores + last).argmax(1, keepdim=True)]
        for before in reversed(choices):
            path.append(before.gather(1, path[-1]))
        rows = torch.cat(path[::-1], 1).tolist()
        return [row[:length] for row, length in zip(rows, lengths.tolist(), strict=True)]
