"""Reading text and YAML as people save them."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import yaml

from pdabench.errors import InputError

MAX_DOCUMENT_BYTES = 5_000_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_NESTING = 32
MAX_YAML_VALUES = 300_000

_LARGEST_FILE_READ_WHOLE = 16_000_000
_CHUNK_BYTES = 1 << 16
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


def decode(content: bytes) -> str:
    """The text in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    from bs4 import UnicodeDammit

    encodings = [json.detect_encoding(content), "windows-1252"]
    return UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""


def open_bytes(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """The lines of a file or pipe, without their endings. A pipe or a large file is streamed."""
    if stream.seekable():
        start, end = stream.tell(), stream.seek(0, io.SEEK_END)
        stream.seek(start)
        if end - start <= _LARGEST_FILE_READ_WHOLE and not stream.isatty():
            return lines_of([decode(stream.read())], name)
    return lines_of(_streamed(stream, name), name)


def _streamed(stream: IO[bytes], name: str) -> Iterator[str]:
    import webencodings

    chunks = iter(lambda: stream.read1(_CHUNK_BYTES), b"")  # type: ignore[attr-defined]
    try:
        yield from webencodings.iter_decode(chunks, "utf-8", errors="strict")[0]
    except UnicodeDecodeError:
        raise InputError(
            f"{name}: it is neither UTF-8 nor marked UTF-16, as a pipe or a file of over "
            f"{_LARGEST_FILE_READ_WHOLE:,} bytes must be. Save it as UTF-8."
        ) from None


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
    """With every line ending as a newline."""
    with open_bytes(path) as file:
        too_large = path.stat().st_size > most_bytes
        content = b"" if too_large else file.read(most_bytes + 1)
    if too_large or len(content) > most_bytes:
        raise InputError(f"{path}: larger than the limit of {most_bytes:,} bytes")
    return re.sub("\r\n?", "\n", decode(content))


def read_document(path: Path, most_bytes: int = MAX_DOCUMENT_BYTES) -> str:
    return read_text(path, most_bytes).translate(_INVISIBLE).replace("\xa0", " ")


def _compose(text: str) -> yaml.Node | None:
    """Check the limits on the flat stream of events, before anything recurses into the nesting."""
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    depth = 0
    for count, event in enumerate(yaml.parse(text, loader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING or count > MAX_YAML_VALUES:
            too = (
                f"nested deeper than {MAX_NESTING}"
                if depth > MAX_NESTING
                else f"over {MAX_YAML_VALUES:,} values"
            )
            raise yaml.MarkedYAMLError(problem=too, problem_mark=event.start_mark)  # type: ignore[arg-type]
    return yaml.compose(text, loader)


class Text(str):
    """A YAML scalar that remembers its line."""

    line: int


def parse_yaml(text: str, name: str, typed: bool = True) -> Any:
    """Parse YAML, with YAML 1.2's numbers and booleans if `typed`, or else with `Text` scalars."""
    budget = iter(range(MAX_YAML_VALUES))

    def build(node: yaml.Node, depth: int) -> Any:
        place = f"{name}:{node.start_mark.line + 1}"
        if next(budget, None) is None or depth > MAX_NESTING:
            raise InputError(f"{place}: too many values, or too deep, once aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            mapping: dict[str, Any] = {}
            for key, value in node.value:
                place = f"{name}:{key.start_mark.line + 1}"
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"{place}: a key must be plain text")
                if key.value in mapping:
                    raise InputError(f"{place}: the key {key.value} is repeated. Keep one.")
                mapping[key.value if typed else build(key, depth)] = build(value, depth + 1)
            return (
                {**mapping.pop("<<"), **mapping} if isinstance(mapping.get("<<"), dict) else mapping
            )
        assert isinstance(node, yaml.ScalarNode)
        if typed:
            return node.value if node.style else _typed(node.value)
        scalar = Text(node.value)
        scalar.line = node.start_mark.line + 1
        return scalar

    # YAML forbids tabs. One stands for a level of the file's own indentation.
    level = min(map(len, re.findall(r"^ +(?=\w)", text, re.MULTILINE)), default=2)
    try:
        root = _compose(text.expandtabs(min(level, 8)))
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
    return None if root is None else build(root, 0)


def _typed(text: str) -> Any:
    words = {"": None, "~": None, "null": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    if re.fullmatch(r"[-+]?(0|[1-9][0-9_]{0,30})", text):
        return int(text.replace("_", ""))
    if re.fullmatch(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", text):
        return float(text)
    return text


class _Dumper(yaml.SafeDumper):
    """Also quotes what only YAML 1.2 takes for a number, such as 1e3."""


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if _typed(text) == text else "'"
    ),
)


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
