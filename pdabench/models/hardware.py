"""Where a user's backbone is tried out: on the device that trains it, or wherever it runs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_HALF_PRECISIONS = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Hardware(NamedTuple):
    """A device, and the half precision to compute in if a backbone takes no other."""

    device: torch.device = torch.device("cpu")
    half: torch.dtype | None = None

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.half) if self.half else nullcontext()

    def run(self, backbone: nn.Module, inputs: Tensor, lengths: Tensor) -> Any:
        """Run a backbone that is here on copies of CPU tensors, and bring its output back."""
        with self.autocast():
            output = backbone(*(given.to(self.device, copy=True) for given in (inputs, lengths)))
        if not isinstance(output, Tensor):
            return output
        return output.cpu().float() if self.half else output.cpu()

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)

    def keeping_random_state(self) -> AbstractContextManager[Any]:
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    @property
    def rounding(self) -> float:
        """How many times coarser than on a CPU in float32 its results are taken to be."""
        return 500 if self.half else 1 if self.device.type == "cpu" else 20


CPU = Hardware()
_training: ContextVar[list[Hardware] | None] = ContextVar("training_hardware", default=None)


@contextmanager
def training_on(device: torch.device, precision: str) -> Iterator[None]:
    """Meanwhile a user's backbone is tried on this device alone."""
    halves = dict.fromkeys([None, _HALF_PRECISIONS.get(precision)])
    token = _training.set([Hardware(device, half) for half in halves])
    try:
        yield
    finally:
        _training.reset(token)


def candidates() -> list[Hardware]:
    """Return where to try a backbone, in order. Outside `training_on` the CPU comes first."""
    on_gpu = [Hardware(torch.device("cuda"), half) for half in (None, torch.bfloat16)]
    return _training.get() or [CPU, *(on_gpu if torch.cuda.is_available() else [])]
