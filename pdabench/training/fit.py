"""`pdabench fit`: train every phase, test, and write the run folder. The same call resumes."""

import json
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

from pdabench.config.identity import differences
from pdabench.config.schema import Config
from pdabench.data.base_datamodule import TaskDataModule
from pdabench.data.batching import Request
from pdabench.data.split_names import NAMES
from pdabench.errors import InputError, warn
from pdabench.models.budget import check_training_fits, parameters_of
from pdabench.models.user_backbone import notes_on_conventions
from pdabench.runs import trust
from pdabench.runs.checkpoints import Checkpoints
from pdabench.runs.code_versions.stamp import refuse_if_edited
from pdabench.runs.folder import RunFolder, exclusive
from pdabench.runs.identity import files_to_keep, identify
from pdabench.runs.result import FORMAT, Result
from pdabench.runs.run_data import file_to_keep
from pdabench.training import user_objects
from pdabench.training.base_module import TaskModule, module_of, start_from
from pdabench.training.display import Display
from pdabench.training.going_on import go_on_from_a_forerunner
from pdabench.training.memory import keep_freed_memory
from pdabench.training.phase import Phases, steps_in_an_epoch
from pdabench.training.progress import Progress
from pdabench.training.ranks import Ranks
from pdabench.training.result import result_of, starting_notes
from pdabench.training.reuse import PlannedRun
from pdabench.training.tracking import Tracker, logged_summary, under_sweep_agent
from pdabench.training.weights import weights_of
from pdabench.user_code.namespace import edits_ignored
from pdabench.user_code.notebook import describing_once
from pdabench.util.randomness import seed_generators
from pdabench.util.storage import json_text, write_json


@edits_ignored()
@describing_once()
def fit(config: Config, stored_run: RunFolder | None = None) -> tuple[RunFolder, Result] | None:
    """Return the folder and the result; or None on any rank but 0.

    `stored_run` is the run folder that the config was read from. It is resumed wherever it is now.
    """
    ranks, planned = Ranks(config), PlannedRun(config)
    refuse_if_edited(planned.code)
    module = starting_module(planned.data, ranks)
    # This may score a stored run, which must come before the ranks meet and sum their metrics.
    folder = _folder_of(planned, stored_run)
    if folder == stored_run:
        config = planned.data.config = config.model_copy(update={"run_dir": str(folder.path)})
    known = folder.record()["id"] if folder.record_path.exists() else None
    command = ["fit", "--config", json.dumps(config.stored(), ensure_ascii=False)]
    with ranks.connected(command), ExitStack() as stack:
        ranks.agree("settings", planned.identity)
        folder, result = ranks.from_rank_0(lambda: (folder, folder.finished_result()))
        # A sweep's agent needs the scores of a run that had finished before the sweep, too.
        if result is None or under_sweep_agent():
            display = stack.enter_context(Display(config, ranks.is_first))
            training = _Training(planned, module, ranks, folder, display)
            fresh = training.prepare()
            progress = ranks.from_rank_0(partial(training.open_folder, stack, known, fresh))
            # Closing W&B takes a while, in which the children would report the same error.
            stack.push(lambda kind, *_: ranks.terminate_children() if kind else None)
            result = training.finish(progress, result)
    return (folder, result) if ranks.is_first else None


def _folder_of(planned: PlannedRun, stored_run: RunFolder | None) -> RunFolder:
    if stored_run is not None and not planned.change_since(stored_run):
        return stored_run
    if planned.config.run_dir is None:
        folder = planned.folder_under(Path("runs"))
        folder.refuse_other_files()
    else:
        planned.refuse_another_run(folder := RunFolder(Path(planned.config.run_dir).expanduser()))
    return folder


def starting_module(data: TaskDataModule, ranks: Ranks | None = None) -> TaskModule:
    """Return the module with its first weights.

    A model or callback that cannot train is refused here.
    """
    config, spec = data.config, data.spec
    seed_generators(config.seed)
    # A login node may check a run that a GPU will train, so without `ranks` any device serves.
    with ranks.checking() if ranks else nullcontext():
        module = module_of(spec, config)
    devices, on_gpu = (ranks.size, ranks.on_gpu) if ranks else (1, False)
    check_training_fits(config, module.width, parameters_of(module), devices, on_gpu)
    # The longer validation strings have up to twice the length of training.
    module.check_before_training(2 * (config.data.max_length or 0) + 1)
    if config.model.init_from is not None:
        start_from(module, config.model.init_from)
    user_objects.callbacks_for(module, config)
    if config.trainer.compile:
        module.compile_training(config.trainer.precision)
    return module


class _Training:
    def __init__(
        self,
        planned: PlannedRun,
        module: TaskModule,
        ranks: Ranks,
        folder: RunFolder,
        display: Display,
    ) -> None:
        self._planned, data = planned, planned.data
        self._data, self._module, self._config = data, module, data.config
        self._ranks, self._folder, self._display = ranks, folder, display
        self._phases = Phases(data, module, ranks, folder.path / "lightning")
        self._checkpoints = Checkpoints(folder)
        self._first_step = 0
        self._tracker = Tracker(data.config, folder)
        self._loggers = user_objects.loggers_of(data.config)

    def prepare(self) -> Progress:
        """Make the data, so that bad input shows before the run folder exists."""
        self._display.busy("making the data")
        self._ranks.agree("data", fingerprint := self._data.fingerprint)
        self._data.prepare()
        self._module.check_data(self._data)
        for split in NAMES:
            plan = self._data.batches(Request(split, self._module.objectives))
            self._module.batch_checks.check_lengths(plan)
        for note in starting_notes(self._data, self._module).values():
            warn(note)
        for note in notes_on_conventions(self._module.model, self._module.checked).values():
            self._display.say(note)
        keep_freed_memory()
        return Progress(weights_of(self._module.model), fingerprint)

    def open_folder(self, stack: ExitStack, known: str | None, fresh: Progress) -> Progress:
        """Lock the run folder and load its last checkpoint, if there is one.

        `known` is the id of the run that the folder held when it was checked.
        """
        folder, planned = self._folder, self._planned
        if different := differences(planned.identity, identify(self._config)):
            raise InputError(f"a file changed while the run was starting: {different}")
        stack.enter_context(exclusive(folder.path))
        if folder.record_path.exists() and folder.record()["id"] != known:
            raise InputError(f"another process has just used {folder.path}. Try again.")
        folder.remove_partial_files()
        if not folder.has_trained():
            folder.begin(self._config, planned.record(self._module), self._files_to_keep())
            trust.record(folder)
            if earlier := go_on_from_a_forerunner(planned, folder):
                self._display.say(f"{folder.path} goes on from {earlier.path.name}")
        stored = self._checkpoints.load_progress()
        progress = fresh if stored is None else Progress(**stored)
        if progress.data_fingerprint != fresh.data_fingerprint:
            raise InputError(
                f"{folder.path} began on other strings than its seed gives here, as happens with "
                "another version of NumPy. Resume it with that version, or choose another run_dir."
            )
        for phase in range(progress.phase):
            self._checkpoints.load_phase(phase)
        if folder.finished_result() is None:
            folder.write_history(progress.history)
        verb = f"resuming after {len(progress.history)} epochs" if progress.history else "training"
        if not self._config.definition.trains(self._config.phases[0]):
            verb = "scoring"
        width = self._module.width
        self._display.say(f"{folder.path}: {verb}, at width {width}, on {self._ranks.device}")
        stack.enter_context(self._tracker.running(progress))
        return progress

    def _files_to_keep(self) -> dict[Path, bytes]:
        folder = self._folder
        spec = json_text({"format": FORMAT, **self._data.spec}).encode()
        own = {folder.vocabulary_path: spec, folder.data_path: file_to_keep(self._data)}
        return files_to_keep(self._config) | {Path(path.name): own[path] for path in own}

    def finish(self, progress: Progress, result: Result | None) -> Result:
        """Train and test the phases that are left, and write the result if there is none."""
        self._first_step = progress.steps
        for logger in self._loggers:
            logger.log_hyperparams(self._config.stored())
        while result is None and progress.phase < len(self._config.phases):
            phase = self._config.phases[progress.phase]
            if not progress.stopped and self._config.definition.trains(phase):
                parts = (progress, self._display, self._loggers, partial(self._end_epoch, progress))
                self._ranks.deterministically(partial(self._phases.train, *parts))
            progress = self._end_phase(progress)
        return self._ranks.from_rank_0(partial(self._write_result, progress, result))

    def _save(self, progress: Progress) -> None:
        def write() -> None:
            self._checkpoints.save_progress(vars(progress))
            self._folder.write_history(progress.history)
            self._tracker.log(progress)

        self._ranks.from_rank_0(write)

    def _end_epoch(self, progress: Progress) -> None:
        self._save(progress)
        limit, steps = self._module.step_limit, progress.phase_steps
        is_open = limit and not progress.stopped and progress.schedule["solved_at"] is None
        is_first = all(phase.get("solved_at") for phase in progress.finished)
        if (
            limit
            and is_open
            and is_first
            and 0 <= limit - steps < steps_in_an_epoch(self._data, self._module.objectives)
        ):
            self._ranks.from_rank_0(self._checkpoints.keep_as_stable)
        self._display.end_epoch(progress)

    def _end_phase(self, progress: Progress) -> Progress:
        index, best = progress.phase, progress.best_weights
        self._display.busy(f"testing {self._config.phases[index]}")
        self._ranks.from_rank_0(lambda: self._checkpoints.save_phase(index, best))
        evaluation = self._phases.test(index, best)
        result = {
            "name": self._config.phases[index],
            "epochs": progress.epochs,
            "best_epoch": progress.best_epoch,
            "test": evaluation.scores,
            "breakdown": evaluation.breakdown,
            "examples": [example.stored() for example in self._module.examples(self._data)],
        }
        if self._config.model.stop_at is not None:
            result["solved_at"] = progress.schedule.get("solved_at")
        progress = progress.after_phase(result, self._config.model.continuous_phases)
        self._save(progress)
        return progress

    def _write_result(self, progress: Progress, result: Result | None) -> Result:
        if result is None:
            self._display.busy("scoring the baselines")
            result = result_of(self._planned, self._module, progress, self._folder, self._ranks)
            result.timing["steps_trained"] = progress.steps - self._first_step
            write_json(self._folder.result_path, result.stored())
            self._checkpoints.drop_previous()
        self._tracker.log_result(result, progress.steps)
        scores = {name: value for name, value in logged_summary(result).items() if "/" in name}
        for logger in self._loggers:
            logger.log_metrics(scores, progress.steps)
            logger.finalize("success")
        return result
