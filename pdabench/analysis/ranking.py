"""Decides which models are ahead of which, and whether any of them has learned the stack."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Literal

from pdabench.analysis.convergence import TOLERANCE
from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.run_scores import NEAR_THE_BASELINE, is_all_but_perfect
from pdabench.analysis.significance import (
    LEVEL,
    Pair,
    least_p,
    rank_test,
    shares_of_the_level,
    significant,
)
from pdabench.analysis.statistics import Estimate, paired_difference

LEARNED = 0.99
ANSWERING_METRICS = {"stack_exact": "the whole stack", "state_accuracy": "the state"}
"""The metrics that show a memory. A good language model need not have one."""
SEES_LATER_SYMBOLS, UNEQUAL_LIMITS = "a model sees later symbols", "unequal step limits"
UNEQUAL_SEARCH, OTHER_SETTINGS = "unequal searches", "other settings"
_MOST_SEEDS = 100

ANSWER_RULE = (
    f"The answer is yes if a model's mean stack_exact is at least {LEARNED}, or its state_accuracy "
    "where there is no stack. Otherwise it holds within the step limit that it names, and is not "
    "decided if the limits differ and a model has not converged. A model is at the baseline if it "
    f"gains less than {NEAR_THE_BASELINE} on it."
)
LEAD_RULE = (
    "Models are ranked together after the same search, and at the same step limit unless both have "
    "converged. One is ahead of another if an exact rank-sum test of their seeds says so, and its "
    f"mean is better by more than {TOLERANCE} or more of its seeds reached the target. At the "
    "lengths of training, seeds that reached it tie. Holm's weighted procedure keeps the chance of "
    f"any false lead below {LEVEL:.0%} for each language and test."
)

Models = tuple[ModelScores, ModelScores]


class Ranking:
    """Who is ahead of whom, among models that were scored on the same test."""

    def __init__(self, models: Iterable[ModelScores]) -> None:
        self.models = sorted(models, key=lambda model: -model.meaning.sign * model.estimate.mean)
        """The best mean comes first."""
        self._pairs = [p for p in combinations(self.models, 2) if not why_not_decided(*p)]
        tests = {
            pair: rank_test(*(model.ranked_values(_both_have_targets(*pair)) for model in pair))
            for pair in self._pairs
        }
        self._apart = significant({p: test.p for p, test in tests.items()}, self._shares(0))
        leads = {p if tests[p].first_is_higher else (p[1], p[0]) for p in self._apart}
        self.ahead_of = {
            model: [o for o in self.models if (model, o) in leads and _is_clearly_better(model, o)]
            for model in self.models
        }

    def rivals_of(self, model: ModelScores) -> list[ModelScores]:
        """Return the models that this one may be compared with."""
        return [o for o in self.models if o is not model and not why_not_decided(model, o)]

    def behind(self, model: ModelScores) -> list[ModelScores]:
        """Return the models that this one is behind."""
        return [other for other in self.models if model in self.ahead_of[other]]

    def places_of(self, model: ModelScores) -> tuple[int, int, int]:
        """Return the best and the worst place that the leads leave it, and among how many."""
        count = 1 + len(self.rivals_of(model))
        return 1 + len(self.behind(model)), count - len(self.ahead_of[model]), count

    @property
    def leaders(self) -> list[ModelScores]:
        """The models that are ahead of another and behind none.

        Seeds that scatter lose no test, so a model is left out too if a better mean has lost one.
        """
        return [
            model
            for model in self.models
            if self.ahead_of[model] and not (self.behind(model) or self._trails_a_loser(model))
        ]

    def _trails_a_loser(self, model: ModelScores) -> bool:
        losers = (other for other in self.rivals_of(model) if self.behind(other))
        return any(_gain(o, model) > 0 and o not in self.ahead_of[model] for o in losers)

    def open_pairs(self, gap: float) -> list[Models]:
        """Return the user's pairs that are not told apart, though one is better by `gap`."""
        hers = (p for p in self._pairs if _pair(p, 0).own and p not in self._apart)
        return [(a, b) for a, b in hers if _is_clearly_better(a, b, gap) or _solves_more(b, a)]

    def seeds_that_would_do(self) -> int | None:
        """Return how many seeds the user's models need, if with theirs no lead could be shown."""
        if not (pairs := self.open_pairs(TOLERANCE)):
            return None
        for seeds in range(1, _MOST_SEEDS + 1):
            shares = self._shares(seeds)
            if all(shares.get(pair, 0) >= _pair(pair, seeds).least_p for pair in pairs):
                return seeds if seeds > 1 else None
        return None

    def _shares(self, seeds: int) -> dict[Models, float]:
        return shares_of_the_level({pair: _pair(pair, seeds) for pair in self._pairs})


def _pair(models: Models, seeds: int) -> Pair:
    """Describe two models, as if the user's own had at least this many seeds."""
    counts = (max(len(m.by_seed), 0 if m.is_a_given_rival else seeds) for m in models)
    return Pair(sum(not model.is_a_given_rival for model in models), least_p(*counts))


def why_not_decided(first: ModelScores, second: ModelScores) -> str:
    """Return why two models cannot be compared, or "" if they can."""
    if first.sees_future or second.sees_future:
        return SEES_LATER_SYMBOLS
    if first.conditions != second.conditions:
        return OTHER_SETTINGS
    if not (shared_limit([first, second]) or (first.converged and second.converged)):
        return UNEQUAL_LIMITS
    return "" if first.search.is_as_good_as(second.search) else UNEQUAL_SEARCH


def shared_limit(models: Iterable[ModelScores]) -> int | None:
    """Return the step limit of these models, if they all had the same."""
    limits = {model.step_limit for model in models}
    return limits.pop() if len(limits) == 1 else None


def lead_of(model: ModelScores, other: ModelScores) -> Estimate | None:
    """Return the mean difference, paired by seed. It is positive if `model` is the better."""
    worse, better = (other, model) if model.meaning.sign > 0 else (model, other)
    return paired_difference(worse.by_seed, better.by_seed)


def _gain(model: ModelScores, other: ModelScores) -> float:
    return model.meaning.sign * (model.estimate.mean - other.estimate.mean)


def _is_clearly_better(model: ModelScores, other: ModelScores, gap: float = TOLERANCE) -> bool:
    return _gain(model, other) > gap or _solves_more(model, other)


def _solves_more(model: ModelScores, other: ModelScores) -> bool:
    ours, theirs = (len(one.solved or ()) / len(one.by_seed) for one in (model, other))
    return _both_have_targets(model, other) and ours > theirs


def _both_have_targets(model: ModelScores, other: ModelScores) -> bool:
    return model.solved is not None and other.solved is not None


def having_learned(models: Sequence[ModelScores]) -> list[ModelScores]:
    return [model for model in models if model.estimate.mean >= LEARNED]


def does_any_learn(
    models: Sequence[ModelScores],
) -> Literal["yes", "partly", "no", "needs no memory", "needs more training"]:
    """Answer the project's question, for models scored on one of the `ANSWERING_METRICS`."""
    baseline = models[0].baseline
    if baseline is not None and is_all_but_perfect(baseline, models[0].meaning):
        return "needs no memory"
    if having_learned(models):
        return "yes"
    if not (shared_limit(models) or all(model.converged for model in models)):
        return "needs more training"
    return "no" if all(model.is_at_the_baseline for model in models) else "partly"
