"""An Elman network whose weights are set by hand to hold a Dyck stack: the known answer for probes.

It is a shift register with the top first, as in Hewitt et al. (2020). One half of the units copies
the stack down after an opening bracket, and the other half up after a closing one.
"""

import torch
from torch import Tensor, nn

from pdabench.interpret.probing.probed_model import ProbedModel
from pdabench.models.backbones.recurrent import Recurrence, Recurrent, State, zeros
from pdabench.models.encoder import BackboneEncoder

# Steep enough that a sigmoid is a step.
_GAIN = 20.0


class _ShiftRegister(Recurrent, Recurrence):
    """The state is turned by a random rotation, so that no slot lies along the axes."""

    def __init__(self, k: int, slots: int, remembers: bool) -> None:
        super().__init__()
        size, identity = k * slots, torch.eye(k * slots + k)
        down, up = identity[:size, k:].T, identity[:size, k:]
        self.recurrent = torch.cat([up, down]).repeat(1, 2) * remembers
        self.rotation = torch.linalg.qr(torch.randn(2 * size, 2 * size)).Q
        # A unit fires if it gets 2: its source in the stack, and the right sort of bracket.
        self.from_input = torch.zeros(2 * size, 2 * k + 2)
        self.from_input[:size, :k] = self.from_input[size:, k : 2 * k] = 1
        self.from_input[:k, :k] += torch.eye(k)
        self.top = self.rotation[:, :k] + self.rotation[:, size : size + k]

    def cells(self) -> list[Recurrence]:
        return [self]

    def start(self, prepared: Tensor) -> State:
        return (zeros(prepared, len(self.rotation)),)

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        drive = state[0] @ self.rotation @ self.recurrent.T + prepared @ self.from_input.T
        hidden = torch.sigmoid(_GAIN * (drive - 1.5)) @ self.rotation.T
        return hidden, (hidden,)


def constructed(k: int, slots: int, remembers: bool = True) -> ProbedModel:
    """Return a network whose weights are set to keep Dyck's stack, if it `remembers`."""
    register = _ShiftRegister(k, slots, remembers)
    embedding = nn.Embedding.from_pretrained(torch.eye(2 * k + 2))
    encoder = BackboneEncoder(lambda: (embedding, register))
    return ProbedModel(encoder, lambda h: nn.functional.pad(h @ register.top, (k, 1)))
