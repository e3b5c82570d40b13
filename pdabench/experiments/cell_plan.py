"""How one backbone is trained and tested on one language of a suite."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pdabench.config.fields import Integer, Number, Section
from pdabench.config.identity import digest
from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.config.sections import MAX_LENGTH
from pdabench.runs.behaviour import Behaviour
from pdabench.start_up import heavy_imports

MOST_SEEDS = 100


Metric = Literal[
    "stack_exact",
    "stack_accuracy",
    "stack_occupied",
    "state_accuracy",
    "lm_accuracy",
    "close_accuracy",
    "symbol_accuracy",
    "classification_accuracy",
    "excess_cross_entropy",
]
"""The metrics that every validation scores. The last needs a language with probabilities."""


OF_A_BACKBONE = ("model.backbone", "model.arguments", "model.layers")


def _three_or_more(rates: list[float]) -> list[float]:
    if len(set(rates)) < 3:
        raise ValueError("must list at least three different learning rates")
    return sorted(set(rates))


class Long(Section):
    """The test on strings from just past the longest of training up to `times` that length."""

    times: Number = Field(default=5, gt=1)
    strings: Integer | None = Field(default=None, ge=1)


class Method(Section):
    """The keys of a suite that are not those of a config."""

    metric: Metric = "stack_exact"
    rates: Annotated[list[Annotated[Number, Field(gt=0)]], AfterValidator(_three_or_more)] = Field(
        [0.001, 0.003, 0.01], max_length=100
    )
    seeds: Integer = Field(3, ge=1, le=MOST_SEEDS)
    long: Long = Long()


@dataclass(frozen=True)
class CellPlan:
    """How one backbone is trained and tested on one language."""

    language: str
    backbone: str
    method: Method
    settings: Settings
    config: Config
    """The resolved `settings`, with the first seed and the default learning rate."""
    changed: Settings
    """Those of the settings that the call gave or varied, in place of the suite's."""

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
        return {"data.min_length": longest + 1, "data.max_length": most, **size}

    @cached_property
    def identity(self) -> Settings:
        """The identity of `config`, with the user's files as they were when the command began."""
        return _identity_of(self.config)

    @cached_property
    def behaviour(self) -> Behaviour | None:
        """What pdabench's own code computes for this cell."""
        return behaviour_of(self.config)

    @property
    def conditions(self) -> str:
        """A digest that is equal for all backbones that are trained and tested alike."""
        without = {key: DEFAULTS[key] for key in OF_A_BACKBONE}
        others = _identity_of(validate(settings_of(self.config) | without))
        return digest([others, self.method.metric, self.method.rates, self.long_test])[:16]

    @property
    def key(self) -> str:
        """A digest of everything that affects the cell's results, but for the number of seeds."""
        return digest([self.identity, self.method.metric, self.method.rates, self.long_test])


def _identity_of(config: Config) -> Settings:
    with heavy_imports():
        from pdabench.runs.identity import identify

    return identify(config)


def behaviour_of(config: Config) -> Behaviour | None:
    with heavy_imports():
        from pdabench.tasks.data import data_module_of
        from pdabench.training.rehearsal import rehearse

    return rehearse(data_module_of(config))
