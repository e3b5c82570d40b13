"""Decides which models are ahead of which, and whether any of them has learned the stack."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pdabench.analysis.convergence import TOLERANCE
from pdabench.analysis.model_scores import NEAR_THE_BASELINE, ModelScores
from pdabench.analysis.statistics import Estimate, paired_difference

LEARNED = 0.99
ANSWERING_METRICS = {"stack_exact": "the whole stack", "state_accuracy": "the state"}
"""The metrics that show a memory. A good language model need not have one."""

SEES_LATER_SYMBOLS, UNCONVERGED = "a model sees later symbols", "not converged"
UNEQUAL_SEARCH, FEW_SEEDS = "unequal searches", "under two paired seeds"
OTHER_SETTINGS = "other settings"

ANSWER_RULE = (
    f"The answer is yes if a model's mean stack_exact is at least {LEARNED}, or its state_accuracy "
    "where there is no stack. Otherwise it is not decided while any model has not converged. A "
    f"model is at the baseline if it gains less than {NEAR_THE_BASELINE} on it."
)
LEAD_RULE = (
    "One model is ahead of another if both have converged after the same search, its mean is "
    f"better by more than {TOLERANCE}, and the 95% interval of the difference, paired by seed, "
    "lies clear of 0. That is not corrected for the number of pairs."
)


class Ranking:
    """Who is ahead of whom, among models that were scored on the same test."""

    def __init__(self, models: Iterable[ModelScores]) -> None:
        self.models = sorted(models, key=lambda model: -model.meaning.sign * model.estimate.mean)
        """The best mean comes first."""
        self.ahead_of = {
            model: [other for other in self.rivals_of(model) if _is_ahead(model, other)]
            for model in self.models
        }

    def rivals_of(self, model: ModelScores) -> list[ModelScores]:
        """Return the models that this one may be compared with."""
        return [o for o in self.models if o is not model and not why_not_decided(model, o)]

    @property
    def leaders(self) -> list[ModelScores]:
        """The models that are ahead of another and behind none."""
        behind = {other for others in self.ahead_of.values() for other in others}
        return [model for model in self.models if self.ahead_of[model] and model not in behind]


def why_not_decided(first: ModelScores, second: ModelScores) -> str:
    """Return why two models cannot be compared, or "" if they can."""
    if first.sees_future or second.sees_future:
        return SEES_LATER_SYMBOLS
    if first.conditions != second.conditions:
        return OTHER_SETTINGS
    if not (first.converged and second.converged):
        return UNCONVERGED
    if not first.search.is_as_good_as(second.search):
        return UNEQUAL_SEARCH
    return FEW_SEEDS if len(first.by_seed.keys() & second.by_seed.keys()) < 2 else ""


def lead_of(model: ModelScores, other: ModelScores) -> Estimate | None:
    """Return the mean difference, paired by seed. It is positive if `model` is the better."""
    worse, better = (other, model) if model.meaning.sign > 0 else (model, other)
    return paired_difference(worse.by_seed, better.by_seed)


def _is_ahead(model: ModelScores, other: ModelScores) -> bool:
    lead = lead_of(model, other)
    return lead is not None and lead.is_clearly_above(TOLERANCE)


def having_learned(models: Sequence[ModelScores]) -> list[ModelScores]:
    return [model for model in models if model.estimate.mean >= LEARNED]


def does_any_learn(
    models: Sequence[ModelScores],
) -> Literal["yes", "partly", "no", "needs no memory", "needs more training"]:
    """Answer the project's question, for models scored on one of the `ANSWERING_METRICS`."""
    if (baseline := models[0].baseline) is not None and baseline + NEAR_THE_BASELINE > 1:
        return "needs no memory"
    if having_learned(models):
        return "yes"
    if not all(model.converged for model in models):
        return "needs more training"
    return "no" if all(model.is_at_the_baseline for model in models) else "partly"
