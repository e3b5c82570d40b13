"""Importance sampling: the generative model's parse and p(words), from the other's proposals."""

import math

import torch
from torch import Tensor

from pdabench.beyond_rnn.parse.rnng import NO_ACTION, RNNG

_PROPOSALS_AT_ONCE = 2_048


def importance_sample(
    generative: RNNG,
    proposer: RNNG,
    words: Tensor,
    lengths: Tensor,
    samples: int,
    flattening: float,
) -> tuple[Tensor, list[list[int]]]:
    """Return, for each sentence, the estimate of log p(words) and the likeliest of the proposed
    trees.
    """
    owners = torch.arange(len(words), device=words.device).repeat_interleave(samples)
    weights, best = [], [(-math.inf, list[int]())] * len(words)
    for rows in owners.split(_PROPOSALS_AT_ONCE):
        actions, proposed = proposer.parse(words[rows], lengths[rows], flattening)
        # A good proposer repeats itself, so each tree is scored once.
        distinct, which = torch.cat([rows[:, None], actions], 1).unique(dim=0, return_inverse=True)
        own, trees = distinct[:, 0], distinct[:, 1:]
        joint = -generative(words[own], lengths[own], trees).double()
        weights.append(joint[which] - proposed)
        for row, score, tree in zip(own.tolist(), joint.tolist(), trees.tolist(), strict=True):
            best[row] = max(best[row], (score, tree))
    estimates = torch.cat(weights).view(-1, samples).logsumexp(1) - math.log(samples)
    return estimates, [[action for action in tree if action != NO_ACTION] for _, tree in best]
