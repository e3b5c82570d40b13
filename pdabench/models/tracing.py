"""Reads, and shifts, what a backbone computes on the way to its output."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pdabench.errors import InputError
from pdabench.models.backbones.recurrent import Activations, Cell, Recurrent, State
from pdabench.models.importing import blamed_on

INPUT, OUTPUT = "layer 0", "output"


class Sites(NamedTuple):
    probed: list[str]
    patched: dict[str, list[str]]
    """For each place that an intervention patches, the sites that make it up."""
    carries_state: bool
    """Whether the past is in one state, as in an RNN, or at every position, as in a Transformer."""


class Tracer:
    """A backbone declares its sites: a state by its cells or `step`, or a stream by its `layers`.

    `example` is an input whose batch and time differ in size.
    """

    def __init__(self, backbone: nn.Module, example: Tensor) -> None:
        self._backbone = backbone
        self._recurrent = backbone if isinstance(backbone, Recurrent) else None
        if self._recurrent is None and callable(getattr(backbone, "step", None)):
            with blamed_on("step(inputs, state)"):
                self._recurrent = _UsersSteps(backbone, example)
        layers = getattr(backbone, "layers", None)
        self._layers = list(layers) if isinstance(layers, nn.ModuleList | nn.Sequential) else []
        lengths = torch.full((len(example),), example.shape[1])
        output, sites = self(example, lengths)
        if not torch.allclose(output, backbone(example, lengths), rtol=1e-3, atol=1e-3):
            raise InputError(f"{type(backbone).__name__}: step() and forward() give other outputs")
        if not all(value.shape[:2] == example.shape[:2] for value in sites.values()):
            self._layers, sites = [], {OUTPUT: output}
        inner = [name for name in sites if name != OUTPUT]
        repeated = any(torch.equal(sites[name], output) for name in inner)
        probed = [name for name in inner if name != INPUT] + ([] if repeated else [OUTPUT])
        if self._recurrent is not None:
            self.sites = Sites(probed, {"state": inner}, carries_state=True)
        else:
            # No later position reads the last layer, so a shift there changes nothing that follows.
            self.sites = Sites(probed, {name: [name] for name in inner[:-1]}, carries_state=False)

    def __call__(
        self, inputs: Tensor, lengths: Tensor, shifts: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Activations]:
        if self._recurrent is not None:
            output, sites = self._recurrent.trace(inputs, shifts or {})
        else:
            output, sites = self._through_layers(inputs, lengths, shifts or {})
        return output, sites | {OUTPUT: output}

    def _through_layers(
        self, inputs: Tensor, lengths: Tensor, shifts: Mapping[str, Tensor]
    ) -> tuple[Tensor, Activations]:
        sites: Activations = {}

        def visit(name: str, *hook_arguments: Any) -> Any:
            passed = hook_arguments[-1]
            value = passed[0] if isinstance(passed, tuple) and passed else passed
            if not isinstance(value, Tensor) or value.ndim != 3:
                return None
            sites[name] = value = value + shifts.get(name, 0)
            return (value, *passed[1:]) if isinstance(passed, tuple) else value

        with ExitStack() as hooks:
            for number, layer in enumerate(self._layers, start=1):
                if number == 1:
                    hooks.enter_context(layer.register_forward_pre_hook(partial(visit, INPUT)))
                hooks.enter_context(layer.register_forward_hook(partial(visit, f"layer {number}")))
            return self._backbone(inputs, lengths), sites


class _UsersSteps(Recurrent, Cell):
    """A class with `step(inputs, state) -> (output, state)`, whose first state is None."""

    def __init__(self, backbone: Any, example: Tensor) -> None:
        super().__init__()
        self._step = backbone.step
        state = self._step(example[:, 0], None)[1]
        self._is_single = isinstance(state, Tensor)
        parts = (state,) if self._is_single else state
        if not all(isinstance(part, Tensor) and len(part) == len(example) for part in parts):
            raise InputError(
                f"{type(backbone).__name__}: step() must return a state of one or more tensors "
                "with the batch first"
            )
        self.parts = [f"state {number}" for number in range(len(parts))]

    def cells(self) -> list[Cell]:
        return [self]

    def start(self, prepared: Tensor) -> State:
        return ()

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        before = None if not state else state[0] if self._is_single else state
        output, after = self._step(prepared, before)
        return output, (after,) if self._is_single else tuple(after)
