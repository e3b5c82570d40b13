"""One self-contained HTML page of tables and figures, each of which can be exported."""

import base64
import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from pdabench.errors import InputError
from pdabench.report.plotting import rendered
from pdabench.storage import replacing_together

_SIGNATURE = b'<meta name="generator" content="pdabench">'
_MEDIA = {
    "csv": "text/csv",
    "tex": "application/x-tex",
    "pdf": "application/pdf",
    "svg": "image/svg+xml",
}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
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
    "\n": " ",
}


@dataclass
class Table:
    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    records: Sequence[dict[str, Any]] = ()
    """For the CSV file, with every number in a column of its own. By default, the rows."""
    bold: Collection[tuple[int, int]] = ()
    """As (row, column)."""
    caption: str = ""
    kind = "table"

    def files(self) -> dict[str, bytes]:
        return {
            f"{self.name}.csv": self._csv().encode("utf-8-sig"),
            f"{self.name}.tex": self._latex().encode(),
        }

    def _csv(self) -> str:
        records = self.records or [dict(zip(self.columns, row, strict=True)) for row in self.rows]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(records[0] if records else self.columns))
        writer.writeheader()
        writer.writerows(
            {key: _inert(value) for key, value in record.items()} for record in records
        )
        return text.getvalue()

    def _latex(self) -> str:
        header, *rows = (list(map(_as_latex, row)) for row in (self.columns, *self.rows))
        alignment = "l" * self.text_columns + "r" * (len(header) - self.text_columns)
        for row, column in self.bold:
            rows[row][column] = f"\\textbf{{{rows[row][column]}}}"
        style = pd.DataFrame(rows, columns=header, dtype=object).style.hide()
        if not self.caption:
            return "% Needs \\usepackage{booktabs}\n" + style.to_latex(
                column_format=alignment, hrules=True
            )
        return "% Needs \\usepackage{booktabs,longtable}\n" + style.to_latex(
            column_format=alignment,
            hrules=True,
            environment="longtable",
            caption=(_as_latex(self.caption), self.name),
        )


def _as_latex(text: str) -> str:
    """pandas' own escaping leaves brackets, angle brackets and our symbols as they are."""
    return text.translate(str.maketrans(_LATEX))


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
    )


@dataclass
class Picture:
    name: str
    description: str
    formats: dict[str, bytes]
    kind = "picture"

    @classmethod
    def of(cls, figure: Figure, name: str, description: str, png: bool = False) -> "Picture":
        formats = ("svg", "pdf", "png") if png else ("svg", "pdf")
        return cls(name, description, {suffix: rendered(figure, suffix) for suffix in formats})

    def files(self) -> dict[str, bytes]:
        return {
            f"{self.name}.{suffix}": data
            for suffix, data in self.formats.items()
            if suffix != "svg"
        }


@dataclass
class Stacks:
    """A string's true and predicted stacks, each a list of slots for each step."""

    title: str
    tokens: Sequence[str]
    true: Sequence[Sequence[str]]
    predicted: Sequence[Sequence[str]]
    kind = "stacks"


@dataclass
class Section:
    title: str
    blocks: list["str | Table | Picture | Stacks | Section"] = field(default_factory=list)
    folded: bool = False
    open: bool = False
    """Whether a folded section starts unfolded."""
    kind = "section"

    def exports(self) -> Iterator[tuple[str, bytes]]:
        for block in self.blocks:
            if isinstance(block, Section):
                yield from block.exports()
            elif isinstance(block, Table | Picture):
                yield from block.files().items()


@dataclass
class Page(Section):
    def write(self, path: Path, export: Path | None = None) -> None:
        if path.is_dir() or (path.exists() and path.stat().st_size and not _is_ours(path)):
            raise InputError(
                f"--out: {path} exists and is not a pdabench page. Choose another name."
            )
        environment = Environment(
            loader=PackageLoader("pdabench.report", "."),
            autoescape=True,
            undefined=StrictUndefined,
        )
        html = environment.get_template("page.html").render(page=self, address=_data_address)
        files = {path: html.encode(errors="replace")}
        files |= {export / name: content for name, content in self.exports()} if export else {}
        with replacing_together() as replacing:
            for target, content in files.items():
                with replacing(target) as file:
                    file.write(content)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1000)


def _data_address(name: str, content: bytes) -> str:
    media = _MEDIA.get(name.rpartition(".")[2], "application/octet-stream")
    return f"data:{media};base64,{base64.b64encode(content).decode()}"
