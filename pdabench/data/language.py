"""The language that a config names."""

from pathlib import Path

from pdabench.config.keys import DEFAULTS
from pdabench.config.sections import UNBOUNDED, DataConfig
from pdabench.data.labelled import labelled_language, symbols_in
from pdabench.formal.builtin import paper as languages
from pdabench.formal.builtin.arithmetic import arithmetic, bracket_arithmetic
from pdabench.formal.builtin.flare import FUNCTIONS, flare_automaton
from pdabench.formal.builtin.groups import group
from pdabench.formal.builtin.scan import scan, scan_published
from pdabench.formal.files.loader import read_language
from pdabench.formal.language import Language


def language_of(data: DataConfig, slots: int = DEFAULTS["model.slots"]) -> Language:
    """Return the configured language. Of a stack with no bound, the top `slots` are labelled."""
    is_bounded = data.m != UNBOUNDED
    (family, _, name), depth = data.language.partition("/"), data.bound or slots
    match family:
        case "file":
            assert data.file is not None
            path = Path(data.file)
            return read_language(path, depth, data.bottom, data.accept, is_bounded)
        case "labelled":
            assert data.path is not None
            return labelled_language(symbols_in(data.path))
        case "group":
            assert data.group is not None
            return group(data.group, data.generators)
        case "flare":
            if name in FUNCTIONS:
                return FUNCTIONS[name](name)
            return flare_automaton(name, depth, is_bounded)
        case "cfl":
            from pdabench.formal.builtin.cfl import cfl  # It imports SciPy.

            return cfl(name, depth, is_bounded)
        case "scan":
            return scan_published() if data.scan_annotation == "published" else scan()
        case "parity":
            return languages.parity()
        case "arithmetic":
            return arithmetic()
        case "bracket_arithmetic":
            language = bracket_arithmetic(depth)
        case "anbn":
            language = languages.anbn(depth)
        case "dyck":
            language = languages.dyck(data.k or 0, depth)
        case _:
            language = languages.wcwr(data.k or 0, depth, data.n)
    return language if is_bounded else languages.unbounded(language)
