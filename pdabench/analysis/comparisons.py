"""Sorts finished runs into models that may be ranked together, each at its best setting."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from pdabench.analysis.convergence import has_converged, solved_at, step_limit_of, validation_curve
from pdabench.analysis.model_scores import ModelScores, Search
from pdabench.analysis.ranking import Ranking, why_not_decided
from pdabench.analysis.run_scores import (
    headline_metrics,
    metric_without_system,
    reference,
    scores_by_seed,
    system_of,
    validated,
)
from pdabench.analysis.selection import Validation, pick, validation_of
from pdabench.analysis.settings import distinguishing, in_reading_order, side_name
from pdabench.analysis.statistics import Estimate, paired_difference
from pdabench.config.identity import UNSTATED, data_label, digest
from pdabench.config.keys import Settings
from pdabench.config.meaning import Meaning
from pdabench.runs.finished import FinishedRun
from pdabench.util.grouping import grouped_by

SEARCHED = (
    "model.lr",
    "model.optimizer",
    "model.weight_decay",
    "model.beta2",
    "model.schedule",
    "model.warmup",
    "model.warmup_steps",
    "model.plateau_patience",
    "data.batch_size",
    "trainer.gradient_clip_val",
)


_TRAINING_DATA_KEYS = (
    *("data.batch_size", "data.batching", "data.train_size", "data.val_size", "data.long_val_size"),
)


def defines_the_test(run: FinishedRun, key: str) -> bool:
    """Return whether runs that differ in this key are scored on other data or by other rules."""
    is_of_data = key.startswith(("data.", f"{run.config.task}."))
    others = (*_TRAINING_DATA_KEYS, *run.config.definition.model_keys)
    return key in ("task", "protocol") or (is_of_data and key not in others)


@dataclass
class Candidate:
    """One setting of the searched hyperparameters, with its run for each seed."""

    values: Settings
    runs: list[FinishedRun] = field(default_factory=list)
    has_diverged: bool = False


@dataclass(eq=False)
class ModelGroup:
    """All runs of one model on one data set: every seed, at every setting that was searched."""

    metric: str
    candidates: list[Candidate]
    details: str = ""
    """The settings in which it differs from other models with its backbone."""

    @property
    def first(self) -> FinishedRun:
        return self.candidates[0].runs[0]

    @property
    def side(self) -> str:
        """`forced` or `latent`."""
        return self.first.config.model.decomposition

    @property
    def backbone(self) -> str:
        """The name of its backbone, or of its system in a task that trains several."""
        return system_of(self.first, self.metric) or self.first.name

    @property
    def model(self) -> str:
        """Its name, which its forced and its latent version share."""
        return self._named(self.details)

    @property
    def name(self) -> str:
        return self._named(self.details, side_name(self.first))

    def _named(self, *details: str) -> str:
        return f"{self.backbone} ({', '.join(filter(None, details))})".removesuffix(" ()")

    @property
    def meaning(self) -> Meaning:
        return self.first.config.definition.meaning(self.metric)

    @property
    def _eligible(self) -> list[Candidate]:
        finished = [candidate for candidate in self.candidates if candidate.runs]
        return [candidate for candidate in finished if not candidate.has_diverged] or finished

    @cached_property
    def shared_seeds(self) -> set[int]:
        """The seeds that candidates are judged on, so that none wins by having luckier ones."""
        seeds = [{run.config.seed for run in c.runs} for c in self._eligible]
        return set.intersection(*seeds) or set.union(*seeds)

    def validation(self, candidate: Candidate, name: str | None = None) -> float | None:
        """Return a candidate's mean validation score, or another validation value by `name`."""
        runs = (run for run in candidate.runs if run.config.seed in self.shared_seeds)
        values = [v for run in runs if (v := validated(run, self.metric, name)) is not None]
        return fmean(values) if values else None

    @cached_property
    def picked(self) -> Candidate:
        eligible, tried = self._eligible, {}
        for number, candidate in enumerate(eligible):
            score, loss = self.validation(candidate), self.validation(candidate, "loss")
            signed = score and self.meaning.sign * score
            runs = [run for run in candidate.runs if run.config.seed in self.shared_seeds]
            own = [validation_of(run, self.metric) for run in runs] or [Validation(None, 0)]
            longer = [found.long_score for found in own if found.long_score is not None]
            tried[number] = Validation(
                signed,
                math.inf if loss is None else loss,
                len(candidate.runs),
                fmean(found.solved for found in own),
                median(found.steps for found in own),
                fmean(longer) if longer else None,
            )
        inside = [number for number in tried if self.is_inside_the_rates(eligible[number])]
        return eligible[pick(tried, inside) or 0]

    @property
    def runs(self) -> list[FinishedRun]:
        """The runs at the setting that validation picked."""
        return self.picked.runs

    @cached_property
    def varied_keys(self) -> list[str]:
        values = [candidate.values for candidate in self.candidates]
        return [key for key in values[0] if any(own[key] != values[0][key] for own in values)]

    @property
    def _searches_of_compare(self) -> frozenset[str]:
        """The searches that picked its settings, on runs that are not among the candidates."""
        return frozenset(filter(None, (run.trial.get("search") for run in self.runs)))

    @property
    def was_searched(self) -> bool:
        return bool(self.varied_keys or self._searches_of_compare)

    def is_inside_the_rates(self, candidate: Candidate) -> bool:
        """Return whether only the learning rate was searched, both below and above this one's."""
        if self.varied_keys != ["model.lr"]:
            return False
        rates = [other.values["model.lr"] for other in self.candidates]
        return min(rates) < candidate.values["model.lr"] < max(rates)

    @cached_property
    def converged_seeds(self) -> int:
        return sum(has_converged(run, self.metric) for run in self.runs)

    @cached_property
    def scores(self) -> ModelScores:
        tried = self._searches_of_compare or frozenset(digest(c.values) for c in self.candidates)
        limits = {step_limit_of(run, self.metric) for run in self.runs}
        solved = [run.config.seed for run in self.runs if solved_at(run, self.metric)]
        curves = (validation_curve(run, self.metric) for run in self.runs)
        but_the_rate = digest(self.picked.values | {"model.lr": None})
        return ModelScores(
            self.name,
            self.meaning,
            scores_by_seed(self.runs, self.metric),
            baseline=reference(self.runs, self.metric),
            converged=self.converged_seeds == len(self.runs),
            step_limit=limits.pop() if len(limits) == 1 else None,
            steps_trained=max((curve[-1].steps for curve in curves if curve), default=0),
            solved=None if self.first.config.model.stop_at is None else solved,
            sees_future=self.metric in self.first.result.sees_future,
            runs=self.runs,
            search=Search(tried, but_the_rate if self.is_inside_the_rates(self.picked) else ""),
        )


class Sides(NamedTuple):
    """One model under both decompositions, each at the setting that validation picked for it."""

    forced: ModelGroup
    latent: ModelGroup
    verdict: str

    @property
    def difference(self) -> Estimate | None:
        """Latent minus forced."""
        return paired_difference(self.forced.scores.by_seed, self.latent.scores.by_seed)


@dataclass
class Comparison:
    """The models that share a test set and a metric, with the best mean first."""

    metric: str
    groups: list[ModelGroup]
    subject: str = ""
    """The name of its data."""

    @property
    def first(self) -> FinishedRun:
        return self.groups[0].first

    @property
    def meaning(self) -> Meaning:
        return self.groups[0].meaning

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(group.scores for group in self.groups)

    @property
    def sides(self) -> list[Sides]:
        """The models that were trained both forced and latent."""
        models = grouped_by(self.groups, lambda group: group.model).values()
        by_side = ({group.side: group for group in own} for own in models)
        return [Sides(**own, verdict=self._verdict(**own)) for own in by_side if len(own) == 2]

    def _verdict(self, forced: ModelGroup, latent: ModelGroup) -> str:
        if cause := why_not_decided(forced.scores, latent.scores):
            return f"not decided: {cause}"
        for one, other in ((forced, latent), (latent, forced)):
            if other.scores in self.ranking.ahead_of[one.scores]:
                return f"{one.side} is ahead"
        undecided = self.ranking.undecided(forced.scores)
        return next(verdict for verdict, rivals in undecided.items() if latent.scores in rivals)


def comparisons_of(
    runs: Iterable[FinishedRun], diverged: Sequence[Settings], searched: Collection[str]
) -> list[Comparison]:
    """Sort runs into comparisons. Runs that differ only in `searched` keys are one model.

    `diverged` has the identities of the runs that diverged, whose settings cannot be picked.
    """
    comparisons = []
    for (_, metric), groups in grouped_by(_groups_of(runs, diverged, searched), _test_of).items():
        _name_the_models(groups, searched)
        groups.sort(key=lambda group: -group.meaning.sign * group.scores.estimate.mean)
        comparisons.append(Comparison(metric, groups))
    for data, alike in grouped_by(comparisons, lambda c: data_label(c.first.config)).items():
        firsts = [comparison.first for comparison in alike]
        others = {key for run in firsts for key in run.identity if not defines_the_test(run, key)}
        others |= {k for run in firsts for k in run.result.modified if not defines_the_test(run, k)}
        for comparison, details in zip(alike, distinguishing(firsts, others), strict=True):
            comparison.subject = ", ".join(filter(None, [data, details]))
    return sorted(
        comparisons,
        key=lambda c: (not c.first.config.definition.has_language, c.metric != "stack_exact"),
    )


def _groups_of(
    runs: Iterable[FinishedRun], diverged: Sequence[Settings], searched: Collection[str]
) -> list[ModelGroup]:
    def key_of(identity: Settings) -> str:
        return digest({k: v for k, v in identity.items() if k != "seed" and k not in searched})

    def candidate_of(identity: Settings, known: dict[str, Candidate]) -> Candidate:
        values = {key: identity.get(key, UNSTATED.get(key)) for key in searched}
        return known.setdefault(digest(values), Candidate(values))

    failures, groups = grouped_by(diverged, key_of), list[ModelGroup]()
    for key, own in grouped_by(in_reading_order(runs), lambda r: key_of(r.identity)).items():
        candidates: dict[str, Candidate] = {}
        for run in own:
            candidate_of(run.identity, candidates).runs.append(run)
        for identity in failures.get(key, ()):
            candidate_of(identity, candidates).has_diverged = True
        metrics = (m for m in headline_metrics(own[0]) if all(m in r.result.test for r in own))
        groups += [ModelGroup(metric, list(candidates.values())) for metric in metrics]
    return groups


def _test_of(group: ModelGroup) -> tuple[str, str]:
    run = group.first
    data = {key: value for key, value in run.identity.items() if defines_the_test(run, key)}
    return digest(data), metric_without_system(run, group.metric)


def _name_the_models(rivals: Sequence[ModelGroup], searched: Collection[str]) -> None:
    first = rivals[0].first
    of_the_test = [key for key in first.result.modified if defines_the_test(first, key)]
    for alike in grouped_by(rivals, lambda group: group.backbone).values():
        details = distinguishing([e.first for e in alike], {*searched, *of_the_test, "protocol"})
        for group, own in zip(alike, details, strict=True):
            group.details = own
