"""The parameters of a W&B sweep file: their grids and their distributions."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from numpy.random import Generator

from pdabench.errors import InputError, suggest

_MOST_VALUES = 100_000
_Draw = Callable[[Generator, float, float], float]
_RANGE, _MOMENTS, _SHAPE = {"min": None, "max": None}, {"mu": 0, "sigma": 1}, {"a": None, "b": None}


def _between_values(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


# Each distribution's two arguments, with their defaults. A `q_` form rounds to a multiple of q.
_CONTINUOUS: dict[str, tuple[dict[str, Any], _Draw]] = {
    "uniform": (_RANGE, lambda rng, a, b: rng.uniform(a, b)),
    "int_uniform": (_RANGE, lambda rng, a, b: int(rng.integers(int(a), int(b) + 1))),
    "log_uniform": (_RANGE, lambda rng, a, b: math.exp(rng.uniform(a, b))),
    "log_uniform_values": (_RANGE, _between_values),
    "inv_log_uniform": (_RANGE, lambda rng, a, b: math.exp(-rng.uniform(a, b))),
    "inv_log_uniform_values": (_RANGE, _between_values),
    "normal": (_MOMENTS, lambda rng, a, b: rng.normal(a, b)),
    "log_normal": (_MOMENTS, lambda rng, a, b: rng.lognormal(a, b)),
    "beta": (_SHAPE, lambda rng, a, b: rng.beta(a, b)),
}
_QUANTISED = ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
_NAMES = ("constant", "categorical", *_CONTINUOUS, *(f"q_{name}" for name in _QUANTISED))


class Parameter:
    def __init__(self, name: str, spec: Any) -> None:
        self.name = name
        if not isinstance(spec, dict):
            raise self._error("needs `value`, `values`, or a distribution")
        self._spec = spec
        self.distribution = spec.get("distribution") or self._implied()
        if self.distribution == "categorical_w_probabilities":
            self.distribution = "categorical"
        if self.distribution not in _NAMES:
            hint = suggest(self.distribution, _NAMES)
            raise self._error(f"the distribution {self.distribution!r} is not supported. {hint}")
        known = self._check()
        if unknown := sorted(spec.keys() - {"distribution", *known}):
            raise self._error(f"`{unknown[0]}` is not supported here. {suggest(unknown[0], known)}")

    def grid(self) -> Sequence[Any]:
        spec = self._spec
        if self.distribution == "int_uniform":
            return range(spec["min"], spec["max"] + 1)
        if self.distribution == "q_uniform":
            low, high, step = (Decimal(str(spec.get(key, 1))) for key in ("min", "max", "q"))
            if (count := int((high - low) / step) + 1) > _MOST_VALUES:
                raise self._error(f"it has {count:,} values; the limit is {_MOST_VALUES:,}")
            kind = int if all(type(spec.get(key, 1)) is int for key in ("min", "q")) else float
            return [kind(low + number * step) for number in range(count)]
        if self.distribution not in ("constant", "categorical"):
            raise self._error(f"a grid cannot list {self.distribution}. Use `method: random`.")
        return [spec["value"]] if self.distribution == "constant" else list(spec["values"])

    def draw(self, rng: Generator) -> Any:
        if self.distribution in ("constant", "categorical"):
            return self.grid()[rng.choice(len(self.grid()), p=self._spec.get("probabilities"))]
        arguments, draw = _CONTINUOUS[self.distribution.removeprefix("q_")]
        try:
            value = draw(rng, *(self._spec.get(key, default) for key, default in arguments.items()))
        except (ValueError, OverflowError) as error:
            raise self._error(f"cannot draw from {self.distribution}: {error}") from None
        step = self._spec.get("q", 1)
        return round(value / step) * step if self.distribution.startswith("q_") else value

    def _implied(self) -> str:
        if "value" in self._spec or "values" in self._spec:
            return "constant" if "value" in self._spec else "categorical"
        whole = all(type(self._spec.get(key)) is int for key in _RANGE)
        return "int_uniform" if whole else "uniform"

    def _check(self) -> list[str]:
        """Return the keys that the distribution takes."""
        spec = self._spec
        if self.distribution == "constant":
            if "value" not in spec:
                raise self._error("needs `value`")
            return ["value"]
        if self.distribution == "categorical":
            if not isinstance(spec.get("values"), list) or not spec["values"]:
                raise self._error("`values` must be a list with something in it")
            odds = spec.get("probabilities", [1] + [0] * (len(spec["values"]) - 1))
            fits = isinstance(odds, list) and len(odds) == len(spec["values"])
            if not (
                fits and all(_is_number(p) and p >= 0 for p in odds) and math.isclose(sum(odds), 1)
            ):
                raise self._error("`probabilities` must be one for each value, and add up to 1")
            return ["values", "probabilities"]
        arguments = dict(_CONTINUOUS[self.distribution.removeprefix("q_")][0])
        arguments |= {"q": 1} if self.distribution.startswith("q_") else {}
        for key, default in arguments.items():
            value = spec.get(key, default)
            if not _is_number(value) or (
                self.distribution == "int_uniform" and type(value) is not int
            ):
                raise self._error(f"{self.distribution} needs a number for `{key}`, not {value!r}")
            if value <= 0 and (
                key in ("q", "sigma", "a", "b") or self.distribution.endswith("_values")
            ):
                raise self._error(f"`{key}` must be above 0")
        if "min" in arguments and spec["min"] > spec["max"]:
            raise self._error("`min` is above `max`")
        return list(arguments)

    def _error(self, message: str) -> InputError:
        return InputError(f"parameters.{self.name}: {message}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
