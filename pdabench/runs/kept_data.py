"""Packs and reads `data.npz`, a run's saved splits, and checks regenerated data against a run.

The file holds plain arrays, and no code.
"""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from pdabench.config.identity import digest
from pdabench.data.splits import NAMES
from pdabench.errors import InputError
from pdabench.formal.strings import Array
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import FORMAT
from pdabench.util.storage import DamagedFileError, check_format


def packed(arrays: Mapping[str, Array], most_bytes: float = np.inf) -> bytes | None:
    """Return the arrays as the bytes of a compressed npz file, or None if over `most_bytes`."""
    content = io.BytesIO()
    # NumPy's own writer has no quick level of compression, and this is written for every run.
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in {"format": np.array(FORMAT), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
            if content.tell() > most_bytes:
                return None
    return content.getvalue()


def kept_arrays(folder: RunFolder) -> dict[str, Array]:
    """Return the arrays in a run's `data.npz`, or an empty dict if it has no such file."""
    if not (path := folder.data_path).exists():
        return {}
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        check_format(path, {"format": arrays.pop("format").item()}, FORMAT)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise DamagedFileError(
            f"{path} is damaged. Delete it, and the data is made again from its source."
        ) from None
    return arrays


def other_data(folder: RunFolder, data: Any) -> str:
    """Describe how `data`, a DataModule built from the run's config, differs from the run's data.

    Return "" if they match.
    """
    try:
        fingerprint, spec = data.fingerprint, data.spec
    except InputError as error:
        return f"today's reader refuses them ({str(error).rstrip('.')})"
    stored_spec = folder.spec() or {}
    if changed := [name for name, value in stored_spec.items() if spec.get(name, value) != value]:
        return f"today's reader finds other {' and '.join(changed[:3])} in them"
    has_same_splits = _stored_fingerprint(folder) in (None, fingerprint)
    if has_same_splits and folder.record()["data"] in (None, data.contents_digest):
        return ""
    return "today's reader finds other examples in them"


def _stored_fingerprint(folder: RunFolder) -> str | None:
    """Return the digest of the splits in the run's result, or else in its last checkpoint."""
    if (result := folder.finished_result()) is not None:
        return digest([result.data[split]["fingerprint"] for split in NAMES])
    from pdabench.runs.checkpoints import Checkpoints  # It imports torch.

    return (Checkpoints(folder).load_progress() or {}).get("data_fingerprint")
