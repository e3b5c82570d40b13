"""What `test` and `probe` found, kept in a run's folder for the report.

A finding names its `source`: the weights, the files and the settings that gave it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pdabench.config.identity import digest, is_same
from pdabench.config.keys import Settings
from pdabench.errors import InputError, warn
from pdabench.storage import read_json, write_json
from pdabench.training.run_folder import FORMAT, Record, RunFolder


def source_of(
    folder: RunFolder, phases: Iterable[int], settings: Settings, files: Settings | None = None
) -> Record:
    """`files` has a digest for each setting that names files."""
    return {"weights": folder.weights_digests(phases), "settings": settings | (files or {})}


def add_finding(folder: RunFolder, kind: str, name: str, finding: Record) -> None:
    """It replaces only a finding with the same settings. A read-only run stays usable."""
    settings, path = finding["source"]["settings"], folder.path / kind / f"{name}.json"
    with suppress(InputError):
        there = read_json(path, FORMAT).get("source", {})
        if not is_same(there.get("settings"), settings):
            path = path.with_stem(f"{name}-{digest(settings)[:8]}")
    try:
        write_json(path, finding)
    except InputError as error:
        warn(f"the report will not show this: {error}")


def finding_paths(folder: RunFolder, kind: str) -> Iterator[Path]:
    return iter(sorted((folder.path / kind).glob("[!.]*.json")))


def read_finding(folder: RunFolder, path: Path, result: Record) -> Record:
    """Refuse one that other weights gave than those of `result`."""
    finding = read_json(path, FORMAT)
    if isinstance(source := finding.get("source"), dict):
        theirs = source.get("weights", {})
        ours = result.get("weights") or folder.weights_digests(range(len(result["phases"])))
        is_own = all(ours.get(phase, value) == value for phase, value in theirs.items())
    else:
        # It is from before findings named their weights, and so must the result be.
        trained_on = (finding.get("data") or result.get("data", {})).get("train")
        is_own = "weights" not in result and trained_on == result.get("data", {}).get("train")
    if not is_own:
        raise InputError("it comes from other weights than this run's")
    return finding
