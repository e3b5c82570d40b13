"""Lays out a program's values in memory, and runs it as an autograd function."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._utils import _unflatten_dense_tensors
from torch.autograd.function import Function, once_differentiable

from pdabench.kernels.library import call, lanes
from pdabench.kernels.program import OPERATIONS, Operation, Program, Value, require

_Place = ctypes.c_int64 * 5
_NO_WEIGHT = (-1, 0, 0)


class _Operation(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_int64),
        ("values", _Place * 6),
        ("weights", ctypes.c_int64 * 3 * 3),
        ("options", ctypes.c_double * 5),
    )


class _Program(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("count", "kept_rows", "passing_rows", "gradients")),
        ("starts_with_linear", ctypes.c_int64),
        ("input", _Place),
        ("output", _Place),
        ("operations", ctypes.POINTER(_Operation)),
    )


class Kernel:
    """An executable program, which maps its first value to `output`."""

    def __init__(self, program: Program, output: Value) -> None:
        self.tensors, self.draws_random_numbers = program.tensors, program.draws_random_numbers
        self.input_size, self.output_size = program.sizes[0], output.size
        # An odd stride keeps a value's time steps from mapping to the same cache sets.
        steps = [size | 1 for size in program.sizes]
        operations = _with_clears(program, output)
        passing, passing_rows = _passing_places(operations, steps)
        starts = list(accumulate((steps[n] for n in sorted(program.kept)), initial=0))
        kept = dict(zip(sorted(program.kept), starts, strict=False))
        gradients = [0, *accumulate(tensor.numel() for tensor in self.tensors)]

        def place(value: Value) -> tuple[int, ...]:
            number, start, size = value
            return kept.get(number, -1), passing[number], steps[number], start, size

        def encoded(operation: Operation) -> _Operation:
            weights = [(*w, gradients[w[0]] + w[1]) if w else _NO_WEIGHT for w in operation.weights]
            return _Operation(
                OPERATIONS.index(operation.name),
                tuple(map(place, operation.values)),
                (*weights, *[_NO_WEIGHT] * (3 - len(weights))),
                tuple(operation.options),
            )

        operations = [
            operation
            for operation in operations
            if operation.name != "clear" or operation.values[0].number not in program.unsummed
        ]
        self.encoded = _Program(
            *(len(operations), starts[-1], passing_rows, gradients[-1]),
            _starts_with_linear(program),
            *(place(Value(0, 0, self.input_size)), place(output)),
            (_Operation * len(operations))(*map(encoded, operations)),
        )

    def __call__(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map (batch, time, features). The outputs from each string's length on are 0."""
        require(inputs.shape[2:] == (self.input_size,))
        count, time = inputs.shape[:2]
        return self._run(_Strings(count, time, None, _each(lengths, count)), inputs)

    def on_tokens(self, tokens: Tensor, embeddings: Tensor, lengths: Tensor) -> Tensor:
        """Do the same for the inputs `embeddings[tokens]`, without making that tensor."""
        require(embeddings.shape[1:] == (self.input_size,))
        count, time = tokens.shape
        strings = _Strings(count, time, tokens.long().contiguous(), _each(lengths, count))
        return self._run(strings, embeddings)

    def _run(self, strings: "_Strings", inputs: Tensor) -> Tensor:
        keeps = torch.is_grad_enabled()
        return _Running.apply(self, keeps, strings, inputs.contiguous(), *self.tensors)


class _Strings(NamedTuple):
    """A batch's shape and lengths, and its tokens if the inputs are a table of embeddings."""

    strings: int
    time: int
    tokens: Tensor | None
    lengths: Tensor | None


def _each(lengths: Tensor | None, strings: int) -> Tensor | None:
    """Return an int64 length for each string, from any numbers that broadcast to that."""
    if lengths is None:
        return None
    lengths = torch.as_tensor(lengths, dtype=torch.int64)
    return (lengths if lengths.shape == (strings,) else lengths.expand(strings)).contiguous()


def _starts_with_linear(program: Program) -> bool:
    """Return whether the first operation is a linear layer, and alone reads the whole input."""
    readers = [step for step in program.operations if any(v.number == 0 for v in step.values)]
    return readers == program.operations[:1] and [
        (step.name, step.values[0].size) for step in readers
    ] == [("linear", program.sizes[0])]


def _with_clears(program: Program, output: Value) -> list[Operation]:
    """Insert a `clear` after each value's last use. The backward pass zeroes its gradient there."""
    last_use = {v.number: i for i, step in enumerate(program.operations) for v in step.values}
    del last_use[output.number]
    operations = []
    for index, operation in enumerate(program.operations):
        ended = dict.fromkeys(v.number for v in operation.values if last_use.get(v.number) == index)
        operations += [operation, *(Operation("clear", [Value(n, 0, 0)]) for n in ended)]
    return operations


def _passing_places(operations: list[Operation], steps: list[int]) -> tuple[dict[int, int], int]:
    """Allocate scratch rows by first fit. Return each value's offset, and the total rows."""
    places, in_use = {0: 0}, {0}
    for operation in operations:
        for number, _, _ in operation.values:
            if operation.name == "clear":
                in_use.remove(number)
            elif number not in places:
                start = 0
                for other in sorted(in_use, key=places.__getitem__):
                    if places[other] >= start + steps[number]:
                        break
                    start = places[other] + steps[other]
                places[number] = start
                in_use.add(number)
    return places, max(places[number] + steps[number] for number in places)


class _Batch:
    """A batch's strings assigned to SIMD lanes. If `packs`, several may share a lane."""

    def __init__(self, kernel: Kernel, strings: _Strings, packs: bool) -> None:
        self._kernel, self._tokens = kernel, strings.tokens
        self._shape, size = (strings.strings, strings.time), strings.strings
        self._seats, self._ends = (ctypes.c_int64 * (3 * size))(), (ctypes.c_int64 * (size + 2))()
        call("seat_strings", *self._shape, strings.lengths, packs, self._seats, self._ends)
        self._shares_lanes = size > self._ends[0] * lanes()
        self._gave_nan = (ctypes.c_int64 * 1)()

    @property
    def may_have_leaked(self) -> bool:
        """Whether one string's inf or NaN may have reached another string in its lane.

        Most operations keep the strings of a lane apart by a factor of 0, which is faster than a
        mask. That turns an inf or a NaN into NaN, so a result without NaN has had no leak.
        """
        return self._shares_lanes and bool(self._gave_nan[0])

    def forward(
        self, inputs: Tensor, weights: Sequence[Tensor], streams: Tensor | None, keeps: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output, and if `keeps` the values that `backward` reads."""
        rows = self._ends[self._ends[0] + 1] * self._kernel.encoded.kept_rows
        kept = inputs.new_empty(rows * lanes()) if keeps else None
        output = inputs.new_zeros(*self._shape, self._kernel.output_size)
        self._run(inputs, streams, _addresses(weights), kept, inputs, output, None)
        return output, kept

    def backward(
        self,
        d_output: Tensor,
        inputs: Tensor,
        weights: Sequence[Tensor],
        streams: Tensor | None,
        kept: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """Return the gradients of the input and of each weight."""
        threads = torch.get_num_threads()
        # Threads add to the same rows of a table, so each has its own gradient of that.
        copies = 1 if self._tokens is None else threads
        d_inputs = inputs.new_zeros(inputs.shape if copies == 1 else (copies, *inputs.shape))
        # At least one number, so that the address is not NULL for a program with no weights.
        parts = inputs.new_zeros(threads * max(1, self._kernel.encoded.gradients))
        arrays = (kept, d_output.contiguous(), d_inputs, parts)
        self._run(inputs, streams, _addresses(weights), *arrays)
        return d_inputs if copies == 1 else d_inputs.sum(0), *summed_gradients(parts, weights)

    def _run(self, inputs: Tensor, *arguments: Any) -> None:
        layout = (*self._shape, self._seats, self._ends, self._tokens, inputs.shape[0])
        call("run_program", self._kernel.encoded, *layout, *arguments, self._gave_nan)


class _Running(Function):
    """Runs a kernel under autograd. If a NaN may have crossed strings, it runs again unpacked."""

    @staticmethod
    def forward(
        ctx: Any,
        kernel: Kernel,
        keeps: bool,
        strings: _Strings,
        inputs: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        streams = torch.randint(2**32, (strings.strings,)) if kernel.draws_random_numbers else None
        for packs in (True, False):
            batch = _Batch(kernel, strings, packs)
            output, kept = batch.forward(inputs, weights, streams, keeps)
            if not batch.may_have_leaked:
                break
        ctx.kernel, ctx.batch, ctx.strings, ctx.streams = kernel, batch, strings, streams
        ctx.save_for_backward(inputs, kept, *weights)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs, kept, *weights = ctx.saved_tensors
        gradients = ctx.batch.backward(d_output, inputs, weights, ctx.streams, kept)
        if ctx.batch.may_have_leaked:
            batch = _Batch(ctx.kernel, ctx.strings, packs=False)
            _, kept = batch.forward(inputs, weights, ctx.streams, keeps=True)
            gradients = batch.backward(d_output, inputs, weights, ctx.streams, kept)
        return None, None, None, *gradients


def _addresses(tensors: Any) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(tensors))(*map(Tensor.data_ptr, tensors))


def summed_gradients(parts: Tensor, weights: Any) -> list[Tensor]:
    """Sum the threads' gradient buffers, which are concatenated, and split them by weight."""
    threads = torch.get_num_threads()
    whole = parts.view(threads, len(parts) // threads).sum(0) if threads > 1 else parts
    return list(_unflatten_dense_tensors(whole, weights))
