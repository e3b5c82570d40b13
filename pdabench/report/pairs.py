"""Groups runs that differ in their seed alone, and pairs the forced ones with the latent."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pdabench.config.identity import UNSTATED, data_label, decomposition_label, model_label
from pdabench.config.keys import DEFAULTS, Settings
from pdabench.report.statistics import grouped_by
from pdabench.runs.finished import FinishedRun

DECOMPOSITIONS = ("forced", "latent")


@dataclass
class Pair:
    """The forced and the latent runs of one setting. Either side may be empty."""

    sides: dict[str, list[FinishedRun]]
    details: str = ""
    """The settings that tell it from other pairs with its language and backbone."""

    @property
    def runs(self) -> list[FinishedRun]:
        return [run for side in self.sides.values() for run in side]

    @property
    def first(self) -> FinishedRun:
        return self.runs[0]

    @property
    def has_sides(self) -> bool:
        """Whether the task has a decomposition at all."""
        return self.first.config.definition.has_decomposition

    @property
    def names(self) -> tuple[str, str]:
        return data_label(self.first.config), model_label(self.first.config)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [*self.names, self.details]))

    def side_label(self, side: str) -> str:
        return ", ".join(filter(None, [self.label, side_name(self.sides[side][0])]))


def sides_with_runs(pairs: Iterable[Pair]) -> list[tuple[Pair, str]]:
    return [(pair, side) for pair in pairs for side, runs in pair.sides.items() if runs]


def side_name(run: FinishedRun) -> str:
    """A model that was never shown a stack is not called forced."""
    matters = run.config.model.decomposition == "latent" or "state_accuracy" in run.result.test
    return decomposition_label(run.config) if matters else ""


def grouped(runs: Iterable[FinishedRun], *left_out: str) -> list[list[FinishedRun]]:
    """Runs whose identities agree but for the keys that are left out."""
    groups = defaultdict(list)
    for run in in_reading_order(runs):
        groups[run.key(*left_out)].append(run)
    return list(groups.values())


def pairs_of(runs: Iterable[FinishedRun]) -> list[Pair]:
    pairs = [
        Pair({d: [r for r in group if r.config.model.decomposition == d] for d in DECOMPOSITIONS})
        for group in grouped(runs, "seed", "model.decomposition")
    ]
    for alike in grouped_by(pairs, lambda pair: pair.names).values():
        for pair, details in zip(alike, distinguishing([p.first for p in alike]), strict=True):
            pair.details = details
    return pairs


def distinguishing(runs: Sequence[FinishedRun], ignored: Collection[str] = ()) -> list[str]:
    """For each run, its protocol if not the usual one, and its value of each key that varies."""
    varying = {}
    for protocol, peers in grouped_by(runs, lambda run: run.config.protocol).items():
        keys = {key for run in peers for key in run.identity} - {"seed", "model.decomposition"}
        switches = {key for run in peers for key in run.result.modified}
        varying[protocol] = {
            key for key in keys - switches if len({repr(r.identity.get(key)) for r in peers}) > 1
        }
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


def settings_text(identity: Settings, keys: Iterable[str]) -> str:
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
