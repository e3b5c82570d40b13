"""Decoding, and the rows of a CSV file, which the readers of all tasks share."""

import io

import pytest

from pdabench.data.tables import csv_rows
from pdabench.errors import InputError, PdabenchWarning
from pdabench.util.text import read_lines

LINES = ["é → 上", "", "(0 )0"] * 3


class Trickle(io.RawIOBase):
    """A pipe that hands over five bytes at a time, and so cuts characters in two."""

    def __init__(self, content):
        self.source = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.source.readinto(memoryview(buffer)[:5])


def piped(content):
    return list(read_lines(io.BufferedReader(Trickle(content)), "pipe"))


def placed(text):
    return [(f"x.csv:{number}", line) for number, line in enumerate(text.split("\n"), start=1)]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_pipe_may_cut_text_anywhere(encoding, ending):
    assert piped(ending.join(LINES).encode(encoding)) == LINES


def test_a_pipe_in_windows_1252_is_read_with_a_warning():
    with pytest.warns(PdabenchWarning, match="is read as windows-1252"):
        assert piped("plain\ncafé\n".encode("cp1252")) == ["plain", "café"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_byte_order_mark(encoding):
    assert piped("a b\nc\n".encode(encoding)) == ["a b", "c"]


def test_binary_content_is_refused():
    with pytest.raises(InputError, match="NUL bytes"):
        piped(b"PK\x03\x04\x14\x00\x00\x00")


def test_rows_keep_their_lines_past_a_cell_of_two_lines():
    assert csv_rows(placed('sep=;\n"a\nb"; c;\n\nd;"e;""f"')) == [
        ("x.csv:1", []),
        ("x.csv:2", ["a b", "c"]),
        ("x.csv:4", []),
        ("x.csv:5", ["d", 'e;"f']),
    ]


def test_a_quote_that_is_never_closed_is_named_with_its_line():
    with pytest.raises(InputError, match=r"x\.csv:2: not valid CSV"):
        csv_rows(placed('a,b\nc,"d\ne,f'))
