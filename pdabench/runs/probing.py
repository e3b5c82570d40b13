"""The stored results of `pdabench probe`. This module does not import torch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NotRequired

from pydantic import Field, NonNegativeInt, PositiveInt
from typing_extensions import TypedDict

from pdabench.runs.result import Noted, Source

INPUT_SITE = "layer 0"
"""The name that `models/tracing.py` gives to the input of a backbone's first layer."""
KINDS = ("linear", "mlp")
COLUMNS = ("accuracy", "untrained", "shuffled", "last_tokens")
SWAPS = ("slot", "random", "whole", "nothing", "das", "das_untrained")
STATE_SWAPS = {swap: "state" if swap == "slot" else f"state_{swap}" for swap in SWAPS}
"""Maps the name of each intervention on a stack slot to that of the same one on the state."""
SCORES = ("success", "swapped", "others_kept")


class ProbeScores(TypedDict):
    """The accuracy of one probe for one target at one site, beside its controls."""

    site: str
    probe: str
    target: str
    entries: int
    accuracy: float
    untrained: float
    shuffled: float
    last_tokens: float


class Intervention(TypedDict):
    """The success rates of an interchange intervention (activation patching) at one site."""

    site: str
    swap: str
    dimensions: int
    trials: PositiveInt
    success: float
    swapped: float
    others_kept: float
    interval: NotRequired[list[float]]
    swapped_interval: NotRequired[list[float]]
    others_kept_interval: NotRequired[list[float]]
    readout: NotRequired[str]


class Probing(Noted):
    """The outcome of probing one phase of a run."""

    format: int
    phase: NonNegativeInt
    strings: dict[str, PositiveInt] = Field(min_length=1)
    probes: list[ProbeScores]
    interventions: list[Intervention]
    source: Source

    @property
    def key(self) -> tuple[int, int]:
        """The phase and the number of strings: equal for findings that may be averaged."""
        return self.phase, self.source.settings.get("strings", 0)


def interval_key(score: str) -> str:
    """Return the key of an `Intervention` that holds the interval of this score."""
    return "interval" if score == "success" else f"{score}_interval"


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return Wilson's interval, at z = 1.96, for the share of successes in independent trials."""
    from scipy.stats import binomtest  # It takes half a second, and most commands need no interval.

    low, high = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


def slot_means(probes: Iterable[Mapping[str, Any]]) -> dict[tuple[str, ...], dict[str, float]]:
    """Return the scores by site, probe and target, averaging slots counted from the same end."""
    groups = defaultdict(list)
    for record in probes:
        direction, _, slot = record["target"].partition(" ")
        target = f"slots from the {direction}" if slot else direction
        groups[record["site"], record["probe"], target].append(record)
    return {
        key: {column: fmean(record[column] for record in records) for column in COLUMNS}
        for key, records in groups.items()
    }
