"""Checks a C kernel numerically against a module's `forward` before using it."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from pdabench.errors import warn
from pdabench.kernels import library
from pdabench.kernels.program import NoKernelError, Program
from pdabench.kernels.running import Kernel
from pdabench.kernels.translations import Translation

_TOLERANCE = 1e-3
# A gradient below this fraction of the largest one may be only rounding error.
_NEGLIGIBLE = 1e-2
_SHORTEST_TRIAL, _LONGEST_TRIAL = 64, 512
# Past this, torch's matrix products are faster than the kernels'.
_WIDEST = 256
_SETTING_TYPES = frozenset([bool, int, float, str, tuple, type(None)])
_MOST_KERNELS = 16

_kernels: "WeakKeyDictionary[nn.Module, dict[Any, Any]]" = WeakKeyDictionary()
_remembered: ContextVar[dict[Any, Any] | None] = ContextVar("remembered_kernels", default=None)


@contextmanager
def remembering_kernels(remembered: dict[Any, Any] | None) -> Iterator[None]:
    """Within this context, choose each module's kernel once, and keep it in `remembered`.

    That saves inspecting the module at each call, and is right while no code can edit the module or
    change its mode. None remembers nothing.
    """
    token = _remembered.set(remembered)
    try:
        yield
    finally:
        _remembered.reset(token)


class WithKernel(nn.Module):
    """A module whose torch `forward` is the reference for a faster C kernel.

    The kernel is used only after it has matched the values and gradients of `forward`, in the same
    mode and at a similar length (64 to 512 steps). So an edit to `forward`, a subclass or a hook
    always takes effect.
    """

    shared_verdicts: ClassVar[dict[Any, bool] | None] = None
    """Whether the kernel agreed, for each configuration checked so far. While it is None, every
    module is checked anew. A worker process, whose code cannot change, sets it to {}."""

    def new_kernel(self) -> Any:
        """Build the kernel, or raise `NoKernelError`. The default, True, needs no building."""
        return True

    def both_ways(self, time: int) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        """Return random inputs that require grad, and the outputs of `forward` and the kernel."""
        raise NotImplementedError

    def kernel_for(self, inputs: Tensor, time: int = 1) -> Any:
        """Return the kernel, or None if `forward` has to run."""
        if not library.usable(inputs):
            return None
        time = min(_LONGEST_TRIAL, max(_SHORTEST_TRIAL, 1 << (time - 1).bit_length()))
        if (remembered := _remembered.get()) is None:
            return self._kernel_as_it_is_now(time)
        if (self, time) not in remembered:
            remembered[self, time] = self._kernel_as_it_is_now(time)
        return remembered[self, time]

    def _kernel_as_it_is_now(self, time: int) -> Any:
        if not (structure := _structure_of(self)):
            return None
        (description, identities), cached = structure, _kernels.setdefault(self, {})
        trial = (time, torch.is_grad_enabled(), description)
        if (key := (trial, identities)) not in cached:
            if len(cached) >= _MOST_KERNELS:
                cached.clear()
            cached[key] = self._tried_kernel(trial)
        return cached[key]

    def _tried_kernel(self, trial: tuple[int, bool, Any]) -> Any:
        """Return a new kernel if it agrees with `forward`. If it differs, warn and return None."""
        verdicts = {} if self.shared_verdicts is None else self.shared_verdicts
        try:
            kernel = self.new_kernel()
            if trial not in verdicts:
                verdicts[trial] = self._kernel_agrees(*trial[:2])
            if verdicts[trial]:
                return kernel
        except NoKernelError:
            return None
        except (RuntimeError, AttributeError, TypeError, ValueError):
            pass  # The module has been edited into something that its kernel does not describe.
        warn(
            f"the CPU kernel of {type(self).__name__} differs from its forward(), "
            "so it runs on plain torch, which is slower"
        )
        return None

    def _kernel_agrees(self, time: int, with_gradients: bool) -> bool:
        """Compare kernel and `forward` on a copy with seeded weights, so a resumed run agrees."""
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(with_gradients),
            torch.random.fork_rng([]),
            library.plain_torch(),
        ):
            torch.default_generator.manual_seed(0)
            twin = copy.deepcopy(self).requires_grad_()
            for parameter in twin.parameters():
                nn.init.normal_(parameter, std=0.5 * max(parameter.shape[-1:], default=1) ** -0.5)
            inputs, plain, fast = twin.both_ways(time)
            if plain.shape != fast.shape or not _are_close([plain], [fast]):
                return False
            if not with_gradients:
                return True
            leaves, direction = [*inputs, *twin.parameters()], torch.randn_like(plain)
            return _are_close(
                *(
                    torch.autograd.grad(output, leaves, direction, materialize_grads=True)
                    for output in (plain, fast)
                )
            )


class WithProgram(WithKernel):
    """A module over (batch, time, features) whose kernel is its class's `Translation`."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()
        self.input_size, self._is_narrow = input_size, width <= _WIDEST

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        inputs = arguments[0] if arguments and not options else None
        if isinstance(inputs, tuple):
            inputs = inputs[0]
        if self._is_narrow and isinstance(inputs, Tensor) and inputs.ndim > 2 and inputs.numel():
            kernel = self.kernel_for(inputs, inputs.shape[1])
            if kernel:
                return Translation.of(self).run(kernel, *arguments)
        return super().__call__(*arguments, **options)

    def kernel_on_tokens(self, tokens: Tensor, embeddings: Tensor) -> Kernel | None:
        """Return the kernel that a call on `embeddings[tokens]` would run, if there is one."""
        is_called_as_usual = type(self).__call__ is WithProgram.__call__
        if self._is_narrow and is_called_as_usual and tokens.ndim == 2 and tokens.numel():
            return self.kernel_for(embeddings, tokens.shape[1])
        return None

    def new_kernel(self) -> Kernel:
        program = Program()
        output = Translation.of(self).write(program, program.new(self.input_size))
        if not all(map(_is_usual_weight, program.tensors)):
            raise NoKernelError
        return Kernel(program, output)

    def both_ways(self, time: int) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        translation = Translation.of(self)
        leaves, arguments = translation.example(time)
        plain, fast = self.forward(*arguments), translation.run(self.new_kernel(), *arguments)
        has_lengths = len(arguments) > 1 and not arguments[1].is_floating_point()
        if not has_lengths:
            return leaves, plain, fast
        is_real = torch.arange(time) < arguments[1][:, None]
        return leaves, plain[is_real], fast[is_real]


def _is_usual_weight(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and tensor.device.type == "cpu" and tensor.is_contiguous()


def _structure_of(module: nn.Module) -> tuple[tuple[Any, ...], tuple[Any, ...]] | None:
    """Return a module's configuration, and the identities of its parameters, as cache keys.

    Return None if it has a hook, which no kernel would call.
    """
    if torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks:
        return None
    description, identities, pending = list[Any](), list[Any](), [module]
    while pending:
        part = pending.pop()
        attributes = vars(part)
        if part._forward_hooks or part._forward_pre_hooks:
            return None
        if part._backward_hooks or part._backward_pre_hooks:
            return None
        pending += [child for child in attributes["_modules"].values() if child is not None]
        description += (type(part), attributes.get("forward", type(part).forward))
        description += [value for value in attributes.values() if type(value) in _SETTING_TYPES]
        for tensor in attributes["_parameters"].values():
            if tensor is not None:
                description.append(tensor.shape)
                identities += (id(tensor), tensor.data_ptr())
    return tuple(description), tuple(identities)


def _are_close(plain: Sequence[Tensor], fast: Sequence[Tensor]) -> bool:
    sizes = [float(tensor.detach().abs().max()) for tensor in plain]
    return all(
        (expected - actual).abs().max() <= _TOLERANCE * max(size, _NEGLIGIBLE * max(sizes))
        for expected, actual, size in zip(plain, fast, sizes, strict=True)
    )
