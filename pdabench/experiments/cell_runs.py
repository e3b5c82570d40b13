"""Turns a cell's search and seeds into trials, and its finished runs into the cell's results."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from pdabench.analysis.cells import Cell, SearchRun, SeedResult, metric_meaning
from pdabench.analysis.convergence import (
    solved_at,
    step_limit_of,
    validation_curve,
    why_not_levelled,
)
from pdabench.analysis.lengths import curve_of
from pdabench.analysis.positions import PositionScores, position_scores
from pdabench.analysis.run_scores import notable
from pdabench.analysis.selection import Validation, validation_of
from pdabench.config.identity import data_label, digest, model_label
from pdabench.config.keys import settings_of
from pdabench.config.schema import Config
from pdabench.errors import DIVERGED, FALSIFY_FAILED, InputError
from pdabench.experiments.cell_plan import CellPlan
from pdabench.experiments.executors.executor import recorded_causes
from pdabench.experiments.executors.trials import Trial, plan_trials
from pdabench.experiments.executors.worker import FILE_CHANGED, TEST_FAILED
from pdabench.experiments.search import Choice, SearchState, search
from pdabench.metrics.table import FROM_THE_START, SO_FAR
from pdabench.runs.code_versions.stamp import versions_of
from pdabench.runs.counterexamples import Falsification, SearchOutcome
from pdabench.runs.findings import is_from_current_code
from pdabench.runs.finished import FinishedRun, load_run
from pdabench.runs.identity import identify
from pdabench.runs.result import NON_FINITE_ORIGIN, Retest, Scores, are_other_models
from pdabench.util.grouping import collected
from pdabench.util.process import is_debugging
from pdabench.util.wording import counted, non_finite_note


class CellRuns:
    """The search runs and scored runs of one cell.

    Progress is read from the run folders, so repeating a command resumes it. Given a `shipped`
    cell with too few seeds, it reuses that cell's hyperparameters and trains the missing seeds.
    """

    def __init__(self, plan: CellPlan, out: Path, shipped: Cell | None = None) -> None:
        self.plan, self._out, self._shipped = plan, out, shipped
        self.seeds = plan.seeds[len(shipped.seeds) if shipped else 0 :]
        """The scored seeds that are trained here."""
        self.reused = 0
        """How many of its runs had finished before this command."""
        self._trials: dict[tuple[Choice, int], Trial] = {}
        self._planned_ahead: dict[tuple[Choice, int], Trial] = {}
        self._untrained: list[Trial] = []
        self._searched: dict[Choice, Validation | None] = {}
        self._causes = recorded_causes(out)
        self._cell: Cell | None = None

        # These are provisional: only `check_cells`, which builds the model, can determine them.
        self.long_test, self.depths, self.falsifies = plan.long_test, plan.depths, True
        self.parameters: int | None = None
        self.compiles = False
        self.later_positions: list[int] = []
        self.notes: list[str] = []

    def trials(self) -> list[Trial]:
        """Return all trials needed so far. After a fatal failure, waiting ones are left out."""
        if picked := self._search().picked:
            for seed in self.seeds:
                self._trial(picked, seed)
        trials, has_failed = self._trials.values(), bool(self._fatal_failure())
        return [trial for trial in trials if not (has_failed and trial.status == "waiting")]

    @property
    def has_ended(self) -> bool:
        return all(trial.has_ended for trial in self.trials())

    def depths_left(self) -> list[int | None]:
        """Return the depth of each run left to train, or None where it is not yet selected.

        This assumes that the search does not extend its grid.
        """
        self.trials()
        unfinished = {key: trial for key, trial in self._trials.items() if not trial.has_ended}
        depths = [c.layers for (c, _), t in unfinished.items() if not t.folder.result_path.exists()]
        if self._fatal_failure():
            return []
        is_searching = bool(unfinished) and self._search().picked is None
        return [*depths, *(None for _ in self.seeds if is_searching)]

    def steps_trained(self) -> int:
        """Return the optimizer steps that this command took for the runs that it finished."""
        results = (trial.folder.finished_result() for trial in self._untrained)
        return sum(result.timing.get("steps_trained", 0) for result in results if result)

    def _search(self) -> SearchState:
        """Advance the hyperparameter search as far as the finished trials allow."""
        if self._shipped:
            return SearchState([], Choice(self._shipped.layers or 1, self._shipped.lr or 0))
        method = self.plan.method
        while True:
            state, ended_before = (
                search(self._searched, self.depths, method.rates, method.widens),
                len(self._searched),
            )
            for choice in (choice for choice in state.needed if choice not in self._searched):
                if _has_diverged(trial := self._trial(choice, self.plan.search_seed)):
                    self._searched[choice] = None
                elif trial.status == "done":
                    run = _load_finished_run(trial)
                    self._searched[choice] = validation_of(run, method.metric, method.stop_at)
            if len(self._searched) == ended_before:
                return state

    def plan_ahead(self, stored_runs: Iterable[Config]) -> None:
        """Plan the trials that may reuse one of these runs, whether or not they will be needed.

        To tell whether they can takes the training device, which is not at hand later.
        """
        labels = data_label(self.plan.config), model_label(self.plan.config)
        for config in stored_runs:
            key = Choice(config.model.layers, config.model.lr), config.seed
            has_its_seed = config.seed in (*self.seeds, self.plan.search_seed)
            is_like = (data_label(config), model_label(config)) == labels
            if has_its_seed and is_like and config.model.layers in self.depths:
                self._planned_ahead[key] = self._planned(*key)

    def _planned(self, choice: Choice, seed: int) -> Trial:
        """Return a trial with its folder, and with the status of any stored run that it reuses."""
        if (choice, seed) in self._planned_ahead:
            return self._planned_ahead[choice, seed]
        plan = self.plan
        overrides = {"model.layers": choice.layers, "model.lr": choice.rate, "seed": seed}
        parameters = (
            {"language": plan.language, "backbone": plan.backbone} | plan.changed | overrides
        )
        settings = {"trainer.compile": self.compiles} | plan.settings | overrides
        (trial,) = plan_trials([(parameters, settings)], self._out)
        trial.later_positions = self.later_positions
        return trial

    def _trial(self, choice: Choice, seed: int) -> Trial:
        """Return the trial of this depth, learning rate and seed. It is planned on first use."""
        if (choice, seed) in self._trials:
            return self._trials[choice, seed]
        plan, trial = self.plan, self._planned(choice, seed)
        trial.name, trial.is_picked = f"{plan.backbone} on {plan.language}", seed in self.seeds
        trial.code, trial.search = versions_of(plan.code_parts), digest(plan.method.rates)[:8]
        trial.is_draft = plan.is_draft
        if plan.settings["model.backbone"] != plan.backbone:
            trial.model_name = plan.backbone
        if trial.status == "done":
            self.reused += 1
        elif trial.status == "waiting":
            self._untrained.append(trial)
        # A folder that names its source is of today's code, which would diverge again.
        cause = self._causes.get(trial.folder.path.name, "")
        has_diverged = cause.startswith(DIVERGED) and trial.folder.record_path.exists()
        has_diverged &= not is_debugging()
        if trial.status == "waiting" and has_diverged and trial.folder.record()["source"]:
            trial.status, trial.cause = "failed", cause
        if trial.is_picked:
            self._request_evaluations(trial)
        if identify(plan.config) != plan.identity:
            # Otherwise one cell would mix the runs of two versions of a model.
            trial.status, trial.cause = "failed", FILE_CHANGED
        return self._trials.setdefault((choice, seed), trial)

    def _request_evaluations(self, trial: Trial) -> None:
        """Schedule the long test and the counterexample search of a scored run that lacks them."""
        run = _load_finished_run(trial) if trial.status == "done" else None
        if self.long_test and not (run and self._stored_long_test(run)):
            trial.tests = [self.long_test]
        is_wanted = self.falsifies and not self.plan.is_draft
        trial.falsifies = is_wanted and not (run and _default_falsification(run))
        if run and (trial.tests or trial.falsifies):
            trial.status = "waiting"

    def _fatal_failure(self) -> str:
        """Return the cause of the first failure that fails the whole cell, or "".

        Divergence and a failed evaluation do not count. Skipping any other failed trial would
        make the comparison unfair.
        """
        causes = (trial.cause for trial in self._trials.values() if trial.status == "failed")
        return next(
            (c for c in causes if not c.startswith((DIVERGED, TEST_FAILED, FALSIFY_FAILED))), ""
        )

    # The results

    def cell(self) -> Cell:
        """Return the cell's results. It has no scores yet while any of its trials is unfinished."""
        if self._cell is not None:
            return self._cell
        plan = self.plan
        cell = Cell(
            key=plan.key,
            language=plan.language,
            backbone=plan.backbone,
            changed=plan.changed,
            metric=plan.method.metric,
            target=plan.method.stop_at,
            chance=plan.chance,
            step_limit=plan.method.steps,
            parameters=self.parameters,
            code=versions_of(plan.code_parts),
            conditions=plan.conditions,
            notes=self.notes,
        )
        if self.has_ended:
            self._cell = cell
            cell.search = self._shipped.search if self._shipped else self._search_runs()
            self._add_scores(cell)
        return cell

    def _search_runs(self) -> list[SearchRun]:
        sign = metric_meaning(self.plan.method.metric).sign
        return [
            SearchRun(
                lr=choice.rate,
                layers=choice.layers,
                seed=self.plan.search_seed,
                val=validation and sign * (validation.score or 0),
                long_val=validation and validation.long_score and sign * validation.long_score,
                steps=int(validation.steps) if validation and validation.solved else None,
            )
            for choice, validation in sorted(self._searched.items())
        ]

    def _add_scores(self, cell: Cell) -> None:
        """Fill in the results of the scored seeds, or else the cell's error."""
        _, picked, is_at_an_edge = self._search()
        if failure := self._fatal_failure():
            cell.error = failure
            return
        if picked is None:
            lowest = min(self._searched, key=lambda choice: choice.rate)
            cell.error = (
                f"it diverged at every learning rate that was tried. At {lowest.rate:g}, "
                f"{self._trial(lowest, self.plan.search_seed).cause}"
            )
            return
        trials = [self._trial(picked, seed) for seed in self.seeds]
        runs = [_load_finished_run(trial) for trial in trials if not _has_diverged(trial)]
        if not runs:
            cell.error = f"every seed diverged at the picked rate: {trials[0].cause}"
            return
        if any(are_other_models(run.fingerprint, runs[0].fingerprint) for run in runs):
            cell.error = "its class changed between its seeds. Give the command again."
            return
        first_result, (cell.layers, cell.lr) = runs[0].result, picked
        cell.runs = [str(run.folder.path) for run in runs]
        cell.parameters, cell.width = first_result.parameters, first_result.hidden_size
        cell.step_limit = step_limit_of(runs[0], cell.metric)
        cell.sees_future = cell.metric in first_result.sees_future
        seeds = [*(self._shipped.seeds if self._shipped else ()), *map(self._seed_result, runs)]
        diverged = [_diverged_seed_result(t.config.seed, seeds) for t in trials if _has_diverged(t)]
        cell.seeds = sorted([*seeds, *diverged], key=lambda seed: seed.seed)

        tests = [(name, test) for run in runs for name, test in self._tests_of(run).items()]
        for name in dict(tests):
            lengths = [
                int(n)
                for test_name, test in tests
                if test_name == name
                for n in test.data["test"]["lengths"]
            ]
            lengths += self._shipped.lengths.get(name, ()) if self._shipped else ()
            cell.lengths[name] = (min(lengths), max(lengths))
        cell.notes += _non_finite_notes(cell, [test for _, test in tests])
        causes = {trial.cause.partition(":")[0]: trial.cause for trial in trials}
        cell.failed_tests = {"long": causes[TEST_FAILED]} if TEST_FAILED in causes else {}
        cell.notes += [*self._notes_of(runs), *filter(None, [causes.get(FALSIFY_FAILED)])]
        if is_at_an_edge:
            cell.notes.append(f"Its best learning rate, {picked.rate:g}, is at the search's limit.")
        if self._shipped:
            cell.notes += [note for note in self._shipped.notes if note not in cell.notes]
            cell.notes.append(
                f"Its search and its first {len(self._shipped.seeds)} seeds are shipped."
            )

    def _notes_of(self, runs: list[FinishedRun]) -> list[str]:
        """Return one note per test and topic, naming a seed unless all runs share the note."""
        notes_by_topic = collected(
            ((name, key), (run.config.seed, text))
            for run in runs
            for name, test in self._tests_of(run).items()
            for key, text in notable(test.notes, run.config).items()
            if key != "sees_future" and not key.startswith("non_finite")
        )
        notes = []
        for (seed, text), *others in notes_by_topic.values():
            if len(others) + 1 == len(runs) and all(other == text for _, other in others):
                notes.append(text)
            else:
                likewise = f", and likewise {counted(len(others), 'other')}" if others else ""
                notes.append(f"Seed {seed}{likewise}: {text}")
        return list(dict.fromkeys(notes))

    def _search_outcome(self, run: FinishedRun) -> SearchOutcome:
        if falsification := _default_falsification(run):
            return "found" if falsification.counterexamples else "none found"
        if not self.falsifies:
            return "not possible"
        causes = (t.cause for t in self._trials.values() if t.folder.path == run.folder.path)
        return "failed" if any(cause.startswith(FALSIFY_FAILED) for cause in causes) else "not run"

    def _stored_long_test(self, run: FinishedRun) -> Retest | None:
        """Return the run's stored long test, if the current code produced it."""
        training, long = settings_of(run.config), settings_of(self.plan.long_config)
        changed = {key: long[key] for key in self.long_test if long[key] != training[key]}
        tests = (test for test in run.other_tests if is_from_current_code(test.source, "tests"))
        return next((test for test in tests if test.settings == changed), None)

    def _tests_of(self, run: FinishedRun) -> dict[str, Scores]:
        long = self._stored_long_test(run) if self.long_test else None
        return {"same": run.result} | ({"long": long} if long else {})

    def _seed_result(self, run: FinishedRun) -> SeedResult:
        method, tests = self.plan.method, self._tests_of(run)
        falsification = _default_falsification(run)
        counterexamples = falsification.counterexamples if falsification else []
        curve = validation_curve(run, method.metric)
        steps = solved_at(run, method.metric, method.stop_at)
        # Two tests of the same lengths would be averaged into one curve.
        over_length = [*tests.values()] if self.plan.tests_longer else [run.result]
        by_length, baseline = (
            curve_of(over_length, method.metric, side) for side in ("test", "baseline")
        )
        positions = (test.non_finite_from for test in tests.values())
        lower_is_better = not metric_meaning(method.metric).higher_is_better
        return SeedResult(
            seed=run.config.seed,
            scores={name: test.test[method.metric] for name, test in tests.items()},
            baselines={name: test.baseline[method.metric] for name, test in tests.items()},
            steps=steps,
            is_rising=steps is None and bool(why_not_levelled(curve)),
            non_finite_from=min((n for n in positions if n is not None), default=None),
            counterexample=counterexamples[0].in_brief if counterexamples else None,
            counterexample_search=self._search_outcome(run),
            by_step=[
                (p.steps, round(1 - p.score if lower_is_better else p.score, 4)) for p in curve
            ],
            by_length={
                n: (round(length, 1), round(score, 4), round(baseline[n][1], 4))
                for n, (length, score) in by_length.items()
            },
            by_position=_position_curves(tests, FROM_THE_START, method.metric),
            right_up_to_position=_position_curves(tests, SO_FAR, method.metric),
        )


def _position_curves(
    tests: dict[str, Scores], grouping: str, metric: str
) -> dict[str, PositionScores]:
    """Return a grouping of each test's breakdown, for the tests that have it."""
    tables = {
        name: test.breakdown.get("test", {}).get(grouping, {}) for name, test in tests.items()
    }
    return {
        name: position_scores(table[metric]) for name, table in tables.items() if metric in table
    }


def _non_finite_notes(cell: Cell, tests: list[Scores]) -> list[str]:
    if cell.non_finite_from is None:
        return []
    count = sum(seed.non_finite_from is not None for seed in cell.seeds)
    seeds = f"{count} of {counted(len(cell.seeds), 'seed')}"
    note = non_finite_note(cell.non_finite_from, f"a test string, and does so on {seeds}")
    earliest = (test for test in tests if test.non_finite_from == cell.non_finite_from)
    origin = next((test.notes.get(NON_FINITE_ORIGIN, "") for test in earliest), "")
    return [f"{note} {origin}".rstrip()]


def _diverged_seed_result(seed: int, others: list[SeedResult]) -> SeedResult:
    """Score a diverged seed at the mean baseline. Dropping it would favour the backbone."""
    tests = set.intersection(*(set(other.baselines) for other in others))
    baselines = {test: fmean(other.baselines[test] for other in others) for test in sorted(tests)}
    return SeedResult(seed=seed, scores=baselines, baselines=baselines, has_diverged=True)


def _default_falsification(run: FinishedRun) -> Falsification | None:
    """Return the run's counterexample search at the default limits, if made by the current code."""
    searches = (search for search in run.falsifications if not search.source.settings)
    return next((s for s in searches if is_from_current_code(s.source, "counterexamples")), None)


def _has_diverged(trial: Trial) -> bool:
    return trial.cause.startswith(DIVERGED)


def _load_finished_run(trial: Trial) -> FinishedRun:
    run = load_run(trial.folder)
    if run is None or len(run.history) != sum(phase.epochs for phase in run.result.phases):
        raise InputError(f"{trial.folder.path} is damaged. Delete it, and it is trained again.")
    return run
