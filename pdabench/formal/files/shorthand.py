"""Detects transition labels that may be shorthand for several symbols or for ε.

Each would also be a valid symbol name, so the other labels decide between an error, a warning and
acceptance.
"""

import re
import unicodedata
from collections.abc import Collection

from pdabench.errors import InputError
from pdabench.formal.files.machine import Machine

_ANY = "any symbol, or any other one. List those symbols"
_NOTHING = "nothing. Write that as ε"
_WAY_OUT = "If it is one symbol, rename it, or in YAML list it under `alphabet`."

_CLEARLY_NOTHING = re.compile(r"(?i)<?eps(ilon)?>?|\$?\\(eps|epsilon|varepsilon|lambda)\$?|[𝜀𝜖𝜆]")
_PERHAPS_NOTHING = re.compile(r"(?i)lambda|empty|none|nil|~")
_CLEARLY_ANY = re.compile(r"(?i)<(sigma|rho|phi|any)>|\$?\\sigma\$?|[∑𝛴].*")
_PERHAPS_ANY = re.compile(r"(?i)any(thing)?|all|else|others?|otherwise|default|sigma")
_WILDCARDS = ("*", ".", "?", "_")
_NEGATION = re.compile(r"(?:!=?|[¬≠^~])(.+)")
_SEVERAL = {
    "a list or a set. Give each symbol a transition of its own": r"\{?\w+([,|∪+;]\w+)+\}?",
    "a range. List its symbols": r"\[?\w(-|–|\.\.+|…)\w\]?",
    "an input and an output, and a transducer has no one language": r"\w[:/]\w",
}


def check_shorthand(machine: Machine) -> list[str]:
    """Refuse labels that are clearly shorthand, and return a warning for each doubtful one."""
    if machine.alphabet is not None:
        return []
    symbols = set(machine.symbols)
    is_greek = any("GREEK" in unicodedata.name(s[0], "") for s in symbols if s[0] not in "ΣΛ")
    # Among other signs, one such as * is an operator.
    signs = [symbol for symbol in symbols if not any(map(str.isalnum, symbol))]
    has_digits = any(map(str.isdigit, symbols))
    wildcard = signs[0] if len(signs) == 1 and signs[0] in _WILDCARDS else None
    if wildcard == "." and (has_digits or _has_a_full_stop(machine)):
        wildcard = None
    warnings = []
    for symbol in machine.symbols:
        if symbol == wildcard or _PERHAPS_ANY.fullmatch(symbol):
            meaning, is_clear = _ANY, _is_all_of_a_sink(machine, symbol)
        else:
            meaning, is_clear = _other_meaning(symbol, symbols, is_greek)
        if is_clear:
            move = next(move for move in machine.transitions if move.read == symbol)
            place = move.place or str(move)
            raise InputError(f"{place}: {symbol!r} seems to stand for {meaning}. {_WAY_OUT}")
        if meaning:
            warnings.append(f"{symbol!r} is read as one symbol, but it may stand for {meaning}.")
    for cell in machine.cells:
        if _CLEARLY_NOTHING.fullmatch(cell):
            raise InputError(f"the stack symbol {cell!r} seems to stand for {_NOTHING}.")
        if _PERHAPS_NOTHING.fullmatch(cell) or cell == "null":
            warnings.append(f"{cell!r} is read as a stack symbol, but it may stand for {_NOTHING}.")
    return warnings


def _other_meaning(symbol: str, symbols: Collection[str], is_greek: bool) -> tuple[str, bool]:
    """Return what else a label may mean, or "", and whether that is clear."""
    if _CLEARLY_NOTHING.fullmatch(symbol) or (symbol == "Λ" and not is_greek):
        return _NOTHING, True
    # JSON's null is text here, and also a symbol of JSON itself.
    if _PERHAPS_NOTHING.fullmatch(symbol) or (symbol == "null" and "true" not in symbols):
        return _NOTHING, False
    if _CLEARLY_ANY.fullmatch(symbol) or (symbol.startswith("Σ") and not is_greek):
        return _ANY, True
    if (negation := _NEGATION.fullmatch(symbol)) and negation[1] in symbols:
        return f"any symbol but {negation[1]}. List those symbols", True
    for meaning, pattern in _SEVERAL.items():
        if re.fullmatch(pattern, symbol):
            has_a_part_alone = any(part in symbols for part in re.findall(r"\w+", symbol))
            return meaning, has_a_part_alone or symbol.startswith("{")
    return "", False


def _has_a_full_stop(machine: Machine) -> bool:
    """Return whether every move on "." ends the string."""
    after = {move.target for move in machine.transitions if move.read == "."}
    return after.isdisjoint(move.source for move in machine.transitions)


def _is_all_of_a_sink(machine: Machine, symbol: str) -> bool:
    """Return whether some state has no move but a loop on this symbol."""
    loops = {m.source for m in machine.transitions if m.read == symbol and m.target == m.source}
    return bool(loops - {move.source for move in machine.transitions if move.read != symbol})
