"""`pdabench fit`: train and test every phase, and write the run folder. Calling it again resumes.

`fit` calls the stages in order, and the functions below it follow that order.
"""

import ctypes
import json
import platform
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import RichModelSummary
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger

from pdabench.config.identity import differences
from pdabench.config.schema import Config
from pdabench.data.base_datamodule import TaskDataModule
from pdabench.data.batching import Request
from pdabench.data.splits import LONG_VAL, NAMES
from pdabench.errors import InputError, warn
from pdabench.models.budget import check_training_fits, parameters_of
from pdabench.models.user_backbone import notes_on_conventions
from pdabench.runs import trust
from pdabench.runs.checkpoints import Checkpoints
from pdabench.runs.code_versions.stamp import refuse_if_edited
from pdabench.runs.folder import RunFolder, exclusive
from pdabench.runs.identity import files_to_keep, identify
from pdabench.runs.result import FORMAT, NON_FINITE_ORIGIN, Result
from pdabench.runs.run_data import file_to_keep
from pdabench.training import callbacks
from pdabench.training.base_module import TaskModule, module_as_trained, module_of, start_from
from pdabench.training.display import Display
from pdabench.training.divergence import DivergenceCheck, UnexplainedDivergenceError
from pdabench.training.phase import Phases, enter_phase
from pdabench.training.progress import Progress, weights_of
from pdabench.training.ranks import Ranks
from pdabench.training.result import result_of, starting_notes
from pdabench.training.reuse import PlannedRun
from pdabench.training.shorter_run import resume_from_shorter_run
from pdabench.training.tracking import Tracker, logged_summary, under_sweep_agent
from pdabench.user_code.namespace import edits_ignored
from pdabench.user_code.notebook import describing_once
from pdabench.util.process import is_debugging
from pdabench.util.randomness import seed_generators
from pdabench.util.storage import json_text, write_json


@dataclass(frozen=True)
class _Run:
    """The objects that the stages of `fit` share. The state to resume from is in `Progress`."""

    config: Config
    planned: PlannedRun
    data: TaskDataModule
    module: TaskModule
    ranks: Ranks
    folder: RunFolder
    checkpoints: Checkpoints
    display: Display
    tracker: Tracker
    loggers: Sequence[Logger]
    monitors: Sequence[Callback]


@edits_ignored()
@describing_once()
def fit(
    config: Config,
    stored_run: RunFolder | None = None,
    monitors: Sequence[Callback] = (),
    later_positions: Sequence[int] = (),
) -> tuple[RunFolder, Result] | None:
    """Train a run, or resume it. Return its folder and its result; or None on any rank but 0.

    Args:
        config: The resolved config.
        stored_run: The run folder that the config was read from. It is resumed wherever it is now.
        monitors: Callbacks for every Trainer that only watch, and so are no part of the config.
        later_positions: The length of the longest input of each test that will follow. A user's
            layer that needs half precision there is trained in it too.
    """
    ranks, planned = Ranks(config), PlannedRun(config)
    if ranks.size > 1 and is_debugging():
        warn(f"--debug trains in this process alone, and not on {ranks.size} devices")
        ranks = Ranks(config, alone=True)
    refuse_if_edited(planned.code)
    data = planned.data
    module = starting_module(data, ranks)

    # This may re-score a stored run, so it must precede DDP setup, after which metrics are synced.
    folder = _choose_folder(planned, stored_run)
    if folder == stored_run:
        config = data.config = config.model_copy(update={"run_dir": str(folder.path)})
    config = data.config = _with_compile_setting_of(folder, config)
    checked_id = folder.record()["id"] if folder.record_path.exists() else None
    if folder.has_trained() and not folder.result_path.exists() and folder.fingerprint():
        # A user's class goes on at the width and in the precision that it began with.
        module, later_positions = starting_module(data, ranks, resumed=folder), ()

    command = ["fit", "--config", json.dumps(config.stored(), ensure_ascii=False)]
    with ranks.connected(command), ExitStack() as cleanup:
        ranks.agree("settings", planned.identity)
        folder, result = ranks.from_rank_0(lambda: (folder, folder.finished_result()))
        # A sweep's agent needs the scores of a run that had finished before the sweep, too.
        if result is not None and not under_sweep_agent():
            return (folder, result) if ranks.is_first else None

        run = _Run(
            config=config,
            planned=planned,
            data=data,
            module=module,
            ranks=ranks,
            folder=folder,
            checkpoints=Checkpoints(folder),
            display=cleanup.enter_context(Display(config, ranks.is_first)),
            tracker=Tracker(config, folder),
            loggers=callbacks.user_loggers(config),
            monitors=monitors,
        )
        _prepare_data(run, later_positions)
        progress = ranks.from_rank_0(partial(_open_folder, run, checked_id, cleanup))
        # Closing W&B takes a while, in which the children would report the same error.
        cleanup.push(lambda error_type, *_: ranks.terminate_children() if error_type else None)
        for logger in run.loggers:
            logger.log_hyperparams(config.stored())

        if result is None:
            first_step = progress.steps
            for phase in config.phases[progress.phase :]:
                if not progress.stopped and config.definition.trains(phase):
                    ranks.deterministically(partial(_train_phase, run, progress))
                progress = _test_phase(run, progress)
            result = ranks.from_rank_0(partial(_write_result, run, progress, first_step))
        ranks.from_rank_0(partial(_log_result, run, result, progress.steps))
    return (folder, result) if ranks.is_first else None


def starting_module(
    data: TaskDataModule, ranks: Ranks | None = None, resumed: RunFolder | None = None
) -> TaskModule:
    """Build the module with its initial weights, and check that it and the callbacks can train."""
    config, spec = data.config, data.spec
    seed_generators(config.seed)
    with ranks.checking() if ranks else nullcontext():
        module = module_as_trained(resumed, spec, config) if resumed else module_of(spec, config)
    devices, on_gpu = (ranks.size, ranks.on_gpu) if ranks else (1, False)
    check_training_fits(config, module.width, parameters_of(module), devices, on_gpu)
    module.checks.before_training()
    if config.model.init_from is not None:
        start_from(module, config.model.init_from)
    callbacks.user_callbacks(module, config)
    return module


def _choose_folder(planned: PlannedRun, stored_run: RunFolder | None) -> RunFolder:
    """Return the folder that holds this run, or will. A folder with anything else is refused."""
    if stored_run is not None and not planned.change_since(stored_run):
        return stored_run
    if planned.config.run_dir is None:
        folder = planned.folder_under(Path("runs"))
        folder.refuse_other_files()
    else:
        folder = RunFolder(Path(planned.config.run_dir).expanduser())
        planned.refuse_another_run(folder)
    return folder


def _with_compile_setting_of(folder: RunFolder, config: Config) -> Config:
    """Return the config with the `trainer.compile` that this run trains with.

    Compiling changes the rounding, so a run resumes bit for bit only if it goes on as it began.
    """
    compiles = config.trainer.compile and not is_debugging()
    if folder.has_trained() and not folder.result_path.exists():
        compiles = folder.config().trainer.compile
        if compiles and is_debugging():
            warn("this run began compiled, and --debug resumes it uncompiled")
        elif compiles != config.trainer.compile:
            warn(f"trainer.compile stays {str(compiles).lower()}, as it was when this run began")
    trainer = config.trainer.model_copy(update={"compile": compiles})
    return config.model_copy(update={"trainer": trainer})


def _prepare_data(run: _Run, later_positions: Sequence[int]) -> None:
    """Make the data, and try the model at its lengths, before the run folder exists."""
    data, module = run.data, run.module
    run.display.busy("making the data")
    run.ranks.agree("data", data.fingerprint)
    data.prepare()
    module.check_data(data)
    for positions in later_positions:
        module.checks.choose_precision(positions)
    splits = [*NAMES, LONG_VAL] if LONG_VAL in data.input_hashes else NAMES
    for split in splits:
        plan = data.batches(Request(split, module.objectives))
        module.checks.check_lengths(plan)
        module.checks.before_training(plan.origin.most_positions)
    if run.config.trainer.compile and not is_debugging():
        module.compile_training(run.config.trainer.precision)
    for note in starting_notes(data, module).values():
        warn(note)
    for note in notes_on_conventions(module.model, module.checked).values():
        run.display.say(note)
    keep_freed_memory()


def keep_freed_memory() -> None:
    """Stop glibc from returning freed tensors to the OS, which causes page faults at each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 28)


def _open_folder(run: _Run, checked_id: str | None, cleanup: ExitStack) -> Progress:
    """Lock the run folder and start W&B until `cleanup` closes. Return the state to train from.

    `checked_id` is the id of the run that the folder held when it was chosen.
    """
    folder = run.folder
    start = Progress(weights_of(run.module.model), run.data.fingerprint)
    if different := differences(run.planned.identity, identify(run.config)):
        raise InputError(f"a file changed while the run was starting: {different}")
    cleanup.enter_context(exclusive(folder.path))
    if folder.record_path.exists() and folder.record()["id"] != checked_id:
        raise InputError(f"another process has just used {folder.path}. Try again.")
    folder.remove_partial_files()
    if not folder.has_trained():
        _begin_folder(run)

    stored = run.checkpoints.load_progress()
    progress = start if stored is None else Progress(**stored)
    if progress.data_fingerprint != start.data_fingerprint:
        raise InputError(
            f"{folder.path} began on other strings than its seed gives here, as happens with "
            "another version of NumPy. Resume it with that version, or choose another run_dir."
        )
    # A damaged checkpoint of an earlier phase should show now, and not after more training.
    for index in range(progress.phase):
        run.checkpoints.load_phase(index)
    if folder.finished_result() is None:
        folder.write_history(progress.history)

    verb = f"resuming after {len(progress.history)} epochs" if progress.history else "training"
    if not run.config.definition.trains(run.config.phases[0]):
        verb = "scoring"
    run.display.say(f"{folder.path}: {verb}, at width {run.module.width}, on {run.ranks.device}")
    cleanup.enter_context(run.tracker.running(progress))
    return progress


def _begin_folder(run: _Run) -> None:
    """Write a new run's record, config and data, and take over a shorter run's checkpoints."""
    folder = run.folder
    record = run.planned.record(run.module)
    files = {
        Path(folder.vocabulary_path.name): json_text({"format": FORMAT, **run.data.spec}).encode(),
        Path(folder.data_path.name): file_to_keep(run.data),
    }
    folder.begin(run.config, record, files, files_to_keep(run.config))
    trust.record(folder)
    if shorter_run := resume_from_shorter_run(run.planned, folder):
        run.display.say(f"{folder.path} resumes from {shorter_run.path.name}")


def _train_phase(
    run: _Run, progress: Progress, replayed: UnexplainedDivergenceError | None = None
) -> None:
    """Train the current phase until `progress.stopped`, and save `progress` after each epoch.

    Each phase gets a new Trainer, and new instances of the user's callbacks. With `replayed`, it
    repeats the epoch that raised this error, in order to raise one that says more.
    """
    config, data, module = run.config, run.data, run.module
    enter_phase(module, config, progress.phase, progress.weights)
    data.phase_index = progress.phase
    # Under wsd, max_epochs and max_steps only trigger the decay, and the schedule ends the phase.
    is_wsd = config.model.schedule == "wsd"
    module.step_limit = _step_limit(run) if is_wsd else None

    user_callbacks = callbacks.user_callbacks(module, config)
    built_in: list[Callback] = [
        callbacks.KeepSignalHandler(),
        callbacks.Resuming(progress, user_callbacks),
        callbacks.Seeding(config.seed, progress.phase),
        callbacks.SharedBuffers(),
        callbacks.ValidateAtLastStep(),
        run.display,
    ]
    if config.trainer.enable_model_summary:
        built_in.append(RichModelSummary(max_depth=4))
    end_epoch = partial(_end_epoch, run, progress)
    check = module.divergence_check = DivergenceCheck(module, data, progress, replayed)
    recorder = callbacks.EpochRecord(module, data, progress, user_callbacks, end_epoch, check)

    trainer = run.ranks.trainer(
        [*run.monitors, *built_in, *user_callbacks, recorder],
        logger=DummyLogger() if replayed else list(run.loggers) or False,
        default_root_dir=run.folder.path / "lightning" / f"phase-{progress.phase}",
        max_epochs=-1 if is_wsd else config.trainer.max_epochs,
        max_steps=-1 if is_wsd else config.trainer.max_steps,
        limit_train_batches=_batches_per_epoch(run),
        accumulate_grad_batches=config.trainer.accumulate_grad_batches,
        gradient_clip_val=config.trainer.gradient_clip_val,
        gradient_clip_algorithm=config.trainer.gradient_clip_algorithm,
        detect_anomaly=config.trainer.detect_anomaly,
        profiler=config.trainer.profiler,
    )
    try:
        with check.naming_the_step(), callbacks.explained_errors():
            trainer.fit(module.train(), datamodule=data)
    except UnexplainedDivergenceError as error:
        _train_phase(run, progress, error)
    if config.trainer.profiler:
        run.display.say(trainer.profiler.summary())  # type: ignore[attr-defined]


def _batches_per_epoch(run: _Run) -> int:
    batches = len(run.data.train_dataloader(run.module.phase))
    limit = run.config.trainer.limit_train_batches
    if isinstance(limit, float):
        return max(1, int(limit * batches))
    return min(batches, limit or batches)


def _steps_per_epoch(run: _Run) -> int:
    return -(-_batches_per_epoch(run) // run.config.trainer.accumulate_grad_batches)


def _step_limit(run: _Run) -> int:
    """Return the steps that `trainer.max_steps` and `trainer.max_epochs` allow a phase."""
    trainer = run.config.trainer
    by_epochs = trainer.max_epochs * _steps_per_epoch(run)
    return min(by_epochs, trainer.max_steps) if trainer.max_steps > 0 else by_epochs


def _end_epoch(run: _Run, progress: Progress) -> None:
    run.ranks.from_rank_0(partial(_save_progress, run, progress))
    if _is_last_epoch_before_decay(run, progress):
        run.ranks.from_rank_0(run.checkpoints.keep_as_stable)
    run.display.end_epoch(progress)


def _is_last_epoch_before_decay(run: _Run, progress: Progress) -> bool:
    """Return whether the step limit will trigger the `wsd` decay before the next epoch ends.

    This epoch does not yet depend on the limit, so a run with a higher limit can resume from it.
    """
    limit = run.module.step_limit
    if not limit or progress.stopped or progress.schedule["solved_at"] is not None:
        return False
    earlier_phases_solved = all(phase.get("solved_at") for phase in progress.finished)
    return earlier_phases_solved and 0 <= limit - progress.phase_steps < _steps_per_epoch(run)


def _save_progress(run: _Run, progress: Progress) -> None:
    run.checkpoints.save_progress(vars(progress))
    run.folder.write_history(progress.history)
    run.tracker.log(progress)


def _test_phase(run: _Run, progress: Progress) -> Progress:
    """Save and test the phase's best weights. Return the progress at the start of the next."""
    config, index = run.config, progress.phase
    run.display.busy(f"testing {config.phases[index]}")
    run.ranks.from_rank_0(partial(run.checkpoints.save_phase, index, progress.best_weights))
    phases = Phases(run.data, run.module, run.ranks, run.folder.path / "lightning", run.monitors)
    evaluation = phases.test(index, progress.best_weights)
    phase_result = {
        "name": config.phases[index],
        "epochs": progress.epochs,
        "best_epoch": progress.best_epoch,
        "test": evaluation.scores,
        "breakdown": evaluation.breakdown,
        "examples": [example.stored() for example in run.module.examples(run.data)],
    }
    if run.ranks.is_first and (origin := phases.origin_of_non_finite(evaluation)):
        phase_result[NON_FINITE_ORIGIN] = origin
    if config.model.stop_at is not None:
        phase_result["solved_at"] = progress.schedule.get("solved_at")
    progress = progress.after_phase(phase_result, config.model.continuous_phases)
    run.ranks.from_rank_0(partial(_save_progress, run, progress))
    return progress


def _write_result(run: _Run, progress: Progress, first_step: int) -> Result:
    """Score the baselines, and write `result.json`. This call began training at `first_step`."""
    run.display.busy("scoring the baselines")
    result = result_of(run.planned, run.module, progress, run.folder, run.ranks)
    result.timing["steps_trained"] = progress.steps - first_step
    write_json(run.folder.result_path, result.stored())
    run.checkpoints.drop_previous()
    return result


def _log_result(run: _Run, result: Result, step: int) -> None:
    run.tracker.log_result(result, step)
    scores = {name: value for name, value in logged_summary(result).items() if "/" in name}
    for logger in run.loggers:
        logger.log_metrics(scores, step)
        logger.finalize("success")
