"""What the training layer knows of a task. Phases, resuming, devices and logging serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np
from torch import Tensor, nn
from torchmetrics import Metric

from pdabench.config.schema import Config
from pdabench.config.user_class import UserClass
from pdabench.data.batching import BatchPlan
from pdabench.data.splitting import overlap_note
from pdabench.models.building import backbone_maker
from pdabench.models.checks import check
from pdabench.reading import Reading

SEES_FUTURE = "The backbone sees later symbols, so its LM figures are not predictions."


class Task(ABC):
    """A head is a group of metrics. Each is reported from the last phase that trained it."""

    config: Config
    reading: Reading
    head_metrics: Mapping[str, Sequence[str]]

    # The model

    @cached_property
    def vocabulary(self) -> dict[str, Any]:
        """What the model takes from the data, as plain values. A run keeps it, for `predict`."""
        return {}

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def build_model(self) -> nn.Module: ...

    @abstractmethod
    def backbone_sizes(self) -> Collection[tuple[int, int]]:
        """The input's size and the width of each backbone in the model."""

    def check_backbone(self) -> None:
        """The built-in backbones pass the same checks in the tests."""
        if UserClass.named(self.config.model.backbone):
            make = backbone_maker(self.config.model)
            for sizes in self.backbone_sizes():
                check(lambda: make(*sizes), *sizes)  # noqa: B023

    @abstractmethod
    def parameter_counts(self, model: Any) -> dict[str, Any]:
        """For the result: `parameters`, and any counts of parts."""

    # Training

    @abstractmethod
    def heads(self, *phases: str) -> tuple[str, ...]: ...

    def heads_scored_after(self, phase: int) -> tuple[str, ...]:
        """A phase moves the backbone under the heads of those before it, so all are scored."""
        return self.heads(*self.config.phases[: phase + 1])

    @abstractmethod
    def trained_parameters(self, model: Any, phase: str) -> list[nn.Parameter]: ...

    @abstractmethod
    def loss(
        self, model: Any, batch: Any, phase: str, per_batch: tuple[float, float]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to minimise and its unweighted terms. `per_batch` is from `BatchPlan`."""

    def after_step(self, model: Any) -> None:
        return None

    def logged_values(self, model: Any, phase: str) -> dict[str, float]:
        """What an epoch's line holds beside its losses and scores."""
        return {}

    def accuracies(self, phase: str) -> tuple[str, ...]:
        """What `model.stopping: accuracy_or_loss` watches."""
        return ()

    # Data

    @abstractmethod
    def read_files(self) -> None:
        """Read the files that the config names, so that `reading` has their faults."""

    @abstractmethod
    def inputs(self, split: str) -> Sequence[Hashable]:
        """A key for each example, equal where the inputs are."""

    @abstractmethod
    def check_data(self) -> None:
        """Refuse data that cannot be made, at less cost than making it."""

    @abstractmethod
    def prepare(self) -> None:
        """Make all splits."""

    @property
    @abstractmethod
    def data_record(self) -> dict[str, Any]:
        """For each split a `fingerprint` and its sizes; and `overlap`."""

    @abstractmethod
    def use_other_test_data(self, other: Config) -> None: ...

    def start_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        """A task may draw new training data here. Every rank passes the same generator."""
        return

    @abstractmethod
    def batches(
        self, split: str, heads: Collection[str], rank: int = 0, world: int = 1
    ) -> BatchPlan: ...

    # Scores

    def test_passes(self, heads: Sequence[str]) -> list[tuple[Sequence[str], str]]:
        """The heads to score together, each group with its split."""
        return [(heads, "test")]

    @abstractmethod
    def metrics(self, heads: Collection[str], split: str = "val", **options: Any) -> Metric:
        """Its `compute` gives `scores`, `losses` and `breakdown[grouping][metric][group]`."""

    @abstractmethod
    def score(self, model: Any, batch: Any, split: str, metrics: Any) -> None: ...

    @abstractmethod
    def references(self, heads: Collection[str]) -> dict[str, Any]:
        """`baseline`, as a metric computes it; and any `ceiling` or other entry of the result."""

    def shown_examples(self, model: Any, phase: str) -> list[dict[str, Any]]:
        return []

    def sees_future(self, model: Any, heads: Collection[str]) -> Sequence[str]:
        """The metrics that are no predictions, since the backbone is not causal."""
        return ()

    @abstractmethod
    def predict(
        self, model_for: Callable[[str], Any], stream: IO[bytes], name: str
    ) -> Iterator[dict[str, Any]]:
        """A record for each example in a user's file. `model_for` loads a head's best weights."""

    def cautions(self) -> list[str]:
        """What is wrong with the data: a warning when it is used, and a note on the scores."""
        notes = [self.reading.note()]
        if self.config.data.splits == "disjoint":
            notes += [self._overlap("train", "training"), self._overlap("val", "validation")]
        return list(filter(None, notes))

    def notes(self) -> list[str]:
        """What a reader must know of the scores."""
        notes = []
        if self.config.data.splits == "overlapping":
            notes.append(self._overlap("train", "training"))
        if self.config.model.select_on == "test":
            notes.append("This run picks its epoch on the test split.")
        return [*filter(None, notes), *self.cautions()]

    def _overlap(self, split: str, name: str) -> str:
        if not self.data_record["overlap"][f"{split}_test"]:
            return ""
        return overlap_note(self.inputs("test"), set(self.inputs(split)), name)


def merged(*trees: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for tree in trees:
        for key, value in tree.items():
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result
