"""Reads text as people save it: in several encodings, with any line endings, or gzipped."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, cast

from pdabench.errors import InputError, warn

MAX_DOCUMENT_BYTES = 5_000_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_NESTING = 32

_PIECE_BYTES = 1 << 20
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


def decode(content: bytes, name: str) -> str:
    """Return the text of a file's bytes, with a warning if they are not Unicode."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    if "\0" in text:
        raise InputError(
            f"{name} is not text: it has NUL bytes. Feature files, archives and spreadsheets are "
            "not read here. Save its contents as text, in UTF-8."
        )
    if text and not encoding.startswith("utf"):
        warn(
            f"{name} is not valid Unicode, and is read as {encoding}. If that garbles its letters, "
            "mend the file and save it as UTF-8."
        )
    return text


def open_bytes(path: Path) -> io.BufferedReader:
    """Open a file for reading, or raise an InputError with the cause."""
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Yield the lines of a file or pipe as they arrive, without their endings."""
    return lines_of((decode(piece, name) for piece in _pieces(stream)), name)


def _pieces(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield a stream's bytes as they arrive, in pieces that end where a line does."""
    while piece := stream.read1(_PIECE_BYTES):  # type: ignore[attr-defined]
        if json.detect_encoding(piece).startswith(("utf-16", "utf-32")):
            # In UTF-16 and UTF-32 no single byte ends a line, so there is no safe place to cut.
            piece += stream.read()
        elif not piece.endswith((b"\n", b"\r")):
            piece += stream.readline(4 * MAX_LINE_CHARACTERS)
        yield piece


@contextmanager
def unpacking(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Yield the stream, through gzip if its name ends in .gz."""
    try:
        with gzip.open(stream) if name.lower().endswith(".gz") else nullcontext(stream) as unpacked:
            yield cast(IO[bytes], unpacked)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {error}") from None


def corpus_lines(stream: IO[bytes], name: str, most_bytes: int) -> Iterator[tuple[str, str]]:
    """Yield each line's place, as NAME:NUMBER, and its text."""
    with unpacking(stream, name) as unpacked:
        content = unpacked.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InputError(f"{name}: larger than the limit of {most_bytes:,} bytes")
    text = re.sub("\r+\n", "\n", decode(content, name))
    # In a file whose lines end otherwise, a carriage return is a stray one inside a sentence.
    if text.count("\r") < text.count("\n"):
        text = text.replace("\r", " ")
    lines = enumerate(lines_of([text], name), start=1)
    return ((f"{name}:{number}", line) for number, line in lines)


def lines_of(pieces: Iterable[str], name: str) -> Iterator[str]:
    """Cut a text that comes in pieces at its line endings, of whichever system."""
    endings, rest, number = io.IncrementalNewlineDecoder(None, translate=True), "", 0
    for piece in pieces:
        *lines, rest = (rest + endings.decode(piece)).split("\n")
        for line in [*lines, rest] if len(rest) > MAX_LINE_CHARACTERS else lines:
            number += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"{name}:{number}: longer than {MAX_LINE_CHARACTERS:,} characters")
            yield line if line.isascii() else line.translate(_INVISIBLE)
    if endings.decode("", final=True) or rest:
        yield rest.translate(_INVISIBLE)


def read_text(path: Path, most_bytes: int) -> str:
    """Return a file's text, with every line ending as a newline."""
    with open_bytes(path) as file:
        too_large = path.stat().st_size > most_bytes
        content = b"" if too_large else file.read(most_bytes + 1)
    if too_large or len(content) > most_bytes:
        raise InputError(f"{path}: larger than the limit of {most_bytes:,} bytes")
    return re.sub("\r\n?", "\n", decode(content, str(path)))


def read_document(path: Path, most_bytes: int = MAX_DOCUMENT_BYTES) -> str:
    """Return the text of a config or a grammar, without invisible characters."""
    return read_text(path, most_bytes).translate(_INVISIBLE).replace("\xa0", " ")
