"""Which runs and checkpoints may import the classes that they name: those made on this machine.

The record lies outside the run folder, since anything inside it travels with it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from pdabench.config.identity import affects_result, digest
from pdabench.config.keys import DEFAULTS, Settings, flatten, settings_of
from pdabench.config.schema import Config
from pdabench.config.sections import ModelConfig
from pdabench.config.user_class import UserClass, classes_in
from pdabench.data.files import contents_digest
from pdabench.errors import InputError, warn
from pdabench.runs.copies import (
    backbone_places,
    callback_place,
    classes_to_open,
    kept_class,
    kept_language,
    named_classes,
)
from pdabench.runs.folder import RunFolder
from pdabench.runs.migrations import settings_for_its_mixers, settings_for_its_weights
from pdabench.user_code.code import Code, code_of
from pdabench.util.storage import write_text
from pdabench.util.text import open_bytes


def stored_settings(folder: RunFolder, trust_code: bool) -> Settings:
    """Return a run's settings. One that names code is refused unless it is trusted."""
    config, record = folder.config(), folder.record()
    check_run(folder, config, trust_code)
    stored = settings_of(config) | classes_to_open(folder, config)
    for named in set(classes_in(config.model.backbone)) & {*classes_in(stored["model.backbone"])}:
        code, recorded = (
            code_of(named, config.model.arguments, is_earlier=not record["code"]),
            record["identity"]["model.backbone"],
        )
        if code.identity not in recorded and code.exact_identity not in recorded:
            warn(f"{named} has changed since this run trained, and the run has no copy of it")
    if config.model.pretrained:
        stored |= settings_for_its_weights(record["format"])
    stored |= flatten(
        settings_for_its_mixers(config.model.model_dump(exclude_unset=True)), "model."
    )
    # The devices are those of this machine and this command, not those that trained the run.
    stored |= {key: DEFAULTS[key] for key in stored if not affects_result(key)}
    if stored["data.file"]:
        stored["data.file"] = kept_language(folder, stored["data.file"])
    if stored["data.path"]:
        stored["data.path"] = os.path.abspath(stored["data.path"])
    return stored


_from_a_checkpoint = ContextVar("from_a_checkpoint", default=False)


def record(folder: RunFolder) -> None:
    if foreign_code(config := folder.config()):
        try:
            write_text(_mark_of_run(folder, config), "")
        except InputError as error:
            warn(f"opening this run will need --trust_code: {error}")


def check_run(folder: RunFolder, config: Config, trust_code: bool) -> None:
    """Refuse a stored run that names code and is not trusted. Nothing is run before this."""
    if (names := foreign_code(config)) and not (
        trust_code or _mark_of_run(folder, config).exists()
    ):
        raise InputError(
            f"{folder.path} names {', '.join(names)}, and was not made here or has been "
            "edited. Opening it may run that code. If you trust it, pass --trust_code "
            "(trust_code=True in Python)."
        )


def record_class(model: ModelConfig) -> None:
    """Record that a checkpoint with this backbone was saved here, so that it may be loaded."""
    with suppress(InputError):
        for backbone in classes_in(model.backbone):
            write_text(_mark_of_class(backbone, model), "")
        for code in _remote_code(model):
            write_text(_mark([code]), "")


@contextmanager
def only_known_classes(enabled: bool) -> Iterator[None]:
    """Meanwhile `check_class` refuses a backbone that `record_class` has not met."""
    token = _from_a_checkpoint.set(enabled)
    try:
        yield
    finally:
        _from_a_checkpoint.reset(token)


def check_class(model: ModelConfig) -> None:
    if not _from_a_checkpoint.get():
        return
    for code in _remote_code(model):
        if not _mark([code]).exists():
            raise InputError(
                f"the checkpoint names {code}, and was not made here. Loading it runs that code. "
                "If you trust the checkpoint, pass trust_code=True."
            )
    for backbone in classes_in(model.backbone):
        if not _mark_of_class(backbone, model).exists():
            raise InputError(
                f"the checkpoint names the class {backbone}, and was not made here, or the class "
                "has been edited. Loading it runs that code. Pass the class as `backbone`, or if "
                "you trust the checkpoint, trust_code=True."
            )


def foreign_code(config: Config) -> list[str]:
    """Describe the code, other than pdabench's, that a run with this config imports."""
    backbone = map(str, classes_in(config.model.backbone))
    others = (*config.trainer.callbacks, *config.trainer.logger)
    classes = [*backbone, *(str(named["class_path"]) for named in others)]
    names = [f"the class {', '.join(classes)}"] if classes else []
    return names + _remote_code(config.model)


def _remote_code(model: ModelConfig) -> list[str]:
    if not model.trust_remote_code:
        return []
    return [f"the code of {model.pretrained} at {model.revision}"]


def _mark_of_run(folder: RunFolder, config: Config) -> Path:
    """Name the mark after the run's id, the code that it names, and all that its copies hold."""
    model, trainer = config.model, config.trainer
    kept = {p: kept_class(folder, p, named) for p, named in named_classes(config).items()}
    codes = {place: _exact_identity(named) for place, named in kept.items()}
    copies = (*folder.path.glob("backbone*/[!.]*"), *folder.path.glob("callbacks/*/[!.]*"))
    beside = sorted(path.name for path in copies)
    parts = [
        folder.record()["id"],
        model.backbone,
        model.arguments,
        " ".join(codes[place] for place in backbone_places(model.backbone).values()),
        beside,
    ]
    if trainer.callbacks or trainer.logger:
        places = map(callback_place, range(len(trainer.callbacks)))
        parts += [trainer.callbacks, trainer.logger, [codes.get(place, "") for place in places]]
    named = {Path(user_class.source) for user_class in kept.values()}
    for file in sorted(file for copy in copies for file in (copy, *copy.rglob("*"))):
        if file.is_file() and Path(os.path.abspath(file)) not in named:
            parts.append([file.relative_to(folder.path).as_posix(), contents_digest([file])])
    return _mark([*parts, *_remote_code(model)])


def _mark_of_class(backbone: UserClass, model: ModelConfig) -> Path:
    return _mark([str(backbone), model.arguments, backbone.is_file and _exact_identity(backbone)])


def _exact_identity(user_class: UserClass) -> str:
    if not user_class.is_file:
        return ""
    with open_bytes(Path(user_class.source)) as file:
        return Code(user_class, file.read()).exact_identity


def _mark(parts: list[object]) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state / "pdabench" / "trusted" / digest(parts)
