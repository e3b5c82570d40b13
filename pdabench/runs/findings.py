"""Stores and reads *findings*: the results of `test`, `probe` and `falsify` in a run's folder.

A finding's `source` records the weights, files, settings and code versions that produced it.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pdabench.config.identity import digest, is_same
from pdabench.config.keys import Settings
from pdabench.errors import InputError, warn
from pdabench.runs.code_versions.parts import FALSIFY, PROBES, TRAINING, parts_that_train
from pdabench.runs.code_versions.stamp import change_since, refuse_if_edited, versions_of
from pdabench.runs.counterexamples import Falsification
from pdabench.runs.folder import RunFolder
from pdabench.runs.migrations import current_finding
from pdabench.runs.probing import Probing
from pdabench.runs.result import FORMAT, Result, Retest, Source
from pdabench.util.storage import read_json, write_json

Finding = TypeVar("Finding", Retest, Probing, Falsification)


PARTS_BY_SUBFOLDER = {
    "tests": [TRAINING],
    "probes": [TRAINING, PROBES],
    "counterexamples": [TRAINING, FALSIFY],
}
"""The code parts that each subfolder's findings depend on, besides the run's backbone."""


def source_of(
    folder: RunFolder, subfolder: str, phases: Iterable[int], settings: Settings
) -> Source:
    """Return the provenance of a new finding. `settings` must have digests in place of paths."""
    parts = [*parts_that_train(folder.config()), *PARTS_BY_SUBFOLDER[subfolder]]
    refuse_if_edited(parts)
    return Source(
        weights=folder.weights_digests(phases), code=versions_of(parts), settings=settings
    )


def is_from_current_code(source: Source, subfolder: str) -> bool:
    """Return whether a finding was made by the versions of the code that are running."""
    return not change_since(source.code, [*source.code, *PARTS_BY_SUBFOLDER[subfolder]])


def add_finding(folder: RunFolder, subfolder: str, name: str, finding: Finding) -> None:
    """Save a finding, replacing one with the same settings. Only warn if it cannot be written."""
    settings, path = finding.source.settings, folder.path / subfolder / f"{name}.json"
    with suppress(InputError):
        stored_source = read_json(path, FORMAT).get("source", {})
        if not is_same(stored_source.get("settings"), settings):
            path = path.with_stem(f"{name}-{digest(settings)[:8]}")
    try:
        write_json(path, finding.stored())
    except InputError as error:
        warn(f"the report will not show this: {error}")


def finding_paths(folder: RunFolder, subfolder: str) -> list[Path]:
    """Return the run's files in `tests`, `probes` or `counterexamples`."""
    return sorted((folder.path / subfolder).glob("[!.]*.json"))


def read_finding(
    folder: RunFolder, path: Path, finding_type: type[Finding], result: Result
) -> Finding:
    """Read a finding, and refuse it if it came from other weights than those of `result`."""
    stored = current_finding(
        read_json(path, FORMAT), result.model_dump(include={"data", "weights"})
    )
    finding = finding_type.read(stored, path)
    if isinstance(finding, Probing) and finding.phase >= len(result.phases):
        raise InputError(f"it is of phase {finding.phase}, which this run does not have")
    run_weights = result.weights or folder.weights_digests(range(len(result.phases)))
    for phase, checksum in finding.source.weights.items():
        if run_weights.get(phase, checksum) != checksum:
            raise InputError("it comes from other weights than this run's")
    return finding
