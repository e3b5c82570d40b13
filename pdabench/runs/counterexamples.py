"""The stored results of `pdabench falsify`. This module does not import torch."""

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
"""The head for each metric that can be checked on a single prefix, most informative first."""
Answer = bool | str | list[str]
SearchOutcome = Literal["found", "none found", "failed", "not possible", "not run", "not recorded"]
NO_ANSWER = "NaN"
"""The placeholder prediction for a model whose output is NaN or infinite."""


class Mistake(Stored):
    """A summary of a prefix at whose end the model's prediction is wrong. It omits the tokens."""

    pattern: str
    """The string in compact form, with its repetitions collapsed."""
    length: NonNegativeInt
    shortest: bool
    """Whether the model is proved right on everything shorter, by this `metric`."""
    head: str
    metric: str
    expected: Answer
    got: Answer
    in_training: bool
    """Whether it is a prefix of a training string or, for a recogniser, equal to one."""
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
    """The model is correct on all valid prefixes up to this length; -1 if it fails on the empty
    one."""
    searched_up_to: NonNegativeInt
    prefixes: NonNegativeInt
    counterexamples: list[Counterexample]
    exact_by_metric: dict[str, int]
    in_common: list[str]
    """What most mistakes on `metric` share, as sentences."""
    source: Source

    @property
    def key(self) -> str:
        """A string that is equal for searches with the same settings."""
        return repr(sorted(self.source.settings.items()))
