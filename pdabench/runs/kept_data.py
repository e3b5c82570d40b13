"""`data.npz`, in which a run keeps its splits. It holds plain arrays, and no code."""

import io
import zipfile
import zlib
from collections.abc import Mapping

import numpy as np

from pdabench.errors import InputError
from pdabench.formal.strings import Array
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import FORMAT
from pdabench.util.storage import DamagedFileError, check_format


def packed(arrays: Mapping[str, Array], most_bytes: float = np.inf) -> bytes | None:
    """Return the arrays as a compressed npz file, or None if it would pass `most_bytes`."""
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
    """Return what the run kept of its data: nothing, if it is from before runs did."""
    if not (path := folder.data_path).exists():
        return {}
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        check_format(path, {"format": arrays.pop("format").item()}, FORMAT)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, InputError):
            raise
        raise DamagedFileError(
            f"{path} is damaged. Delete it, and the data is made again from its source."
        ) from None
    return arrays
