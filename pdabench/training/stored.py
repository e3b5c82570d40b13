"""Opens a stored run: its task, perhaps on other test data, and the weights of a phase."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from pdabench.config.identity import affects_result, is_same
from pdabench.config.keys import DECODING_KEYS, DEFAULTS, OTHER_DATA_KEYS, Settings, settings_of
from pdabench.config.resolve import SHAPING_KEYS, resolve, validate
from pdabench.config.schema import TASK_SECTIONS, Config
from pdabench.data.cache import file_contents
from pdabench.errors import InputError
from pdabench.reading import VERSION
from pdabench.tasks.base import Task
from pdabench.tasks.registry import task_of
from pdabench.training.checkpoints import Checkpoints
from pdabench.training.phase import load_weights
from pdabench.training.progress import Weights
from pdabench.training.run_folder import RunFolder
from pdabench.training.trust import backbone_to_load

_FREE_KEYS = ("data.batch_size", "trainer.precision", "trainer.limit_test_batches", *DECODING_KEYS)
_RELOCATABLE_KEYS = ("data.file", "data.path")


def check_phase(task: Task, phase: int | None) -> None:
    if phase is not None and not 0 <= phase < (count := len(task.config.phases)):
        raise InputError(f"--phase: this run has phases 0 to {count - 1}, not {phase}")


def trained_model(folder: RunFolder, task: Task, phase: int) -> Any:
    check_phase(task, phase)
    model = task.build_model().eval()
    phase_weights(folder, task, model, phase)
    return model


def phase_weights(folder: RunFolder, task: Task, model: nn.Module, index: int) -> Weights:
    """Load a phase's best weights into `model`, and return them."""
    if not folder.phase_path(index).exists() and not folder.result_path.exists():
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


def stored_settings(folder: RunFolder, trust_code: bool) -> Settings:
    config = folder.config()
    stored = settings_of(config) | {"model.backbone": backbone_to_load(folder, config, trust_code)}
    # The devices are those of this machine and this command, not those that trained the run.
    stored |= {key: DEFAULTS[key] for key in stored if not affects_result(key)}
    if stored["data.file"] and (copy := folder.language_copy(stored["data.file"])).is_file():
        stored["data.file"] = str(copy)
    if stored["data.path"]:
        stored["data.path"] = os.path.abspath(stored["data.path"])
    return stored


class Changes(NamedTuple):
    """The overrides that bear on the scores."""

    data: Settings
    """Those that make the test split other data."""
    scoring: Settings
    files: Settings
    """The digest of another `data.path`."""


def open_task(
    folder: RunFolder, overrides: Mapping[str, Any], trust_code: bool = False
) -> tuple[Task, Changes]:
    identity, stored = folder.record()["identity"], stored_settings(folder, trust_code)
    checked = settings_of(validate({**stored, **overrides}))
    changed = {key: checked[key] for key in overrides if not is_same(checked[key], stored[key])}
    # A path to the run's own files, where they are now, is not other data.
    moved = {key: changed[key] for key in _RELOCATABLE_KEYS if changed.get(key)}
    stored |= {
        key: os.path.abspath(os.path.expanduser(changed.pop(key)))
        for key in moved
        if _has_contents(stored, key, moved[key], identity.get(key))
    }
    own = [k for k in OTHER_DATA_KEYS if k.startswith(("data.", f"{stored['task']}."))]
    for key in changed:
        if (section := key.partition(".")[0]) in TASK_SECTIONS and section != stored["task"]:
            raise InputError(f"{key}: the task of this run is {stored['task']}")
        if affects_result(key) and key not in (*OTHER_DATA_KEYS, *_FREE_KEYS):
            why = "it shapes the model" if key in SHAPING_KEYS else "it is part of the training"
            raise InputError(f"{key}: cannot change in a test: {why}. These can: {', '.join(own)}.")
    for key in _RELOCATABLE_KEYS:
        if stored[key] is not None and _digest(stored, key, stored[key]) != identity.get(key):
            raise InputError(f"{key}: {stored[key]} has changed since this run trained on it")
    other = {key: changed.pop(key) for key in OTHER_DATA_KEYS if key in changed}
    task = task_of(validate(stored | changed))
    files = {}
    if other:
        config = _other_data(stored | changed, other)
        task.use_other_test_data(config)
        if other.get("data.path"):
            files["data.path"] = file_contents(config.data, config.task)["data.path"]
    scoring = {key: changed[key] for key in _FREE_KEYS if key in changed}
    if not isinstance(task.config.trainer.limit_test_batches, int):
        scoring.pop("data.batch_size", None)
    return task, Changes(other, scoring, files)


def _digest(stored: Settings, key: str, path: str) -> str:
    given = {key: os.path.expanduser(path), "data.reader_version": stored["data.reader_version"]}
    return file_contents(validate(given).data, stored["task"])[key]


def _has_contents(stored: Settings, key: str, path: str, contents: str | None) -> bool:
    return contents is not None and _digest(stored, key, path) == contents


def _other_data(stored: Settings, other: Settings) -> Config:
    """New files bring their own lengths and sizes, and do not inherit those of the sampling."""
    if "data.path" in other:
        reset = [*OTHER_DATA_KEYS, "data.train_size", "data.val_size"]
        reset += ["transduce.source", "transduce.symbols", "grid.source", "grid.size"]
        reset += ["data.file"] * (stored["task"] == "parse")
        stored = stored | {key: DEFAULTS[key] for key in reset}
    config = resolve(stored | other)
    if "data.path" not in other:
        return config
    return validate(settings_of(config) | {"data.reader_version": VERSION})
