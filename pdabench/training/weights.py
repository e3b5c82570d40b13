"""A module's weights as a run folder keeps them: on the CPU, under names that never change."""

import re
from collections.abc import Mapping
from typing import Any

from torch import nn

from pdabench.errors import InputError
from pdabench.runs.checkpoints import Weights, read_weights
from pdabench.runs.folder import starting_checkpoint
from pdabench.util.wording import first_few

_LOSS_WEIGHTS = "loss_weights."


def weights_of(model: nn.Module) -> Weights:
    """Return a CPU copy of the model's `state_dict`, under the names that checkpoints use."""
    state = model.state_dict().items()
    return {_stored_name(name): value.to("cpu", copy=True) for name, value in state}


def load_weights(model: nn.Module, weights: Weights, source: str = "the checkpoint") -> None:
    """Load the weights, or raise an error listing mismatches. `source` names them in that error."""
    state = model.state_dict()
    if problems := _misfits({_stored_name(name): state[name] for name in state}, weights):
        raise InputError(f"{source} does not fit this model: {problems}")
    model.load_state_dict({name: weights[_stored_name(name)] for name in state})


def load_starting_weights(model: nn.Module, source: str) -> None:
    """Load the weights of a run folder's last phase, or of a phase's checkpoint.

    Learned loss weights are no part of the network, so either side may lack them.
    """
    path = starting_checkpoint(source)
    weights = {name: w for name, w in weights_of(model).items() if name.startswith(_LOSS_WEIGHTS)}
    for name, weight in read_weights(path).items():
        if name in weights or not name.startswith(_LOSS_WEIGHTS):
            weights[name] = weight
    load_weights(model, weights, f"model.init_from: {path}")


def _stored_name(name: str) -> str:
    return re.sub(r"^network\.encoder\.", "network.", name)


def _misfits(expected: Mapping[str, Any], stored: Mapping[str, Any]) -> str:
    """Name the weights that are missing, spare or of another shape, or return "" if all fit."""
    shapes = [
        f"{name} is {_shape(stored[name])} there and {_shape(expected[name])} here"
        for name in expected
        if name in stored and _shape(stored[name]) != _shape(expected[name])
    ]
    problems = [first_few(shapes, 12)] if shapes else []
    if missing := [name for name in expected if name not in stored]:
        problems.append(f"it lacks {first_few(missing, 12)}")
    if spare := [name for name in stored if name not in expected]:
        problems.append(f"this model has no {first_few(spare, 12)}")
    return "; ".join(problems)


def _shape(weight: Any) -> str:
    return "×".join(map(str, getattr(weight, "shape", ()))) or "a number"
