"""Puts mixers, built in or the user's, into the residual block that they all share."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import NonNegativeFloat
from torch import Tensor, nn

from pdabench.config.backbones import BACKBONES
from pdabench.config.sections import ModelConfig
from pdabench.config.user_class import UserClass
from pdabench.errors import InputError, Notes, suggest
from pdabench.models.arguments import Constructor, MixerCall, refuse_unknown, validated
from pdabench.models.backbones.residual import (
    EXPANSION,
    Mixer,
    MixerNetwork,
    RecurrentMixerNetwork,
    ResidualBlock,
    SteppedBlock,
)
from pdabench.models.backbones.transformer import RotaryAttention
from pdabench.models.conventions import adopt
from pdabench.models.importing import blamed_on, import_class, in_its_folder


class UsersBlock(ResidualBlock):
    """The block around a user's mixer, which gets `lengths` only if its `forward` names them."""

    def __init__(self, mixer: nn.Module, width: int, expansion: float, call: MixerCall) -> None:
        super().__init__(adopt(mixer), width, expansion)
        self.width_note = f"{type(mixer).__name__} gets the width {call.where_the_width_goes}."
        self._takes_lengths = "lengths" in inspect.signature(type(mixer).forward).parameters

    def mix(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        mixed = self.mixer(inputs, lengths=lengths) if self._takes_lengths else self.mixer(inputs)
        # The addition to the stream would broadcast some wrong shapes without a word.
        if not isinstance(mixed, Tensor) or mixed.shape != inputs.shape or mixed.is_complex():
            raise InputError(
                f"model.backbone: {type(self.mixer).__name__} returns the wrong shape: "
                f"{_described(mixed)}, not real (batch, time, width) = {tuple(inputs.shape)}. "
                f"{self.width_note} model.width_arguments names others."
            )
        return mixed


def width_notes(model: nn.Module) -> Notes:
    """Say which arguments of the user's mixers got the width."""
    blocks = (module for module in model.modules() if isinstance(module, UsersBlock))
    sentences = dict.fromkeys(block.width_note for block in blocks)
    return {"width_arguments": " ".join(sentences)} if sentences else {}


def _described(output: object) -> str:
    if not isinstance(output, Tensor):
        return type(output).__name__
    return f"{'complex ' * output.is_complex()}{tuple(output.shape)}"


class MixerKind:
    """One part of `mixer:A+B`."""

    def __init__(self, name: str, config: ModelConfig) -> None:
        self._user_class = UserClass.named(name)
        self.is_users = self._user_class is not None
        if self._user_class:
            self.kind: Any = import_class(self._user_class)
        elif name == "attention":
            self.kind = RotaryAttention
        else:
            self.kind = pkgutil.resolve_name(f"pdabench.models.backbones.{BACKBONES[name]}")
        chosen = config.width_arguments if self.is_users else None
        self._call = MixerCall(self.kind, chosen, config.arguments)
        self.constructor, self.width_names = self._call.constructor, self._call.width_names

    def block(
        self, arguments: Mapping[str, Any], expansion: float | None, width: int, index: int
    ) -> ResidualBlock:
        if self._user_class:
            with (
                blamed_on(f"building {self.kind.__name__} at width {width}"),
                in_its_folder(self._user_class.source),
            ):
                return UsersBlock(self._call(width, index, arguments), width, EXPANSION, self._call)
        mixer = self._call(width, index, arguments)
        if isinstance(mixer, RotaryAttention):
            return ResidualBlock(mixer, width, EXPANSION if expansion is None else expansion)
        return SteppedBlock(mixer, width, self.kind.expansion if expansion is None else expansion)


class Mixers:
    """The mixers of a backbone. Its arguments go to the user's, or else to the built-in ones."""

    def __init__(self, names: Sequence[str], config: ModelConfig) -> None:
        self._kinds, self._name = [MixerKind(name, config) for name in names], "+".join(names)
        self._users = [kind for kind in self._kinds if kind.is_users]
        self.constructors = [kind.constructor for kind in self._users or self._kinds]
        if self._users:
            self._name = "+".join(kind.kind.__name__ for kind in self._users)
        else:
            self.constructors.append(Constructor.of(ResidualBlock).only("expansion"))
        if isinstance(config.width_arguments, list):
            self._check_width_arguments(config.width_arguments, config.arguments)

    def _check_width_arguments(self, chosen: Sequence[str], given: Mapping[str, Any]) -> None:
        used = [name for kind in self._users for name in kind.width_names]
        for name in chosen:
            if name not in used:
                known = used + [other for kind in self._users for other in kind.constructor.named]
                hint = suggest(name, known) if known else "It takes none."
                raise InputError(
                    f"model.width_arguments: {self._name} has no argument {name}. {hint}"
                )
            if name in given:
                raise InputError(
                    f"model.arguments.{name}: it gets the width, by model.width_arguments. Remove "
                    "it from one of the two. model.hidden_size sets the width."
                )

    def network_class(self, given: Mapping[str, Any]) -> Callable[[int, int, int], nn.Module]:
        """Return what builds the network from the input's size, the width and the layers."""
        refuse_unknown(given, self.constructors, self._name)
        expansion = None if self._users else given.get("expansion")
        if expansion is not None:
            expansion = validated("expansion", expansion, NonNegativeFloat)
        blocks = []
        for kind in self._kinds:
            own = given if kind.is_users or not self._users else {}
            arguments = kind.constructor.own_share(own, typed=not kind.is_users)
            blocks.append(partial(kind.block, arguments, expansion))
        has_steps = not self._users and all(issubclass(k.kind, Mixer) for k in self._kinds)
        return partial(RecurrentMixerNetwork if has_steps else MixerNetwork, blocks=blocks)
