"""A table of the page, which can be saved as CSV and as LaTeX."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

from pdabench.analysis.statistics import DEVIATION_RULE, Estimate
from pdabench.pages.latex import latex_table
from pdabench.runs.finished import FinishedRun
from pdabench.util.wording import with_texts, without_paths

_FIGURE = re.compile(r"([+-]?\d+(?:\.\d+)?)(?: ± (\d+(?:\.\d+)?))?( †)?")


class Link(str):
    """A cell's text that leads to the view of a run."""

    target: str

    def __new__(cls, text: str, target: str) -> Self:
        link = super().__new__(cls, text)
        link.target = target
        return link


def view_link(run: FinishedRun, text: str) -> Link:
    """Return a link that opens a run's view."""
    return Link(text, f"run-{run.key()[:12]}")


class Linked(str):
    """A text that is followed by links, such as one to each of its runs."""

    links: Sequence[Link]

    def __new__(cls, text: str, links: Sequence[Link]) -> Self:
        linked = super().__new__(cls, text)
        linked.links = links
        return linked


@dataclass
class Table:
    """Rows of text for the page and the LaTeX, and records of plain values for the CSV file."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many of the first columns hold words. Those in `word_columns` do so too."""
    records: Sequence[dict[str, Any]] = ()
    """The rows of the CSV file. By default they are `rows`, with the numbers taken apart."""
    bold: Collection[tuple[int, int]] = ()
    """The (row, column) of each cell that is bold."""
    caption: str = ""
    word_columns: Collection[str] = ()
    terms: Mapping[str, str] = field(default_factory=dict)
    """What its metrics and columns mean, which the page says under it."""
    page_order: Sequence[str] = ()
    """The columns that the page shows first. The very first stays in view as the rest scroll."""
    keywords: Sequence[str] = ()
    """For each row, further words that the filter finds it by."""
    is_sortable: bool = True
    footnotes: Sequence[str] = ()
    """The LaTeX has them under the table. A page shows its notes by itself."""
    comments: Sequence[str] = ()
    """The LaTeX begins with them, as comments."""
    highlighted: Collection[int] = ()
    """The rows that the page is about."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    """Further columns of the CSV file, which say what all of its rows are of."""
    block_type = "table"

    @classmethod
    def of(
        cls, name: str, records: Sequence[dict[str, Any]], digits: int = 3, **options: Any
    ) -> Self:
        """Make a table from rows of texts, numbers and estimates.

        Only the CSV has empty columns.
        """
        names = dict.fromkeys(key for record in records for key in record)
        columns = [
            column
            for column in names
            if any(record.get(column) not in (None, "") for record in records)
        ]
        rows = [[_text(record.get(column), digits) for column in columns] for record in records]
        words = [
            column
            for column in columns
            if any(isinstance(record.get(column), str | bool) for record in records)
        ]
        means = [
            column
            for column in columns
            if any(isinstance(record.get(column), Estimate) for record in records)
        ]
        plain = [_plain(record, names, means) for record in records]
        return cls(name, columns, rows, 0, plain, word_columns=words, **options)

    def holds_words(self, column: int) -> bool:
        return column < self.text_columns or self.columns[column] in self.word_columns

    @property
    def shown_columns(self) -> list[int]:
        """The indices of the columns, in the order of the page."""
        first = [self.columns.index(name) for name in self.page_order if name in self.columns]
        return list(dict.fromkeys([*first, *range(len(self.columns))]))

    def files(self) -> dict[str, bytes]:
        """Return the CSV and the LaTeX file, by their names."""
        holds_words = list(map(self.holds_words, range(len(self.columns))))
        comments = list(self.comments)
        if any(" ± " in text for row in self.rows for text in row):
            comments.append(DEVIATION_RULE.replace("±", "+/-"))
        texts = [self.columns, self.rows, self.caption, self.footnotes, comments]
        columns, rows, *about = with_texts(texts, without_paths)
        latex = latex_table(columns, rows, holds_words, self.bold, *about)
        return {
            f"{self.name}.csv": self._csv().encode("utf-8-sig", errors="replace"),
            f"{self.name}.tex": latex.encode(errors="replace"),
        }

    def _csv(self) -> str:
        rows = self.records or self._records_of_rows()
        records = with_texts(
            [{**record, **self.constants, **record} for record in rows], without_paths
        )
        names = dict.fromkeys(key for record in records for key in record) or self.columns
        text = io.StringIO()
        writer = csv.DictWriter(text, list(names))
        writer.writeheader()
        writer.writerows({key: _inert(value) for key, value in row.items()} for row in records)
        return text.getvalue()

    def _records_of_rows(self) -> list[dict[str, Any]]:
        """Return the rows as records, with deviations and marks in further columns of their own."""
        records: list[dict[str, Any]] = [
            dict(zip(self.columns, row, strict=True)) for row in self.rows
        ]
        for record in records:
            for column, name in enumerate(self.columns):
                if not self.holds_words(column) and (figure := _FIGURE.fullmatch(record[name])):
                    mean, std, mark = figure.groups()
                    record[name] = Decimal(mean)
                    record |= {f"{name}_std": Decimal(std)} if std else {}
                    record |= {f"{name}_sees_future": True} if mark else {}
        return records


def _text(value: Any, digits: int) -> str:
    match value:
        case Estimate():
            return value.text(digits)
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.{digits}f}"
    return value or ""


def _plain(record: dict[str, Any], names: Collection[str], means: Sequence[str]) -> dict[str, Any]:
    """Return a record with plain numbers. Deviations come last, and move no other column."""
    values = {name: record.get(name) for name in names}
    spreads = {f"{name}_std": getattr(record.get(name), "std", None) for name in means}
    return {k: v.mean if isinstance(v, Estimate) else v for k, v in values.items()} | spreads


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from running text that starts like a formula."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if is_formula else value
