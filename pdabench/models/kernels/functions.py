"""The kernels as differentiable torch functions."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from pdabench.formal.layout import Windows
from pdabench.models.kernels.library import call, lanes


def _per_thread(parameter: Tensor) -> Tensor:
    return parameter.new_zeros(torch.get_num_threads(), *parameter.shape)


def _check_sizes(weights: Sequence[Tensor], *sizes: int) -> None:
    """Keep an edited module from making a kernel read past its weights."""
    if tuple(weight.numel() for weight in weights) != sizes:
        raise RuntimeError("the module has other parameters than its kernel")


def lstm_layer(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Run an LSTM. `weight` is the input's and the previous output's matrices side by side."""
    width = len(bias) // 4
    joined = inputs.shape[2] + width
    _check_sizes([weight], 4 * width * joined)
    return _recur("lstm", (width,), joined + 6 * width, inputs, weight, bias)


def gru_layer(inputs: Tensor, *weights: Tensor) -> Tensor:
    """Run a GRU, whose `weights` are in torch's order."""
    features, width = inputs.shape[2], weights[1].shape[1]
    _check_sizes(weights, *(3 * width * columns for columns in (features, width, 1, 1)))
    return _recur("gru", (width,), features + 7 * width, inputs, *weights)


def stack_rnn_layer(inputs: Tensor, shape: tuple[int, int, int, int], *weights: Tensor) -> Tensor:
    """Run a stack RNN. `shape` counts the stacks, their depth, a cell's size and the cells read.

    `weights` are the matrix and bias of the hidden units, and those of the stacks' controls.
    """
    width, (stacks, depth, size, read) = len(weights[0]), shape
    joined, controls = inputs.shape[2] + width + stacks * read * size, stacks * (3 + size)
    _check_sizes(weights, width * joined, width, controls * width, controls)
    kept_rows = joined + width + controls + stacks * depth * size
    return _recur("stack_rnn", (width, *shape), kept_rows, inputs, *weights)


def _recur(
    name: str, sizes: tuple[int, ...], kept_rows: int, inputs: Tensor, *weights: Tensor
) -> Tensor:
    """Run a recurrence. `sizes` starts with the width, and a step keeps `kept_rows` numbers."""
    kept_rows *= torch.is_grad_enabled()
    output: Tensor = _RecurrentLayer.apply(name, sizes, kept_rows, inputs.contiguous(), *weights)
    return output


class _RecurrentLayer(Function):
    @staticmethod
    def forward(
        ctx: Any,
        name: str,
        sizes: tuple[int, ...],
        kept_rows: int,
        inputs: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        batch, time, _ = inputs.shape
        ctx.kernel, ctx.sizes = name, (*inputs.shape, *sizes)
        output = inputs.new_empty(batch, time, sizes[0])
        padded_batch = -(-batch // lanes()) * lanes()
        kept = inputs.new_empty(padded_batch * time * kept_rows) if kept_rows else None
        call(f"{name}_forward", *ctx.sizes, inputs, *weights, output, kept)
        ctx.save_for_backward(*weights, kept)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        *weights, kept = ctx.saved_tensors
        d_inputs, d_weights = kept.new_empty(ctx.sizes[:3]), list(map(_per_thread, weights))
        arrays = (d_output.contiguous(), *weights, kept, d_inputs, *d_weights)
        call(f"{ctx.kernel}_backward", *ctx.sizes, *arrays)
        return None, None, None, d_inputs, *(d_weight.sum(0) for d_weight in d_weights)


def matrix_memory(
    erases: bool, query: Tensor, key: Tensor, value: Tensor, *gates: Tensor
) -> Tensor:
    """Run the matrix memory, whose `gates` are the strength and the decay."""
    sizes = (*key.shape, value.shape[3], int(erases))
    return _Retraced.apply("matrix_memory", sizes, value.shape, 0, query, key, value, *gates)


def scalar_memory(gates: Tensor, recurrent: Tensor) -> Tensor:
    shape = (*gates.shape[:3], gates.shape[3] // 4)
    _check_sizes([recurrent], shape[2] * 4 * shape[3] ** 2)
    return _Retraced.apply("scalar_memory", shape, shape, 1, gates, recurrent)


def superposition_stack(actions: Tensor, pushed: Tensor) -> Tensor:
    return _Retraced.apply("superposition_stack", pushed.shape, pushed.shape, 0, actions, pushed)


class _Retraced(Function):
    """A kernel that keeps nothing but its inputs, and takes its steps again for the way back.

    The last `weights` of its inputs are shared by all strings.
    """

    @staticmethod
    def forward(
        ctx: Any,
        name: str,
        sizes: Sequence[int],
        output_shape: Sequence[int],
        weights: int,
        *inputs: Tensor,
    ) -> Tensor:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        output = inputs[0].new_empty(tuple(output_shape))
        call(name, *sizes, *inputs, None, output, *[None] * len(inputs))
        ctx.kernel, ctx.sizes, ctx.first_weight = name, sizes, len(inputs) - weights
        ctx.save_for_backward(*inputs)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        d_inputs = list(map(torch.empty_like, inputs[: ctx.first_weight]))
        d_weights = list(map(_per_thread, inputs[ctx.first_weight :]))
        call(ctx.kernel, *ctx.sizes, *inputs, d_output.contiguous(), None, *d_inputs, *d_weights)
        return None, None, None, None, *d_inputs, *(d_weight.sum(0) for d_weight in d_weights)


class _Heads(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_int64 * 9), ("tensors", ctypes.c_void_p * 6))

    @classmethod
    def of(cls, windows: Windows, targets: Tensor, hidden: Tensor, *weights: Tensor) -> "_Heads":
        copies, classes, middle = weights[2].shape
        assert targets.shape == (windows.count, len(hidden)) and targets.dtype == torch.int64
        assert windows.end <= hidden.shape[1]
        placement = (windows.start, windows.shift, windows.count)
        sizes = (*hidden.shape, *placement, copies, windows.width, middle, classes)
        return cls(sizes, tuple(tensor.data_ptr() for tensor in (hidden, *weights, targets)))


def heads_score(
    windows: Windows, targets: Tensor, hidden: Tensor, *weights: Tensor, with_probabilities: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    targets, hidden = targets.contiguous(), hidden.contiguous()
    losses, best = hidden.new_empty(targets.shape), torch.empty_like(targets)
    shape = (windows.count, weights[2].shape[1], len(hidden))
    probabilities = hidden.new_empty(shape) if with_probabilities else None
    call("heads_score", _Heads.of(windows, targets, hidden, *weights), probabilities, losses, best)
    return losses, best, probabilities


def heads_loss(
    windows: Windows, targets: Tensor, shares: Tensor, hidden: Tensor, *weights: Tensor
) -> Tensor:
    arrays = (targets.contiguous(), shares.float().contiguous(), hidden.contiguous())
    loss: Tensor = _HeadsLoss.apply(windows, *arrays, *weights)
    return loss


class _HeadsLoss(Function):
    @staticmethod
    def forward(
        ctx: Any,
        windows: Windows,
        targets: Tensor,
        shares: Tensor,
        hidden: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        sums = torch.zeros(torch.get_num_threads(), dtype=torch.float64)
        gradients = (torch.empty_like(hidden), *map(_per_thread, weights))
        call("heads_train", _Heads.of(windows, targets, hidden, *weights), shares, sums, *gradients)
        ctx.save_for_backward(*gradients)
        return sums.sum().float()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        d_hidden, *d_weights = ctx.saved_tensors
        gradients = (d_hidden, *(d_weight.sum(0) for d_weight in d_weights))
        if (scale := d_loss.item()) != 1:
            gradients = tuple(gradient * scale for gradient in gradients)
        return None, None, None, *gradients


def attention(
    qkv: Tensor,
    lengths: Tensor,
    causal: bool,
    dropout: float,
    slopes: Tensor | None = None,
    breaks_stick: bool = False,
) -> Tensor:
    """Map (batch, time, 3, heads, size) to (batch, time, heads × size). `slopes` are ALiBi's."""
    output: Tensor = _Attention.apply(
        qkv.contiguous(), lengths.long().contiguous(), slopes, causal, breaks_stick, dropout
    )
    return output


class _Attention(Function):
    @staticmethod
    def forward(
        ctx: Any,
        qkv: Tensor,
        lengths: Tensor,
        slopes: Tensor | None,
        causal: bool,
        breaks_stick: bool,
        dropout: float,
    ) -> Tensor:
        batch, time, _, heads, size = qkv.shape
        ctx.sizes = (batch, time, heads, size, int(causal), int(breaks_stick), int(dropout * 2**32))
        streams = torch.randint(2**32, (batch,)) if dropout else None
        output = qkv.new_empty(batch, time, heads * size)
        call("attention", *ctx.sizes, qkv, lengths, slopes, streams, None, output)
        ctx.save_for_backward(qkv, lengths, slopes, streams)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        d_qkv = torch.empty_like(ctx.saved_tensors[0])
        call("attention", *ctx.sizes, *ctx.saved_tensors, d_output.contiguous(), d_qkv)
        return d_qkv, None, None, None, None, None


class BlockSizes(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("batch", "time", "width", "heads", "size", "middle", "breaks_stick")
    )

    @property
    def parameters(self) -> int:
        inner = self.heads * self.size
        return self.width * (4 * inner + 2 * self.middle + 6) + 3 * inner + self.middle

    @property
    def kept_rows(self) -> int:
        """For each position, as in `rows_in`."""
        return (4 * self.width + 2 + 4 * self.heads * self.size + 2 * self.middle) | 1


def transformer_block(
    sizes: BlockSizes, hidden: Tensor, turns: Tensor | None, slopes: Tensor | None, *weights: Tensor
) -> Tensor:
    """Run a block, with the `weights` of its norm, attention, second norm and feed-forward."""
    keep = torch.is_grad_enabled()
    output: Tensor = _Block.apply(sizes, keep, turns, slopes, hidden.contiguous(), *weights)
    return output


class _Block(Function):
    @staticmethod
    def forward(
        ctx: Any,
        sizes: BlockSizes,
        keep: bool,
        turns: Tensor | None,
        slopes: Tensor | None,
        hidden: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        flat, output = torch.cat([weight.flatten() for weight in weights]), torch.empty_like(hidden)
        _check_sizes([flat], sizes.parameters)
        padded_batch = -(-sizes.batch // lanes()) * lanes()
        kept = hidden.new_empty(padded_batch * sizes.time * sizes.kept_rows) if keep else None
        call("block_forward", sizes, hidden, flat, turns, slopes, output, kept)
        ctx.sizes, ctx.shapes = sizes, [weight.shape for weight in weights]
        ctx.save_for_backward(flat, turns, slopes, kept)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        d_output = d_output.contiguous()
        d_hidden, d_flat = torch.empty_like(d_output), _per_thread(ctx.saved_tensors[0])
        call("block_backward", ctx.sizes, d_output, *ctx.saved_tensors, d_hidden, d_flat)
        parts = d_flat.sum(0).split([shape.numel() for shape in ctx.shapes])
        return None, None, None, None, d_hidden, *map(Tensor.view, parts, ctx.shapes)
