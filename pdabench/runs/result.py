"""The scores that a run stores, as types that serve for writing and for reading."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from pdabench.config.identity import digest
from pdabench.errors import Notes
from pdabench.util.storage import DamagedFileError

FORMAT = 3
"""Of run.json, which also stands for config.yaml; of the other JSON files; and of their lines."""

SEES_FUTURE = "The backbone sees later symbols, so its LM figures are not predictions."

Record = dict[str, Any]
Breakdown = dict[str, dict[str, dict[str, int | float]]]
"""By grouping, then metric, then group."""


class Stored(BaseModel):
    """Checked as it is read, so that a bad file is named and not fatal. Nothing in it is lost."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")

    @classmethod
    def read(cls, content: Record, path: Path) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise DamagedFileError(f"{path} is damaged: {place}: {problem['msg']}") from None

    def stored(self) -> Record:
        """Return the plain values that the file holds."""
        return self.model_dump(exclude_unset=True)


class Noted(Stored):
    """A file has its notes as a list of texts, with their keys in `note_keys`."""

    notes: Notes = {}

    @model_validator(mode="before")
    @classmethod
    def _key_the_notes(cls, content: Any) -> Any:
        if not isinstance(content, dict) or not isinstance(texts := content.get("notes"), list):
            return content
        others = dict(content)
        keys = others.pop("note_keys", None)
        if not isinstance(keys, list) or len(keys) != len(texts):
            keys = texts
        return others | {"notes": dict(zip(map(str, keys), texts, strict=True))}

    def stored(self) -> Record:
        return super().stored() | {"notes": [*self.notes.values()], "note_keys": [*self.notes]}


class Example(Stored):
    """A string with its stacks, or named pictures with values from 0 to 1."""

    tokens: list[str] = []
    true: list[list[str]] = []
    predicted: list[list[str]] = []
    head: str = "stack"
    """Or `state`, which is then each step's one slot."""
    skipped: int = 0
    """How many symbols of the string come before `tokens`."""
    first_mistake: int | None = None
    """The position of the string's first mistake, if it is among the earliest of a whole test."""
    pictures: dict[str, list[list[float]]] = {}


class Epoch(Stored):
    """A line of `metrics.jsonl`. Its other keys are the values that were logged."""

    __pydantic_extra__: dict[str, int | float]
    phase: int
    phase_name: str
    epoch: int

    @property
    def logged(self) -> dict[str, float]:
        return {name: value for name, value in (self.model_extra or {}).items() if "/" in name}

    def value(self, name: str, default: float = 0) -> float:
        return (self.model_extra or {}).get(name, default)

    def held_out(self, name: str) -> float | None:
        """Return the epoch's score on the split that picks the best epoch."""
        values = self.model_extra or {}
        return values.get(f"val/{name}", values.get(f"test_epoch/{name}"))


class Phase(Stored):
    name: str
    epochs: int
    best_epoch: int
    solved_at: int | None = None
    """The step at which its validation reached `model.stop_at`, if it did before the decay."""
    test: dict[str, float]
    breakdown: Breakdown


class Source(Stored):
    """What a finding came from: a digest of each phase's weights, the code, and the settings."""

    weights: dict[str, str] = {}
    code: dict[str, str] = {}
    """The version of each part of pdabench that made it."""
    settings: Record


class Scores(Noted):
    """A model on a test split, beside its baselines."""

    format: int
    test: dict[str, float]
    baseline: dict[str, float]
    ceiling: dict[str, float] = {}
    entropy: float | None = None
    recognition_baseline: str | None = None
    non_finite_from: int | None = None
    """The earliest position at which the model gave NaN or infinity, if it ever did."""
    from_phase: dict[str, int]
    sees_future: list[str]
    modified: Record
    breakdown: dict[str, Breakdown]
    """Of `test` and of `baseline`."""
    data: dict[str, Record] = {}


class Result(Scores):
    """`result.json`."""

    config: Record
    hidden_size: int
    parameters: int
    backbone_parameters: int | None = None
    system_parameters: dict[str, int] = {}
    phases: list[Phase]
    kept_epochs: list[Epoch] = []
    weights: dict[str, str] = {}
    examples: list[Example]
    timing: Record
    versions: dict[str, str]
    provenance: Record = {}


class Retest(Scores):
    """What `pdabench test` found. `settings` are the keys that it was given."""

    settings: Record = {}
    source: Source
    examples: list[Example] = []
    """Stretches of its strings around a mistake."""

    @property
    def key(self) -> str:
        """Equal for tests that may be averaged over seeds."""
        return digest(self.source.settings)

    @property
    def label(self) -> str:
        label = ", ".join(f"{k.partition('.')[2]}={value}" for k, value in self.settings.items())
        return f"{label} ({self.key[:6]})" if "data.path" in self.settings else label

    @property
    def changes_length_alone(self) -> bool:
        of_length = {"data.min_length", "data.max_length", "data.test_size", "data.score_after"}
        return self.settings.keys() <= of_length


def kept_rows(history: Sequence[Record], best_epochs: Sequence[int]) -> list[Record]:
    """Return each phase's line of `metrics.jsonl` for the epoch whose weights were kept."""
    kept = set(enumerate(best_epochs))
    return [row for row in history if (row["phase"], row["epoch"]) in kept]


def kept_values(kept_epochs: list[Epoch]) -> dict[str, float]:
    """Return each logged value, at the kept epoch of the last phase that logs it."""
    return {name: value for epoch in kept_epochs for name, value in epoch.logged.items()}


class Fingerprint(Stored):
    """A backbone's results from a fixed seed and on fixed inputs, whatever the run's own are."""

    input_size: int
    width: int
    tolerance: float
    """How far rounding may move a result on the device that computed it, relative to its norm."""
    results: dict[str, tuple[float, float]]
    """The norm of each result, and its product with a fixed random vector."""

    def difference_from(self, other: "Fingerprint") -> str:
        """Name the first result that differs, or return "" if none does."""
        tolerance = max(self.tolerance, other.tolerance)
        for name in self.results | other.results:
            ours, theirs = (each.results.get(name, (0, 0)) for each in (self, other))
            slack = tolerance * max(ours[0], theirs[0])
            if any(abs(first - second) > slack for first, second in zip(ours, theirs, strict=True)):
                return name
        return ""


def are_other_models(first: Fingerprint | None, second: Fingerprint | None) -> bool:
    """Return whether two runs are known to have classes that compute otherwise."""
    if first is None or second is None:
        return False
    is_same_size = (first.input_size, first.width) == (second.input_size, second.width)
    return is_same_size and bool(first.difference_from(second))
