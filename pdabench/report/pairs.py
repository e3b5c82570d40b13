"""Groups runs that differ in their seed alone, and pairs the forced ones with the latent."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pdabench.config.identity import data_label, model_label
from pdabench.config.keys import DEFAULTS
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
        """A model that was never shown a stack is not called forced."""
        scores = self.first.result.test
        matters = side == "latent" or "state_accuracy" in scores
        return f"{self.label}, {side}" if self.has_sides and matters else self.label


def grouped(runs: Iterable[FinishedRun], *left_out: str) -> list[list[FinishedRun]]:
    """Runs whose identities agree but for the keys that are left out."""
    groups = defaultdict(list)
    for run in sorted(runs, key=_reading_order):
        groups[run.key(*left_out)].append(run)
    return list(groups.values())


def pairs_of(runs: Iterable[FinishedRun]) -> list[Pair]:
    pairs = [
        Pair({d: [r for r in group if r.config.model.decomposition == d] for d in DECOMPOSITIONS})
        for group in grouped(runs, "seed", "model.decomposition")
    ]
    for pair in pairs:
        rivals = [other.first for other in pairs if other.names == pair.names]
        pair.details = distinguishing(pair.first, rivals)
    return pairs


def distinguishing(run: FinishedRun, rivals: Sequence[FinishedRun]) -> str:
    """The protocol if it is not the usual one, and the run's own value of each key that varies."""
    config, modified = run.config, run.result.modified
    peers = [other for other in rivals if other.config.protocol == config.protocol]
    keys = {key for other in peers for key in other.identity} - {"seed", "model.decomposition"}
    differing = {key for key in keys if len({repr(other.identity.get(key)) for other in peers}) > 1}
    switches = {key for other in peers for key in other.result.modified}
    words: list[str] = [] if config.protocol == DEFAULTS["protocol"] else [config.protocol]
    words += ["modified"] if modified else []
    for key in sorted(differing - switches | modified.keys()):
        value = run.identity.get(key, DEFAULTS.get(key))
        words += _words(key.rpartition(".")[2], value)
    return ", ".join(words)


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [word for inner in sorted(value) for word in _words(inner, value[inner])]
    if isinstance(value, list):
        value = "+".join(map(str, value))
    return [f"{name}={f'{value:.4g}' if isinstance(value, float) else value}"]


def _reading_order(run: FinishedRun) -> tuple[Any, ...]:
    data, model = run.config.data, run.config.model
    sizes = (data.k or 0, data.m or 0, data.n or 0)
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
