"""Compiles a backbone or a loss, and falls back to eager mode where that does not work."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdabench.errors import warn
from pdabench.models.checks import open_gates
from pdabench.models.conventions import auxiliary_losses, users_layers
from pdabench.models.mixers import AdapterBlock
from pdabench.util.randomness import keeping_random_state, seed_cpu_generators

# A worker of a comparison compiles a graph or two per language and depth. Torch's limit is 8.
_MOST_SHAPES = 256
_TOLERANCE, _TOLERANCE_IN_HALF_PRECISION = 1e-3, 0.05
# A gradient below this fraction of the largest one may be only rounding error.
_NEGLIGIBLE = 1e-2

Forward = Callable[[Tensor, Tensor], Tensor]


class CompiledBackbone:
    """Stands in for a backbone in the training steps.

    On a GPU it compiles the whole backbone, and replays CUDA graphs. On a CPU it compiles a user's
    layers one by one. A stack of them then shares one graph, and built-in blocks keep their
    kernels.
    """

    def __init__(self, backbone: nn.Module, uses_half_precision: bool) -> None:
        """The backbone must still have its initial weights."""
        self._backbone = backbone
        self._tolerance = _TOLERANCE_IN_HALF_PRECISION if uses_half_precision else _TOLERANCE
        self._initial_state = deepcopy(backbone.state_dict())
        self._methods = [(layer, "forward") for layer in users_layers(backbone)]
        self._methods += [(b, "finish") for b in backbone.modules() if isinstance(b, AdapterBlock)]
        self.faults: dict[tuple[torch.Size, bool], str] = {}
        """For each kind of inputs so far, why they run uncompiled, or "" if they run compiled."""

    def takes(self, inputs: Tensor) -> bool:
        """Return whether inputs like these can run compiled. The first of a shape is slow."""
        if (kind := (inputs.shape, inputs.requires_grad)) not in self.faults:
            self.faults[kind] = self._fault_at(inputs)
            if self.faults[kind]:
                warn(f"trainer.compile: the backbone trains uncompiled, since {self.faults[kind]}")
        return not self.faults[kind]

    def __call__(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        # An attribute that a callback changes would otherwise have it compiled anew at each step.
        with torch.compiler.set_stance("eager_on_recompile"):
            return self._run_compiled(inputs, lengths)

    def _is_by_layer(self, inputs: Tensor) -> bool:
        return inputs.is_cpu and bool(self._methods)

    def _run_compiled(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        if not self._is_by_layer(inputs):
            return _whole_compiler(inputs.is_cuda)(self._backbone, inputs, lengths)
        with _methods_called_through(_layer_compiler(), self._methods):
            return self._backbone(inputs, lengths)

    def _fault_at(self, example: Tensor) -> str:
        """Compile for inputs like `example`. Say why the result cannot be used, or return "".

        It uses the initial weights and fixed inputs, so that a resumed run decides as before.
        """
        current_state = deepcopy(self._backbone.state_dict())
        with keeping_random_state(example.device):
            seed_cpu_generators(0)
            inputs = torch.randn(example.shape).to(example).requires_grad_(example.requires_grad)
            lengths = torch.linspace(example.shape[1], 1, len(example)).long().to(example.device)
            try:
                self._load(self._initial_state)
                open_gates(self._backbone)
                return self._fault_on(inputs, lengths)
            except Exception as error:
                return _failure(error)
            finally:
                self._load(current_state)

    def _load(self, state: dict[str, Any]) -> None:
        self._backbone.load_state_dict(state)
        # Autocast keeps its half-precision copies of the weights until the step ends.
        torch.clear_autocast_cache()

    def _fault_on(self, inputs: Tensor, lengths: Tensor) -> str:
        draws, buffers = _next_draws(inputs.device), deepcopy(self._buffers())
        plain_output, plain_gradients = self._output_and_gradients(self._backbone, inputs, lengths)
        if draws != _next_draws(inputs.device):
            return "it draws random numbers, as dropout does"
        if not all(map(torch.equal, buffers, self._buffers())):
            return "it updates a buffer as it trains, which the added padding could change"
        output, gradients = self._output_and_gradients(self._run_compiled, inputs, lengths)
        if not (self._agree([plain_output], [output]) and self._agree(plain_gradients, gradients)):
            return "it gives other results when compiled"
        if self._is_by_layer(inputs):
            try:
                with torch.compiler.set_stance("fail_on_recompile"):
                    self._output_and_gradients(self._run_compiled, inputs, lengths)
            except RuntimeError:
                return "each call changes one of its attributes, and would need a new compilation"
        return ""

    def _buffers(self) -> list[Tensor]:
        """Return the buffers that a checkpoint holds. The others are caches."""
        saved = self._backbone.state_dict()
        return [buffer for name, buffer in self._backbone.named_buffers() if name in saved]

    def _agree(self, plain: Sequence[Tensor], compiled: Sequence[Tensor]) -> bool:
        least_norm = _NEGLIGIBLE * max(float(tensor.norm()) for tensor in plain)
        return all(
            (actual - expected).norm() <= self._tolerance * expected.norm().clamp(min=least_norm)
            for expected, actual in zip(plain, compiled, strict=True)
        )

    def _output_and_gradients(
        self, forward: Forward, inputs: Tensor, lengths: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Run forward and backward without changing `.grad`. Padding counts for nothing."""
        backbone = self._backbone
        trained = [leaf for leaf in (inputs, *backbone.parameters()) if leaf.requires_grad]
        is_real = torch.arange(inputs.shape[1], device=inputs.device) < lengths[:, None]
        # A copy, since the backbone may change its inputs in place.
        output = forward(inputs.clone(), lengths)[is_real].float()
        loss = sum(auxiliary_losses(backbone).values(), output.sin().sum())
        return output.detach(), torch.autograd.grad(loss, trained, materialize_grads=True)


def _next_draws(device: torch.device) -> tuple[float, ...]:
    """Return the number that each global generator would give next, without using it up."""
    with keeping_random_state(device):
        of_torch = (torch.rand((), device=where).item() for where in ("cpu", device))
        return *of_torch, np.random.random(), random.random()


@contextmanager
def _methods_called_through(
    compiler: Callable[..., Any], methods: Sequence[tuple[nn.Module, str]]
) -> Iterator[None]:
    """Within this context, each (module, name of a method) runs compiled. Its hooks do not."""
    with ExitStack() as undo:
        for module, name in methods:
            if name in (attributes := vars(module)):
                undo.callback(attributes.update, {name: attributes[name]})
            else:
                undo.callback(attributes.pop, name)
            attributes[name] = partial(compiler, getattr(module, name))
        yield


class CompiledLoss:
    """Stands in for a task's whole loss, at any shape, where no backbone can be compiled alone."""

    def __init__(self, loss: Callable[[Any], Any]) -> None:
        self._plain, self._loss = loss, torch.compile(loss, dynamic=True)

    def __call__(self, batch: Any) -> Any:
        try:
            return self._loss(batch)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            warn(f"trainer.compile: the model trains uncompiled, since {_failure(error)}")
            self._loss = self._plain
        return self._plain(batch)


def _failure(error: Exception) -> str:
    """Say in one line why compiling failed. Torch wraps the cause, such as a missing compiler."""
    cause = getattr(error, "inner_exception", error)
    first_line = str(cause).strip().partition("\n")[0]
    return f"compiling failed with {type(cause).__name__}: {first_line}"


def _call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    return function(*arguments, **options)


def _configure_tracing() -> None:
    torch._dynamo.config.recompile_limit = _MOST_SHAPES
    # By default, code that was compiled without a hook goes on ignoring one that is added later.
    torch._dynamo.config.skip_nnmodule_hook_guards = False


# All runs of a process share these two compiled functions, and processes share torch's cache.


@cache
def _whole_compiler(with_cuda_graphs: bool) -> Callable[..., Any]:
    """Return `_call`, compiled for a whole backbone."""
    _configure_tracing()
    mode = "reduce-overhead" if with_cuda_graphs else None
    return torch.compile(_call, dynamic=False, mode=mode)


@cache
def _layer_compiler() -> Callable[..., Any]:
    """Return `_call`, compiled for one layer on a CPU. Without a C++ compiler it raises at once."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    from pdabench.models.graph_rewrites import CpuRewrites

    get_cpp_compiler()
    _configure_tracing()
    options: dict[str, Any] = {
        "joint_custom_pre_pass": CpuRewrites(),
        # Otherwise it first builds a test program for each instruction set, which takes seconds.
        "cpp.vec_isa_ok": True,
        # The other cores belong to the other runs.
        "compile_threads": 1,
    }
    # A loop that is compiled in pieces is slower than the plain one, so it is all or nothing.
    return torch.compile(_call, dynamic=False, fullgraph=True, options=options)
