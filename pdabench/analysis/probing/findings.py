"""Reads what `pdabench probe` found. Nothing here imports torch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

KINDS = ("linear", "mlp")
COLUMNS = ("accuracy", "untrained", "shuffled", "last_tokens")
SWAPS = ("slot", "random", "whole", "nothing")
SCORES = ("success", "swapped", "others_kept")


def slot_means(probes: Iterable[Mapping[str, Any]]) -> dict[tuple[str, ...], dict[str, float]]:
    """By site, probe and target, with the slots of each direction as one: their plain mean."""
    groups = defaultdict(list)
    for record in probes:
        direction, *slot = record["target"].split()
        target = f"slots from the {direction}" if slot else direction
        groups[record["site"], record["probe"], target].append(record)
    return {
        key: {column: fmean(record[column] for record in records) for column in COLUMNS}
        for key, records in groups.items()
    }
