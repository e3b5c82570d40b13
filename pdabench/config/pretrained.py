"""Pins a pretrained model to one revision, so that a run always loads the same weights."""

import hashlib
import os
import re
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pdabench.config.task import Draft
from pdabench.errors import InputError

_SHAPED_BY_THE_MODEL = (
    *("model.backbone", "model.arguments", "model.layers", "model.alpha", "model.hidden_size"),
    *("model.parameters", "model.output_scale", "model.output_tanh"),
)
_FOR_A_PRETRAINED_MODEL = (
    *("model.finetune", "model.revision", "model.spelling", "model.separator"),
    *("model.chat_template", "model.trust_remote_code"),
)


def hugging_face_library(name: str, key: str) -> ModuleType:
    """Import an optional Hugging Face library, or raise an error saying that `key` needs it."""
    # Otherwise transformers downloads and runs compiled kernels from the Hub for some model types.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f"{key}: this needs the library transformers. "
            "Install it with `pip install 'pdabench[transformers]'`."
        ) from None


def fill_pretrained(settings: Draft) -> None:
    """Drop the keys that do not apply, and set `model.revision` to a commit or a digest."""
    if (name := settings["model.pretrained"]) is None:
        settings.ignore(*_FOR_A_PRETRAINED_MODEL, because="model.pretrained is not set")
        if not settings["model.phases"]:
            raise InputError("model.phases: must not be empty, unless model.pretrained is set")
        return
    settings.ignore(*_SHAPED_BY_THE_MODEL, because="model.pretrained gives the model")
    if not settings["model.phases"]:
        settings.ignore("model.finetune", because="model.phases is empty, so nothing trains")
    folder, revision = Path(os.path.abspath(os.path.expanduser(name))), settings["model.revision"]
    if folder.is_dir():
        settings["model.pretrained"], settings["model.revision"] = str(folder), _digest(folder)
        if revision not in (None, settings["model.revision"]):
            raise InputError(
                f"model.pretrained: the files in {folder} have changed: their revision is "
                f"{settings['model.revision']}, and model.revision is {revision}"
            )
    elif name.startswith(("/", ".", "~")) or folder.exists():
        raise InputError(f"model.pretrained: no such folder: {name}")
    elif not re.fullmatch("[0-9a-f]{40}", revision or ""):
        settings["model.revision"] = _commit(name, revision)


@cache
def _commit(name: str, revision: str | None) -> str:
    """Return the commit on the Hub that a branch or a tag points at."""
    hub = hugging_face_library("huggingface_hub", "model.pretrained")
    try:
        return Path(hub.hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:
        at = f" at the revision {revision}" if revision else ""
        raise InputError(
            f"model.pretrained: {name}{at} is no folder, and could not be fetched from the "
            f"Hugging Face Hub. Check the name and the connection. ({first_line(error)})"
        ) from None


def _digest(folder: Path) -> str:
    """Return the digest that serves as the revision of a model in a local folder."""
    if not (folder / "config.json").is_file():
        raise InputError(f"model.pretrained: {folder} has no config.json, so it holds no model")
    files = sorted(path for path in folder.glob("[!.]*") if path.is_file())
    digests = (_file_digest(path, path.stat().st_mtime_ns) for path in files)
    return f"sha256:{hashlib.sha256(b''.join(digests)).hexdigest()[:32]}"


@cache
def _file_digest(path: Path, modified: int) -> bytes:
    """Return a file's SHA-256. `modified`, its mtime, is there only to invalidate the cache."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"model.pretrained: cannot read {path}: {error.strerror}") from None


def first_line(error: Exception) -> str:
    """Return an exception's type with the first line of its message."""
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"
