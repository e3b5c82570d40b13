"""Gives a program's values their places in memory, and runs it as a differentiable function."""

import ctypes
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from pdabench.models.kernels.library import call, lanes
from pdabench.models.kernels.program import OPERATIONS, Operation, Program, Value, require

_Place = ctypes.c_int64 * 5
_NO_WEIGHT = (-1, 0, 0)


class _Operation(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int64),
        ("values", _Place * 6),
        ("weights", ctypes.c_int64 * 3 * 3),
        ("options", ctypes.c_double * 5),
    )


class _Program(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("count", "kept_rows", "passing_rows", "gradients")),
        ("input", _Place),
        ("output", _Place),
        ("operations", ctypes.POINTER(_Operation)),
    )


class Kernel:
    """A finished program, from its first value to `output`."""

    def __init__(self, program: Program, output: Value) -> None:
        self.tensors, self.draws_random_numbers = program.tensors, program.draws_random_numbers
        self.input_size, self.output_size = program.sizes[0], output.size
        self.counts = [tensor.numel() for tensor in self.tensors]
        # Odd, so that a value's steps do not fall on the same cache sets.
        steps = [size | 1 for size in program.sizes]
        operations = _with_clears(program, output)
        passing, passing_rows = _passing_places(operations, steps)
        starts = list(accumulate((steps[n] for n in sorted(program.kept)), initial=0))
        kept, gradients = (
            dict(zip(sorted(program.kept), starts, strict=False)),
            [0, *accumulate(self.counts)],
        )

        def place(value: Value) -> tuple[int, ...]:
            number, start, size = value
            return kept.get(number, -1), passing[number], steps[number], start, size

        def encoded(operation: Operation) -> _Operation:
            weights = [(*w, gradients[w[0]] + w[1]) if w else _NO_WEIGHT for w in operation.weights]
            return _Operation(
                OPERATIONS.index(operation.kind),
                tuple(map(place, operation.values)),
                (*weights, *[_NO_WEIGHT] * (3 - len(weights))),
                tuple(operation.options),
            )

        operations = [
            own
            for own in operations
            if own.kind != "clear" or own.values[0].number not in program.unsummed
        ]
        self.encoded = _Program(
            *(len(operations), starts[-1], passing_rows, gradients[-1]),
            *(place(Value(0, 0, self.input_size)), place(output)),
            (_Operation * len(operations))(*map(encoded, operations)),
        )

    def __call__(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map (batch, time, features). The outputs from each string's length on are 0."""
        require(inputs.shape[2:] == (self.input_size,))
        if lengths is not None:
            lengths = torch.as_tensor(lengths, dtype=torch.int64).expand(len(inputs)).contiguous()
        keeps = torch.is_grad_enabled()
        return _Running.apply(self, keeps, lengths, inputs.contiguous(), *self.tensors)


def _with_clears(program: Program, output: Value) -> list[Operation]:
    """Follow each value's last use by a `clear`, which on the way back starts its gradient at 0."""
    last_use = {v.number: i for i, own in enumerate(program.operations) for v in own.values}
    del last_use[output.number]
    operations = []
    for index, operation in enumerate(program.operations):
        ended = dict.fromkeys(v.number for v in operation.values if last_use.get(v.number) == index)
        operations += [operation, *(Operation("clear", [Value(n, 0, 0)]) for n in ended)]
    return operations


def _passing_places(operations: list[Operation], steps: list[int]) -> tuple[dict[int, int], int]:
    """Give each value the first rows that no other one in use has. Also return the rows in all."""
    places, in_use = {0: 0}, {0}
    for operation in operations:
        for number, _, _ in operation.values:
            if operation.kind == "clear":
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


class _Running(Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernel: Kernel,
        keeps: bool,
        lengths: Tensor | None,
        inputs: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        batch, time, _ = inputs.shape
        seats, ends = (ctypes.c_int64 * (3 * batch))(), (ctypes.c_int64 * (batch + 2))()
        call("seat_strings", batch, time, lengths, seats, ends)
        streams = torch.randint(2**32, (batch,)) if kernel.draws_random_numbers else None
        rows = ends[ends[0] + 1] * kernel.encoded.kept_rows
        kept = inputs.new_empty(rows * lanes()) if keeps else None
        output = inputs.new_zeros(batch, time, kernel.output_size)
        ctx.kernel, ctx.layout = kernel, (kernel.encoded, batch, time, seats, ends, streams)
        call("run_program", *ctx.layout, _addresses(weights), kept, inputs, output, None)
        ctx.save_for_backward(kept, *weights)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        kernel, (kept, *weights) = ctx.kernel, ctx.saved_tensors
        d_inputs = d_output.new_zeros(*d_output.shape[:2], kernel.input_size)
        # One more number, so that the address is not NULL for a program with no weights.
        parts = d_output.new_zeros(torch.get_num_threads() * sum(kernel.counts) + 1)
        arrays = (kept, d_output.contiguous(), d_inputs, parts)
        call("run_program", *ctx.layout, _addresses(weights), *arrays)
        return None, None, None, d_inputs, *summed_gradients(parts[:-1], weights)


def _addresses(tensors: Any) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(tensors))(*map(Tensor.data_ptr, tensors))


def summed_gradients(parts: Tensor, weights: Any) -> list[Tensor]:
    """Add up the threads' gradients, which lie end to end, and give each weight its own."""
    counts, threads = list(map(Tensor.numel, weights)), torch.get_num_threads()
    whole = parts.view(threads, sum(counts)).sum(0) if threads > 1 else parts
    pairs = zip(whole.split_with_sizes(counts), weights, strict=True)
    return [own if weight.ndim == 1 else own.view_as(weight) for own, weight in pairs]
