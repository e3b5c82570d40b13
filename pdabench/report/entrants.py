"""Sorts runs into those that may be ranked together, and lets validation pick their settings."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from pdabench.config.identity import UNSTATED, data_label, digest, model_label
from pdabench.config.keys import Settings
from pdabench.config.meaning import Meaning
from pdabench.report.comparison import by_seed, headline_metric, reference, system_of
from pdabench.report.convergence import validation_curve, why_not_converged
from pdabench.report.pairs import distinguishing, in_reading_order, settings_text, side_name
from pdabench.report.statistics import Estimate, estimate, grouped_by
from pdabench.runs.finished import FinishedRun

SEARCHED = (
    "model.lr",
    "model.optimizer",
    "model.weight_decay",
    "model.beta2",
    "model.schedule",
    "model.warmup",
    "model.plateau_patience",
    "data.batch_size",
    "trainer.gradient_clip_val",
)
_TRAINING_DATA_KEYS = ("data.batch_size", "data.batching", "data.train_size", "data.val_size")


def defines_the_test(run: FinishedRun, key: str) -> bool:
    """Runs that differ in such a key are scored on other data, or by other rules."""
    is_of_data = key.startswith(("data.", f"{run.config.task}."))
    others = (*_TRAINING_DATA_KEYS, *run.config.definition.model_keys)
    return key in ("task", "protocol") or (is_of_data and key not in others)


def headline_metrics(run: FinishedRun) -> list[str]:
    """One for a language. Otherwise each system's first, for every system that has it."""
    names = [name for name in run.result.test if name in run.result.from_phase]
    if run.config.definition.has_language:
        return [headline_metric(names)] if names else []
    systems = grouped_by(names, lambda name: system_of(run, name))
    firsts = {_plain_name(run, own[0]) for own in systems.values()}
    return [name for name in names if _plain_name(run, name) in firsts]


def _plain_name(run: FinishedRun, metric: str) -> str:
    return metric.removeprefix(f"{system_of(run, metric)}_")


def validated(run: FinishedRun, metric: str, name: str | None = None) -> float | None:
    """The held-out `name`, or else `metric`, at the epoch whose weights were tested on `metric`."""
    phase = run.result.from_phase[metric]
    kept = (epoch for epoch in run.result.kept_epochs if epoch.phase == phase)
    return next((epoch.held_out(name or metric) for epoch in kept), None)


def has_converged(run: FinishedRun, metric: str) -> bool:
    """A model that is scored as it is has nothing left to learn."""
    return not was_trained(run, metric) or not why_not_converged(validation_curve(run, metric))


def was_trained(run: FinishedRun, metric: str) -> bool:
    return run.result.phases[run.result.from_phase[metric]].epochs > 0


@dataclass
class Candidate:
    """One value for each searched key, with its seeds."""

    values: Settings
    runs: list[FinishedRun] = field(default_factory=list)
    has_diverged: bool = False


@dataclass(eq=False)
class Entrant:
    """A model on some data, at every setting that was searched for it."""

    metric: str
    candidates: list[Candidate]
    details: str = ""
    """The settings that tell it from rivals with its backbone, but for its side."""

    @property
    def first(self) -> FinishedRun:
        return self.candidates[0].runs[0]

    @property
    def side(self) -> str:
        return self.first.config.model.decomposition

    @property
    def backbone(self) -> str:
        """Or its system, where the task has several."""
        return system_of(self.first, self.metric) or model_label(self.first.config)

    @property
    def model(self) -> str:
        return self._named(self.details)

    @property
    def name(self) -> str:
        return self._named(self.details, side_name(self.first))

    def _named(self, *details: str) -> str:
        return f"{self.backbone} ({', '.join(filter(None, details))})".removesuffix(" ()")

    @property
    def meaning(self) -> Meaning:
        return self.first.config.definition.meaning(self.metric)

    @cached_property
    def shared_seeds(self) -> set[int]:
        """Candidates are judged on these, so that none wins by having luckier seeds."""
        seeds = [{run.config.seed for run in c.runs} for c in self._eligible]
        return set.intersection(*seeds) or set.union(*seeds)

    @property
    def _eligible(self) -> list[Candidate]:
        finished = [candidate for candidate in self.candidates if candidate.runs]
        return [candidate for candidate in finished if not candidate.has_diverged] or finished

    def validation(self, candidate: Candidate, name: str | None = None) -> float | None:
        runs = (run for run in candidate.runs if run.config.seed in self.shared_seeds)
        values = [v for run in runs if (v := validated(run, self.metric, name)) is not None]
        return fmean(values) if values else None

    @cached_property
    def pick(self) -> Candidate:
        def rank(candidate: Candidate) -> tuple[float, ...]:
            score, loss = self.validation(candidate), self.validation(candidate, "loss")
            by_loss = -math.inf if loss is None else -loss
            if score is None:
                return -math.inf, by_loss
            return self.meaning.sign * score, len(candidate.runs), by_loss

        return max(self._eligible, key=rank)

    @property
    def runs(self) -> list[FinishedRun]:
        return self.pick.runs

    @cached_property
    def varied_keys(self) -> list[str]:
        values = [candidate.values for candidate in self.candidates]
        return [key for key in values[0] if any(own[key] != values[0][key] for own in values)]

    def label_of(self, candidate: Candidate) -> str:
        return settings_text(candidate.values, self.varied_keys)

    @cached_property
    def scores(self) -> dict[int, float]:
        return by_seed(self.runs, self.metric)

    @cached_property
    def test(self) -> Estimate:
        found = estimate(list(self.scores.values()))
        assert found is not None
        return found

    @cached_property
    def baseline(self) -> float | None:
        return reference(self.runs, self.metric)

    @cached_property
    def converged_seeds(self) -> int:
        return sum(has_converged(run, self.metric) for run in self.runs)

    @property
    def converged(self) -> bool:
        return self.converged_seeds == len(self.runs)

    @property
    def sees_future(self) -> bool:
        return self.metric in self.first.result.sees_future

    @cached_property
    def search(self) -> frozenset[str]:
        """Equal for entrants that tried the same settings."""
        return frozenset(digest(candidate.values) for candidate in self.candidates)

    @cached_property
    def is_inside_its_rates(self) -> bool:
        """Whether a lower and a higher learning rate were tried, and nothing else."""
        rates = [candidate.values.get("model.lr", 0) for candidate in self.candidates]
        picked = self.pick.values.get("model.lr", 0)
        return self.varied_keys == ["model.lr"] and min(rates) < picked < max(rates)


@dataclass
class Contest:
    """Entrants with the same test data and metric, the best first."""

    metric: str
    entrants: list[Entrant]
    subject: str = ""

    @property
    def first(self) -> FinishedRun:
        return self.entrants[0].first

    @property
    def meaning(self) -> Meaning:
        return self.entrants[0].meaning


def contests_of(
    runs: Iterable[FinishedRun], diverged: Sequence[Settings], searched: Collection[str]
) -> list[Contest]:
    entrants = _entrants_of(runs, diverged, searched)
    contests = []
    for (_, metric), rivals in grouped_by(entrants, _contest_key).items():
        _name_the_models(rivals, searched)
        contests.append(
            Contest(metric, sorted(rivals, key=lambda e: -e.meaning.sign * e.test.mean))
        )
    for data, alike in grouped_by(contests, lambda c: data_label(c.first.config)).items():
        firsts = [contest.first for contest in alike]
        others = {key for run in firsts for key in run.identity if not defines_the_test(run, key)}
        others |= {k for run in firsts for k in run.result.modified if not defines_the_test(run, k)}
        for contest, details in zip(alike, distinguishing(firsts, others), strict=True):
            contest.subject = ", ".join(filter(None, [data, details]))
    return sorted(
        contests,
        key=lambda c: (not c.first.config.definition.has_language, c.metric != "stack_exact"),
    )


def _entrants_of(
    runs: Iterable[FinishedRun], diverged: Sequence[Settings], searched: Collection[str]
) -> list[Entrant]:
    def key_of(identity: Settings) -> str:
        return digest({k: v for k, v in identity.items() if k != "seed" and k not in searched})

    def candidate_of(identity: Settings, known: dict[str, Candidate]) -> Candidate:
        values = {key: identity.get(key, UNSTATED.get(key)) for key in searched}
        return known.setdefault(digest(values), Candidate(values))

    failures, entrants = grouped_by(diverged, key_of), list[Entrant]()
    for key, own in grouped_by(in_reading_order(runs), lambda r: key_of(r.identity)).items():
        candidates: dict[str, Candidate] = {}
        for run in own:
            candidate_of(run.identity, candidates).runs.append(run)
        for identity in failures.get(key, ()):
            candidate_of(identity, candidates).has_diverged = True
        metrics = (m for m in headline_metrics(own[0]) if all(m in r.result.test for r in own))
        entrants += [Entrant(metric, list(candidates.values())) for metric in metrics]
    return entrants


def _contest_key(entrant: Entrant) -> tuple[str, str]:
    run = entrant.first
    data = {key: value for key, value in run.identity.items() if defines_the_test(run, key)}
    return digest(data), _plain_name(run, entrant.metric)


def _name_the_models(rivals: Sequence[Entrant], searched: Collection[str]) -> None:
    first = rivals[0].first
    of_the_contest = [key for key in first.result.modified if defines_the_test(first, key)]
    for alike in grouped_by(rivals, lambda entrant: entrant.backbone).values():
        details = distinguishing([e.first for e in alike], {*searched, *of_the_contest, "protocol"})
        for entrant, own in zip(alike, details, strict=True):
            entrant.details = own
