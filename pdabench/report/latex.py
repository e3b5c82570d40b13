"""LaTeX tables that fit a paper's text block.

TeX does not wrap a table by itself. So the widths are estimated here, the type is made smaller if
need be, and then cells are wrapped. A table too tall for a page breaks across pages.
"""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from pylatexenc.latexencode import UnicodeToLatexEncoder

_TEXT_WIDTH = 6.5 * 72
"""In points."""
_MOST_LINES = 45
_GAP = 3
"""On each side of a cell, in points."""
_SIZES = {"normalsize": 10.0, "footnotesize": 8.5, "scriptsize": 8.0}
"""The em of Computer Modern at each, in a document of 10 points."""
_SHORTEST_WRAP = 6
"""In em: a column of words is not wrapped to less, while a smaller type would avoid it."""

# In em, rounded up. Other characters count as a digit does.
_WIDTHS = {
    **dict.fromkeys("ijlft.,:;'!|[] -", 0.36),
    **dict.fromkeys("bdhnpuk", 0.56),
    **dict.fromkeys("ABCDEFGHIJKLNOPQRSTUVXYZw=+<>±−&", 0.8),
    **dict.fromkeys("MWm%#@", 1.0),
}
_BOLDER = 1.16
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    **dict.fromkeys(map(chr, range(32)), " "),
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "α": r"$\alpha$",
    "−": r"$-$",
}
_BEYOND_ASCII = UnicodeToLatexEncoder(
    non_ascii_only=True,
    replacement_latex_protection="braces-all",
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


def latex_table(
    columns: Sequence[str],
    rows: Sequence[Sequence[str]],
    holds_words: Sequence[bool],
    bold: Collection[tuple[int, int]],
    caption: str,
    name: str,
) -> str:
    scales = np.ones((len(rows) + 1, len(columns)))
    for row, column in bold:
        scales[row + 1, column] = _BOLDER
    cells = [columns, *rows]
    natural = scales * [[_width(cell) for cell in row] for row in cells]
    unbroken = (scales * [[_longest_word(cell) for cell in row] for row in cells]).max(0)
    size, widths = _fit(natural.max(0), unbroken, np.array(holds_words))

    def typeset(row: int, column: int) -> str:
        is_wrapped = natural[row, column] > widths[column]
        longest = widths[column] / scales[row, column] if is_wrapped else math.inf
        text = " ".join(_breakable(word, longest) for word in cells[row][column].split(" "))
        text = f"\\textbf{{{text}}}" if (row - 1, column) in bold else text
        if not is_wrapped:
            return text
        ragged = "raggedright" if holds_words[column] else "raggedleft"
        place = "t" if row else "b"
        return f"\\parbox[{place}]{{{widths[column]:.2f}em}}{{\\{ragged}\\strut {text}\\strut}}"

    header, *body = ([typeset(r, c) for c in range(len(columns))] for r in range(len(cells)))
    lines = np.ceil(1.15 * natural / widths - 0.151).clip(1).max(1).sum()
    is_long = bool(caption) or lines > _MOST_LINES
    frame = pd.DataFrame(body, columns=header, dtype=object)
    with pd.option_context("styler.render.max_elements", frame.size + 1):
        table = frame.style.hide().to_latex(
            column_format="".join("l" if words else "r" for words in holds_words),
            hrules=True,
            environment="longtable" if is_long else None,
            caption=(escaped(caption), escaped(name)) if caption else None,
        )
    packages = "booktabs,longtable" if is_long else "booktabs"
    opening = f"\\begingroup\\{size}\\setlength{{\\tabcolsep}}{{{_GAP}pt}}\\noindent"
    return f"% Needs \\usepackage{{{packages}}}\n{opening}\n{table}\\endgroup\n"


def _fit(natural: np.ndarray, unbroken: np.ndarray, words: np.ndarray) -> tuple[str, np.ndarray]:
    """The largest type that serves, and each column's width in its em."""
    least = np.where(words, np.minimum(natural, _SHORTEST_WRAP), unbroken)
    for size, em in _SIZES.items():
        room = (_TEXT_WIDTH - 2 * _GAP * len(natural)) / em
        if natural.sum() <= room:
            return size, natural.clip(0.5)
        if size != "normalsize" and least.sum() <= room:
            break
    widths = least * min(1, room / least.sum())
    # What is left first spares words from being broken, then numbers from being wrapped.
    for wanted in (unbroken, np.where(words, unbroken, natural), natural):
        if (lacking := (wanted - widths).clip(0)).any():
            widths = widths + lacking * min(1, (room - widths.sum()) / lacking.sum())
    return size, widths.clip(0.5) + 1e-9


def _width(text: str) -> float:
    return sum(_WIDTHS.get(character, 0.51) for character in text)


def _longest_word(text: str) -> float:
    return max(map(_width, text.split()), default=0)


def _breakable(word: str, longest: float) -> str:
    """A word too wide for its column may break after a separator, or else anywhere."""
    if _width(word) <= longest:
        return escaped(word)
    pieces = re.findall(r"[^_/=+-]*[_/=+-]|[^_/=+-]+", word)
    pieces = [part for p in pieces for part in ([p] if _width(p) <= longest else p)]
    return r"\allowbreak{}".join(map(escaped, pieces))


def escaped(text: str) -> str:
    """pandas' own escaping leaves brackets, angle brackets and our symbols as they are."""
    text = re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_ESCAPES)))
    return _BEYOND_ASCII.unicode_to_latex(text)
