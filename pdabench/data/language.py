"""The language that a config names."""

from pathlib import Path

from pdabench.config.schema import DataConfig
from pdabench.formal import languages
from pdabench.formal.files.loader import read_language
from pdabench.formal.languages import Language
from pdabench.formal.scan import scan
from pdabench.formal.scan_published import scan_published


def language_of(data: DataConfig) -> Language:
    if data.language == "parity":
        return languages.parity()
    if data.language == "scan":
        return scan_published() if data.scan_annotation == "published" else scan()
    if data.file is not None:
        return read_language(Path(data.file), data.m, data.bottom, data.accept)
    assert data.m is not None
    if data.language == "anbn":
        return languages.anbn(data.m)
    assert data.k is not None
    if data.language == "dyck":
        return languages.dyck(data.k, data.m)
    return languages.wcwr(data.k, data.m, data.n)
