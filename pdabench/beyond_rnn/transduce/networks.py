"""The transducer, and its two halves as systems of their own. Class 0 is the blank, or the end."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, ctc_loss, pad

from pdabench.beyond_rnn.transduce.lattice import log_likelihood
from pdabench.config.schema import Config
from pdabench.models.backbones.lstm import LSTM
from pdabench.models.backbones.recurrent import State, reverse, step_through
from pdabench.models.building import backbone_maker

EMBEDDING = 32


class Transcription(nn.Module):
    """It reads `tokens` kinds of token, or if there are none, frames of `features` numbers."""

    def __init__(self, config: Config, tokens: int, features: int, width: int, size: int) -> None:
        super().__init__()
        make = backbone_maker(config.model)
        self.embedding = nn.Embedding(tokens, features) if tokens else nn.Identity()
        self.rightward = make(features, width)
        both = config.transduce.bidirectional and self.rightward.causal
        self.leftward = make(features, width) if both else None
        self.output = nn.Linear(width * (2 if both else 1), size)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        inputs = self.embedding(inputs)
        hidden = [self.rightward(inputs, lengths)]
        if self.leftward is not None:
            hidden.append(reverse(self.leftward(reverse(inputs, lengths), lengths), lengths))
        return self.output(torch.cat(hidden, -1))


class Prediction(nn.Module):
    def __init__(self, classes: int, width: int, size: int) -> None:
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(classes, EMBEDDING), LSTM(EMBEDDING, width, 1)
        self.output = nn.Linear(width, size)

    def forward(self, targets: Tensor) -> Tensor:
        """Return (batch, U + 1, size): the vector after none of the targets, and after each."""
        return self.output(self.lstm(self.embedding(pad(targets, (1, 0)))))

    def step(self, last: Tensor, states: Sequence[State] | None) -> tuple[Tensor, list[State]]:
        hidden, after = step_through(self.lstm.cells(), self.embedding(last), states)
        return self.output(hidden), after

    def losses(self, targets: Tensor, lengths: Tensor) -> Tensor:
        """Return its loss as a language model on its own, the end included."""
        losses = cross_entropy(self(targets).mT, pad(targets, (0, 1)), reduction="none")
        return (losses * (torch.arange(losses.shape[1]).to(lengths) <= lengths[:, None])).sum(1)


class Transducer(nn.Module):
    def __init__(
        self, config: Config, tokens: int, features: int, width: int, classes: int
    ) -> None:
        super().__init__()
        additive = config.transduce.joint == "additive"
        size = classes if additive else width
        self.transcription = Transcription(config, tokens, features, width, size)
        self.prediction = Prediction(classes, width, size)
        self.output = None if additive else nn.Linear(width, classes)

    def joint(self, f: Tensor, g: Tensor) -> Tensor:
        """Return the log-probabilities of the classes. `f` and `g` broadcast."""
        return (f + g if self.output is None else self.output((f + g).tanh())).log_softmax(-1)

    def losses(self, f: Tensor, lengths: Tensor, targets: Tensor, outputs: Tensor) -> Tensor:
        g = self.prediction(targets)
        if self.output is None:
            return -log_likelihood(*_additive_edges(f, g, targets), lengths, outputs)
        logs = self.joint(f[:, :, None], g[:, None])
        wanted = pad(targets, (0, 1))[:, None, :, None].expand(-1, f.shape[1], -1, -1)
        return -log_likelihood(logs[..., 0], logs.gather(3, wanted)[:, :, :-1, 0], lengths, outputs)


def _additive_edges(f: Tensor, g: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lattice's edges. As exp(f + g) = exp(f) exp(g), one product normalises all."""
    f, g = f.double().log_softmax(-1), g.double().log_softmax(-1)
    normalisers = (f.exp() @ g.exp().mT).log()
    from_f = f.gather(2, targets[:, None].expand(-1, f.shape[1], -1))
    emit = from_f + g[:, :-1].gather(2, targets[..., None]).mT - normalisers[..., :-1]
    return f[..., :1] + g[:, None, :, 0] - normalisers, emit


def ctc_losses(logits: Tensor, lengths: Tensor, targets: Tensor, outputs: Tensor) -> Tensor:
    """Return each pair's loss. One that CTC cannot fit gets 0, and must be left out of means."""
    logs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    spare = pad(targets, (0, 1))
    # CUDA has no deterministic gradient for it.
    device = "cpu" if torch.are_deterministic_algorithms_enabled() else logits.device
    logs, spare, lengths, outputs = (t.to(device) for t in (logs, spare, lengths, outputs))
    losses = ctc_loss(logs.transpose(0, 1), spare, lengths, outputs, 0, "none", zero_infinity=True)
    return losses.to(logits.device)
