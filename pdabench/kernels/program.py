"""Writes a kernel as a program: a list of the operations that the C files implement.

A translation repeats a module's `forward` on `Value`s, which stand for tensors of the shape
(batch, time, features).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from torch import Tensor, nn

OPERATIONS = (
    *("clear", "linear", "fill", "copy", "add", "multiply", "function", "softmax", "norm"),
    *("convolution", "sinusoids", "rotate", "attention", "lstm", "gru", "stack_rnn"),
    *("scalar_memory", "matrix_memory", "superposition", "scan"),
)
FunctionName = Literal[
    "identity",
    "sigmoid",
    "tanh",
    "exp",
    "softplus",
    "silu",
    "gelu",
    "inverse_of_at_least_1",
    "one_minus_abs",
]


class NoKernelError(Exception):
    """No kernel serves a module's class or its settings, so the module runs on torch."""


class Value(NamedTuple):
    """A symbolic tensor: features `start` to `start + size` of the program's result `number`."""

    number: int
    start: int
    size: int

    def split(self, sizes: Sequence[int]) -> list["Value"]:
        require(sum(sizes) == self.size)
        return [Value(self.number, self.start + sum(sizes[:i]), n) for i, n in enumerate(sizes)]

    def chunk(self, count: int) -> list["Value"]:
        return self.split([self.size // count] * count)


class Operation(NamedTuple):
    """One of `OPERATIONS`, with the values that it reads and writes."""

    name: str
    values: Sequence[Value]
    weights: Sequence[tuple[int, int] | None] = ()
    """For each weight, an index into the program's `tensors` and an offset into that tensor."""
    options: Sequence[float] = ()


def require(condition: bool) -> None:
    """Raise unless sizes match, so that an edited module cannot make C read out of bounds."""
    if not condition:
        raise RuntimeError("the module has other sizes than its kernel")


@dataclass
class Program:
    """Builds a list of operations. Most methods append some and return the resulting `Value`."""

    sizes: list[int] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    kept: set[int] = field(default_factory=set)
    """The values that the backward pass reads."""
    unsummed: set[int] = field(default_factory=set)
    """The values whose gradient is not accumulated, and so needs no zeroing."""
    draws_random_numbers: bool = False

    def new(self, size: int) -> Value:
        """Return a new value of `size` features. The program's first value is its input."""
        self.sizes.append(size)
        return Value(len(self.sizes) - 1, 0, size)

    def weight(
        self, tensor: Tensor | None, size: int, part: int = 0, parts: int = 1
    ) -> tuple[int, int] | None:
        """Register a weight of `size` numbers: a whole tensor, or one of its equal parts.

        Return the tensor's index and the offset into it, or None for no tensor.
        """
        if tensor is None:
            return None
        require(tensor.numel() == size * parts)
        if not any(tensor is known for known in self.tensors):
            self.tensors.append(tensor)
        return next(n for n, known in enumerate(self.tensors) if known is tensor), part * size

    def emit(self, operation: Operation, keeps: Sequence[Value] = ()) -> None:
        """Add an operation, whose backward pass reads the values `keeps`."""
        self.operations.append(operation)
        self.kept.update(value.number for value in keeps)

    def linear(self, layer: Any, x: Value) -> Value:
        return self.affine(layer.weight, layer.bias, x)

    def affine(self, matrix: Tensor, bias: Tensor | None, x: Value) -> Value:
        out = self.new(len(matrix))
        weights = (self.weight(matrix, out.size * x.size), self.weight(bias, out.size))
        self.emit(Operation("linear", (x, out), weights), [x])
        return out

    def parameter(self, tensor: Tensor) -> Value:
        """Return a weight as a value, which is the same at every step."""
        out = self.new(tensor.numel())
        self.emit(Operation("fill", [out], [self.weight(tensor, out.size)]))
        return out

    def constant(self, number: float) -> Value:
        self.emit(Operation("fill", [out := self.new(1)], options=[number]))
        return out

    def cat(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        out = self.new(sum(value.size for value in values))
        for pair in zip(values, out.split([value.size for value in values]), strict=True):
            self.emit(Operation("copy", pair))
        return out

    def add(self, first: Value, second: Value) -> Value:
        require(first.size == second.size)
        self.emit(Operation("add", (first, second, out := self.new(first.size))))
        return out

    def multiply(self, first: Value, second: Value) -> Value:
        """Multiply elementwise. If `second` has one feature, it is broadcast."""
        require(second.size in (1, first.size))
        out = self.new(first.size)
        self.emit(Operation("multiply", (first, second, out)), [first, second])
        return out

    def function(self, name: FunctionName, x: Value, inner: float = 1, outer: float = 1) -> Value:
        """Return outer × name(inner × x)."""
        out, slopes = self.new(x.size), self.new(x.size)
        options = (get_args(FunctionName).index(name), inner, outer)
        self.emit(Operation("function", (x, out, slopes), options=options), [slopes])
        self.unsummed.add(slopes.number)
        return out

    def softmax(self, x: Value) -> Value:
        self.emit(Operation("softmax", (x, out := self.new(x.size))), [out])
        return out

    def norm(
        self,
        x: Value,
        weights: Sequence[tuple[int, int] | None] = (),
        *,
        centred: bool = False,
        divisor: float,
        epsilon: float,
    ) -> Value:
        """Divide by sqrt(sum of squares / divisor + epsilon). `weights` are a gain and a bias."""
        out, kept = self.new(x.size), self.new(2)
        options = (centred, divisor, epsilon)
        self.emit(Operation("norm", (x, out, kept), weights, options), [x, kept])
        return out

    def layer_norm(self, layer: Any, x: Value) -> Value:
        """Apply an `nn.LayerNorm`, an `nn.RMSNorm` or an `nn.Identity`."""
        if isinstance(layer, nn.Identity):
            return x
        weights = [self.weight(getattr(layer, name, None), x.size) for name in ("weight", "bias")]
        centred = isinstance(layer, nn.LayerNorm)
        return self.norm(x, weights, centred=centred, divisor=x.size, epsilon=layer.eps)

    def convolution(self, x: Value, filters: Tensor, bias: Tensor | None) -> Value:
        """Apply a causal depthwise convolution. `filters` is (kernel size, features)."""
        weights = (self.weight(filters, len(filters) * x.size), self.weight(bias, x.size))
        out = self.new(x.size)
        self.emit(Operation("convolution", (x, out), weights, [len(filters)]), [x])
        return out

    def rotate(self, x: Value, rates: Tensor) -> Value:
        """Apply rotary position embeddings with the angular frequencies `rates` to every head."""
        turns, out = self.new(2 * len(rates)), self.new(x.size)
        require(x.size % turns.size == 0)
        self.emit(Operation("sinusoids", [turns], [self.weight(rates, len(rates))]))
        self.emit(Operation("rotate", (x, turns, out)), [turns])
        return out

    def attention(
        self,
        qkv: Sequence[Value],
        head: int,
        causal: bool,
        breaks_stick: bool,
        slope: float,
        dropout: float,
    ) -> Value:
        """Add one attention head. `slope` is ALiBi's, and `head` selects the dropout stream."""
        require(len({value.size for value in qkv}) == 1)
        self.draws_random_numbers |= bool(dropout)
        out, options = self.new(qkv[0].size), (causal, breaks_stick, slope, dropout, head)
        self.emit(Operation("attention", (*qkv, out), options=options), qkv)
        return out

    def torch_layer(self, cell: Literal["lstm", "gru", "rnn"], x: Value, weights: Any) -> Value:
        """Apply one layer of torch's LSTM, GRU or RNN, given its entry of `all_weights`."""
        from_input, from_hidden, input_bias, hidden_bias = weights
        gates, size = self.affine(from_input, input_bias, x), from_hidden.shape[1]
        count, kept = {"lstm": (4, 7), "gru": (3, 5), "rnn": (1, 1)}[cell]
        require(gates.size == count * size)
        matrix = self.weight(from_hidden, gates.size * size)
        bias = self.weight(hidden_bias, gates.size)
        if cell == "rnn":
            return self._recur("stack_rnn", gates, size, size, [matrix, None, bias])
        return self._recur(cell, gates, size, kept * size, [matrix, bias])

    def stack_rnn(
        self, prepared: Value, from_state: Tensor, controls: nn.Linear, shape: Sequence[int]
    ) -> Value:
        """Run one layer of a stack RNN.

        `shape` counts the stacks, their depth, a cell's size and the cells that are read.
        """
        width, (stacks, depth, size, read) = prepared.size, shape
        joined, count = width + stacks * read * size, stacks * (3 + size)
        weights = [self.weight(from_state, width * joined)]
        weights += [self.weight(controls.weight, count * width), self.weight(controls.bias, count)]
        kept = joined + count + stacks * depth * size
        return self._recur("stack_rnn", prepared, width, kept, weights, shape)

    def scalar_memory(self, gates: Value, recurrent: Tensor, head: int) -> Value:
        """Run one head of the sLSTM's recurrence."""
        size = gates.size // 4
        matrix = self.weight(recurrent, gates.size * size, head, len(recurrent))
        return self._recur("scalar_memory", gates, size, 6 * size, [matrix])

    def _recur(
        self,
        name: str,
        prepared: Value,
        size: int,
        kept_size: int,
        weights: Sequence[tuple[int, int] | None],
        options: Sequence[float] = (),
    ) -> Value:
        """Add a recurrence that keeps `kept_size` features of each step for the backward pass."""
        out, kept = self.new(size), self.new(kept_size)
        keeps = [kept, out] if name == "stack_rnn" else [kept]
        self.emit(Operation(name, (prepared, out, kept), weights, options), keeps)
        self.unsummed |= {prepared.number, kept.number}
        return out

    def matrix_memory(self, terms: Sequence[Value], erases: bool) -> Value:
        """Add one head of a matrix memory, with one key and value per strength, concatenated."""
        query, key, value, strength, decay = terms
        out = self.new(value.size // strength.size)
        require(key.size == strength.size * query.size and decay.size == 1)
        self.emit(Operation("matrix_memory", (*terms, out), options=[erases]), terms)
        return out

    def superposition(self, actions: Value, pushed: Value) -> Value:
        """Run a superposition stack, and return its top after each step."""
        require(actions.size == 3)
        out = self.new(pushed.size)
        self.emit(Operation("superposition", (actions, pushed, out)), [actions, pushed])
        return out

    def scan(self, factors: Value, terms: Value) -> Value:
        """Run h = factor × h + term, for each feature by itself."""
        require(factors.size == terms.size)
        self.emit(Operation("scan", (factors, terms, out := self.new(terms.size))), [factors, out])
        return out
