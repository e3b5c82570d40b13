"""Builds the backbone that a config names: one of `config/backbones.py`, or a user's.

A backbone is `Class(input_size, hidden_size, layers, …)` with a `causal` attribute. Its
`forward(inputs, lengths)` maps (batch, time, input_size) to (batch, time, hidden_size).
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

from pdabench.config.backbones import BACKBONES, hf_type
from pdabench.config.sections import ModelConfig
from pdabench.config.user_class import UserClass
from pdabench.errors import InputError, suggest
from pdabench.models.backbones.hugging_face import HuggingFace
from pdabench.models.backbones.published_transformer import PublishedDecoder, PublishedEncoder
from pdabench.models.backbones.recurrent import without_autocast
from pdabench.models.checks import check, check_long_inputs
from pdabench.models.importing import blamed_on, import_class, in_its_folder

PUBLISHED_TRANSFORMERS: dict[str, type[nn.Module]] = {
    "transformer_decoder": PublishedDecoder,
    "transformer_encoder": PublishedEncoder,
}


def is_published_transformer(config: ModelConfig) -> bool:
    return config.transformer == "published" and config.backbone in PUBLISHED_TRANSFORMERS


def backbone_maker(config: ModelConfig) -> Callable[[int, int], nn.Module]:
    """Return a function of the input's size and the width. Bad arguments are refused here."""
    if user_class := UserClass.named(config.backbone):
        kind: Callable[..., nn.Module] = import_class(user_class)
    elif model_type := hf_type(config.backbone):
        kind = partial(HuggingFace, model_type)
    elif is_published_transformer(config):
        kind = PUBLISHED_TRANSFORMERS[config.backbone]
    else:
        kind = pkgutil.resolve_name(f"pdabench.models.backbones.{BACKBONES[config.backbone]}")
    arguments = _checked_arguments(kind, config.arguments, typed=user_class is None)

    def make(input_size: int, hidden_size: int) -> nn.Module:
        name = getattr(kind, "__name__", config.backbone)
        call = f"{name}({input_size}, {hidden_size}, {config.layers}, …)"
        with blamed_on(call), in_its_folder(user_class.source) if user_class else nullcontext():
            backbone = kind(input_size, hidden_size, config.layers, **arguments)
        for module in backbone.modules() if user_class else ():
            if isinstance(module, nn.RNNBase):
                module.forward = partial(without_autocast, module)
        for parameter in backbone.parameters():
            # Phases switch `requires_grad`, so the class's own choice is kept beside it.
            vars(parameter)["stays_frozen"] = not parameter.requires_grad
        return backbone

    return make


def is_foreign(config: ModelConfig) -> bool:
    """Return whether the backbone's code is not pdabench's."""
    return config.backbone not in BACKBONES or config.pretrained is not None


def check_user_backbone(config: ModelConfig, input_size: int, width: int) -> None:
    """Refuse a class that breaks the contract. The tests check the built-in backbones."""
    if config.backbone not in BACKBONES:
        make = backbone_maker(config)
        check(lambda: make(input_size, width), input_size, width)


def check_user_backbone_at(length: int, config: ModelConfig, input_size: int, width: int) -> None:
    """Refuse a user's class that is not causal on inputs of `length` steps, though it says so."""
    if UserClass.named(config.backbone):
        make = backbone_maker(config)
        check_long_inputs(lambda: make(input_size, width), input_size, length)


def trainable(*modules: nn.Module) -> Iterator[nn.Parameter]:
    """Yield the modules' parameters, but for those that a backbone froze when it was built."""
    return (p for p in nn.ModuleList(modules).parameters() if not vars(p).get("stays_frozen"))


def _checked_arguments(
    kind: Callable[..., nn.Module], given: Mapping[str, Any], typed: bool
) -> dict[str, Any]:
    everything = list(inspect.signature(kind).parameters.values())
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in everything):
        return dict(given)
    known, checked = {parameter.name: parameter for parameter in everything[3:]}, dict(given)
    for name, value in given.items():
        if name not in known:
            hint = suggest(name, known) if known else "It takes none."
            raise InputError(f"model.arguments: {kind.__name__} has no argument {name}. {hint}")
        try:
            if typed:
                checked[name] = TypeAdapter(known[name].annotation).validate_python(value)
        except ValidationError as error:
            cause = error.errors()[0]["msg"].replace("Input should", "must")
            raise InputError(f"model.arguments.{name}: {cause}, not {value!r}") from None
    return checked
