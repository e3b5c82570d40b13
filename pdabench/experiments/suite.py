"""A suite: the languages of a comparison, and how each backbone is trained on them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from pdabench.config.backbones import BACKBONES, mixers_in
from pdabench.config.identity import affects_result
from pdabench.config.keys import Settings, nest
from pdabench.config.resolve import describe_error, resolve, validate
from pdabench.config.schema import Config
from pdabench.errors import InputError, PdabenchWarning, suggest
from pdabench.experiments.cell_plan import OF_A_BACKBONE, CellPlan, Method, rates_around
from pdabench.metrics.table import MEANINGS

_SET_BY_COMPARE = {
    "run_dir": "runs go under --out",
    "model.backbone": "name it with --backbones",
    "model.hidden_size": "model.parameters sets each backbone's width",
    "model.alpha": "model.parameters sets each backbone's width",
    "model.init_from": "every backbone starts untrained",
    "model.stop_metric": "the suite's `metric` is that score",
}
_WITH_STEPS = {"model.schedule": "wsd", "trainer.limit_train_batches": 125}
_ANY_NUMBER_OF_EPOCHS = 10**9
_LONG_VAL_SIZE = 250


@dataclass(frozen=True)
class Suite:
    """A suite file, read at one scale."""

    name: str
    scale: str
    source: str = ""
    """Its name or its file, as the user gave it."""
    description: str = ""
    version: int | None = None
    shared: Settings = field(default_factory=dict)
    """The settings that the file gives every language."""
    languages: dict[str, Settings] = field(default_factory=dict)
    """All the settings of each language."""
    backbones: dict[str, Settings] = field(default_factory=dict)
    """The settings of each backbone that the file names."""

    def with_backbones(self, named: Mapping[str, Settings]) -> "Suite":
        """Return the suite with further names for backbones, or with further settings for some."""
        for name, settings in named.items():
            if key := next((key for key in settings if not key.startswith(OF_A_BACKBONE)), None):
                raise InputError(
                    f"backbones.{name}: {key} must be the same for all backbones. "
                    f"One may set only {', '.join(OF_A_BACKBONE)}."
                )
            is_taken = name in BACKBONES or ":" in name
            if is_taken and (other := settings.get("model.backbone", name)) != name:
                raise InputError(
                    f"backbones.{name}: this name means another backbone than {other}, and a "
                    "table would show one's scores as the other's. Choose another name."
                )
        merged = {name: self.backbones.get(name, {}) | own for name, own in named.items()}
        return replace(self, backbones=self.backbones | merged)

    def chosen_languages(self, names: Sequence[str]) -> list[str]:
        for name in names:
            if name not in self.languages:
                hint = suggest(name, self.languages, 20)
                raise InputError(f"--languages: the suite {self.name} has no {name!r}. {hint}")
        return list(names or self.languages)

    def plan(self, language: str, backbone: str, given: Settings) -> CellPlan:
        """Return a cell's plan. The settings that the user has `given` win over the file's."""
        if "data.language" in given or "data.file" in given:
            raise InputError("the suite names the languages: pick among them with --languages")
        shared = {"wandb.group": f"compare-{self.name}"} | self.languages[language]
        if key := next((key for key in _SET_BY_COMPARE if key in shared | given), None):
            raise InputError(f"{key}: cannot be set in a comparison: {_SET_BY_COMPARE[key]}")
        named = {"model.backbone": backbone} | self.backbones.get(backbone, {})
        settings = overlaid(shared, named, given)
        settings = (_WITH_STEPS if "steps" in settings else {}) | settings
        own = [key for key in settings if key.partition(".")[0] in Method.model_fields]
        # A depth that the suite fixes for all backbones is the whole of its search.
        fixed = {"layers": n} if (n := shared.get("model.layers")) and "layers" not in given else {}
        method = _method_of({key: settings.pop(key) for key in own} | fixed)
        if "model.lr" in settings:
            middle = resolve({"model.lr": settings.pop("model.lr")}).model.lr
            method = method.model_copy(update={"rates": rates_around(middle)})
        if method.steps:
            settings["trainer.max_steps"] = method.steps
            settings.setdefault("trainer.max_epochs", _ANY_NUMBER_OF_EPOCHS)
        depths = _depths_of(method, settings)
        settings = _with_the_protocol(method, settings | {"model.layers": depths[-1]})
        config = resolve(settings)
        if config.model.stop_at is not None:
            method = method.model_copy(update={"target": config.model.stop_at})
        changed = {key: v for key, v in given.items() if affects_result(key) and key != "seeds"}
        return CellPlan(language, backbone, method, settings, config, changed, depths, self.version)


def overlaid(*layers: Settings) -> Settings:
    """Merge settings. Later ones win, also where they say the same thing by another key."""
    merged: Settings = {}
    for layer in layers:
        replaced = ["model.layers"] * ("layers" in layer) + ["model.stop_at"] * ("target" in layer)
        replaced += ["trainer.max_epochs", "trainer.max_steps"] * ("steps" in layer)
        merged = {key: value for key, value in merged.items() if key not in replaced}
        if "steps" in merged and layer.keys() & {"trainer.max_epochs", "trainer.max_steps"}:
            most = layer.get("trainer.max_steps")
            merged["steps"] = most if type(most) is int and most > 0 else None
        merged |= layer
    return merged


def _depths_of(method: Method, settings: Settings) -> tuple[int, ...]:
    if "model.layers" in settings:
        return (validate({"model.layers": settings["model.layers"]}).model.layers,)
    least = max(1, len(mixers_in(str(settings["model.backbone"]))))
    return tuple(layers for layers in method.layers if layers >= least) or (least,)


def _with_the_protocol(method: Method, settings: Settings) -> Settings:
    """Add the target, the longer validation strings and the heads to build, unless they are set."""
    with warnings.catch_warnings(action="ignore", category=PdabenchWarning):
        _check_is_fair(config := resolve(settings))
    usual: Settings = {"model.outputs": list(config.definition.tested_objectives(config.phases))}
    if config.model.schedule == "wsd" and settings.get("model.stop_at", True) is not None:
        usual |= {"model.stop_at": method.stop_at, "model.stop_metric": method.metric}
    is_sampled = config.data.path is None and config.data.language != "scan"
    if is_sampled and not config.data.score_padding:
        usual["data.long_val_size"] = min(_LONG_VAL_SIZE, config.data.val_size)
    return usual | settings


def _method_of(settings: Settings) -> Method:
    try:
        method = Method.model_validate(nest(settings))
    except ValidationError as error:
        raise InputError(describe_error(error.errors()[0])) from None
    if method.stop_at > 1 and MEANINGS[method.metric].is_share:
        raise InputError(
            f"target: {method.metric} is a share, so it never reaches {method.stop_at}"
        )
    return method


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
