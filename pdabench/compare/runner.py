"""Takes each cell through its search and then its seeds, in rounds of the sweep runner."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pdabench.compare import search
from pdabench.compare.cells import Cell, SearchedRate, SeedResult, meaning_of
from pdabench.compare.suite import CellPlan
from pdabench.config.keys import settings_of
from pdabench.errors import DIVERGED, InputError
from pdabench.report.convergence import validation_curve, why_not_converged
from pdabench.report.lengths import curve_of
from pdabench.runs.finished import FinishedRun, load_run
from pdabench.runs.identity import identify
from pdabench.runs.result import Retest, Scores
from pdabench.sweep.runner import Executor, recorded_causes, run_sweep
from pdabench.sweep.trials import Trial, plan_trials
from pdabench.sweep.worker import FILE_CHANGED, TEST_FAILED


class CellRuns:
    """What is left to run follows from the folders, so the same command resumes."""

    def __init__(self, plan: CellPlan, out: Path) -> None:
        self.plan, self._out = plan, out
        self.long_test = plan.long_test
        self.parameters: int | None = None
        self.reused = 0
        """How many of its runs had finished before this command."""
        self._rates = list(plan.method.rates)
        self._trials: dict[tuple[float, int], Trial] = {}
        self._causes = recorded_causes(out)

    def waiting(self) -> list[Trial]:
        """The trials to run next: none once the cell has its result, or has failed."""
        while not self._failure():
            if waiting := _waiting(self._trial(rate, self.plan.seeds[0]) for rate in self._rates):
                return waiting
            if self._failure():
                break
            tried = self._tried()
            may_widen = len(self._rates) < len(self.plan.method.rates) + search.MOST_WIDENINGS
            if may_widen and (wider := search.wider_rate(tried)):
                self._rates = sorted([*self._rates, wider])
            elif (best := search.best_rate(tried)) is None:
                break
            elif not any(map(_has_diverged, seeds := self._seed_trials(best))):
                return [] if self._failure() else _waiting(seeds)
        return []

    def runs_left(self) -> int:
        """If the search needs no more widening."""
        waiting = [trial for trial in self.waiting() if not trial.folder.result_path.exists()]
        is_searching = any(trial.config.seed == self.plan.seeds[0] for trial in waiting)
        return len(waiting) + (len(self.plan.seeds) - 1 if is_searching else 0)

    def cell(self) -> Cell:
        """It has no result yet while trials are waiting."""
        plan = self.plan
        cell = Cell(
            key=plan.key,
            language=plan.language,
            backbone=plan.backbone,
            metric=plan.method.metric,
            parameters=self.parameters,
            behaviour=plan.behaviour,
            conditions=plan.conditions,
        )
        if self.waiting():
            return cell
        tried = self._tried()
        cell.search = [
            SearchedRate(lr=lr, val=self._as_metric(v.score) if v else None)
            for lr, v in tried.items()
        ]
        if (failure := self._failure()) or (rate := search.best_rate(tried)) is None:
            cell.error = failure or "it diverged at every learning rate that was tried"
            return cell
        trials = self._seed_trials(rate)
        runs = list(map(_finished, trials))
        first, cell.lr, cell.runs = runs[0].result, rate, [str(run.folder.path) for run in runs]
        cell.parameters, cell.width = first.parameters, first.hidden_size
        cell.sees_future = plan.method.metric in first.sees_future
        cell.seeds = list(map(self._seed_result, runs))
        tests = [(name, test) for run in runs for name, test in self._tests_of(run).items()]
        for name in dict(tests):
            lengths = [int(n) for own, t in tests if own == name for n in t.data["test"]["lengths"]]
            cell.lengths[name] = (min(lengths), max(lengths))
        notes = {k: text for _, t in tests for k, text in t.notes.items() if k != "sees_future"}
        cell.notes = list(notes.values())
        if cause := next((trial.cause for trial in trials if trial.cause), ""):
            cell.failed_tests = {"long": cause}
        if search.wider_rate(tried):
            cell.notes.append(f"Its best learning rate, {rate:g}, is at the search's limit.")
        return cell

    def _as_metric(self, score: float) -> float:
        """A validation curve has a metric that is better when lower taken from 1."""
        return score if meaning_of(self.plan.method.metric).higher_is_better else 1 - score

    def _trial(self, rate: float, seed: int) -> Trial:
        if (rate, seed) not in self._trials:
            own = {"model.lr": rate, "seed": seed}
            names = {"language": self.plan.language, "backbone": self.plan.backbone}
            (trial,) = plan_trials([(names | own, self.plan.settings | own)], self._out)
            cause = self._causes.get(trial.folder.path.name, "")
            trial.name = f"{self.plan.backbone} on {self.plan.language}"
            trial.behaviour = self.plan.behaviour
            self.reused += trial.status == "done"
            # Without a rehearsal, nothing says that today's code would diverge as well.
            has_diverged = cause.startswith(DIVERGED) and trial.folder.record_path.exists()
            if trial.status == "waiting" and has_diverged and trial.folder.behaviour():
                trial.status, trial.cause = "failed", cause
            if identify(self.plan.config) != self.plan.identity:
                # Or else one cell would mix the runs of two versions of a model.
                trial.status, trial.cause = "failed", FILE_CHANGED
            self._trials[rate, seed] = trial
        return self._trials[rate, seed]

    def _seed_trials(self, rate: float) -> list[Trial]:
        """Only these are tested on long strings. The search's own run is the first of them."""
        trials = [self._trial(rate, seed) for seed in self.plan.seeds]
        for trial in trials:
            if self.long_test and not trial.tests:
                trial.tests = [self.long_test]
                if trial.status == "done" and self._long_of(_finished(trial)) is None:
                    trial.status = "waiting"
        return trials

    def _failure(self) -> str:
        """A run that failed may not be passed over, as that would leave it a smaller search."""
        causes = (trial.cause for trial in self._trials.values() if trial.status == "failed")
        return next((c for c in causes if not c.startswith((DIVERGED, TEST_FAILED))), "")

    def _tried(self) -> dict[float, search.Validated | None]:
        """A rate is out if any seed diverged at it."""
        diverged = {rate for (rate, _), trial in self._trials.items() if _has_diverged(trial)}
        tried: dict[float, search.Validated | None] = {}
        for rate in self._rates:
            trial = self._trial(rate, self.plan.seeds[0])
            if rate in diverged:
                tried[rate] = None
            elif trial.folder.result_path.exists():
                run = _finished(trial)
                phase = run.result.phases[run.result.from_phase[self.plan.method.metric]]
                kept = validation_curve(run, self.plan.method.metric)[phase.best_epoch]
                tried[rate] = search.Validated(kept.score, kept.loss)
        return tried

    def _long_of(self, run: FinishedRun) -> Retest | None:
        own = settings_of(run.config)
        changed = {key: value for key, value in self.long_test.items() if value != own[key]}
        return next((test for test in run.other_tests if test.settings == changed), None)

    def _tests_of(self, run: FinishedRun) -> dict[str, Scores]:
        long = self._long_of(run) if self.long_test else None
        return {"same": run.result} | ({"long": long} if long else {})

    def _seed_result(self, run: FinishedRun) -> SeedResult:
        metric, tests = self.plan.method.metric, self._tests_of(run)
        curve = validation_curve(run, metric)
        shown = replace(run, other_tests=[t for t in tests.values() if isinstance(t, Retest)])
        ours, baseline = curve_of(shown, metric), curve_of(shown, metric, "baseline")
        return SeedResult(
            seed=run.config.seed,
            scores={name: test.test[metric] for name, test in tests.items()},
            baselines={name: test.baseline[metric] for name, test in tests.items()},
            why_not_converged=why_not_converged(curve),
            by_step=[(point.steps, round(self._as_metric(point.score), 4)) for point in curve],
            by_length={
                n: (round(length, 1), round(score, 4), round(baseline[n][1], 4))
                for n, (length, score) in ours.items()
            },
        )


def run_cells(cells: Sequence[CellRuns], out: Path, executor: Executor) -> None:
    while trials := [trial for cell in cells for trial in cell.waiting()]:
        run_sweep(trials, out, executor)


def _waiting(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.status == "waiting"]


def _has_diverged(trial: Trial) -> bool:
    return trial.cause.startswith(DIVERGED)


def _finished(trial: Trial) -> FinishedRun:
    run = load_run(trial.folder)
    if run is None or len(run.history) != sum(phase.epochs for phase in run.result.phases):
        raise InputError(f"{trial.folder.path} is damaged. Delete it, and it is trained again.")
    return run
