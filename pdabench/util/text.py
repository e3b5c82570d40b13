"""Reads text as people save it: in several encodings, with any line endings, or gzipped.

A `name` argument is what errors and warnings call the file or the stream.
"""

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

_CHUNK_BYTES = 1 << 20
# A table for `str.translate`: the byte order mark, the zero-width space and DOS's end of file.
_DELETE_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


def decode(content: bytes, name: str) -> str:
    """Return the text of a file's bytes, with a warning if they are not Unicode."""
    # Most files need no guess, and the library takes 30 ms to import. A NUL may mean UTF-16.
    if content.isascii() and b"\0" not in content:
        return content.decode()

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
    return lines_of((decode(chunk, name) for chunk in _read_chunks(stream)), name)


def _read_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield a stream's bytes as they arrive, in chunks that end where a line does."""
    while chunk := stream.read1(_CHUNK_BYTES):  # type: ignore[attr-defined]
        if json.detect_encoding(chunk).startswith(("utf-16", "utf-32")):
            # In UTF-16 and UTF-32 no single byte ends a line, so there is no safe place to cut.
            chunk += stream.read()
        elif not chunk.endswith((b"\n", b"\r")):
            chunk += stream.readline(4 * MAX_LINE_CHARACTERS)
        yield chunk


@contextmanager
def unpacking(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Yield a stream that decompresses `stream` if `name` ends in .gz, or else `stream` itself."""
    try:
        with gzip.open(stream) if name.lower().endswith(".gz") else nullcontext(stream) as unpacked:
            yield cast(IO[bytes], unpacked)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {error}") from None


def corpus_lines(stream: IO[bytes], name: str, max_bytes: int) -> Iterator[tuple[str, str]]:
    """Read a whole corpus, which may be gzipped, and yield ("NAME:NUMBER", text) for each line."""
    with unpacking(stream, name) as unpacked:
        content = unpacked.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(f"{name}: larger than the limit of {max_bytes:,} bytes")
    text = re.sub("\r+\n", "\n", decode(content, name))
    # In a file whose lines end otherwise, a carriage return is a stray one inside a sentence.
    if text.count("\r") < text.count("\n"):
        text = text.replace("\r", " ")
    lines = enumerate(lines_of([text], name), start=1)
    return ((f"{name}:{number}", line) for number, line in lines)


def lines_of(chunks: Iterable[str], name: str) -> Iterator[str]:
    """Yield the lines of a text that arrives in chunks, without endings or invisible characters.

    A line may end in LF, CRLF or CR. One that is longer than `MAX_LINE_CHARACTERS` is an error.
    """
    endings, unfinished, number = io.IncrementalNewlineDecoder(None, translate=True), "", 0
    for chunk in chunks:
        *lines, unfinished = (unfinished + endings.decode(chunk)).split("\n")
        for line in [*lines, unfinished] if len(unfinished) > MAX_LINE_CHARACTERS else lines:
            number += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"{name}:{number}: longer than {MAX_LINE_CHARACTERS:,} characters")
            yield line if line.isascii() else line.translate(_DELETE_INVISIBLE)
    if endings.decode("", final=True) or unfinished:
        yield unfinished.translate(_DELETE_INVISIBLE)


def read_text(path: Path, max_bytes: int) -> str:
    """Return a file's text, with every line ending as a newline."""
    with open_bytes(path) as file:
        too_large = path.stat().st_size > max_bytes
        content = b"" if too_large else file.read(max_bytes + 1)
    if too_large or len(content) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes")
    return re.sub("\r\n?", "\n", decode(content, str(path)))


def read_document(path: Path, max_bytes: int = MAX_DOCUMENT_BYTES) -> str:
    """Return the text of a config or a grammar, without invisible characters or no-break spaces."""
    return read_text(path, max_bytes).translate(_DELETE_INVISIBLE).replace("\xa0", " ")
