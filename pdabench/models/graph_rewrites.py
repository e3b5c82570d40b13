"""Two rewrites that make a compiled layer faster on a CPU. They change results by rounding only.

Importing this module imports torch's compiler, which takes seconds.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.backends.cpu import get_cpu_capability
from torch.fx import Graph, Node
from torch.fx.node import map_arg

aten = torch.ops.aten

# In multiplications. Below this, the overhead of calling oneDNN outweighs its speed.
_SMALLEST_LARGE_PRODUCT = 2_000_000


class _Step(NamedTuple):
    """A tensor that is zero but at one index of one dimension, where it is `values`."""

    zeros: Node
    values: Node
    dimension: int
    position: int


class CpuRewrites(CustomGraphPass):
    """Rewrites the joint graph of a forward and a backward pass."""

    def __call__(self, graph: Graph) -> None:
        for node in reversed(graph.nodes):
            if _is_sum(node) and not _is_partial_sum(node):
                _concatenate_steps(graph, node)
        if torch.backends.mkldnn.is_available() and get_cpu_capability() == "AVX512":
            for node in list(filter(_is_large_product, graph.nodes)):
                *bias, left, right = node.args
                with graph.inserting_before(node):
                    product = _call(graph, torch.ops.pdabench.product.default, left, right, *bias)
                node.replace_all_uses_with(product)
        graph.eliminate_dead_code()

    def uuid(self) -> bytes:
        """Return the key under which torch caches what it has compiled with this pass."""
        return Path(__file__).read_bytes()


def _concatenate_steps(graph: Graph, total: Node) -> None:
    """Make the gradient of `inputs[:, step]` in a loop take linear time, not quadratic.

    Autograd writes each step's gradient into zeros of the size of `inputs`, and `total` adds those
    up. This concatenates the steps' gradients instead, as autograd does for `inputs.unbind(1)`.
    """
    shape, steps, others = total.meta["val"].shape, dict[int, _Step](), []
    for term in _terms_of(total):
        if (step := _as_step(term)) and step.position not in steps:
            steps[step.position] = step
        else:
            others.append(term)
    dimensions = {step.dimension for step in steps.values()}
    if len(steps) < 2 or len(dimensions) > 1:
        return
    (dimension,) = dimensions
    # With more dimensions the compiler may choose "channels last", and so put the steps innermost.
    flat = [shape[:dimension].numel(), shape[dimension + 1 :].numel()]
    with graph.inserting_before(total):
        zeros = _call(graph, aten.select.int, next(iter(steps.values())).zeros, dimension, 0)
        in_order = (steps[n].values if n in steps else zeros for n in range(shape[dimension]))
        parts = [_call(graph, aten.reshape.default, part, flat) for part in in_order]
        result = _call(graph, aten.cat.default, parts, 1)
        result = _call(graph, aten.reshape.default, result, list(shape))
        for term in others:
            result = _call(graph, aten.add.Tensor, result, term)
    total.replace_all_uses_with(result)


def _is_sum(node: Node) -> bool:
    """Return whether a node adds two tensors of its own shape and type."""
    if node.target is not aten.add.Tensor or node.kwargs or not node.users:
        return False
    return all(isinstance(term, Node) and _kind(term) == _kind(node) for term in node.args)


def _kind(node: Node) -> tuple[Any, Any]:
    value = node.meta.get("val")
    return getattr(value, "shape", None), getattr(value, "dtype", None)


def _is_partial_sum(node: Node) -> bool:
    return _is_sum(node) and len(node.users) == 1 and _is_sum(next(iter(node.users)))


def _terms_of(total: Node) -> Iterator[Node]:
    pending: list[Any] = list(total.args)
    while pending:
        if _is_partial_sum(term := pending.pop()):
            pending += term.args
        else:
            yield term


def _as_step(term: Node) -> _Step | None:
    """Recognise the gradient of `inputs[:, step]` or of `inputs[:, step : step + 1]`."""
    is_slice = term.target is aten.slice_scatter.default
    if not (is_slice or term.target is aten.select_scatter.default) or len(term.args) < 4:
        return None
    arguments: Any = term.args
    base, values, dimension, position = arguments[:4]
    if base.target is not aten.full.default or base.args[1] != 0 or type(position) is not int:
        return None
    shape = term.meta["val"].shape
    # A slice that starts before the beginning is cut off there, and does not wrap round.
    if is_slice and (values.meta["val"].shape[dimension] != 1 or position < -shape[dimension]):
        return None
    return _Step(base, values, dimension % len(shape), position % shape[dimension])


def _is_large_product(node: Node) -> bool:
    """Return whether a node multiplies large float32 matrices, and at most adds a row of biases."""
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return False
    operands: Any = node.args
    *bias, left, right = (operand.meta["val"] for operand in operands)
    return (
        left.dtype == torch.float32
        and all(row.shape == right.shape[1:] for row in bias)
        and left.numel() * right.shape[1] >= _SMALLEST_LARGE_PRODUCT
    )


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias` from oneDNN, which on AMD is twice as fast as torch's MKL."""
    linear = torch.ops.mkldnn._linear_pointwise
    # oneDNN copies its first operand unless that is contiguous, so that should be the smaller one.
    if bias is None and not left.is_contiguous() and left.numel() > right.numel():
        return linear(right.T, left, None, "none", [], "").T.contiguous()
    return linear(left, right.T, None if bias is None else bias.contiguous(), "none", [], "")


def _empty_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return left.new_empty(len(left), right.shape[1])


# `torch.library.custom_op` would add checks that take a fifth as long as a product.
torch.library.define(
    "pdabench::product", "(Tensor left, Tensor right, Tensor? bias=None) -> Tensor"
)
torch.library.impl("pdabench::product", "cpu", _product)
torch.library.register_fake("pdabench::product", _empty_product)


def _call(graph: Graph, operator: Any, *arguments: Any) -> Node:
    """Add a node, with the example of its result that the compiler needs."""
    node = graph.call_function(operator, arguments)
    node.meta["val"] = operator(*map_arg(arguments, lambda source: source.meta["val"]))
    return node
