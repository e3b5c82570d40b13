"""Which runs may import the class that they name: those that this user trained on this machine.

The record lies outside the run folder, since anything inside it travels with it.
"""

import os
from dataclasses import replace
from pathlib import Path

from pdabench.config.identity import digest
from pdabench.config.schema import Config
from pdabench.config.user_class import UserClass, search_in
from pdabench.errors import InputError, warn
from pdabench.storage import write_text
from pdabench.training.run_folder import RunFolder


def record(folder: RunFolder) -> None:
    config = folder.config()
    if own := UserClass.named(config.model.backbone):
        try:
            write_text(_mark(folder, config, _kept(folder, own)), "")
        except InputError as error:
            warn(f"opening this run will need --trust_code: {error}")


def backbone_to_load(folder: RunFolder, config: Config, trust_code: bool) -> str:
    """The value of `model.backbone` under which a stored run opens. Nothing is run before this."""
    if (own := UserClass.named(config.model.backbone)) is None:
        return config.model.backbone
    kept = _kept(folder, own)
    if not trust_code and not _mark(folder, config, kept).exists():
        raise InputError(
            f"{folder.path} names the class {kept}, and was not made here or has been edited. "
            "Opening it runs that code. If you trust it, pass --trust_code "
            "(trust_code=True in Python)."
        )
    if kept.identity() != folder.record()["identity"].get("model.backbone"):
        warn(f"{kept.source} has changed since this run trained, so its scores may differ")
    if own.is_file:
        search_in(Path(own.source).parent)
    return str(kept)


def _kept(folder: RunFolder, own: UserClass) -> UserClass:
    """A file's class is read from the run's copy, so later edits do not change the run."""
    if own.is_file and (copy := folder.backbone_copy(own.source)).is_file():
        return replace(own, source=os.path.abspath(copy))
    return own


def _mark(folder: RunFolder, config: Config, kept: UserClass) -> Path:
    model, code = config.model, kept.identity() if kept.is_file else ""
    # A file beside the copy could be imported by it.
    beside = sorted(path.name for path in folder.path.glob("backbone/[!.]*"))
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    name = digest([folder.record()["id"], model.backbone, model.arguments, code, beside])
    return state / "pdabench" / "trusted" / name
