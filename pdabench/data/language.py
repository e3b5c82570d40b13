"""The language that a config names, and the layout of a hidden vector for it."""

from pathlib import Path

from pdabench.config.schema import Config, DataConfig
from pdabench.errors import InputError
from pdabench.formal import languages
from pdabench.formal.files.loader import read_language
from pdabench.formal.languages import Language
from pdabench.formal.layout import Layout
from pdabench.formal.scan import scan
from pdabench.formal.scan_published import scan_published
from pdabench.reading import Reading


def language_of(data: DataConfig, reading: Reading | None = None) -> Language:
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


def state_classes(language: Language, data: DataConfig) -> int:
    labels_padding = data.lookahead or data.score_padding
    return len(language.automaton.state_labels) + (language.padding_state and labels_padding)


def layout_of(language: Language, config: Config) -> Layout:
    automaton, model = language.automaton, config.model
    states, slot_size = state_classes(language, config.data), language.slot_size
    if model.sizes == "published" and language.padding_state:
        states, slot_size = len(automaton.state_labels) + 1, len(automaton.slot_labels) + 1
    layout = Layout(states, automaton.slots, slot_size, model.alpha, model.hidden_size)
    if layout.width < layout.narrowest:
        raise InputError(
            f"model.hidden_size: the state and each slot need a dimension, so it must be at "
            f"least {layout.narrowest}, not {layout.width}"
        )
    return layout
