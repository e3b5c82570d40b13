"""A suite: the languages of a comparison, and how each backbone is trained on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from pdabench.analysis.selection import rates_around
from pdabench.config.backbones import BACKBONES
from pdabench.config.identity import affects_result
from pdabench.config.keys import Settings, nest
from pdabench.config.resolve import describe_error, resolve
from pdabench.config.schema import Config
from pdabench.errors import InputError, suggest
from pdabench.experiments.cell_plan import OF_A_BACKBONE, CellPlan, Method

_SET_BY_COMPARE = {
    "run_dir": "runs go under --out",
    "model.backbone": "name it with --backbones",
    "model.hidden_size": "model.parameters sets each backbone's width",
    "model.alpha": "model.parameters sets each backbone's width",
    "model.init_from": "every backbone starts untrained",
}


@dataclass(frozen=True)
class Suite:
    """A suite file, read at one scale."""

    name: str
    scale: str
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
        settings = shared | {"model.backbone": backbone} | self.backbones.get(backbone, {}) | given
        own = [key for key in settings if key.partition(".")[0] in Method.model_fields]
        method = _method_of({key: settings.pop(key) for key in own})
        if "model.lr" in settings:
            middle = resolve({"model.lr": settings.pop("model.lr")}).model.lr
            method = method.model_copy(update={"rates": rates_around(middle)})
        config = resolve(settings)
        _check_is_fair(config)
        changed = {key: v for key, v in given.items() if affects_result(key) and key != "seeds"}
        return CellPlan(language, backbone, method, settings, config, changed)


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
