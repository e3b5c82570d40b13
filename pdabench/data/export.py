"""Writes splits for other programs to read."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pdabench.data.records import json_lines
from pdabench.data.splits import Split, Splits
from pdabench.formal.corruption import KINDS
from pdabench.formal.engine import Engine
from pdabench.formal.strings import Strings
from pdabench.storage import Opener

FORMAT = 1
_STRINGS_AT_ONCE = 4_096
_FLARE_PLACES = {"train": ".", "val": "datasets/validation-short", "test": "datasets/test"}
_FLARE_FILES = ("main.tok", "labels.txt", "next-symbols.jsonl")
FILE_NAMES = (
    *(f"{name}.jsonl" for name in _FLARE_PLACES),
    *(f"{place}/{name}" for place in _FLARE_PLACES.values() for name in _FLARE_FILES),
)
"""All that either layout has."""


def write_jsonl(splits: Splits, engine: Engine, folder: Path, replacing: Opener) -> None:
    for name, split in splits.parts.items():
        with replacing(folder / f"{name}.jsonl") as file:
            for line in _lines(split, engine):
                file.write(line.encode())


def write_flare(splits: Splits, engine: Engine, folder: Path, replacing: Opener) -> None:
    """FLaRe's layout: the training strings at the top, and the other splits under `datasets`."""
    for name, split in splits.parts.items():
        place = folder / _FLARE_PLACES[name]
        with (
            replacing(place / "main.tok") as strings,
            replacing(place / "labels.txt") as labels,
            replacing(place / "next-symbols.jsonl") as masks,
        ):
            for record in map(json.loads, _lines(split, engine)):
                strings.write(f"{' '.join(record['tokens'])}\n".encode())
                labels.write(b"%d\n" % record["accepted"])
                if record["accepted"]:
                    steps = zip(record["next"], record["can_end"], strict=True)
                    row = [{"s": " ".join(sorted(symbols)), "e": end} for symbols, end in steps]
                    masks.write(f"{json.dumps(row, separators=(',', ':'))}\n".encode())


def _lines(split: Split, engine: Engine) -> Iterator[str]:
    """Each accepted string, followed by its negative example."""
    accepted = len(split.accepted)
    strings = Strings.join([split.accepted, split.rejected])
    extras = [""] * accepted + [f', "corruption": "{KINDS[kind]}"' for kind in split.kinds]
    places = np.append(np.arange(accepted), np.where(split.sources < 0, accepted, split.sources))
    order = np.argsort(places, kind="stable")
    for rows in np.split(order, range(_STRINGS_AT_ONCE, len(order), _STRINGS_AT_ONCE)):
        yield from json_lines(engine, strings[rows], [extras[row] for row in rows])
