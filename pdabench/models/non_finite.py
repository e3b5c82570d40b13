"""Finds where a model begins to give NaN or infinity. From there on it has no answer."""

import torch
from torch import Tensor

from pdabench.models.encoder import Encoder


def encode_while_finite(encoder: Encoder, tokens: Tensor, lengths: Tensor) -> Tensor:
    """Return the encoder's vectors, with NaN from each string's first one that is not finite.

    Attention and chunked scans multiply later positions by 0, so one NaN also spoils the positions
    before it. A causal model's vectors are then those of the longest prefix that stays finite.
    """
    hidden = encoder(tokens, lengths)
    if hidden.sum().isfinite():
        return hidden
    hidden = hidden.clone()
    failing = _has_failed(hidden, lengths).nonzero()[:, 0]
    # A bisection: some rows, a number of tokens on which they are finite, and one where not.
    searches = []
    if encoder.causal:
        hidden[failing] = torch.nan
        searches.append((failing, 0, tokens.shape[1]))
    while searches:
        rows, finite, spoiled = searches.pop()
        if not len(rows) or spoiled - finite == 1:
            continue
        middle = (finite + spoiled) // 2
        cut_lengths = lengths[rows].clamp(max=middle)
        vectors = encoder(tokens[rows, : int(cut_lengths.max())], cut_lengths)
        fails = _has_failed(vectors, cut_lengths)
        hidden[rows[~fails], : vectors.shape[1]] = vectors[~fails]
        searches += [(rows[fails], finite, middle), (rows[~fails], middle, spoiled)]
    return hidden.masked_fill(unanswered(hidden)[..., None], torch.nan)


def unanswered(*outputs: Tensor) -> Tensor:
    """Return (strings, positions): true from the first position where an output is not finite.

    Each output is (strings, positions, ...).
    """
    is_finite = torch.stack([output.isfinite().flatten(2).all(2) for output in outputs]).all(0)
    return (~is_finite).cumsum(1) > 0


def unanswered_by_head(head: str, hidden: Tensor, outputs: Tensor, verdict_at: Tensor) -> Tensor:
    """Return `unanswered` for a head, whose logits or losses can overflow before its inputs do.

    `outputs` is (strings, positions, ...), or for recognition (strings, ...).
    """
    if head != "recognize":
        return unanswered(hidden, outputs)
    has_reached_verdict = _positions(hidden) >= verdict_at[:, None]
    return unanswered(hidden) | (unanswered(outputs[:, None]) & has_reached_verdict)


def _has_failed(hidden: Tensor, lengths: Tensor) -> Tensor:
    return (unanswered(hidden) & (_positions(hidden) < lengths[:, None])).any(1)


def _positions(hidden: Tensor) -> Tensor:
    return torch.arange(hidden.shape[1], device=hidden.device)
