"""Writes splits for other programs to read."""

import json
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np

from pdabench.data.records import json_lines, lookup
from pdabench.data.split_names import LONG_VAL
from pdabench.data.splits import Split, Splits
from pdabench.formal.corruption import KINDS
from pdabench.formal.files.loader import imported_files
from pdabench.formal.language import Language
from pdabench.formal.strings import Strings
from pdabench.util.storage import Opener
from pdabench.util.text import read_document

FORMAT = 1
ABOUT = "dataset.json"
LONG = "long"
DRAWS = {"test": "draws", LONG: "long_draws"}
"""For each test, the file of strings that no hash has filtered, for `excess_cross_entropy`."""
_SYMBOLS_AT_ONCE = 200_000
_FLARE_PLACES = {"train": ".", "val": "datasets/validation-short", "test": "datasets/test"}
_FLARE_PLACES |= {LONG_VAL: "datasets/validation-long", LONG: "datasets/test-long"}
_FLARE_PLACES |= {name: f"datasets/{name}" for name in DRAWS.values()}
_FLARE_FILES = ("main.tok", "labels.txt", "next-symbols.jsonl")
FILE_NAMES = (
    *(f"{name}.jsonl" for name in _FLARE_PLACES),
    *(f"{place}/{name}" for place in _FLARE_PLACES.values() for name in _FLARE_FILES),
)
"""All that either layout has."""


def language_files(file: str) -> dict[str, str]:
    """Return the texts of a language's file and of those that it imports, by their places."""
    path = Path(file)
    files = (path, *imported_files(path))
    return {part.relative_to(path.parent).as_posix(): read_document(part) for part in files}


def write_jsonl(splits: Splits, language: Language, folder: Path, replacing: Opener) -> None:
    for name, split in splits.parts.items():
        with replacing(folder / f"{name}.jsonl") as file:
            for strings, kinds in _pieces(split):
                extras = [f', "corruption": "{kind}"' if kind else "" for kind in kinds]
                file.writelines(line.encode() for line in json_lines(language, strings, extras))


def write_flare(splits: Splits, language: Language, folder: Path, replacing: Opener) -> None:
    """Write FLaRe's layout: the training strings at the top, the others under `datasets`."""
    for name, split in splits.parts.items():
        place = folder / _FLARE_PLACES[name]
        with (
            replacing(place / "main.tok") as texts,
            replacing(place / "labels.txt") as labels,
            replacing(place / "next-symbols.jsonl") as masks,
        ):
            for strings, kinds in _pieces(split):
                texts.writelines(
                    f"{' '.join(s)}\n".encode() for s in strings.spell(language.alphabet)
                )
                labels.writelines(b"0\n" if kind else b"1\n" for kind in kinds)
                accepted = strings[np.array([not kind for kind in kinds])]
                masks.writelines(line.encode() for line in _next_symbols(language, accepted))


def _next_symbols(language: Language, accepted: Strings) -> Iterator[str]:
    trace = language.annotation(accepted, with_stacks=False)
    rows = (
        {"s": " ".join(sorted(compress(language.alphabet, row))), "e": bool(row[-1])}
        for row in trace.mask_table
    )
    steps = lookup([json.dumps(row, separators=(",", ":")) for row in rows], trace.masks)
    for start, count in zip(trace.starts.tolist(), trace.entries.tolist(), strict=True):
        yield f"[{','.join(steps[start : start + count])}]\n"


def _pieces(split: Split) -> Iterator[tuple[Strings, list[str]]]:
    """Yield the strings with their kinds, each accepted one before its negative example."""
    accepted = len(split.accepted)
    strings = Strings.join([split.accepted, split.rejected])
    kinds = [""] * accepted + [KINDS[kind] for kind in split.kinds]
    places = np.append(np.arange(accepted), np.where(split.sources < 0, accepted, split.sources))
    order, size = np.argsort(places, kind="stable"), max(1, _SYMBOLS_AT_ONCE // (strings.width + 1))
    for rows in np.split(order, range(size, len(order), size)):
        yield strings[rows], [kinds[row] for row in rows]
