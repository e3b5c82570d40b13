"""Works out what to pass to a backbone's or a mixer's constructor."""

import dis
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from inspect import Parameter
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from torch import nn

from pdabench.errors import InputError, suggest

WIDTH_NAMES = ("d_model", "hidden_size", "embed_dim", "dim", "width")
# S4's layers and torch's own put the time elsewhere unless they are told not to.
_BATCH_THEN_TIME = {"transposed": False, "batch_first": True}
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Constructor:
    """The arguments that a class takes."""

    named: dict[str, Parameter]
    takes_any: bool = False
    """Whether it has `**kwargs` and makes use of them."""
    drops_others: bool = False
    """Whether it has `**kwargs` and never reads them."""

    @classmethod
    def of(cls, kind: Callable[..., Any]) -> "Constructor":
        parameters = inspect.signature(kind).parameters.values()
        named = {one.name: one for one in parameters if one.kind not in _VARIADIC}
        rest = next((one.name for one in parameters if one.kind == one.VAR_KEYWORD), None)
        takes_any = rest is not None and _reads(kind, rest)
        if takes_any and not named and isinstance(kind, type) and kind.__base__ is not nn.Module:
            named = cls.of(kind.__base__ or object).named
        return cls(named, takes_any, drops_others=rest is not None and not takes_any)

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.named

    def without(self, names: Iterable[str]) -> "Constructor":
        left_out = set(names)
        return replace(self, named={n: p for n, p in self.named.items() if n not in left_out})

    def only(self, name: str) -> "Constructor":
        return Constructor({name: self.named[name]})

    def own_share(self, given: Mapping[str, Any], typed: bool) -> dict[str, Any]:
        """Return the arguments that it takes. If `typed`, they must fit its annotations."""
        own = {name: value for name, value in given.items() if self.takes(name)}
        for name, value in own.items() if typed else ():
            if name in self.named:
                own[name] = validated(name, value, self.named[name].annotation)
        return own


def _reads(kind: Callable[..., Any], variable: str) -> bool:
    """Return whether a constructor reads a variable. Many published ones drop their `**kwargs`."""
    function = inspect.unwrap(inspect.getattr_static(kind, "__init__"))
    if not inspect.isfunction(function) or variable not in function.__code__.co_varnames:
        return True
    used = (instruction.argval for instruction in dis.get_instructions(function))
    return any(variable in (value if isinstance(value, tuple) else [value]) for value in used)


def validated(name: str, value: Any, annotation: Any) -> Any:
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].replace("Input should", "must")
        raise InputError(f"model.arguments.{name}: {cause}, not {value!r}") from None


def refuse_unknown(given: Iterable[str], constructors: list[Constructor], owner: str) -> None:
    """Refuse an argument that none of these constructors takes."""
    known = [name for constructor in constructors for name in constructor.named]
    for name in given:
        if not any(constructor.takes(name) for constructor in constructors):
            hint = suggest(name, dict.fromkeys(known)) if known else "It takes none."
            raise InputError(f"model.arguments: {owner} has no argument {name}. {hint}")


class MixerCall:
    """Calls a mixer's constructor with the width and the layer's index, however it names them.

    A constructor that takes a dataclass of settings, as some Mambas do, is given one.
    """

    def __init__(self, kind: type[nn.Module]) -> None:
        self._kind, self._settings_class = kind, _settings_class_of(kind)
        self._constructor = Constructor.of(self._settings_class or kind)
        if kind.__init__ in (nn.RNN.__init__, nn.GRU.__init__, nn.LSTM.__init__):
            self._constructor = Constructor.of(nn.RNNBase).without(["mode"])
        self._width_names = _width_names(self._constructor.named)
        self.constructor = self._constructor.without([*self._width_names, "layer_idx"])
        """The arguments that are left to the user."""

    def __call__(self, width: int, index: int, given: Mapping[str, Any]) -> nn.Module:
        named = self._constructor.named
        ours = {n: v for n, v in {"layer_idx": index, **_BATCH_THEN_TIME}.items() if n in named}
        arguments = ours | dict(given) | dict.fromkeys(self._width_names, width)
        if missing := [n for n, p in named.items() if p.default is p.empty and n not in arguments]:
            raise InputError(
                f"model.arguments: {self._kind.__name__} needs {', '.join(missing)}. "
                f"Give it as --model.arguments.{missing[0]}."
            )
        first = [arguments.pop(n) for n, p in named.items() if p.kind == p.POSITIONAL_ONLY]
        built = (self._settings_class or self._kind)(*(first or [width] * (not named)), **arguments)
        if self._settings_class is None:
            return built
        has_index = "layer_idx" in Constructor.of(self._kind).named
        return self._kind(built, **{"layer_idx": index} if has_index else {})


def _width_names(named: Mapping[str, Parameter]) -> list[str]:
    """Return the arguments that get the width: the one named for it, and a first that must."""
    required = [name for name, one in named.items() if one.default is one.empty]
    usual = [name for name in WIDTH_NAMES if name in named]
    others = [name for name in named if name != "layer_idx"]
    own = next(iter([name for name in required if name in usual] or usual or others), None)
    is_first_needed = others[:1] == required[:1] and own not in others[:1]
    return [] if own is None else [own, *others[:1] * is_first_needed]


def _settings_class_of(kind: type[nn.Module]) -> Any:
    first = next(iter(Constructor.of(kind).named), "")
    try:
        annotation = get_type_hints(kind.__init__).get(first)
    except (NameError, TypeError):
        return None
    return annotation if is_dataclass(annotation) else None
