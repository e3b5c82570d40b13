"""Support for the conventions of third-party layers.

Such layers return tuples or dicts, keep weights in types of their own, expose auxiliary losses, and
tag parameters with optimizer options.
"""

import inspect
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn

from pdabench.errors import InputError
from pdabench.models.backbones.recurrent import without_autocast

_RETURNED, _COUNTED = "pdabench_returned_losses", "pdabench_counted_version"
_IS_USERS = "pdabench_is_users_layer"
_WEIGHT_TYPES = "pdabench_weight_types"
# In order of preference. A layer that has an `output` may mean its state by `hidden`.
_OUTPUT_NAMES = (
    *("last_hidden_state", "output", "outputs", "out", "y"),
    *("hidden_states", "hidden", "x"),
)
_OPTIMIZER_KEYS = ("lr", "weight_decay", "betas", "eps")
# A sum of losses has its terms within a few nodes of its own in autograd's graph.
_MOST_NODES = 500


def adopt(module: nn.Module) -> nn.Module:
    """Patch a user's module in place to return only its output and to allow mixed precision."""
    vars(module)[_IS_USERS] = True
    usual_types = (torch.float32, torch.complex64, torch.get_default_dtype())
    vars(module)[_WEIGHT_TYPES] = {
        name: weight.dtype
        for name, weight in _named_weights(module)
        if (weight.is_floating_point() or weight.is_complex()) and weight.dtype not in usual_types
    }
    module.register_forward_hook(_keep_hidden_states)
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            part.forward = partial(without_autocast, part)
    return module


def users_layers(model: nn.Module) -> list[nn.Module]:
    """Return the modules that were adopted: a user's mixers, or a user's whole backbone."""
    return [layer for layer in model.modules() if _IS_USERS in vars(layer)]


def _named_weights(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    return chain(module.named_parameters(), module.named_buffers())


@contextmanager
def keeping_weight_types(model: nn.Module) -> Iterator[None]:
    """Undo this context's casts of the weights that a user's layer built in a type of its own."""
    kept = [
        (layer, name, weight.data.to(types[name]))
        for layer in model.modules()
        if (types := vars(layer).get(_WEIGHT_TYPES))
        for name, weight in _named_weights(layer)
        if name in types
    ]
    yield
    for layer, name, values in kept:
        # A cast replaces a buffer by another tensor, so it is looked up again.
        attrgetter(name)(layer).data = values


def autocast_users_layers(model: nn.Module, half: torch.dtype | None) -> None:
    """Make the user's layers compute in `half`, if it is given. The rest keeps its precision."""
    if half is None:
        return
    for layer in users_layers(model):
        for method in ("forward", "step"):
            if hasattr(type(layer), method):
                setattr(layer, method, partial(_under_autocast, layer, method, half))


def _under_autocast(
    layer: nn.Module, method: str, half: torch.dtype, inputs: Tensor, *others: Any, **named: Any
) -> Any:
    """Call a layer's method under autocast, and return its outputs in float32."""
    with torch.autocast(inputs.device.type, half):
        returned = getattr(type(layer), method)(layer, inputs, *others, **named)
    return apply_to_collection(
        returned, Tensor, lambda output: output.float() if output.dtype == half else output
    )


def _keep_hidden_states(module: nn.Module, inputs: tuple[Any, ...], returned: Any) -> Any:
    """As a forward hook, pass on only the hidden states, and keep the losses beside them."""
    if not isinstance(returned, Tensor) and torch.is_grad_enabled():
        vars(module)[_RETURNED] = _losses_in(returned)
    if (hidden := _hidden_states_in(returned)) is None:
        return returned
    # The layers that follow would refuse float64.
    return hidden.to(inputs[0].dtype) if inputs and hidden.dtype == torch.float64 else hidden


def _hidden_states_in(returned: Any) -> Tensor | None:
    """Find the (batch, time, width) tensor in what a layer returned, or return None.

    It is the first such item of a tuple. Among named fields it is the one with a usual name, or the
    only one. Sizes play no part, since at some lengths a state has the same shape as the output.
    """
    if isinstance(returned, Tensor):
        return returned if returned.ndim == 3 else None
    if isinstance(returned, tuple | list):
        return next((h for h in map(_hidden_states_in, returned) if h is not None), None)
    named = _fields_of(returned).items()
    sequences = {name: v for name, v in named if isinstance(v, Tensor) and v.ndim == 3}
    if len(sequences) == 1:
        return next(iter(sequences.values()))
    return next((sequences[name] for name in _OUTPUT_NAMES if name in sequences), None)


def _losses_in(returned: Any) -> list[Tensor]:
    """Return the scalars of a tuple, or the scalar fields that have `loss` in their name."""
    if not isinstance(returned, tuple | list):
        returned = [value for name, value in _fields_of(returned).items() if "loss" in str(name)]
    return [v for v in returned if isinstance(v, Tensor) and v.ndim == 0 and v.is_floating_point()]


def _fields_of(returned: Any) -> Mapping[Any, Any]:
    """Return the items of a mapping, or the attributes of any other object."""
    if isinstance(returned, Mapping):
        return returned
    if is_dataclass(returned):
        return {field.name: getattr(returned, field.name) for field in fields(returned)}
    return getattr(returned, "__dict__", {})


def auxiliary_losses(model: nn.Module) -> dict[str, Tensor]:
    """Collect the auxiliary losses of the last forward pass, keyed by their source.

    Each loss is returned only once, so a second call omits it, as it does an earlier step's. A loss
    that an outer module has already added to its own is omitted too.
    """
    offered: list[tuple[str, str, Tensor]] = []
    for path, module in model.named_modules():
        for source, loss in _offered_by(module):
            if loss.numel() != 1:
                raise InputError(
                    f"model.backbone: {type(module).__name__}.{source} must be one number, and has "
                    f"the shape {tuple(loss.shape)}"
                )
            if vars(loss).get(_COUNTED) != loss._version:
                vars(loss)[_COUNTED] = loss._version
                offered.append((path, f"{type(module).__name__}.{source}", loss))
    included = set()
    for path, _, loss in offered:
        inner = {t.grad_fn for p, _, t in offered if t is not loss and _is_within(p, path)}
        included |= _nodes_among(loss, inner - {None})
    return {
        f"{source} in {path}" if path else source: loss.reshape(())
        for path, source, loss in offered
        if loss.grad_fn not in included
    }


def _offered_by(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Yield the auxiliary losses of this module alone, each with the name of its source."""
    for number, loss in enumerate(vars(module).pop(_RETURNED, ()), start=1):
        yield f"forward()[{number}]", loss
    for name in ("get_auxiliary_loss", "aux_loss"):
        value = getattr(module, name, None)
        if inspect.ismethod(value) and _needs_no_arguments(value):
            name, value = f"{name}()", value()
        if isinstance(value, Tensor) and not value.is_inference():
            yield name, value


def _needs_no_arguments(method: Any) -> bool:
    parameters = inspect.signature(method).parameters.values()
    return all(p.default is not p.empty or p.kind == p.VAR_KEYWORD for p in parameters)


def _is_within(inner: str, outer: str) -> bool:
    """Return whether the submodule at the path `inner` is, or lies in, that at `outer`."""
    return not outer or f"{inner}.".startswith(f"{outer}.")


def _nodes_among(loss: Tensor, wanted: Collection[Any]) -> set[Any]:
    """Return those of the `wanted` nodes of autograd's graph that `loss` was computed from."""
    pending, seen = deque([loss.grad_fn] if wanted and loss.grad_fn else []), set[Any]()
    while pending and len(seen) < _MOST_NODES:
        sources = [node for node, _ in pending.popleft().next_functions if node is not None]
        pending.extend(node for node in sources if node not in seen and node not in wanted)
        seen.update(sources)
    return seen.intersection(wanted)


def marked_options(name: str, parameter: Tensor) -> dict[str, Any]:
    """Return the optimizer options in a parameter's `_no_weight_decay` and `_optim` tags.

    Mamba and S4 set these attributes.
    """
    options = {"weight_decay": 0.0} if getattr(parameter, "_no_weight_decay", False) else {}
    marked = getattr(parameter, "_optim", None) or {}
    if not isinstance(marked, dict) or marked.keys() - set(_OPTIMIZER_KEYS):
        raise InputError(
            f"model.backbone: the _optim of {name} must be a dict with any of "
            f"{', '.join(_OPTIMIZER_KEYS)}, not {marked!r}"
        )
    return options | {key: value for key, value in marked.items() if value is not None}
