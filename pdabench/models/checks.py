"""Detects backbone bugs that would silently give wrong results, such as causality leaks.

A fault is an error message without its subject. `user_backbone.py` puts the class's name in front
and raises it.
"""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pdabench.errors import InputError
from pdabench.models.backbones.residual import MixerNetwork
from pdabench.models.conventions import auxiliary_losses
from pdabench.models.hardware import CPU, Hardware, candidates
from pdabench.models.mixers import longest_padding
from pdabench.models.repeatability import ROUNDING, Maker, fault_in_reloading, tolerance_on
from pdabench.user_code.importing import blamed_on
from pdabench.util.grouping import grouped_by

# No two sizes are equal, so swapped dimensions show.
_LENGTHS = (11, 4, 1, 8)
# Some layers switch to a kernel that takes only half precision once a string is long.
LONG_INPUT = 256
# A batch of one uses other matrix routines than a larger batch, so it rounds differently.
_TOLERANCE_ACROSS_SHAPES = 5e-4
_TOLERANCE_ACROSS_SHAPES_FOR_HALF_WEIGHTS = 0.02
# The causality check perturbs the input from every step up to this one. Beyond it, it tries the
# multiples of this number, the last step and a few random steps.
_ALL_CUTS_UP_TO = 128
_POSITIONS_AT_ONCE = 2**14
_DRAWS_OF_WEIGHTS = 8
_PRODUCTS = ("MmBackward0", "AddmmBackward0")


class PythonLoop(NamedTuple):
    """The properties of a backbone's loop over time that decide what compiling gains."""

    multiplies_by_weights: bool
    """Whether each step has a product of two matrices, as with an `nn.Linear` in the loop."""
    is_complex: bool


class Checked(NamedTuple):
    """The properties of a backbone that passed the checks."""

    hardware: Hardware = CPU
    auxiliary: Mapping[str, bool] = {}
    """For the name of each auxiliary loss, whether it has a gradient."""
    python_loop: PythonLoop | None = None
    """Its loop over time in Python, if any. `nn.GRU` has none, since it loops inside torch."""
    is_padded: bool = False
    """Whether a mixer takes only some lengths, so that its inputs are padded."""


def hardware_for(make: Maker, input_size: int, lengths: Sequence[int] = _LENGTHS) -> Hardware:
    """Return the first device and precision on which a backbone runs at these lengths.

    If there is none, raise the error from the last device, which is the one that would train it.
    """
    errors: dict[torch.device, InputError] = {}
    for hardware in candidates():
        try:
            with hardware.seeded(), torch.no_grad():
                inputs = torch.randn(len(lengths), max(lengths), input_size)
                backbone = hardware.place(make())
                # Published layers choose their kernel by the mode as well as by the length.
                for training in (True, False):
                    hardware.run(backbone.train(training), inputs, torch.tensor(lengths))
        except InputError as error:
            errors.setdefault(hardware.device, error)
        else:
            return hardware
    raise errors[hardware.device]


def fault_on_long_inputs(make: Maker, hardware: Hardware, input_size: int, length: int) -> str:
    """Describe a causality leak within `length` steps, or return "" if there is none.

    Such a leak often begins at the end of the first chunk. If the backbone raises an error at this
    length, as one with learned position embeddings may, the length is halved until it runs.
    """
    with hardware.seeded(), torch.no_grad():
        backbone = hardware.place(make())
        open_gates(backbone)
        while backbone.causal and length > max(_LENGTHS):
            try:
                step = _first_leak(backbone, hardware, input_size, length)
            except InputError:
                length //= 2
                continue
            if step is None:
                break
            return (
                f"{_claim_of(backbone)}, but on {length} steps its outputs before step {step} "
                "depend on later symbols"
            )
    return ""


def fault_after_training(
    trained: nn.Module, make: Maker, hardware: Hardware, input_size: int
) -> str:
    """Describe a causality leak that training has opened, as a step counter may, or return ""."""
    with hardware.seeded(), torch.no_grad():
        # The check runs in training mode too, which would change the trained backbone's state.
        backbone = hardware.place(make())
        backbone.load_state_dict(copy.deepcopy(trained.state_dict()))
        if (
            not backbone.causal
            or _first_leak(backbone, hardware, input_size, max(_LENGTHS)) is None
        ):
            return ""
    return f"{_claim_of(backbone)}, but since it has trained its outputs depend on later symbols"


@contextmanager
def _training_state_restored(backbone: nn.Module) -> Iterator[None]:
    """Undo what a pass in training mode does to the `state_dict`, so that two passes compare.

    Such state, as in spectral normalisation, is sound since a checkpoint holds it. Changes to plain
    attributes, and any in evaluation mode, stay and are found as faults.
    """
    saved = copy.deepcopy(backbone.state_dict()) if backbone.training else None
    yield
    if saved is not None:
        # A buffer that has changed its shape is reported by the check of reloading.
        with suppress(RuntimeError):
            backbone.load_state_dict(saved)


def _claim_of(backbone: nn.Module) -> str:
    """Say why a backbone should be causal."""
    is_mixer = isinstance(backbone, MixerNetwork)
    return "must be causal, as every mixer must" if is_mixer else "says that it is causal"


def _first_leak(
    backbone: nn.Module, hardware: Hardware, input_size: int, length: int
) -> int | None:
    """Return the first tested step whose input affects an earlier output, or None.

    Each row of a batch is perturbed from a different step onwards. Its outputs before that step
    must not change.
    """
    steps = torch.arange(length)
    cuts = steps[1:][(steps[1:] <= _ALL_CUTS_UP_TO) | (steps[1:] % _ALL_CUTS_UP_TO == 0)]
    cuts = torch.cat([cuts, steps[-1:], torch.randint(1, length, (8,))]).unique()
    tolerance = tolerance_on(hardware, _TOLERANCE_ACROSS_SHAPES)
    for row_cuts in cuts.split(max(2, _POSITIONS_AT_ONCE // length)):
        inputs, others = torch.randn(2, len(row_cuts), length, input_size)
        is_later, lengths = steps >= row_cuts[:, None], torch.full_like(row_cuts, length)
        for training in (False, True):
            outputs = []
            for variant in (inputs, torch.where(is_later[..., None], 3 * others, inputs)):
                hardware.seed(0)
                with _training_state_restored(backbone.train(training)):
                    outputs.append(hardware.run(backbone, variant, lengths))
            moved = ((outputs[0] - outputs[1]).abs().amax(2) * ~is_later).amax(1)
            leaks = moved > tolerance * outputs[0].abs().max()
            if leaks.any():
                return int(row_cuts[leaks][0])
    return None


@torch.no_grad()
def open_gates(backbone: nn.Module) -> None:
    """Randomise all-zero parameters, since a zero gate would hide faults behind it."""
    for parameter in backbone.parameters():
        if parameter.is_floating_point() and not parameter.any():
            parameter.normal_(std=0.1)


class _CallCounter(TorchFunctionMode):
    """Counts the calls from Python to torch within its context, and notes any complex result."""

    calls, saw_complex = 0, False

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        self.calls += 1
        returned = function(*arguments, **(options or {}))
        self.saw_complex |= isinstance(returned, Tensor) and returned.is_complex()
        return returned


class ContractChecks:
    """Tests a backbone on four short random inputs. `auxiliary` records its auxiliary losses."""

    def __init__(self, make: Maker, hardware: Hardware, input_size: int, hidden_size: int) -> None:
        self._make, self._hardware, self._hidden_size = make, hardware, hidden_size
        self.backbone, self.auxiliary = make(), dict[str, bool]()
        self._lengths = torch.tensor(_LENGTHS)
        self._inputs, self._others = torch.randn(2, len(_LENGTHS), max(_LENGTHS), input_size)
        self._real = torch.arange(max(_LENGTHS)) < self._lengths[:, None]

    def faults(self) -> Iterator[str]:
        """Yield each fault found. A check may assume that those before it have passed."""
        if not isinstance(getattr(self.backbone, "causal", None), bool):
            yield (
                "needs an attribute `causal`: True if no output depends on a later input. "
                "If it is one layer and no whole model, put mixer: before its name."
            )
        yield from self._lazy_parameters()
        yield from self._unregistered_layers()
        open_gates(self._hardware.place(self.backbone))
        yield from self._output_faults()
        yield from self._gradient_faults()
        with torch.no_grad():
            self.backbone.eval()
            yield from self._leaks()
            self.backbone.train()
            for fault in self._leaks():
                yield f"{fault} in training mode, as with batch normalisation or a step counter"
            self.backbone.eval()
            yield from self._dependence_on_length()
        if fault := fault_in_reloading(self._make, self._hardware, self._inputs.shape[2]):
            yield fault

    def python_loop(self) -> PythonLoop | None:
        """Describe the loop, if Python calls torch more often with each further position."""
        self.backbone.train()
        shorter, longer, calls, products = _LENGTHS[-1], max(_LENGTHS), {}, {}
        # The first pass at a length may also search for a mixer's padding, or fill a cache.
        for length in (shorter, longer, shorter, longer):
            with _CallCounter() as counter:
                output = self._run(self._inputs[:, :length], self._lengths.clamp(max=length))
            calls[length] = counter.calls
            products[length] = sum(node.name() in _PRODUCTS for node in _nodes_behind(output))
        if calls[longer] - calls[shorter] < longer - shorter:
            return None
        return PythonLoop(products[longer] > products[shorter], counter.saw_complex)

    def _run(self, inputs: Tensor, lengths: Tensor | None = None, seed: int = 0) -> Any:
        # Equal seeds give equal dropout masks.
        self._hardware.seed(seed)
        lengths = self._lengths if lengths is None else lengths
        return self._hardware.run(self.backbone, inputs, lengths)

    def _differ(self, first: Tensor, second: Tensor, tolerance: float = ROUNDING) -> bool:
        tolerance = tolerance_on(self._hardware, tolerance)
        return not bool((first - second).abs().max() <= tolerance * first.abs().max())

    def _lazy_parameters(self) -> Iterator[str]:
        for name, parameter in self.backbone.named_parameters():
            if nn.parameter.is_lazy(parameter):
                yield f"has a lazy parameter, {name}, which cannot be counted or saved. Size it."

    def _unregistered_layers(self) -> Iterator[str]:
        registered = set(map(id, self.backbone.parameters()))
        for prefix, module in self.backbone.named_modules():
            for name, value in vars(module).items():
                if any(id(parameter) not in registered for parameter in _parameters_in(value)):
                    yield (
                        f"has layers in `{f'{prefix}.{name}'.lstrip('.')}` that are not "
                        "registered, so they would be neither trained nor saved. "
                        "Use nn.ModuleList, nn.ModuleDict or nn.ParameterList."
                    )

    def _output_faults(self) -> Iterator[str]:
        before = set(map(id, self.backbone.parameters()))
        output, wanted = self._run(self._inputs), (*self._real.shape, self._hidden_size)
        if not isinstance(output, Tensor) or output.shape != wanted:
            returned = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            yield f"returns the wrong shape: {returned}, not (batch, time, hidden_size) = {wanted}"
        if not output.isfinite().all():
            yield "returns NaN or infinity, which would spoil the loss even in the padding"
        if set(map(id, self.backbone.parameters())) != before:
            yield "makes layers in forward(), too late to be registered with the optimizer"

    def _gradient_faults(self) -> Iterator[str]:
        inputs = self._inputs.clone().requires_grad_()
        trained = {n: p for n, p in self.backbone.named_parameters() if p.requires_grad}
        self.backbone.train()
        loss = self._loss(self.backbone, self._run(inputs)[self._real])
        if not set(map(id, _leaves(loss))) <= {id(inputs), *map(id, trained.values())}:
            yield (
                "uses weights that are not registered, so they would be neither trained nor "
                "saved. Make each layer in __init__, as an attribute."
            )
        if idle := self._never_used(list(trained), _with_a_gradient(self.backbone, loss)):
            yield (
                f"has parameters that get no gradient: {', '.join(idle[:6])}. "
                "Use them, remove them, or freeze them with requires_grad_(False)."
            )
        if inputs.grad is None:
            yield "passes no gradient to its inputs, so the embedding would not be trained"

    def _loss(self, backbone: nn.Module, output: Tensor) -> Tensor:
        """Return a loss that reaches every output, with the backbone's auxiliary losses."""
        with blamed_on("the auxiliary loss"):
            losses = auxiliary_losses(backbone)
        self.auxiliary |= {name: loss.requires_grad for name, loss in losses.items()}
        return sum((x.cpu() for x in losses.values()), (output * torch.randn_like(output)).sum())

    def _never_used(self, names: list[str], used: set[str]) -> list[str]:
        """Return the parameters that get no gradient, except those of unselected MoE experts.

        A group of numbered modules counts as experts if the members that get a gradient vary across
        random initialisations and inputs.
        """
        if used.issuperset(names):
            return []
        seen = [used]
        for seed in range(1, _DRAWS_OF_WEIGHTS):
            self._hardware.seed(seed)
            twin = self._hardware.place(self._make()).train()
            open_gates(twin)
            output = self._hardware.run(twin, torch.randn_like(self._inputs), self._lengths)
            seen.append(_with_a_gradient(twin, self._loss(twin, output[self._real])))
        ever, always = set.union(*seen), set.intersection(*seen)
        siblings = grouped_by(names, lambda name: re.sub(r"\d+", "", name)).values()
        unrouted = (group for group in siblings if (ever - always).isdisjoint(group))
        return [name for group in unrouted for name in group if name not in ever]

    def _leaks(self) -> Iterator[str]:
        """Yield a fault for dependence on earlier calls, the future, other rows or the padding."""

        def run(inputs: Tensor, seed: int = 0) -> Tensor:
            with _training_state_restored(self.backbone):
                return self._run(inputs, seed=seed)

        output, real = run(self._inputs), self._real
        again = run(self._inputs, seed=0 if self.backbone.training else 1)
        if self._differ(output[real], again[real]):
            yield "gives other outputs for the same inputs: it keeps state or draws at random"

        def moves(changed: Tensor, watched: Tensor) -> bool:
            inputs = torch.where(changed[..., None], 3 * self._others, self._inputs)
            return self._differ(output[watched], run(inputs)[watched])

        if self.backbone.causal:
            for step in range(1, real.shape[1]):
                later = torch.arange(real.shape[1]) >= step
                if moves(real & later, real & ~later):
                    yield f"{_claim_of(self.backbone)}, but its outputs depend on later symbols"
        first = torch.arange(len(real))[:, None] == 0
        if moves(real & first, real & ~first):
            yield "has outputs that depend on the other strings of the batch"
        if moves(~real, real):
            yield "has outputs that depend on the padding beyond `lengths`"

    def _dependence_on_length(self) -> Iterator[str]:
        """Yield faults that appear when a string runs unpadded, or `lengths` is reduced."""
        output, tolerance = self._run(self._inputs), _TOLERANCE_ACROSS_SHAPES
        if any(p.dtype in (torch.float16, torch.bfloat16) for p in self.backbone.parameters()):
            tolerance = _TOLERANCE_ACROSS_SHAPES_FOR_HALF_WEIGHTS
        for row, length in enumerate(_LENGTHS):
            alone = self._run(self._inputs[row : row + 1, :length], self._lengths[row : row + 1])
            if alone.shape != (1, length, self._hidden_size):
                yield f"returns the wrong shape, {tuple(alone.shape)}, for one string of {length}"
            if self._differ(output[row, :length], alone[0], tolerance):
                yield "has outputs that depend on the amount of padding"
        # All those lengths may have been padded to one, which would hide a dependence on it.
        if padded := longest_padding(self.backbone):
            further = torch.randn(len(_LENGTHS), padded, self._inputs.shape[2])
            with suppress(InputError):  # The mixer may take no longer inputs.
                longer = self._run(torch.cat([self._inputs, further], 1))[:, : output.shape[1]]
                if self._differ(output[self._real], longer[self._real], tolerance):
                    yield "has outputs that depend on the amount of padding"
        # A model that is told how long its string is knows when the end comes.
        shorter = (self._lengths - torch.tensor([0, 2, 0, 3])).clamp(min=1)
        kept = torch.arange(self._real.shape[1]) < shorter[:, None]
        cut_short = self._run(self._inputs, shorter)
        if self.backbone.causal and self._differ(output[kept], cut_short[kept]):
            claim = _claim_of(self.backbone)
            yield f"{claim}, but its outputs depend on how many later symbols follow"


def _with_a_gradient(backbone: nn.Module, loss: Tensor) -> set[str]:
    """Run the backward pass, and name the parameters whose gradient is not 0."""
    if loss.requires_grad:
        with blamed_on("the backward pass"):
            loss.backward()
    return {n for n, p in backbone.named_parameters() if p.grad is not None and p.grad.any()}


def _parameters_in(value: object, depth: int = 4) -> Iterator[Tensor]:
    """Yield the parameters in a value, which may be a module or nested containers."""
    if isinstance(value, nn.Module):
        yield from value.parameters()
    elif isinstance(value, nn.Parameter):
        yield value
    elif depth and isinstance(value, list | tuple | set | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _parameters_in(item, depth - 1)


def _nodes_behind(output: Tensor) -> set[Any]:
    """Return the nodes of autograd's graph that a backward pass would visit."""
    pending: list[Any] = [output.grad_fn]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
    return seen


def _leaves(output: Tensor) -> list[Tensor]:
    """Return the tensors that a backward pass would give a gradient."""
    return [node.variable for node in _nodes_behind(output) if hasattr(node, "variable")]
