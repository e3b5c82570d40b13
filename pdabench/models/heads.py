"""The classification heads on a backbone's outputs, evaluated as one batched operation."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pdabench.formal.layout import Windows
from pdabench.kernels import heads as kernels
from pdabench.kernels.agreement import WithKernel

# Past this, torch's matrix products are faster than the kernel's.
_WIDEST_FOR_KERNEL = 512


class HeadScores(NamedTuple):
    """Each head's loss and prediction for each token."""

    losses: Tensor
    """(heads, tokens): the cross-entropy of the target."""
    best: Tensor
    """(heads, tokens): the likeliest class."""
    probabilities: Tensor | None
    """(heads, classes, tokens), where they were asked for."""


class Heads(WithKernel):
    """One classifier per window (slice) of the hidden vector, with tied weights if `shared`.

    `forward` maps (tokens, features) to logits of the shape (heads, classes, tokens). The weights
    of all heads are single parameters, so none can be left out of the optimizer.
    """

    def __init__(self, windows: Windows) -> None:
        super().__init__()
        self.windows = windows

    def _first_layer(self, hidden: Tensor) -> Tensor:
        """Map (tokens, features) to the first layer's outputs, (heads or 1, units, tokens)."""
        # Classes before tokens: a softmax over a short last dimension does not vectorise.
        weight, bias = self._weights()[:2]
        covered = hidden[:, self.windows.start : self.windows.end]
        parts = covered.unflatten(1, (-1, self.windows.width)).permute(1, 2, 0)
        if len(parts) > 1:
            return torch.baddbmm(bias[..., None], weight.expand(len(parts), -1, -1), parts)
        flat = torch.addmm(bias.view(-1, 1), weight.flatten(0, 1), parts[0])
        return flat.unflatten(0, (len(weight), -1))

    def loss(self, hidden: Tensor, targets: Tensor, shares: Tensor, scale: float = 1) -> Tensor:
        """Return the cross-entropy: a mean over heads, and a sum over tokens times `shares`.

        It is multiplied by `scale`.
        """
        return losses_of([self], hidden, [targets], shares, scale)[0]

    def score(
        self, hidden: Tensor, targets: Tensor, with_probabilities: bool = False
    ) -> HeadScores:
        """Score `hidden`, (tokens, features), against the right classes, (heads, tokens)."""
        if self.uses_kernel(hidden):
            tensors = (targets, hidden, *self._weights())
            return HeadScores(
                *kernels.heads_score(self.windows, *tensors, with_probabilities=with_probabilities)
            )
        return scores_of(self(hidden), targets, with_probabilities)

    def both_ways(self, time: int) -> tuple[list[Tensor], Tensor, Tensor]:
        hidden = (3 * torch.randn(time, self.windows.end)).requires_grad_()
        targets = torch.randint(self._weights()[-1].shape[1], (self.windows.count, time))
        shares = torch.rand(time)
        (fast,) = kernels.heads_losses([self._classifiers(targets)], shares, 1, hidden)
        return [hidden], self._plain_loss(hidden, targets, shares, 1), fast

    def _plain_loss(self, hidden: Tensor, targets: Tensor, shares: Tensor, scale: float) -> Tensor:
        losses = cross_entropy(self(hidden), targets, reduction="none")
        return (losses * (shares * (scale / self.windows.count))).sum()

    def _classifiers(self, targets: Tensor) -> kernels.Classifiers:
        return kernels.Classifiers(self.windows, targets, self._weights())

    @abstractmethod
    def _weights(self) -> tuple[Tensor, ...]:
        """Return the weight and the bias of each layer."""

    def uses_kernel(self, hidden: Tensor) -> bool:
        """Return whether a C kernel serves these inputs. It skips the tokens with no share."""
        return self.windows.width <= _WIDEST_FOR_KERNEL and bool(self.kernel_for(hidden))


def losses_of(
    heads: Sequence[Heads], hidden: Tensor, targets: Sequence[Tensor], shares: Tensor, scale: float
) -> Sequence[Tensor]:
    """Return the `loss` of each of `heads`. Their sum trains faster than with a call for each."""
    pairs = zip(heads, targets, strict=True)
    if all(head.uses_kernel(hidden) for head in heads):
        groups = [head._classifiers(target) for head, target in pairs]
        return kernels.heads_losses(groups, shares, scale, hidden)
    return [head._plain_loss(hidden, target, shares, scale) for head, target in pairs]


class TwoLayerHeads(Heads):
    """The paper's classifiers, which have a hidden layer of `middle` sigmoids."""

    def __init__(self, windows: Windows, middle: int, classes: int, shared: bool = False) -> None:
        super().__init__(windows)
        copies = 1 if shared else windows.count
        self.weight1 = _as_in_linear(windows.width, copies, middle, windows.width)
        self.bias1 = _as_in_linear(windows.width, copies, middle)
        self.weight2 = _as_in_linear(middle, copies, classes, middle)
        self.bias2 = _as_in_linear(middle, copies, classes)

    def forward(self, hidden: Tensor) -> Tensor:
        count, middle = self.windows.count, self._first_layer(hidden).sigmoid()
        weight2 = self.weight2.expand(count, -1, -1)
        return torch.baddbmm(self.bias2[..., None], weight2, middle.expand(count, -1, -1))

    def _weights(self) -> tuple[Tensor, ...]:
        return self.weight1, self.bias1, self.weight2, self.bias2


class LinearHeads(Heads):
    """Linear classifiers, which cannot compute nonlinear features in the backbone's place."""

    def __init__(self, windows: Windows, classes: int, shared: bool = False) -> None:
        super().__init__(windows)
        copies = 1 if shared else windows.count
        self.weight = _as_in_linear(windows.width, copies, classes, windows.width)
        self.bias = _as_in_linear(windows.width, copies, classes)

    def forward(self, hidden: Tensor) -> Tensor:
        return self._first_layer(hidden).expand(self.windows.count, -1, -1)

    def _weights(self) -> tuple[Tensor, ...]:
        return self.weight, self.bias


class NoHead(nn.Module):
    """Stands in for `Heads` over vectors that are logits already."""

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden.T[None]

    def score(
        self, hidden: Tensor, targets: Tensor, with_probabilities: bool = False
    ) -> HeadScores:
        return scores_of(self(hidden), targets, with_probabilities)


def scores_of(logits: Tensor, targets: Tensor, with_probabilities: bool = False) -> HeadScores:
    """Score `logits`, (heads, classes, tokens), against the right classes, (heads, tokens)."""
    logs = logits.log_softmax(1, dtype=torch.float32)
    losses = -logs.gather(1, targets[:, None])[:, 0]
    return HeadScores(losses, logits.max(1).indices, logs.exp() if with_probabilities else None)


def _as_in_linear(fan_in: int, *shape: int) -> nn.Parameter:
    """Return a parameter with the initial values that `nn.Linear` would draw."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))
