"""Translates the modules of `models/backbones` into programs for the C kernel.

`XTranslation` translates the class `X` and its subclasses. Its `write` repeats `X.forward` on a
program's values. No translation is trusted: `agreement.py` runs it only once it has given the
values and gradients of `forward`. So a new or an edited backbone needs nothing here.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pdabench.kernels.program import FunctionName, NoKernelError, Program, Value

Example = tuple[list[Tensor], tuple[Any, ...]]
"""Random leaf tensors that require grad, and the arguments of `forward` built from them."""

# Past this many numbers in a head's state, the chunks' matrix products are faster than the kernel.
_LARGEST_MATRIX_MEMORY = 64 * 64
_LSTM_GATES: Sequence[FunctionName] = ("sigmoid", "sigmoid", "tanh", "sigmoid")


class Translation:
    """How one module, which maps (batch, time, features), runs as a program."""

    _by_class_name: ClassVar[dict[str, type["Translation"]]] = {}

    def __init_subclass__(cls) -> None:
        cls._by_class_name[cls.__name__.removesuffix("Translation")] = cls

    def __init__(self, module: Any) -> None:
        self.module = module

    @classmethod
    def of(cls, module: nn.Module) -> "Translation":
        """Look up the translation of a module's class, or of its nearest base class with one."""
        for base in type(module).__mro__:
            is_built_in = base.__module__.startswith("pdabench.models.")
            if is_built_in and base.__name__ in cls._by_class_name:
                return cls._by_class_name[base.__name__](module)
        raise NoKernelError

    def write(self, program: Program, inputs: Value) -> Value:
        """Add the operations of `forward` to the program, and return their result."""
        raise NotImplementedError

    def run(self, kernel: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Call the kernel on the arguments of `forward`, which by default it takes as they are."""
        return kernel(*arguments)

    def example(self, time: int) -> Example:
        """Draw three strings of up to `time` steps, on which to compare kernel and `forward`."""
        # Small, or else a residual stream would hide what is added to it.
        inputs = (0.3 * torch.randn(3, time, self.module.input_size)).requires_grad_()
        return [inputs], (inputs, torch.tensor([time, time // 2, 1]))


# Recurrent networks


class RNNTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        for weights in self.module.rnn.all_weights:
            inputs = program.torch_layer("rnn", inputs, weights)
        return inputs


class GRUTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        if self.module.variant != "torch":
            raise NoKernelError
        for weights in self.module.gru.all_weights:
            inputs = program.torch_layer("gru", inputs, weights)
        return inputs


class LSTMTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        for weights in self.module.lstm.all_weights:
            inputs = program.torch_layer("lstm", inputs, weights)
        return inputs


class StackRNNTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        for layer in self.module.layers:
            prepared = program.linear(layer.from_input, inputs)
            shape = (*layer.stack_shape, layer.cells_read)
            inputs = program.stack_rnn(prepared, layer.from_state.weight, layer.controls, shape)
        return inputs


class LinearRNNTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        for layer in self.module.layers:
            gate, value, direct = program.linear(layer.from_input, inputs).chunk(3)
            if layer.negative_eigenvalues:
                factors = program.function("tanh", gate)
            else:
                factors = program.function("sigmoid", gate, inner=2)
            terms = program.multiply(program.function("one_minus_abs", factors), value)
            recalled = program.linear(layer.from_state, program.scan(factors, terms))
            inputs = program.function("tanh", program.add(recalled, direct))
        return inputs


class GridLSTMTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        blocks = self.module.cells()
        if blocks[0].priority != "depth" or blocks[0].depth is None:
            raise NoKernelError
        hidden, cell = program.linear(self.module.widen, inputs).chunk(2)
        for block in blocks:
            along_time = Translation.of(block.time).write(program, hidden)
            gates = program.linear(block.depth, program.cat([hidden, along_time])).chunk(4)
            write, forget, candidate, show = map(program.function, _LSTM_GATES, gates)
            cell = program.add(program.multiply(forget, cell), program.multiply(write, candidate))
            hidden = program.multiply(show, program.function("tanh", cell))
        return hidden


# Networks of residual blocks


class ResidualBlockTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        block = self.module
        if block.norms_last or (block.training and block.dropout.p):
            raise NoKernelError
        mixer = Translation.of(block.mixer)
        hidden = program.add(inputs, mixer.write(program, program.layer_norm(block.norm1, inputs)))
        if not block.feed_forward_size:
            return hidden
        middle = program.linear(block.feed_forward[0], program.layer_norm(block.norm2, hidden))
        active = program.function("gelu", middle)
        return program.add(hidden, program.linear(block.feed_forward[-1], active))


class MixerNetworkTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        hidden = program.linear(self.module.widen, inputs)
        for block in self.module.layers:
            hidden = Translation.of(block).write(program, hidden)
        return program.layer_norm(self.module.final_norm, hidden)


class TransformerTranslation(MixerNetworkTranslation):
    def write(self, program: Program, inputs: Value) -> Value:
        if self.module.positions not in ("none", "rotary", "alibi", "stick_breaking"):
            raise NoKernelError
        return super().write(program, inputs)


# Mixers


class SelfAttentionTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        layer = self.module
        inner = layer.heads * layer.head_size
        directions, values = program.linear(layer.qkv, inputs).split([2 * inner, inner])
        if layer.relative == "rotary":
            directions = program.rotate(directions, layer.rotary_rates())
        by_head = (part.chunk(layer.heads) for part in (*directions.chunk(2), values))
        slopes, breaks_stick = layer.slopes(), layer.relative == "stick_breaking"
        heads = [
            program.attention(qkv, head, layer.causal, breaks_stick, slopes[head], layer.drop_rate)
            for head, qkv in enumerate(zip(*by_head, strict=True))
        ]
        return program.linear(layer.out, program.cat(heads))

    def example(self, time: int) -> Example:
        # The kernel and torch draw different dropout masks. The module is a copy made for the
        # check, so it is safe to change.
        self.module.dropout = 0.0
        leaves, arguments = super().example(time)
        # Small inputs give nearly uniform attention, which would hide errors in the scores.
        leaves[0].data *= 10
        return leaves, arguments


class DeltaRuleTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        layer = self.module
        heads, reflections = layer.heads, layer.reflections
        qkv = _short_convolution(program, layer.convolution, program.linear(layer.qkv, inputs))
        all_directions, all_values = qkv.split(layer.qkv_sizes)
        strengths = program.linear(layer.to_strength, inputs)
        strengths = program.function("sigmoid", strengths, layer.steepness, layer.largest_strength)
        if layer.gate is None:
            decays = [program.constant(1)] * heads
        else:
            to_step, selective_decay = layer.gate
            _, joined = _step_and_decay(program, selective_decay, program.linear(to_step, inputs))
            decays = joined.chunk(heads)
        outputs = []
        for head, decay in enumerate(decays):
            directions = all_directions.chunk((1 + reflections) * heads)[head::heads]
            values = all_values.chunk(reflections * heads)[head::heads]
            query, *keys = (program.norm(x, divisor=1, epsilon=1e-6) for x in directions)
            writes = (keys, values, strengths.chunk(reflections * heads)[head::heads])
            terms = [query, *map(program.cat, writes), decay]
            outputs.append(program.matrix_memory(terms, erases=True))
        return self.write_output(program, inputs, outputs)

    def write_output(self, program: Program, inputs: Value, heads: Sequence[Value]) -> Value:
        """Add the operations of the layer's `_output`."""
        return program.linear(self.module.out, _head_norm(program, self.module.norm, heads))


class GatedDeltaNetTranslation(DeltaRuleTranslation):
    def write_output(self, program: Program, inputs: Value, heads: Sequence[Value]) -> Value:
        layer = self.module
        normed = program.cat([_head_norm(program, layer.norm, [head]) for head in heads])
        gate = program.function("silu", program.linear(layer.output_gate, inputs))
        return program.linear(layer.out, program.multiply(normed, gate))


class StateSpaceTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        layer = self.module
        xbc = _short_convolution(program, layer.convolution, program.linear(layer.to_xbc, inputs))
        values, key, query = xbc.split(layer.xbc_sizes)
        steps, decays = _step_and_decay(program, layer.decay, program.linear(layer.to_step, inputs))
        skips = program.parameter(layer.skip)
        by_head = (term.chunk(layer.heads) for term in (values, steps, decays, skips))
        outputs = []
        for value, step, decay, skip in zip(*by_head, strict=True):
            recalled = program.matrix_memory([query, key, value, step, decay], erases=False)
            outputs.append(program.add(recalled, program.multiply(value, skip)))
        gate = program.function("silu", program.linear(layer.to_gate, inputs))
        gated = program.multiply(program.cat(outputs), gate)
        return program.linear(layer.out, _head_norm(program, layer.norm, [gated]))


class MatrixLSTMTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        layer, cap = self.module, self.module.gate_cap
        write, forget = (
            program.function("tanh", program.linear(gate, inputs), 1 / cap, cap)
            for gate in (layer.input_gate, layer.forget_gate)
        )
        # The output is linear in both, so the query's scale can be folded into the write strength.
        strengths = program.function("exp", write, outer=layer.qkv_sizes[0] ** -0.5)
        terms = (program.linear(layer.qkv, inputs), strengths, program.function("sigmoid", forget))
        heads, ones = [], program.constant(1)
        for qkv, *gates in zip(*(term.chunk(layer.heads) for term in terms), strict=True):
            query, key, value = qkv.split(layer.qkv_sizes)
            padded = program.cat([value, ones])
            recalled = program.matrix_memory([query, key, padded, *gates], erases=False)
            values, normaliser = recalled.split([value.size, 1])
            scale = program.function("inverse_of_at_least_1", normaliser)
            heads.append(program.multiply(values, scale))
        shown = program.function("sigmoid", program.linear(layer.output_gate, inputs))
        normed = _head_norm(program, layer.norm, heads)
        return program.linear(layer.out, program.multiply(normed, shown))


class ScalarLSTMTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        layer, filtered = self.module, inputs
        if layer.convolution:
            filtered = _short_convolution(program, layer.convolution, inputs)
        halves = (
            program.linear(layer.input_and_forget, filtered).chunk(layer.heads),
            program.linear(layer.candidate_and_output, inputs).chunk(layer.heads),
        )
        heads = [
            program.scalar_memory(program.cat(gates), layer.memory.recurrent, head)
            for head, gates in enumerate(zip(*halves, strict=True))
        ]
        return program.linear(layer.out, _head_norm(program, layer.norm, heads))


class StackLayerTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        actions = program.softmax(program.linear(self.module.to_actions, inputs))
        pushed = program.linear(self.module.to_pushed, inputs)
        if self.module.push_sigmoid:
            pushed = program.function("sigmoid", pushed)
        return program.linear(self.module.out, program.superposition(actions, pushed))


def _short_convolution(program: Program, convolution: Any, inputs: Value) -> Value:
    """Write a `ShortConvolution`, or for None its SiLU alone."""
    if convolution:
        inputs = program.convolution(inputs, convolution.weight, convolution.bias)
    return program.function("silu", inputs)


def _head_norm(program: Program, norm: Any, heads: Sequence[Value]) -> Value:
    normed = []
    for number, head in enumerate(heads):
        gain = program.weight(norm.weight, head.size, number, len(heads))
        normed.append(
            program.norm(
                head, [gain], centred=norm.centred, divisor=head.size, epsilon=norm.epsilon
            )
        )
    return program.cat(normed)


def _step_and_decay(program: Program, decay: Any, inputs: Value) -> tuple[Value, Value]:
    """Write a `SelectiveDecay`. Return the step size, and the decay in place of its logarithm."""
    step = program.function("softplus", program.add(inputs, program.parameter(decay.step_bias)))
    rate = program.function("exp", program.parameter(decay.log_rate))
    return step, program.function("exp", program.multiply(step, rate), inner=-1)


# The mixers' recurrences alone. They run where the mixer around them is too wide, or is edited.


class MatrixMemoryTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        heads, key_size, value_size = self.module.state_shape
        if key_size * value_size > _LARGEST_MATRIX_MEMORY:
            raise NoKernelError
        by_head = (
            head.split([key_size, key_size, value_size, 1, 1]) for head in inputs.chunk(heads)
        )
        return program.cat([program.matrix_memory(terms, self.module.erases) for terms in by_head])

    def run(self, kernel: Callable[..., Tensor], *arguments: Any) -> Tensor:
        *vectors, strength, log_decay = arguments[0]
        joined = torch.cat([*vectors, strength[..., None], log_decay.exp()[..., None]], -1)
        return kernel(joined.flatten(2)).unflatten(2, (self.module.state_shape[0], -1))

    def example(self, time: int) -> Example:
        heads, key_size, value_size = self.module.state_shape
        query, key = nn.functional.normalize(torch.randn(2, 3, time, heads, key_size), dim=-1)
        strength, decay = torch.rand(2, 3, time, heads)
        value = torch.randn(3, time, heads, value_size)
        terms = [x.requires_grad_() for x in (query, key, value, 2 * strength, -0.2 * decay)]
        return terms, (tuple(terms),)


class ScalarMemoryTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        weights = self.module.recurrent
        by_head = enumerate(inputs.chunk(len(weights)))
        return program.cat([program.scalar_memory(gates, weights, head) for head, gates in by_head])

    def run(self, kernel: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return kernel(arguments[0].flatten(2)).unflatten(2, (len(self.module.recurrent), -1))

    def example(self, time: int) -> Example:
        gates = (2 * torch.randn(3, time, *self.module.recurrent.shape[:2])).requires_grad_()
        return [gates], (gates,)


class SuperpositionStackTranslation(Translation):
    def write(self, program: Program, inputs: Value) -> Value:
        return program.superposition(*inputs.split([3, inputs.size - 3]))

    def run(self, kernel: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return kernel(torch.cat(arguments, -1))

    def example(self, time: int) -> Example:
        actions = (2 * torch.randn(3, time, 3)).softmax(-1).requires_grad_()
        pushed = torch.rand(3, time, self.module.input_size - 3, requires_grad=True)
        return [actions, pushed], (actions, pushed)
