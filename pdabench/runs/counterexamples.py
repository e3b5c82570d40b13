"""What `pdabench falsify` finds, as a run stores it. Nothing here imports torch."""

from typing import Literal

from pydantic import NonNegativeInt

from pdabench.runs.result import Noted, Source, Stored

HEAD_OF_METRIC = {
    "stack_exact": "stack",
    "state_accuracy": "state",
    "close_accuracy": "symbol",
    "lm_accuracy": "symbol",
    "classification_accuracy": "recognize",
}
"""The head behind each metric that one prefix can be judged on, the most telling metric first."""
Answer = bool | str | list[str]
SearchOutcome = Literal["found", "none found", "failed", "not possible", "not run", "not recorded"]
NO_ANSWER = "NaN"
"""Stands for the answer of a model that has given NaN or infinity."""


class Mistake(Stored):
    """A prefix after whose last symbol the model is wrong, without its whole string."""

    pattern: str
    """The string with its repeats folded."""
    length: NonNegativeInt
    shortest: bool
    """Whether the model is proved right on everything shorter, by this `metric`."""
    head: str
    metric: str
    expected: Answer
    got: Answer
    in_training: bool
    """Whether a training string begins with it, or for a recogniser is equal to it."""
    non_finite: bool = False
    """Whether the model gives NaN or infinity there. Then `got` is `NO_ANSWER`."""


class Counterexample(Mistake):
    """A mistake with its whole string."""

    string: str
    tokens: list[str]

    @property
    def in_brief(self) -> Mistake:
        """The same mistake without its string, as a table of results keeps it."""
        return Mistake(**self.model_dump(exclude={"string", "tokens"}))


class Falsification(Noted):
    """The outcome of one search for counterexamples."""

    format: int
    metric: str
    exact_up_to: int
    """All valid prefixes of up to this length are right. It is -1 if the empty one is not."""
    searched_up_to: NonNegativeInt
    prefixes: NonNegativeInt
    counterexamples: list[Counterexample]
    exact_by_metric: dict[str, int]
    in_common: list[str]
    """What most mistakes on `metric` share, as sentences."""
    source: Source

    @property
    def key(self) -> str:
        """A text that is equal for searches with the same settings."""
        return repr(sorted(self.source.settings.items()))
