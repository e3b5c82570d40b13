"""The language that a config names."""

from pathlib import Path

from pdabench.config.sections import DataConfig
from pdabench.formal import languages
from pdabench.formal.files.loader import read_language
from pdabench.formal.language import PDALanguage
from pdabench.formal.scan import scan
from pdabench.formal.scan_published import scan_published
from pdabench.reading import Reading


def language_of(data: DataConfig, reading: Reading | None = None) -> PDALanguage:
    if data.language == "parity":
        return languages.parity()
    if data.language == "scan":
        return scan_published() if data.scan_annotation == "published" else scan()
    if data.file is not None:
        reading = reading or Reading(data.reader_version)
        return read_language(Path(data.file), data.m, data.bottom, data.accept, reading)
    assert data.m is not None
    if data.language == "anbn":
        return languages.anbn(data.m)
    assert data.k is not None
    if data.language == "dyck":
        return languages.dyck(data.k, data.m)
    return languages.wcwr(data.k, data.m, data.n)
