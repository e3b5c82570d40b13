"""`pdabench test`: score a stored run again, on its own test split or on other data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pdabench.config.identity import affects_result
from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.resolve import SHAPING_KEYS, resolve, validate
from pdabench.config.schema import Config
from pdabench.data.cache import file_contents
from pdabench.errors import InputError, warn
from pdabench.formal.strings import Array
from pdabench.tasks import inspection
from pdabench.tasks.oracle import OracleModel, OracleTask
from pdabench.training.checkpoints import Checkpoints
from pdabench.training.memory import check_memory
from pdabench.training.phase import load_weights, refuse_divergence, score_phase
from pdabench.training.progress import Weights
from pdabench.training.result import source_phases, summary
from pdabench.training.run_folder import FORMAT, Record, RunFolder
from pdabench.training.team import Team

_OTHER_DATA_KEYS = (
    "data.path",
    "data.sampling",
    "data.min_length",
    "data.max_length",
    "data.test_size",
)
_FREE_KEYS = ("data.batch_size", "trainer.precision", "trainer.limit_test_batches")
_RELOCATABLE_KEYS = ("data.file", "data.path")


def evaluate(folder: RunFolder, overrides: Mapping[str, Any], phase: int | None) -> Record | None:
    """Return the scores; or None in a process that is not the leader."""
    task = _task_for(folder, overrides)
    team, phases = Team(task.config.trainer), task.config.model.phases
    if phase is not None and not 0 <= phase < len(phases):
        raise InputError(f"--phase: this run has phases 0 to {len(phases) - 1}, not {phase}")
    sources = (
        source_phases(task)
        if phase is None
        else dict.fromkeys(task.heads(*phases[: phase + 1]), phase)
    )
    check_memory(task, team.size, team.on_gpu)
    model = task.build_model()
    with team.assembled():
        scores = {}
        for index in sorted(set(sources.values())):
            weights = team.from_leader(partial(phase_weights, folder, task, model, index))
            scores[index] = score_phase(task, model, weights, index, team)
            refuse_divergence(
                scores[index]["scores"], f"the test of phase {index}", task.config.model.lr
            )
    if not team.leads:
        return None
    _compare_data(folder, task)
    return {"format": FORMAT, **summary(task, model, scores, sources), "data": task.data_record}


def hidden_vectors(folder: RunFolder, strings: int) -> tuple[Array, Array, Array]:
    """From the last phase that trained the stack heads; see `inspection.hidden_vectors`."""
    task = _task_for(folder, {})
    model = task.build_model().eval()
    phase_weights(folder, task, model, source_phases(task)["stack"])
    return inspection.hidden_vectors(task, model, strings)


def phase_weights(folder: RunFolder, task: OracleTask, model: OracleModel, index: int) -> Weights:
    """Load a phase's best weights into `model`, and return them."""
    if (
        not (folder.checkpoints / f"phase-{index}.ckpt").exists()
        and not folder.result_path.exists()
    ):
        raise InputError(
            f"{folder.path} has not finished phase {index}. Resume it with `pdabench fit`, "
            "or pick a finished phase with --phase."
        )
    weights = Checkpoints(folder).load_phase(index)
    try:
        load_weights(task, model, weights)
    except (RuntimeError, TypeError):
        raise InputError(
            f"{folder.path}: the checkpoint does not fit the model in config.yaml"
        ) from None
    return weights


def _task_for(folder: RunFolder, overrides: Mapping[str, Any]) -> OracleTask:
    identity, stored = folder.record()["identity"], settings_of(folder.config())
    # The devices are those of this machine and this command, not those that trained the run.
    stored |= {key: DEFAULTS[key] for key in stored if not affects_result(key)}
    if stored["data.file"] and (copy := folder.language_copy(stored["data.file"])).is_file():
        stored["data.file"] = str(copy)
    checked = settings_of(validate({**stored, **overrides}))
    changed = {key: checked[key] for key in overrides if checked[key] != stored[key]}
    # A path to the run's own files, where they are now, is not other data.
    moved = {key: changed[key] for key in _RELOCATABLE_KEYS if changed.get(key)}
    stored |= {
        key: changed.pop(key) for key in moved if _digest(key, moved[key]) == identity.get(key)
    }
    for key in changed:
        if affects_result(key) and key not in (*_OTHER_DATA_KEYS, *_FREE_KEYS):
            why = "it shapes the model" if key in SHAPING_KEYS else "it is part of the training"
            raise InputError(
                f"{key}: cannot change in a test: {why}. These can: {', '.join(_OTHER_DATA_KEYS)}."
            )
    for key in _RELOCATABLE_KEYS:
        if stored[key] is not None and _digest(key, stored[key]) != identity.get(key):
            raise InputError(f"{key}: {stored[key]} has changed since this run trained on it")
    other = {key: changed.pop(key) for key in _OTHER_DATA_KEYS if key in changed}
    task = OracleTask(validate(stored | changed))
    if other:
        task.use_other_test_data(_other_data(stored | changed, other).data)
    return task


def _digest(key: str, path: str) -> str:
    return file_contents(validate({key: path}).data)[key]


def _other_data(stored: Settings, other: Settings) -> Config:
    """New files bring their own lengths and sizes, and do not inherit those of the sampling."""
    if "data.path" in other:
        reset = (*_OTHER_DATA_KEYS, "data.train_size", "data.val_size")
        stored = stored | {key: DEFAULTS[key] for key in reset}
    return resolve(stored | other)


def _compare_data(folder: RunFolder, task: OracleTask) -> None:
    then = ((folder.result() or {}).get("data") or {}).get("train", {}).get("fingerprint")
    if then not in (None, task.data_record["train"]["fingerprint"]):
        warn(
            "the seed gives other strings here than it gave this run, as happens with another "
            "version of NumPy. They come from the same splits, so scores differ by sampling alone."
        )
