"""How one backbone is trained and tested on one language of a suite."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from pdabench.config.identity import digest
from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.config.sections import MAX_LENGTH, Integer, Number, Section, as_list
from pdabench.metrics.table import MEANINGS, SUITE_METRICS
from pdabench.runs.code_versions.parts import FALSIFY, SELECTION, parts_that_train
from pdabench.util.start_up import heavy_imports

MOST_SEEDS = 100
_SEARCH_SEED = 1_000
_TARGET = 0.995

OF_A_BACKBONE = ("model.backbone", "model.arguments", "model.width_arguments", "model.layers")


def _three_or_more(rates: list[float]) -> list[float]:
    if len(set(rates)) < 3:
        raise ValueError("must list at least three different learning rates")
    return sorted(set(rates))


def _listed(depths: Any) -> Any:
    return [depths] if isinstance(depths, int) else as_list(depths)


def _in_order(depths: list[int]) -> list[int]:
    return sorted(set(depths))


class Long(Section):
    """The test on strings from just past the longest of training up to `times` that length."""

    times: Number = Field(default=5, gt=1)
    strings: Integer | None = Field(default=None, ge=1)
    longest_only: bool = False
    """Whether all strings have the full length, so that every later position weighs the same."""


class Method(Section):
    """The keys of a suite that are not those of a config."""

    metric: Literal[SUITE_METRICS] = "stack_exact"  # type: ignore[valid-type]
    rates: Annotated[list[Annotated[Number, Field(gt=0)]], AfterValidator(_three_or_more)] = Field(
        [0.001, 0.003, 0.01], max_length=100
    )
    seeds: Integer = Field(5, ge=1, le=MOST_SEEDS)
    long: Long = Long()
    steps: Integer | None = Field(None, ge=1, le=10**9)
    target: Number | None = Field(None, ge=0)
    layers: Annotated[
        list[Annotated[Integer, Field(ge=1, le=1_000)]],
        BeforeValidator(_listed),
        AfterValidator(_in_order),
    ] = Field([1, 2], min_length=1, max_length=20)

    @property
    def stop_at(self) -> float:
        """The target. By default an accuracy must reach 0.995, and an excess must fall to 0.005."""
        usual = round(1 - _TARGET, 6) if MEANINGS[self.metric].sign < 0 else _TARGET
        return usual if self.target is None else self.target


@dataclass(frozen=True)
class CellPlan:
    """How one backbone is trained and tested on one language."""

    language: str
    backbone: str
    method: Method
    settings: Settings
    config: Config
    """The resolved `settings`, with the first seed, the default rate and the most layers."""
    changed: Settings
    """Those of the settings that the call gave or varied, in place of the suite's."""
    depths: tuple[int, ...]
    """The numbers of layers that are searched."""
    version: int | None
    """The suite's."""

    @property
    def search_seed(self) -> int:
        """The seed of the search, which is never used for scoring."""
        return self.config.seed + _SEARCH_SEED

    def at_depth(self, layers: int) -> Config:
        return validate(settings_of(self.config) | {"model.layers": layers})

    @property
    def seeds(self) -> list[int]:
        return list(range(self.config.seed, self.config.seed + self.method.seeds))

    @property
    def long_test(self) -> Settings:
        """The keys that make `pdabench test` use longer strings. Empty if there are none."""
        longest, long = self.config.data.max_length, self.method.long
        if longest is None or longest >= MAX_LENGTH:
            return {}
        most = min(MAX_LENGTH, max(longest + 1, round(long.times * longest)))
        size = {"data.test_size": long.strings} if long.strings else {}
        # Some languages have only odd lengths, and some only even ones.
        least = max(longest + 1, most - 1) if long.longest_only else longest + 1
        lengths = {"data.min_length": least, "data.max_length": most}
        return lengths | {"data.score_after": longest} | size

    @cached_property
    def identity(self) -> Settings:
        """The identity of `config`, with the user's files as they were when the command began."""
        return _identity_of(self.config)

    @cached_property
    def conditions(self) -> str:
        """A digest that is equal for all backbones that are trained and tested alike."""
        without = {key: DEFAULTS[key] for key in OF_A_BACKBONE}
        others = _identity_of(validate(settings_of(self.config) | without))
        return digest([others, self.protocol])[:16]

    @cached_property
    def key(self) -> str:
        """A digest of everything that affects the cell's results, but for the number of seeds."""
        return digest([self.identity, self.depths, self.protocol])

    @property
    def code_parts(self) -> list[str]:
        """The parts of pdabench's code that make the cell's results."""
        return [*parts_that_train(self.config), SELECTION, FALSIFY]

    @property
    def protocol(self) -> list[object]:
        """What affects the results and is not in the config."""
        method = self.method
        searched = [method.rates, method.layers]
        return [self.version, method.metric, method.stop_at, searched, self.long_test]


def _identity_of(config: Config) -> Settings:
    with heavy_imports():
        from pdabench.runs.identity import identify

    return identify(config)


def rates_around(rate: float) -> list[float]:
    """Return this learning rate between its two neighbours on the 1-3-10 grid.

    A neighbour differs from it by a factor of at least 1.5.
    """
    power = math.floor(math.log10(rate))
    grid = [float(f"{digit}e{power + shift}") for shift in (-1, 0, 1) for digit in (1, 3)]
    below = max((step for step in grid if 1.5 * step <= rate), default=rate / 3)
    return [below, rate, min(step for step in grid if step >= 1.5 * rate)]
