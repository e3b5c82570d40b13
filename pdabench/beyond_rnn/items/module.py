"""The LightningModule of a task over items. Each of its systems trains in a phase of its own."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pdabench.beyond_rnn.items.batches import ITEMS, LOSS, SCORED, ItemBatch
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.config.keys import flatten
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.data.batching import Origin, Request
from pdabench.errors import InputError, suggest
from pdabench.metrics.ratios import Evaluation, Ratio, Ratios, Score, Sums
from pdabench.models.budget import parameters_of, width_for
from pdabench.models.building import trainable
from pdabench.runs.result import Record
from pdabench.training.base_module import References, TaskModule


class ItemModule(TaskModule):
    """A module with one network for each system that its task compares.

    A task defines the methods that stand first, each for one system and with a value per item.
    """

    def __init__(
        self, spec: Mapping[str, Any], config: Mapping[str, Any], phase: str | None = None
    ) -> None:
        """`config` is a resolved config, as plain values."""
        checked = validate(flatten(config))
        super().__init__(checked.definition, spec, checked.model)
        self.config = checked
        self.save_hyperparameters({"spec": self.spec, "config": dict(config)}, logger=False)
        self.metric_names = {system: list(self.ratios(system)) for system in checked.phases}
        first, width = checked.phases[0], checked.model.hidden_size or 1
        if (budget := checked.model.parameters) is not None:
            # The budget is the first system's, and the others take its width.
            width = width_for(budget, lambda width: self.build_system(first, width))
        self.build(width, phase or first)

    @classmethod
    def from_config(cls, spec: Mapping[str, Any], config: Config) -> Self:
        return cls(spec, config.stored())

    # What each task defines

    @abstractmethod
    def build_system(self, system: str, width: int) -> nn.Module:
        """Return a new network for a system."""

    @abstractmethod
    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        """Return each item's loss in nats, as (items)."""

    @abstractmethod
    def ratios(self, system: str) -> Mapping[str, Score]:
        """Return the system's metrics, over the sums that `sums` gives."""

    @abstractmethod
    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        """Return what each item adds to each sum, `loss` too. Only a test needs the costly ones."""

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        """Return what a system says of each item."""
        return [{} for _ in batch.items]

    # What they share

    def build_model(self) -> nn.ModuleDict:
        return nn.ModuleDict({s: self.build_system(s, self.width) for s in self.config.phases})

    def parameter_counts(self) -> Record:
        counts = {system: parameters_of(module) for system, module in self.model.items()}
        return {"parameters": counts[self.config.phases[0]], "system_parameters": counts}

    def start_phase(self, phase: str, after: Sequence[str] = ()) -> None:
        if phase not in self.model:
            raise InputError(f"phase: {phase!r} is not valid. {suggest(phase, self.model)}")
        if self.task.takes("model.stopping"):
            self.watched_accuracies = self.metric_names[phase][:1]
        super().start_phase(phase, after)

    def trained_parameters(self) -> Iterable[nn.Parameter]:
        return trainable(self.model[self.phase])

    def loss(self, batch: ItemBatch) -> tuple[Tensor, dict[str, Tensor]]:
        assert batch.origin is not None
        share = batch.present / batch.origin.scored_per_batch
        loss = self.losses(batch, self.phase).sum() * share
        return loss, {self.phase: loss}

    def new_metrics(self, origin: Origin) -> Ratios:
        return self._metrics_of(self.phase, origin)

    def score(self, batch: ItemBatch, metrics: Ratios) -> None:
        assert batch.origin is not None
        _add(metrics, batch, self.sums(batch, self.phase, batch.origin.split == "test"))

    def predictions(self, batch: ItemBatch, objective: str) -> list[Record]:
        outputs = self.outputs(batch, objective)
        return [record | output for record, output in zip(batch.records, outputs, strict=True)]

    def references(self, data: ItemDataModule, objectives: Sequence[str]) -> References:
        return References(self.score_reference(data.baseline_sums, data, objectives))

    def score_reference(
        self, sums_of: Callable[[ItemBatch], Sums], data: ItemDataModule, systems: Sequence[str]
    ) -> Evaluation:
        """Score a baseline or a ceiling on the test split, by each system's metrics."""
        test = data.batches(Request("test", tuple(systems)))
        of_systems = [self._metrics_of(s, test.origin, sync_on_compute=False) for s in systems]
        for batch in test.evaluation():
            sums = sums_of(batch)
            for metrics in of_systems:
                _add(metrics, batch, sums)
        evaluation = Evaluation()
        for metrics in of_systems:
            evaluation |= metrics.compute()
        return evaluation

    def _metrics_of(self, system: str, origin: Origin, **options: Any) -> Ratios:
        losses, by_length = {system: Ratio(LOSS, SCORED)}, {"by_length": range(origin.longest + 1)}
        return Ratios(self.ratios(system), losses, {"entries": SCORED}, by_length, **options)


def _add(metrics: Ratios, batch: ItemBatch, sums: Sums) -> None:
    """Add a batch's sums, each of shape (items), to the metrics. A stand-in batch adds zeros."""
    lengths = batch.column("length")
    sums = {ITEMS: torch.ones_like(lengths), SCORED: batch.column("scored"), **sums}
    if not batch.present:
        sums = {name: torch.zeros_like(value) for name, value in sums.items()}
    metrics.update(sums, by_length=lengths)
