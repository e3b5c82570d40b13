"""Writes tables as LaTeX that fits the line width of a one-column or a two-column paper.

Long text is wrapped, and a table that is still too wide is scaled down by TeX itself. One that is
too tall for a page is cut into several, since `longtable` does not work in two columns.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence

from pylatexenc.latexencode import UnicodeToLatexEncoder

_LONGEST_UNWRAPPED = 30
_LONGEST_UNBROKEN_HEADING = 14
_WIDEST_IN_ONE_COLUMN = 60
"""These three are counts of characters."""
_MOST_LINES = 36
_NUMBER = r"-?\d[\d.,]{0,9}(?:e-?\d{1,3})?"
# Scaling rounds, and so to the whole line it can overshoot.
_SHRUNK_TO_FIT = (
    r"\noindent\providecommand{\resizebox}[3]{#3}"
    r"\resizebox{\ifdim\width>\linewidth.999\linewidth\else\width\fi}{!}"
)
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
    caption: str = "",
    footnotes: Sequence[str] = (),
    comments: Sequence[str] = (),
) -> str:
    """Return a tabular, or with a caption a whole floating table. `bold` has (row, column)."""

    def typeset(row: int, column: int) -> str:
        text = _wrapped(rows[row][column]) if holds_words[column] else escaped(rows[row][column])
        return f"\\textbf{{{text}}}" if (row, column) in bold else text

    alignment = "".join("l" if words else "r" for words in holds_words)
    header = " & ".join(map(_heading, columns, alignment))
    pieces = []
    for numbers in _pages_of(rows):
        body = (" & ".join(typeset(r, c) for c in range(len(columns))) + r" \\" for r in numbers)
        lines = [r"\toprule", rf"{header} \\", r"\midrule", *body, r"\bottomrule"]
        tabular = "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *lines, r"\end{tabular}"])
        pieces.append(
            f"{{\\small\\setlength{{\\tabcolsep}}{{4pt}}{_SHRUNK_TO_FIT}{{%\n{tabular}}}\\par}}\n"
        )
    pieces[-1] += "".join(
        f"{{\\noindent\\footnotesize\\raggedright {_breakable(note)}\\par}}\n" for note in footnotes
    )
    if caption:
        width = sum(
            min(_LONGEST_UNWRAPPED, max(map(len, texts))) + 2
            for texts in zip(columns, *rows, strict=True)
        )
        environment = "table*" if width > _WIDEST_IN_ONE_COLUMN else "table"
        first = _floating(pieces[0], environment, f"\\caption{{{_breakable(caption)}}}\\smallskip")
        pieces = [first, *(_floating(piece, environment, "") for piece in pieces[1:])]
    # A line break in a comment would end it, and what follows would be run.
    lines = [
        " ".join(text.split()) for text in (r"Needs \usepackage{booktabs,graphicx}", *comments)
    ]
    heading = "".join(f"% {line.replace('^^', '^ ^')}\n" for line in lines)
    return heading + "\\medskip\n".join(pieces)


def _floating(tabular: str, environment: str, caption: str) -> str:
    """Put a tabular in a float with its caption, unless it is read inside the user's own."""
    outside = r"\ifcsname @captype\endcsname\def\pdabenchend{}\else"
    opening = rf"\def\pdabenchend{{\end{{{environment}}}}}\begin{{{environment}}}[tp]\centering"
    return f"{outside}{opening}\n{caption}\\fi\n{tabular}\\pdabenchend\n"


def _pages_of(rows: Sequence[Sequence[str]]) -> Iterator[range]:
    """Yield the numbers of the rows that fit on each page."""
    first = lines = 0
    for number, row in enumerate(rows):
        height = math.ceil(max(1, *map(len, row)) / _LONGEST_UNWRAPPED)
        if lines and lines + height > _MOST_LINES:
            yield range(first, number)
            first, lines = number, 0
        lines += height
    yield range(first, len(rows))


def _heading(text: str, alignment: str) -> str:
    """Escape a column's heading, and break a long one into two lines."""
    words = text.split()
    if len(text) <= _LONGEST_UNBROKEN_HEADING or len(words) < 2:
        return escaped(text)
    halves = (" ".join(half) for half in (words[: len(words) // 2], words[len(words) // 2 :]))
    return "\\shortstack[{}]{{{} \\\\ {}}}".format(alignment, *map(escaped, halves))


def _wrapped(text: str) -> str:
    """Escape a cell's text, and put a long one in a box that wraps."""
    if len(text) <= _LONGEST_UNWRAPPED:
        return escaped(text)
    return rf"\parbox[t]{{16em}}{{\raggedright\strut {_breakable(text)}\strut}}"


def _breakable(text: str) -> str:
    """Escape a text, and let a word that is too long for a line break after every few letters."""

    def word(letters: str) -> str:
        if len(letters) <= 16:
            # TeX may break a line after the hyphen in 1e-05.
            return (
                rf"\mbox{{{escaped(letters)}}}"
                if re.search(r"[-–]\d", letters)
                else escaped(letters)
            )
        pieces = re.findall(rf"{_NUMBER}|(?:(?!{_NUMBER})[^_/=+]){{1,11}}[_/=+]?|.", letters)
        return r"\allowbreak{}".join(map(word, pieces))

    return " ".join(map(word, text.split())).replace(r" $\pm$ ", r"~$\pm$~")


def escaped(text: str) -> str:
    """Return text that pdflatex sets as it stands, in a table or a caption."""
    text = re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_ESCAPES)))
    return _BEYOND_ASCII.unicode_to_latex(text)
