"""Groups the runs that differ only in their seed and decomposition, and names each group."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pdabench.config.identity import UNSTATED, data_label, decomposition_label
from pdabench.config.keys import DEFAULTS, Settings
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

DECOMPOSITIONS = ("forced", "latent")
_SET_BY_THE_PHASES = {"model.outputs", "model.stop_metric"}
"""`compare` derives these keys, so a label that names the phases seldom needs them."""


@dataclass
class Setting:
    """The runs of one config over its seeds, as a `forced` and a `latent` side.

    One may be empty.
    """

    sides: dict[str, list[FinishedRun]]
    details: str = ""
    """The keys in which it differs from other settings with its language and backbone."""

    @property
    def runs(self) -> list[FinishedRun]:
        return [run for side in self.sides.values() for run in side]

    @property
    def first(self) -> FinishedRun:
        return self.runs[0]

    @property
    def has_sides(self) -> bool:
        """Whether its task has forced and latent runs at all."""
        return self.first.config.definition.has_decomposition

    @property
    def names(self) -> tuple[str, str]:
        """The names of its data and of its backbone."""
        return data_label(self.first.config), self.first.name

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [*self.names, self.details]))

    def side_label(self, side: str) -> str:
        return ", ".join(filter(None, [self.label, side_name(self.sides[side][0])]))


def sides_with_runs(settings: Iterable[Setting]) -> list[tuple[Setting, str]]:
    return [(setting, side) for setting in settings for side, runs in setting.sides.items() if runs]


def side_name(run: FinishedRun) -> str:
    """Return `forced` or `latent`, or "" for a model that was never shown a stack."""
    matters = run.config.model.decomposition == "latent" or "state_accuracy" in run.result.test
    return decomposition_label(run.config) if matters else ""


def settings_among(runs: Iterable[FinishedRun]) -> list[Setting]:
    groups = grouped_by(in_reading_order(runs), lambda run: run.key("seed", "model.decomposition"))
    settings = [
        Setting(
            {d: [r for r in group if r.config.model.decomposition == d] for d in DECOMPOSITIONS}
        )
        for group in groups.values()
    ]
    for alike in grouped_by(settings, lambda setting: setting.names).values():
        for setting, details in zip(alike, distinguishing([p.first for p in alike]), strict=True):
            setting.details = details
    return settings


def distinguishing(runs: Sequence[FinishedRun], ignored: Collection[str] = ()) -> list[str]:
    """Return a label for each run, made of its protocol and the keys in which the runs differ."""
    varying = {}
    for protocol, peers in grouped_by(runs, lambda run: run.config.protocol).items():
        keys = {key for run in peers for key in run.identity} - {"seed", "model.decomposition"}
        switches = {key for run in peers for key in run.result.modified}
        differing = {key for key in keys - switches if _count_settings(peers, [key]) > 1}
        fewer = differing - _SET_BY_THE_PHASES
        suffice = "model.phases" in fewer and (
            _count_settings(peers, fewer - set(ignored))
            == _count_settings(peers, differing - set(ignored))
        )
        varying[protocol] = fewer if suffice else differing
    labels = []
    for run in runs:
        protocol, modified = run.config.protocol, run.result.modified.keys() - set(ignored)
        words: list[str] = (
            [] if protocol == DEFAULTS["protocol"] or "protocol" in ignored else [protocol]
        )
        words += ["modified"] if modified else []
        keys = varying[protocol].difference(ignored) | modified
        labels.append(", ".join(filter(None, [*words, settings_text(run.identity, keys)])))
    return labels


def _count_settings(runs: Sequence[FinishedRun], keys: Collection[str]) -> int:
    return len({repr([run.identity.get(key) for key in keys]) for run in runs})


def settings_text(identity: Settings, keys: Iterable[str]) -> str:
    """Return the values of these keys as text, such as `layers=2, lr=0.01`."""
    values = {key: identity.get(key, UNSTATED.get(key)) for key in sorted(keys)}
    return ", ".join(w for key, v in values.items() for w in _words(key.rpartition(".")[2], v))


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [word for inner in sorted(value) for word in _words(inner, value[inner])]
    if isinstance(value, list):
        value = "+".join(map(str, value))
    return [f"{name}={f'{value:.4g}' if isinstance(value, float) else value}"]


def in_reading_order(runs: Iterable[FinishedRun]) -> list[FinishedRun]:
    return sorted(runs, key=_reading_order)


def _reading_order(run: FinishedRun) -> tuple[Any, ...]:
    data, model = run.config.data, run.config.model
    sizes = (data.k or 0, data.bound or 0, data.n or 0)
    return (
        run.config.task,
        run.config.definition.data_name(run.config),
        sizes,
        model.backbone,
        model.layers,
        model.alpha,
        model.lr,
        repr((model.arguments, model.phases, getattr(run.config, run.config.task, None))),
        run.config.seed,
    )
