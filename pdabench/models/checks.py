"""Finds the faults of a backbone that would give wrong numbers without any error."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pdabench.errors import InputError
from pdabench.models.importing import blamed_on

# No two sizes are equal, so swapped dimensions show.
_LENGTHS = (11, 4, 1, 8)
# Relative to the output's size. Rounding stays well below it, and a real leak well above.
_TOLERANCE = 2e-5
# A string alone goes through other matrix routines than a batch does.
_TOLERANCE_ACROSS_SHAPES = 5e-4
# Every step up to this one is tried, and beyond it the multiples of it and a few others.
_ALL_CUTS_UP_TO = 128
_POSITIONS_AT_ONCE = 2**14


def check(make: Callable[[], nn.Module], input_size: int, hidden_size: int) -> None:
    """Raise `InputError` with the first fault. Torch's random numbers are left as they were."""
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        backbone = make()
        if fault := next(_Checks(backbone, input_size, hidden_size).faults(), None):
            raise InputError(f"model.backbone: {type(backbone).__name__} {fault}")


def check_long_inputs(make: Callable[[], nn.Module], input_size: int, length: int) -> None:
    """Refuse a backbone that says it is causal and, within `length` steps, reads a later input.

    Such a leak often begins at the end of a first chunk. If the backbone fails on so many steps,
    as one with a table of positions does, it is tried on half as many.
    """
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.no_grad():
        torch.default_generator.manual_seed(0)
        _open_gates(backbone := make())
        while backbone.causal and length > max(_LENGTHS):
            try:
                step = _first_leak(backbone, input_size, length)
            except InputError:
                length //= 2
                continue
            if step is None:
                return
            raise InputError(
                f"model.backbone: {type(backbone).__name__} says that it is causal, but on "
                f"{length} steps its outputs before step {step} depend on later symbols"
            )


def _first_leak(backbone: nn.Module, input_size: int, length: int) -> int | None:
    """Return the first step that sees a later input. Each row is changed from another step on."""
    steps = torch.arange(length)
    cuts = steps[1:][(steps[1:] <= _ALL_CUTS_UP_TO) | (steps[1:] % _ALL_CUTS_UP_TO == 0)]
    cuts = torch.cat([cuts, steps[-1:], torch.randint(1, length, (8,))]).unique()
    for own in cuts.split(max(2, _POSITIONS_AT_ONCE // length)):
        inputs, others = torch.randn(2, len(own), length, input_size)
        is_later, lengths = steps >= own[:, None], torch.full_like(own, length)
        for training in (False, True):
            outputs = []
            for given in (inputs, torch.where(is_later[..., None], 3 * others, inputs)):
                torch.default_generator.manual_seed(0)
                with blamed_on("forward(inputs, lengths)"):
                    outputs.append(backbone.train(training)(given.clone(), lengths.clone()))
            moved = ((outputs[0] - outputs[1]).abs().amax(2) * ~is_later).amax(1)
            leaks = moved > _TOLERANCE_ACROSS_SHAPES * outputs[0].abs().max()
            if leaks.any():
                return int(own[leaks][0])
    return None


@torch.no_grad()
def _open_gates(backbone: nn.Module) -> None:
    """Move parameters off 0, since a closed gate would hide whatever is behind it."""
    for parameter in backbone.parameters():
        if parameter.is_floating_point() and not parameter.any():
            parameter.normal_(std=0.1)


class _Checks:
    def __init__(self, backbone: nn.Module, input_size: int, hidden_size: int) -> None:
        self._backbone, self._hidden_size = backbone, hidden_size
        self._lengths = torch.tensor(_LENGTHS)
        self._inputs, self._others = torch.randn(2, len(_LENGTHS), max(_LENGTHS), input_size)
        self._real = torch.arange(max(_LENGTHS)) < self._lengths[:, None]

    def faults(self) -> Iterator[str]:
        """Yield each fault found. A check may assume that those before it have passed."""
        if not isinstance(getattr(self._backbone, "causal", None), bool):
            yield "needs an attribute `causal`: True if no output depends on a later input"
        yield from self._lazy_layers()
        yield from self._hidden_layers()
        _open_gates(self._backbone)
        yield from self._shape()
        yield from self._gradients()
        with torch.no_grad():
            for training in (False, True):
                self._backbone.train(training)
                mode = " in training mode, as batch normalisation does" * training
                yield from (fault + mode for fault in self._leaks())
            self._backbone.eval()
            yield from self._alone()

    def _run(self, inputs: Tensor, lengths: Tensor | None = None, seed: int = 0) -> Any:
        # Equal seeds give equal dropout masks.
        torch.default_generator.manual_seed(seed)
        lengths = self._lengths if lengths is None else lengths
        with blamed_on(f"forward(inputs, lengths) on inputs of shape {tuple(inputs.shape)}"):
            return self._backbone(inputs.clone(), lengths.clone())

    def _lazy_layers(self) -> Iterator[str]:
        for name, parameter in self._backbone.named_parameters():
            if nn.parameter.is_lazy(parameter):
                yield f"has a lazy parameter, {name}, which cannot be counted or saved. Size it."

    def _hidden_layers(self) -> Iterator[str]:
        registered = set(map(id, self._backbone.parameters()))
        for prefix, module in self._backbone.named_modules():
            for name, value in vars(module).items():
                if any(id(parameter) not in registered for parameter in _parameters_in(value)):
                    yield (
                        f"has layers in `{f'{prefix}.{name}'.lstrip('.')}` that are not "
                        "registered, so they would be neither trained nor saved. "
                        "Use nn.ModuleList, nn.ModuleDict or nn.ParameterList."
                    )

    def _shape(self) -> Iterator[str]:
        before = set(map(id, self._backbone.parameters()))
        output, wanted = self._run(self._inputs), (*self._real.shape, self._hidden_size)
        if not isinstance(output, Tensor) or output.shape != wanted:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            yield f"returns the wrong shape: {found}, not (batch, time, hidden_size) = {wanted}"
        if not output.isfinite().all():
            yield "returns NaN or infinity, which would spoil the loss even in the padding"
        if set(map(id, self._backbone.parameters())) != before:
            yield "makes layers in forward(), too late to be registered with the optimizer"

    def _gradients(self) -> Iterator[str]:
        inputs = self._inputs.clone().requires_grad_()
        trained = {n: p for n, p in self._backbone.named_parameters() if p.requires_grad}
        self._backbone.train()
        output = self._run(inputs)[self._real]
        if not set(map(id, _leaves(output))) <= {id(inputs), *map(id, trained.values())}:
            yield (
                "uses weights that are not registered, so they would be neither trained nor "
                "saved. Make each layer in __init__, as an attribute."
            )
        if output.requires_grad:
            with blamed_on("the backward pass"):
                (output * torch.randn_like(output)).sum().backward()
        if idle := [name for name, p in trained.items() if p.grad is None or not p.grad.any()]:
            yield (
                f"has parameters that get no gradient: {', '.join(idle[:6])}. "
                "Use them, remove them, or freeze them with requires_grad_(False)."
            )
        if inputs.grad is None:
            yield "passes no gradient to its inputs, so the embedding would not be trained"

    def _leaks(self) -> Iterator[str]:
        output, real = self._run(self._inputs), self._real
        again = self._run(self._inputs, seed=0 if self._backbone.training else 1)
        if _differ(output[real], again[real]):
            yield "gives other outputs for the same inputs: it keeps state or draws at random"

        def moves(changed: Tensor, watched: Tensor) -> bool:
            inputs = torch.where(changed[..., None], 3 * self._others, self._inputs)
            return _differ(output[watched], self._run(inputs)[watched])

        for step in range(1, real.shape[1]) if self._backbone.causal else ():
            later = torch.arange(real.shape[1]) >= step
            if moves(real & later, real & ~later):
                yield "says that it is causal, but its outputs depend on later symbols"
        first = torch.arange(len(real))[:, None] == 0
        if moves(real & first, real & ~first):
            yield "has outputs that depend on the other strings of the batch"
        if moves(~real, real):
            yield "has outputs that depend on the padding beyond `lengths`"

    def _alone(self) -> Iterator[str]:
        output = self._run(self._inputs)
        for row, length in enumerate(_LENGTHS):
            alone = self._run(self._inputs[row : row + 1, :length], self._lengths[row : row + 1])
            if alone.shape != (1, length, self._hidden_size):
                yield f"returns the wrong shape, {tuple(alone.shape)}, for one string of {length}"
            if _differ(output[row, :length], alone[0], _TOLERANCE_ACROSS_SHAPES):
                yield "has outputs that depend on the amount of padding"
        # A model that is told how long its string is knows when the end comes.
        shorter = (self._lengths - torch.tensor([0, 2, 0, 3])).clamp(min=1)
        kept = torch.arange(self._real.shape[1]) < shorter[:, None]
        if self._backbone.causal and _differ(output[kept], self._run(self._inputs, shorter)[kept]):
            yield "says that it is causal, but its outputs depend on how many later symbols follow"


def _differ(first: Tensor, second: Tensor, tolerance: float = _TOLERANCE) -> bool:
    return not bool((first - second).abs().max() <= tolerance * first.abs().max())


def _parameters_in(value: object, depth: int = 4) -> Iterator[Tensor]:
    if isinstance(value, nn.Module):
        yield from value.parameters()
    elif isinstance(value, nn.Parameter):
        yield value
    elif depth and isinstance(value, list | tuple | set | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _parameters_in(item, depth - 1)


def _leaves(output: Tensor) -> Iterator[Tensor]:
    """Yield the tensors that a backward pass would give a gradient."""
    pending: list[Any] = [output.grad_fn]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
