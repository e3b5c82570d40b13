"""Tells whether the data that a run did not keep can still be made as it was."""

import os
import pkgutil
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from pdabench.config.identity import digest
from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.data.cache import file_contents
from pdabench.data.files import list_files
from pdabench.data.split_names import NAMES
from pdabench.errors import InputError
from pdabench.runs.copies import kept_language
from pdabench.runs.folder import RunFolder

_causes: dict[str, str] = {}


def other_data(folder: RunFolder, data: Any) -> str:
    """Say how `data`, a DataModule for the run's config, differs from what the run had.

    Return "" if it does not.
    """
    try:
        fingerprint, spec = data.fingerprint, data.spec
    except InputError as error:
        return f"today's reader refuses them ({str(error).rstrip('.')})"
    stored_spec = folder.spec() or {}
    if changed := [name for name, value in stored_spec.items() if spec.get(name, value) != value]:
        return f"today's reader finds other {' and '.join(changed[:3])} in them"
    is_same = _stored_fingerprint(folder) in (None, fingerprint)
    if is_same and folder.record()["data"] in (None, data.contents_digest):
        return ""
    return "today's reader finds other examples in them"


def _stored_fingerprint(folder: RunFolder) -> str | None:
    if (result := folder.finished_result()) is not None:
        return digest([result.data[split]["fingerprint"] for split in NAMES])
    from pdabench.runs.checkpoints import Checkpoints  # It imports torch.

    return (Checkpoints(folder).load_progress() or {}).get("data_fingerprint")


def misread_message(folder: RunFolder, cause: str) -> str:
    return (
        f"This run's data was misread by pdabench {folder.record().get('pdabench')}, unless its "
        f"files have changed since: {cause}. Train it again in a new folder for correct scores."
    )


def misreading_note(folder: RunFolder) -> str:
    """Return a note for a finished run on files that were misread before runs kept their data.

    Return "" for any other run, and if its files are gone.
    """
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        record, result = folder.record(), folder.result()
        if record["data"] or result is None:
            return ""
        config = validate(_with_kept_language(folder, folder.config()))
        if not _has_its_files(config, record["exact_identity"]):
            return ""
        # Many runs of a sweep have the same data.
        files = [config.data.path and os.path.abspath(config.data.path), config.data.bottom]
        contents = [record["exact_identity"].get(key) for key in ("data.file", "data.path")]
        key = digest([files, contents, config.data_seed, result.data, folder.spec()])
        if key not in _causes:
            data = pkgutil.resolve_name(config.definition.data_module).from_config(config)
            _causes[key] = other_data(folder, data)
        return _causes[key] and misread_message(folder, _causes[key])
    return ""


def _with_kept_language(folder: RunFolder, config: Config) -> dict[str, Any]:
    file = config.data.file
    return settings_of(config) | {"data.file": file and kept_language(folder, file)}


def _has_its_files(config: Config, identity: dict[str, Any]) -> bool:
    if (path := config.data.path) is None:
        return config.data.file is not None
    if not Path(path).is_file():
        return bool(list_files(path))
    return (
        file_contents(config.data, config.definition.file_kind)["data.path"]
        == identity["data.path"]
    )
