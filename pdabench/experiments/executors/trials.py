"""A trial is one run that an executor is to make, in a folder of its own."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pdabench.config.identity import data_label, default_run_name, digest, model_label
from pdabench.config.keys import Settings
from pdabench.config.resolve import resolve
from pdabench.config.schema import Config
from pdabench.errors import InputError
from pdabench.runs.copies import SentClass, named_classes
from pdabench.runs.folder import RunFolder
from pdabench.user_code.notebook import describing_once
from pdabench.util.provenance import current_command
from pdabench.util.start_up import heavy_imports

Status = Literal["waiting", "running", "done", "failed"]


@dataclass(eq=False)
class Trial:
    """One run to make, and how far it has got."""

    parameters: Settings
    """The settings that tell it from the other trials of its experiment."""
    config: Config
    identity: Settings
    name: str
    """How messages name it."""
    command: str = field(default_factory=current_command)
    code: dict[str, str] = field(default_factory=dict)
    """The versions of pdabench's code when it was planned, which its worker must have too."""
    status: Status = "waiting"
    cause: str = ""
    """Why it failed, if it did."""
    model_name: str = ""
    """The user's own name for the model, if it has one."""
    is_picked: bool | None = None
    """Whether a search picked its settings, if it is part of one."""
    search: str = ""
    """A digest of the search that picked its settings, which is equal for equal searches."""
    classes: dict[str, SentClass] = field(default_factory=dict)
    """The classes of a script or notebook that it needs, by name. No worker could import them."""
    tests: list[Settings] = field(default_factory=list)
    """Other data to test it on once it is trained, each as the keys for `pdabench test`."""
    falsifies: bool = False
    """Whether to search for its shortest counterexample, too."""

    @property
    def has_ended(self) -> bool:
        return self.status in ("done", "failed")

    @property
    def folder(self) -> RunFolder:
        assert self.config.run_dir is not None
        return RunFolder(Path(self.config.run_dir))

    @property
    def log_path(self) -> Path:
        return self.folder.path.parent / "logs" / f"{self.folder.path.name}.log"

    @property
    def heartbeat_path(self) -> Path:
        return self.log_path.with_suffix(".step")


@describing_once()
def plan_trials(points: Iterable[tuple[Settings, Settings]], out: Path) -> list[Trial]:
    """Return a trial under `out` for each point, which is its parameters and all its settings.

    Points with one identity are one trial. One that has finished before is marked as done.
    """
    with heavy_imports():
        from pdabench.training.reuse import PlannedRun

    trials: dict[str, Trial] = {}
    for number, (parameters, settings) in enumerate(points, start=1):
        try:
            if "run_dir" in parameters:
                raise InputError("run_dir: a sweep chooses each trial's folder, under --out")
            config = resolve(settings)
            if config.trainer.num_nodes > 1 or config.trainer.devices != 1:
                raise InputError(
                    "trainer.devices: a trial takes one device; --jobs shares them out"
                )
            planned = PlannedRun(config)
        except InputError as error:
            raise InputError(f"trial {number} ({settings_in_words(parameters)}): {error}") from None
        folder, cause = RunFolder(out / default_run_name(config, planned.identity)), ""
        try:
            (folder := planned.folder_under(out)).refuse_other_files()
            status: Status = "waiting" if folder.finished_result() is None else "done"
        except InputError as error:
            status, cause = "failed", str(error)
        config = config.model_copy(update={"run_dir": os.path.abspath(folder.path)})
        name = f"{model_label(config)} on {data_label(config)}"
        trial = Trial(
            parameters,
            config,
            planned.identity,
            name,
            code=planned.code,
            status=status,
            cause=cause,
        )
        in_main = [
            named.name for named in named_classes(config).values() if named.source == "__main__"
        ]
        trial.classes = {name: SentClass.of(name) for name in in_main}
        trials.setdefault(folder.path.name, trial)
    return list(trials.values())


def check_trials(trials: Iterable[Trial]) -> None:
    """Refuse a broken or too large model, or lengths with no strings, before any trial starts."""
    checked: set[str] = set()

    def is_new(*parts: object) -> bool:
        known = len(checked)
        checked.add(digest(parts))
        return len(checked) > known

    for trial in trials:
        if trial.status != "waiting":
            continue
        with heavy_imports():
            from pdabench.data.base_datamodule import data_module_of
            from pdabench.training.fit import starting_module

        settings = trial.config.model_dump(exclude={"seed", "run_dir", "trainer", "wandb"})
        model = settings.pop("model") | {"lr": None}
        try:
            if is_new(settings, model, trial.config.trainer.callbacks):
                starting_module(data := data_module_of(trial.config))
                if is_new(settings):
                    data.check_source()
        except InputError as error:
            raise InputError(f"trial ({settings_in_words(trial.parameters)}): {error}") from None


def settings_in_words(parameters: Settings) -> str:
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in parameters.items()
    )


def varying(trials: Sequence[Trial]) -> list[str]:
    """Return for each trial, as text, the parameters in which the trials differ."""
    keys = dict.fromkeys(key for trial in trials for key in trial.parameters)
    differ = [key for key in keys if len({repr(t.parameters.get(key)) for t in trials}) > 1]
    return [
        settings_in_words(
            {key.rpartition(".")[2]: t.parameters[key] for key in differ if key in t.parameters}
        )
        for t in trials
    ]
