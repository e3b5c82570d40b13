"""Public. Checks for a backbone of your own."""

from collections.abc import Callable
from typing import Any

from torch import nn

from pdabench.errors import InputError
from pdabench.models.checks import check, check_long_inputs
from pdabench.models.importing import blamed_on

__all__ = ["check_backbone"]

_LONGEST = 140


def check_backbone(
    backbone: Callable[..., nn.Module],
    input_size: int = 12,
    hidden_size: int = 16,
    layers: int = 2,
    **arguments: Any,
) -> None:
    """Build a backbone and try it on random inputs, as `fit` does before it trains.

    Args:
        backbone: The class. It is called with the next three arguments and `arguments`.
        input_size: The size of each input vector.
        hidden_size: The size of each output vector.
        layers: The number of layers.

    Raises:
        InputError: With the cause, for layers that are not registered, parameters that get no
            gradient, a causal model that sees later symbols, outputs that depend on padding or on
            the rest of the batch, and wrong shapes.
    """
    if isinstance(backbone, nn.Module):
        raise InputError(f"pass the class {type(backbone).__name__}, not an instance of it")

    def make() -> nn.Module:
        with blamed_on(f"building it with ({input_size}, {hidden_size}, {layers}, …)"):
            return backbone(input_size, hidden_size, layers, **arguments)

    check(make, input_size, hidden_size)
    check_long_inputs(make, input_size, _LONGEST)
