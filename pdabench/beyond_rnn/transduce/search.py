"""Decoding, for a whole batch at once. No output is longer than `most`."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pdabench.beyond_rnn.transduce.lattice import along
from pdabench.beyond_rnn.transduce.networks import Transducer


def greedy(model: Transducer, f: Tensor, lengths: Tensor, most: Tensor) -> list[list[int]]:
    """Take the likeliest edge at each node of the lattice."""
    rows, times = torch.arange(len(f), device=f.device), torch.zeros_like(lengths)
    (g, states), counts, written = model.prediction.step(times, None), times, [times]
    while (active := (times < lengths) & (counts < most)).any():
        best = model.joint(f[rows, times.clamp(max=f.shape[1] - 1)], g).argmax(-1) * active
        emits, (next_g, next_states) = (best > 0)[:, None], model.prediction.step(best, states)
        g = torch.where(emits, next_g, g)
        states = [
            tuple(torch.where(emits, new, old) for new, old in zip(*pair, strict=True))
            for pair in zip(next_states, states, strict=True)
        ]
        times, counts = times + (best == 0), counts + (best > 0)
        written.append(best)
    return _without_blanks(torch.stack(written, 1))


def beam_search(
    model: Transducer, f: Tensor, lengths: Tensor, most: Tensor, width: int
) -> list[list[int]]:
    """Grow the `width` likeliest prefixes by one output at a time.

    A prefix carries its forward variables for every input step, so its probability is the exact sum
    over alignments, and bounds that of every output that starts with it.
    """
    rows, steps = (torch.arange(n, device=f.device) for n in f.shape[:2])
    real = (steps < lengths[:, None]).double().log()[:, None]
    prefixes = lengths.new_zeros(len(f), 1, 0)
    arrivals = (steps == 0).double().log().expand(len(f), 1, -1)
    g, states = model.prediction.step(torch.zeros_like(lengths), None)
    best, best_score = prefixes[:, 0], torch.full_like(real[:, 0, 0], -torch.inf)
    while True:
        logs = model.joint(f[:, None], g.unflatten(0, (len(f), -1))[:, :, None]).double()
        forward = along(arrivals, logs[..., :-1, 0]) + real
        score, which = (forward + logs[..., 0])[rows, :, lengths - 1].max(1)
        best = torch.where((score > best_score)[:, None], prefixes[rows, which], best)
        best_score = torch.maximum(score, best_score)

        emitting = forward[..., None] + logs[..., 1:]
        longer = emitting.logsumexp(2).flatten(1)
        longer[prefixes.shape[2] >= most] = -torch.inf
        bounds, picks = longer.topk(min(width, longer.shape[1]))
        if not (bounds[:, 0] > best_score).any():
            return _without_blanks(best)
        parents, symbols = picks // emitting.shape[3], picks % emitting.shape[3]
        arrivals = emitting[rows[:, None], parents, :, symbols]
        arrivals[bounds == -torch.inf] = -torch.inf
        kept = (rows[:, None] * prefixes.shape[1] + parents).flatten()
        states = [tuple(part[kept] for part in state) for state in states]
        g, states = model.prediction.step(symbols.flatten() + 1, states)
        prefixes = torch.cat([prefixes[rows[:, None], parents], symbols[..., None] + 1], 2)
        best = pad(best, (0, 1))


def best_path(logits: Tensor, lengths: Tensor) -> list[list[int]]:
    """Decode CTC: take the likeliest class at each step, and drop repeats and blanks."""
    best = logits.argmax(-1)
    real = torch.arange(best.shape[1], device=best.device) < lengths[:, None]
    return _without_blanks(best * (real & (best != pad(best[:, :-1], (1, 0)))))


def _without_blanks(classes: Tensor) -> list[list[int]]:
    return [[code for code in row if code] for row in classes.tolist()]
