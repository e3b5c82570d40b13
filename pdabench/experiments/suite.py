"""Reads a suite: the languages of a comparison, and how each backbone is trained on them."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from pdabench.analysis.selection import rates_around
from pdabench.config.backbones import BACKBONES
from pdabench.config.fields import Integer, Number, Section
from pdabench.config.identity import digest
from pdabench.config.keys import DEFAULTS, Settings, nest, settings_of
from pdabench.config.resolve import describe_error, resolve, validate
from pdabench.config.schema import Config
from pdabench.config.sections import MAX_LENGTH
from pdabench.config.shipped import find_file, shipped
from pdabench.config.sources import settings_from
from pdabench.errors import InputError, suggest
from pdabench.runs.behaviour import Behaviour
from pdabench.runs.trust import foreign_code
from pdabench.start_up import heavy_imports
from pdabench.text import read_document
from pdabench.yaml_text import parse_yaml

SCALES = ("quick", "full")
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

_OF_A_BACKBONE = ("model.backbone", "model.arguments", "model.layers")
_SET_BY_COMPARE = {
    "run_dir": "runs go under --out",
    "model.backbone": "name it with --backbones",
    "model.hidden_size": "model.parameters sets each backbone's width",
    "model.alpha": "model.parameters sets each backbone's width",
    "model.init_from": "every backbone starts untrained",
}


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
        without = {key: DEFAULTS[key] for key in _OF_A_BACKBONE}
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


@dataclass(frozen=True)
class Suite:
    """A suite file, read at one scale."""

    name: str
    scale: str
    description: str
    version: int | None
    languages: dict[str, Settings]
    """All the settings that the file gives each language."""
    backbones: dict[str, Settings]
    """The settings of each backbone that the file names."""

    def chosen_languages(self, names: Sequence[str]) -> list[str]:
        for name in names:
            if name not in self.languages:
                hint = suggest(name, self.languages, 20)
                raise InputError(f"--languages: the suite {self.name} has no {name!r}. {hint}")
        return list(names or self.languages)

    def plans(
        self, languages: Sequence[str], backbones: Sequence[str], given: Settings
    ) -> list[CellPlan]:
        """Return a plan for each backbone on each language, or on all if none is named.

        Before it imports a user's class, it prints the name of its file.
        """
        if not backbones:
            raise InputError("--backbones: name at least one, such as lstm or my_model.py:MyModel")
        plans: dict[str, CellPlan] = {}
        announced: set[str] = set()
        for language, backbone in product(self.chosen_languages(languages), backbones):
            try:
                plan = self.plan(language, backbone, given)
                for code in sorted(set(foreign_code(plan.config)) - announced):
                    print(f"pdabench: this runs {code}", file=sys.stderr)
                    announced.add(code)
                same = plans.setdefault(plan.key, plan)
            except InputError as error:
                raise InputError(f"{backbone} on {language}: {error}") from None
            if same is not plan:
                raise InputError(
                    f"{backbone} on {language} is the same as {same.backbone} on {same.language}"
                )
        return list(plans.values())

    def plan(self, language: str, backbone: str, given: Settings) -> CellPlan:
        """Return a cell's plan. The settings that the user has `given` win over the file's."""
        if "data.language" in given or "data.file" in given:
            raise InputError("the suite names the languages: pick among them with --languages")
        shared = {"wandb.group": f"compare-{self.name}"} | self.languages[language]
        if key := next((key for key in _SET_BY_COMPARE if key in shared | given), None):
            raise InputError(f"{key}: cannot be set in a comparison: {_SET_BY_COMPARE[key]}")
        settings = shared | {"model.backbone": backbone} | self.backbones.get(backbone, {}) | given
        own = [key for key in settings if key.partition(".")[0] in Method.model_fields]
        method = _method_of({key: settings.pop(key) for key in own})
        if "model.lr" in settings:
            middle = resolve({"model.lr": settings.pop("model.lr")}).model.lr
            method = method.model_copy(update={"rates": rates_around(middle)})
        config = resolve(settings)
        _check_is_fair(config)
        return CellPlan(language, backbone, method, settings, config)


def _method_of(settings: Settings) -> Method:
    try:
        return Method.model_validate(nest(settings))
    except ValidationError as error:
        raise InputError(describe_error(error.errors()[0])) from None


def _check_is_fair(config: Config) -> None:
    if not config.definition.has_language:
        raise InputError(f"task: a comparison needs a language, and {config.task} has none")
    if config.model.parameters is None:
        raise InputError("model.parameters: a comparison needs a budget that all backbones share")
    if config.model.select_on != "val" or config.data.splits != "disjoint":
        raise InputError(
            "a comparison picks on validation strings that the test does not have, so it needs "
            "model.select_on: val and data.splits: disjoint, as under the standard protocol"
        )


def read_suite(name: str, scale: str) -> Suite:
    path = _find_suite(name)
    content = parse_yaml(read_document(path), name)
    try:
        return _suite_of(content, path.stem, scale)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _find_suite(name: str) -> Path:
    if Path(name).suffix or Path(name).is_file():
        return find_file(name, "suites", "--suite")
    known = {path.stem: path for path in sorted(shipped("suites").glob("*.yaml"))}
    if name not in known:
        raise InputError(f"--suite: {name!r} is no suite or file. {suggest(name, known)}")
    return known[name]


def _suite_of(content: Any, name: str, scale: str) -> Suite:
    """Merge a suite's layers. Later ones win: top, scale, language, language within the scale."""
    top = _mapping(content, "a suite")
    scales = {own: _mapping(top.pop(own, None), own) for own in SCALES}
    layer, backbones = scales[scale], _layers(top.pop("backbones", None), "backbones")
    languages = _layers(top.pop("languages", None), "languages")
    scaled = _layers(layer.pop("languages", None), f"{scale}.languages")
    if not languages:
        raise InputError("`languages` must name at least one language, with its settings")
    if unknown := next((language for language in scaled if language not in languages), None):
        raise InputError(
            f"{scale}.languages: {unknown!r} is not listed. {suggest(unknown, languages)}"
        )
    for language, settings in languages.items():
        if not {"data.language", "data.file"} & settings.keys():
            settings["data.language"] = language
    for backbone, settings in backbones.items():
        if key := next((key for key in settings if not key.startswith(_OF_A_BACKBONE)), None):
            raise InputError(
                f"backbones.{backbone}: {key} must be the same for all backbones. "
                f"One may set only {', '.join(_OF_A_BACKBONE)}."
            )
        is_taken = backbone in BACKBONES or ":" in backbone
        if is_taken and (other := settings.get("model.backbone", backbone)) != backbone:
            raise InputError(
                f"backbones.{backbone}: this name means another backbone than {other}, and a "
                "table would show one's scores as the other's. Choose another name."
            )
    if (version := top.pop("version", None)) is not None and type(version) is not int:
        raise InputError(f"version: must be a whole number, not {version!r}")
    descriptions = (str(own.pop("description", None) or "") for own in (top, layer))
    description = " ".join(descriptions).strip()
    shared = settings_from(top) | settings_from(layer)
    merged = {own: shared | settings | scaled.get(own, {}) for own, settings in languages.items()}
    return Suite(name, scale, description, version, merged, backbones)


def _layers(content: Any, place: str) -> dict[str, Settings]:
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        content = dict.fromkeys(content)
    named = _mapping(content, place).items()
    return {name: settings_from(_mapping(own, f"{place}.{name}")) for name, own in named}


def _mapping(content: Any, place: str) -> dict[str, Any]:
    if not isinstance(content, Mapping | None):
        raise InputError(f"{place} must be a mapping of keys to values")
    return {str(key): value for key, value in (content or {}).items()}
