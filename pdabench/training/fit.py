"""`pdabench fit`: train every phase, test, and write the run folder. The same call resumes."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from torch import nn

from pdabench.config.identity import differences, digest
from pdabench.config.schema import Config
from pdabench.data.split_names import NAMES
from pdabench.errors import InputError
from pdabench.storage import write_json
from pdabench.tasks.base import Task
from pdabench.tasks.registry import task_of
from pdabench.training import trust
from pdabench.training.checkpoints import Checkpoints
from pdabench.training.display import Display
from pdabench.training.identify import identify
from pdabench.training.memory import check_memory, keep_freed_memory
from pdabench.training.module import seed_torch
from pdabench.training.phase import refuse_divergence, score_phase, train_phase, weights_of
from pdabench.training.progress import Progress
from pdabench.training.result import result_of
from pdabench.training.run_folder import FORMAT, Record, RunFolder
from pdabench.training.team import Team
from pdabench.training.tracking import Tracker, under_sweep_agent


def fit(config: Config, stored_run: Path | None = None) -> tuple[RunFolder, Record] | None:
    """Return the folder and the result; or None in a process that is not the run's leader.

    `stored_run` is the run folder that the config was read from. It is resumed wherever it is now.
    """
    task, team = task_of(config), Team(config)
    identity = identify(config)
    check_memory(task, team.size, team.on_gpu)
    task.check_backbone()
    if stored_run and not differences(RunFolder(stored_run).record()["identity"], identity):
        task.config = config = config.model_copy(update={"run_dir": str(stored_run)})
    folder = RunFolder.of(config, identity)
    command = ["fit", "--config", json.dumps(config.stored(), ensure_ascii=False)]
    with team.assembled(command), ExitStack() as stack:
        team.agree("settings", identity)
        result = team.from_leader(lambda: folder.finished_result(identity))
        # A sweep's agent needs the scores of a run that had finished before the sweep, too.
        if result is None or under_sweep_agent():
            run = _Run(task, team, folder, stack.enter_context(Display(config, team.leads)))
            progress = team.from_leader(partial(run.open, stack, identity, run.start()))
            # Closing W&B takes a while, in which the children would report the same error.
            stack.push(lambda kind, *_: team.dismiss() if kind else None)
            result = run.finish(progress, result)
    return (folder, result) if team.leads else None


class _Run:
    def __init__(self, task: Task, team: Team, folder: RunFolder, display: Display) -> None:
        self._task, self._team, self._folder, self._display = task, team, folder, display
        self._checkpoints = Checkpoints(folder)
        self._tracker = Tracker(task.config, folder)
        seed_torch(task.config.seed)
        self._model: nn.Module = task.build_model()

    def start(self) -> Progress:
        """Make the data. Bad input shows here, before the run folder exists."""
        self._display.busy("making the data")
        record = self._task.data_record
        fingerprint = digest([record[split]["fingerprint"] for split in NAMES])
        self._team.agree("data", fingerprint)
        self._task.prepare()
        keep_freed_memory()
        return Progress(weights_of(self._model), fingerprint)

    def open(self, stack: ExitStack, identity: Record, fresh: Progress) -> Progress:
        """Take the folder, and return where its run stands."""
        folder = self._folder
        if different := differences(identity, identify(self._task.config)):
            raise InputError(f"a file changed while the run was starting: {different}")
        stack.enter_context(folder.claim(self._task.config, identity))
        trust.record(folder)
        if vocabulary := self._task.vocabulary:
            write_json(folder.vocabulary_path, {"format": FORMAT, **vocabulary})
        progress = self._checkpoints.load_progress() or fresh
        if progress.data_fingerprint != fresh.data_fingerprint:
            raise InputError(
                f"{folder.path} began on other strings than its seed gives here, as happens with "
                "another version of NumPy. Resume it with that version, or choose another run_dir."
            )
        for phase in range(progress.phase):
            self._checkpoints.load_phase(phase)
        folder.write_history(progress.history)
        verb = f"resuming after {len(progress.history)} epochs" if progress.history else "training"
        self._display.say(f"{folder.path}: {verb}, at width {self._task.width}")
        stack.enter_context(self._tracker.running(progress))
        return progress

    def finish(self, progress: Progress, result: Record | None) -> Record:
        while result is None and progress.phase < len(self._task.config.phases):
            if not progress.stopped:
                parts = (self._task, self._model, progress, self._team, self._display, self._save)
                self._team.deterministically(partial(train_phase, *parts))
            progress = self._close_phase(progress)
        return self._team.from_leader(partial(self._write_result, progress, result))

    def _save(self, progress: Progress) -> None:
        def write() -> None:
            self._checkpoints.save_progress(progress)
            self._folder.write_history(progress.history)
            self._tracker.log(progress)

        self._team.from_leader(write)

    def _close_phase(self, progress: Progress) -> Progress:
        task, index, best = self._task, progress.phase, progress.best_weights
        name, config = task.config.phases[index], task.config
        self._display.busy(f"testing {name}")
        self._team.from_leader(lambda: self._checkpoints.save_phase(index, best))
        scores = score_phase(task, self._model, best, index, self._team)
        refuse_divergence(scores["scores"], f"the test of phase {index} ({name})", config.model.lr)
        result = {
            "name": name,
            "epochs": progress.epochs,
            "best_epoch": progress.best_epoch,
            "test": scores["scores"],
            "breakdown": scores["breakdown"],
            "examples": task.shown_examples(self._model, name),
        }
        progress = progress.after_phase(result, config.model.continuous_phases)
        self._save(progress)
        return progress

    def _write_result(self, progress: Progress, result: Record | None) -> Record:
        if result is None:
            self._display.busy("scoring the baselines")
            devices = f"{self._team.size} {'cuda' if self._team.on_gpu else 'cpu'}"
            result = result_of(self._task, self._model, progress, self._folder, devices)
            write_json(self._folder.result_path, result)
            self._checkpoints.drop_previous()
        self._tracker.log_result(result, progress.steps)
        return result
