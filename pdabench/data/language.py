"""The language that a config names."""

from pdabench.config.schema import DataConfig
from pdabench.errors import InputError
from pdabench.formal import languages
from pdabench.formal.languages import Language
from pdabench.formal.scan import scan
from pdabench.formal.scan_published import scan_published


def language_of(data: DataConfig) -> Language:
    if data.language == "parity":
        return languages.parity()
    if data.language == "scan":
        return scan_published() if data.scan_annotation == "published" else scan()
    assert data.m is not None
    if data.language == "file":
        raise InputError("data.language: automata from files are not supported yet")
    if data.language == "anbn":
        return languages.anbn(data.m)
    assert data.k is not None
    if data.language == "dyck":
        return languages.dyck(data.k, data.m)
    return languages.wcwr(data.k, data.m, data.n)
