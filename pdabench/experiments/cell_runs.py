"""Turns a cell's search into trials, and its finished runs into the cell's results."""

from dataclasses import replace
from pathlib import Path

from pdabench.analysis.cells import Cell, SearchedRate, SeedResult, metric_meaning
from pdabench.analysis.convergence import validation_curve, why_not_converged
from pdabench.analysis.lengths import curve_of
from pdabench.analysis.selection import Validation, wider_rate
from pdabench.config.keys import settings_of
from pdabench.errors import DIVERGED, InputError
from pdabench.execution.executor import recorded_causes
from pdabench.execution.trials import Trial, plan_trials
from pdabench.execution.worker import FILE_CHANGED, TEST_FAILED
from pdabench.experiments.cell_plan import CellPlan
from pdabench.experiments.search import RunKey, SearchState, search
from pdabench.runs.finished import FinishedRun, load_run
from pdabench.runs.identity import identify
from pdabench.runs.result import Retest, Scores


class CellRuns:
    """The runs of one cell.

    What is left follows from their folders, so the same command resumes.
    """

    def __init__(self, plan: CellPlan, out: Path) -> None:
        self.plan, self._out = plan, out
        self.long_test = plan.long_test
        self.parameters: int | None = None
        self.reused = 0
        """How many of its runs had finished before this command."""
        self._trials: dict[RunKey, Trial] = {}
        self._ended: dict[RunKey, Validation | None] = {}
        self._causes = recorded_causes(out)

    def trials(self) -> list[Trial]:
        """Return all the trials that the cell needs so far. After a failure it starts no more."""
        picked = self._search().picked
        for key, trial in self._trials.items():
            trial.is_picked = picked is not None and key.rate == picked
        trials, has_failed = self._trials.values(), bool(self._failure())
        return [trial for trial in trials if not (has_failed and trial.status == "waiting")]

    def _search(self) -> SearchState:
        """Take the search as far as the trials that have ended allow."""
        while True:
            state = search(self._ended, self.plan.method.rates, self.plan.seeds)
            ended = len(self._ended)
            for key in (key for key in state.needed if key not in self._ended):
                if _has_diverged(trial := self._trial(*key)):
                    self._ended[key] = None
                elif trial.has_ended and trial.folder.result_path.exists():
                    self._ended[key] = self._validation(_finished(trial))
            if len(self._ended) == ended:
                break
        for seed in self.plan.seeds if state.picked and self.long_test else ():
            self._test_on_long_strings(self._trials[RunKey(state.picked or 0, seed)])
        return state

    def _validation(self, run: FinishedRun) -> Validation:
        metric = self.plan.method.metric
        phase = run.result.phases[run.result.from_phase[metric]]
        kept = validation_curve(run, metric)[phase.best_epoch]
        return Validation(kept.score, kept.loss)

    def _test_on_long_strings(self, trial: Trial) -> None:
        if not trial.tests:
            trial.tests = [self.long_test]
            if trial.status == "done" and self._long_of(_finished(trial)) is None:
                trial.status = "waiting"

    def runs_left(self) -> int:
        """Return how many runs remain, assuming that the search does not widen."""
        waiting = [trial for trial in self.trials() if not trial.has_ended]
        untrained = sum(not trial.folder.result_path.exists() for trial in waiting)
        is_searching = bool(waiting) and self._search().picked is None
        return untrained + (len(self.plan.seeds) - 1) * is_searching

    def cell(self) -> Cell:
        """Return the cell's results. It has no scores yet while any of its trials is unfinished."""
        plan = self.plan
        cell = Cell(
            key=plan.key,
            language=plan.language,
            backbone=plan.backbone,
            changed=plan.changed,
            metric=plan.method.metric,
            parameters=self.parameters,
            behaviour=plan.behaviour,
            conditions=plan.conditions,
        )
        if not all(trial.has_ended for trial in self.trials()):
            return cell
        _, tried, rate = self._search()
        cell.search = [
            SearchedRate(lr=lr, val=self._as_metric(v.score or 0) if v else None)
            for lr, v in tried.items()
        ]
        if (failure := self._failure()) or rate is None:
            cell.error = failure or "it diverged at every learning rate that was tried"
            return cell
        trials = [self._trial(rate, seed) for seed in plan.seeds]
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
        if wider_rate(tried):
            cell.notes.append(f"Its best learning rate, {rate:g}, is at the search's limit.")
        return cell

    def _as_metric(self, score: float) -> float:
        """Turn a score of a validation curve, where higher is better, back into the metric."""
        return score if metric_meaning(self.plan.method.metric).higher_is_better else 1 - score

    def _trial(self, rate: float, seed: int) -> Trial:
        if (key := RunKey(rate, seed)) not in self._trials:
            own = {"model.lr": rate, "seed": seed}
            names = {"language": self.plan.language, "backbone": self.plan.backbone}
            (trial,) = plan_trials(
                [(names | self.plan.changed | own, self.plan.settings | own)], self._out
            )
            cause = self._causes.get(trial.folder.path.name, "")
            trial.name = f"{self.plan.backbone} on {self.plan.language}"
            trial.behaviour = self.plan.behaviour
            if self.plan.settings["model.backbone"] != self.plan.backbone:
                trial.model_name = self.plan.backbone
            self.reused += trial.status == "done"
            # Without a rehearsal, nothing says that today's code would diverge as well.
            has_diverged = cause.startswith(DIVERGED) and trial.folder.record_path.exists()
            if trial.status == "waiting" and has_diverged and trial.folder.behaviour():
                trial.status, trial.cause = "failed", cause
            if identify(self.plan.config) != self.plan.identity:
                # Or else one cell would mix the runs of two versions of a model.
                trial.status, trial.cause = "failed", FILE_CHANGED
            self._trials[key] = trial
        return self._trials[key]

    def _failure(self) -> str:
        """Return why a trial failed, other than by diverging. To pass over it would be unfair."""
        causes = (trial.cause for trial in self._trials.values() if trial.status == "failed")
        return next((c for c in causes if not c.startswith((DIVERGED, TEST_FAILED))), "")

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


def _has_diverged(trial: Trial) -> bool:
    return trial.cause.startswith(DIVERGED)


def _finished(trial: Trial) -> FinishedRun:
    run = load_run(trial.folder)
    if run is None or len(run.history) != sum(phase.epochs for phase in run.result.phases):
        raise InputError(f"{trial.folder.path} is damaged. Delete it, and it is trained again.")
    return run
