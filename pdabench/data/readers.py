"""Reads strings from a user's files: SCAN, FLaRe, MLRegTest, plain text and our own JSONL."""

import glob
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdabench.data.splits import Split
from pdabench.data.tokenizer import Tokenizer
from pdabench.errors import InputError, suggest
from pdabench.formal.corruption import KINDS
from pdabench.formal.languages import Language
from pdabench.formal.strings import Strings
from pdabench.text import open_bytes, read_lines

MAX_FILE_BYTES = 2_000_000_000
MAX_PADDED_SYMBOLS = 500_000_000
POOL = "all"
"""The name of strings that come without a split."""

_FLARE_STRINGS, _FLARE_LABELS = "main.tok", "labels.txt"
_FLARE_SPLITS = {"val": ("validation-short", "validation-long", "validation"), "test": ("test",)}
_SPLIT_WORDS = {
    "train": "train(ing)?",
    "val": "val|valid|validation|dev",
    "test": "test([sl][ra])?",
}
_LABELLED_LINE = re.compile(r"(?:(.*?)\s+)?(TRUE|FALSE)\s*", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    words: list[str]
    accepted: bool | None = None
    kind: str = "given"
    is_whole: bool = False
    """It has every token, so one that lacks a `<reduce>` is wrong rather than abbreviated."""


def split_named_in(name: str) -> str | None:
    named = (
        s for s, w in _SPLIT_WORDS.items() if re.search(f"(?<![a-z])({w})(?![a-z])", name.lower())
    )
    return next(named, None)


def find_files(name: str) -> dict[str, list[Path]]:
    """The files of each split that `data.path` names: a file, a folder or a pattern."""
    path = Path(name)
    if path.is_file():
        return {POOL: [path]}
    if (path / _FLARE_STRINGS).is_file():
        return _flare_files(path)
    paths = path.iterdir() if path.is_dir() else map(Path, glob.glob(name))
    files = sorted(file for file in paths if file.is_file() and not file.name.startswith("."))
    if not files and not path.is_dir():
        beside = sorted(map(str, path.parent.iterdir())) if path.parent.is_dir() else []
        hint = suggest(name, beside, 3) if beside else ""
        raise InputError(f"data.path: no such file or folder: {name}. {hint}".strip())
    found: dict[str, list[Path]] = {}
    for file in files:
        if split := split_named_in(file.stem):
            found.setdefault(split, []).append(file)
    if len(found.get("train", [])) > 1:
        names = ", ".join(file.name for file in found["train"][:4])
        raise InputError(
            f"data.path: {name} has several training files ({names}). "
            "Choose one split with a pattern, such as 'FOLDER/*jump*'."
        )
    if not found:
        raise InputError(f"data.path: no file in {name} has train, val or test in its name")
    return found if len(found) > 1 else {POOL: next(iter(found.values()))}


def _flare_files(folder: Path) -> dict[str, list[Path]]:
    found = {"train": [folder / _FLARE_STRINGS]}
    for split, names in _FLARE_SPLITS.items():
        candidates = (folder / "datasets" / name / _FLARE_STRINGS for name in names)
        if (file := next(filter(Path.is_file, candidates), None)) is not None:
            found[split] = [file]
    return found if len(found) > 1 else {POOL: found["train"]}


def contents_digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        for part in filter(None, (path, _labels_beside(path))):
            with open_bytes(part) as file:
                if part.stat().st_size > MAX_FILE_BYTES:
                    raise InputError(f"{part}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:32]}"


def read_split(files: list[Path], language: Language) -> Split:
    """Read the files, and check each label in them against the automaton."""
    tokenizer = Tokenizer(language)
    places, rows, labels, kinds = [], [], [], []
    for path in files:
        for line in _lines_of(path):
            places.append(f"{path}:{line.number}")
            rows.append(tokenizer.encode(line.words, places[-1], not line.is_whole))
            labels.append(-1 if line.accepted is None else line.accepted)
            kinds.append(KINDS.index(line.kind))
    if len(rows) * max(map(len, rows), default=0) > MAX_PADDED_SYMBOLS:
        raise InputError(f"{files[0]}: strings × longest string passes {MAX_PADDED_SYMBOLS:,}")
    strings = Strings.from_lists(rows)
    accepted = language.engine.accepts(strings)
    if len(wrong := np.flatnonzero(np.array(labels) == ~accepted)):
        verdicts = ("rejected", "accepts") if accepted[wrong[0]] else ("accepted", "rejects")
        bound = f" within data.m = {m}" if (m := language.automaton.slots) else ""
        raise InputError(
            f"{places[wrong[0]]}: labelled {verdicts[0]}, but {language.name} {verdicts[1]} it"
            f"{bound}. {len(wrong):,} of {len(rows):,} labels disagree with the automaton."
        )
    given = np.array(kinds, np.int8)[~accepted]
    return Split(strings[accepted], strings[~accepted], given, np.full(len(given), -1))


def _labels_beside(path: Path) -> Path | None:
    labels = path.with_name(_FLARE_LABELS)
    return labels if path.name == _FLARE_STRINGS and labels.is_file() else None


def _lines_of(path: Path) -> Iterator[Line]:
    with open_bytes(path) as file:
        if (labels := _labels_beside(path)) is not None:
            yield from _flare_lines(read_lines(file, str(path)), path, labels)
        else:
            yield from parse_lines(_without_blank_end(read_lines(file, str(path))), str(path))


def _without_blank_end(texts: Iterable[str]) -> Iterator[str]:
    """Editors leave blank lines at the end, where they do not stand for the empty string."""
    blanks = 0
    for text in texts:
        if text.strip():
            yield from [*[""] * blanks, text]
        blanks = 0 if text.strip() else blanks + 1


def parse_lines(texts: Iterable[str], name: str, keep_blank: bool = False) -> Iterator[Line]:
    """The first line that is not blank decides the format. In plain text, blank is a string."""
    lines = enumerate(texts, start=1)
    opening = []
    for number, text in lines:
        opening.append((number, text))
        if text.strip():
            break
    first = opening[-1][1].strip() if opening else ""
    is_json = first.startswith("{") and '"tokens"' in first
    is_scan = first.startswith("IN:")
    is_labelled = bool(re.fullmatch(r".*(\t(?i:TRUE|FALSE)|\S +(TRUE|FALSE))|TRUE|FALSE", first))
    is_labelled &= first.count("\t") <= 1
    for number, text in chain(opening, lines):
        words = text.split()
        if not words and (is_json or is_labelled or (is_scan and not keep_blank)):
            continue
        if is_json:
            yield _json_line(number, text, name)
        elif words[:1] == ["IN:"]:
            yield Line(number, words[1 : words.index("OUT:") if "OUT:" in words else None], True)
        elif not is_labelled:
            yield Line(number, words)
        elif match := _LABELLED_LINE.fullmatch(text):
            yield Line(number, (match[1] or "").split(), match[2].upper() == "TRUE")
        else:
            raise InputError(f"{name}:{number}: expected a string, a tab, and TRUE or FALSE")


def _json_line(number: int, text: str, name: str) -> Line:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}:{number}: not valid JSON: {error}") from None
    if not isinstance(record, dict) or not isinstance(record.get("tokens"), list):
        raise InputError(f'{name}:{number}: expected an object with a list of "tokens"')
    if record.get("accepted") not in (True, False, None):
        raise InputError(f'{name}:{number}: "accepted" must be true or false')
    kind = record["corruption"] if record.get("corruption") in KINDS else "given"
    return Line(number, list(map(str, record["tokens"])), record.get("accepted"), kind, True)


def _flare_lines(texts: Iterable[str], path: Path, labels_path: Path) -> Iterator[Line]:
    with open_bytes(labels_path) as file:
        labels = [label.strip() for label in read_lines(file, str(labels_path))]
    while labels and not labels[-1]:
        labels.pop()
    for number, (text, label) in enumerate(zip_longest(texts, labels), start=1):
        if label is None and not text.strip():
            continue
        # Without a final newline, a last string that is empty leaves no line behind.
        if label is None or (text is None and number < len(labels)):
            raise InputError(f"{path} and {labels_path.name} differ in length at line {number}")
        if label not in ("0", "1"):
            raise InputError(f"{labels_path}:{number}: expected 0 or 1, not {label[:20]!r}")
        yield Line(number, (text or "").split(), label == "1", is_whole=True)
