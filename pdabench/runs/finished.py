"""Finds the runs under some folders, and loads all that the finished ones have stored."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product, starmap
from pathlib import Path

from pdabench.config.identity import digest, model_label
from pdabench.config.keys import Settings, flatten
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.errors import DIVERGED, InputError
from pdabench.runs.code_versions.stamp import versions_in
from pdabench.runs.counterexamples import Falsification
from pdabench.runs.findings import (
    PARTS_OF_KIND,
    Finding,
    finding_paths,
    is_of_todays_code,
    read_finding,
)
from pdabench.runs.folder import RunFolder
from pdabench.runs.migrations import started_from_other_weights
from pdabench.runs.migrations.misreading import misreading_note
from pdabench.runs.probing import Probing
from pdabench.runs.result import Epoch, Fingerprint, Record, Result, Retest, are_other_models
from pdabench.util.grouping import grouped_by
from pdabench.util.provenance import changed_packages
from pdabench.util.storage import read_json

SWEEP_RECORD, SWEEP_FORMAT = "sweep.json", 1
_RUN_FILES = frozenset(["run.json", "result.json", "metrics.jsonl"])


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    identity: Settings
    config: Config
    result: Result
    history: list[Epoch]
    other_tests: list[Retest]
    probings: list[Probing]
    left_out: dict[Path, str]
    """Why each of its files that is not shown is left out."""
    record: Record = field(default_factory=dict)
    """Its `run.json`, which says what code trained it."""
    fingerprint: Fingerprint | None = None
    trial: Record = field(default_factory=dict)
    """What the record of its sweep or comparison says of it."""
    falsifications: list[Falsification] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The user's own name for its model, or else its backbone's."""
        return str(self.trial.get("name") or model_label(self.config))

    def key(self, *left_out: str) -> str:
        return digest({key: value for key, value in self.identity.items() if key not in left_out})


@dataclass
class Found:
    runs: list[FinishedRun] = field(default_factory=list)
    problems: dict[Path, str] = field(default_factory=dict)
    """Why each other folder is left out."""
    diverged: list[Settings] = field(default_factory=list)
    """The identities of the trials that diverged."""


def load_run(folder: RunFolder) -> FinishedRun | None:
    """Load all that a run has stored, or return None if it has not finished."""
    record, stored = folder.record(), folder.result()
    if stored is None:
        return None
    result, left_out = stored, dict[Path, str]()
    if note := misreading_note(folder):
        result.notes["misread"] = note

    @contextmanager
    def reading(path: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            left_out[path] = str(error).removeprefix(f"{path} ").removeprefix("is ")

    def findings(kind: str, model: type[Finding]) -> list[Finding]:
        found = []
        for path in finding_paths(folder, kind):
            with reading(path):
                found.append(read_finding(folder, path, model, result))
        # Of two with the same settings, the one that names its weights is kept.
        found.sort(key=lambda finding: bool(finding.source.weights))
        return list({finding.key: finding for finding in found}.values())

    history: list[Epoch] = []
    with reading(folder.metrics_path):
        history = [Epoch.read(row, folder.metrics_path) for row in folder.history()]
    config = validate(flatten(result.config))
    tests, probings = findings("tests", Retest), findings("probes", Probing)
    searches = findings("counterexamples", Falsification)
    parts = (config, result, history, tests, probings, left_out, record, folder.fingerprint())
    return FinishedRun(folder, record["identity"], *parts, _trial_of(folder), searches)


def _trial_of(folder: RunFolder) -> Record:
    path = Path(os.path.abspath(folder.path))
    with suppress(OSError, InputError):
        status = (path.parent / SWEEP_RECORD).stat()
        return _remembered_trials(path.parent, status.st_ino, status.st_mtime_ns).get(path, {})
    return {}


@lru_cache(maxsize=8)
def _remembered_trials(sweep: Path, *version: int) -> dict[Path, Record]:
    return _trials_of(sweep)


def find_runs(roots: Sequence[Path]) -> Found:
    found, trials = Found(), dict[Path, Record]()
    for path, files in _walk(roots, found.problems):
        try:
            if SWEEP_RECORD in files:
                trials |= _trials_of(path)
            if not _RUN_FILES.isdisjoint(files):
                _add(found, RunFolder(path))
        except InputError as error:
            found.problems[path] = f"unreadable: {error}"
    _mark_other_code(found.runs)
    _leave_out_repeats(found)
    _leave_out_findings_of_other_code(found.runs)
    _account_for(trials, found)
    if not found.runs and not found.problems:
        raise InputError(f"no runs under {', '.join(map(str, roots))}")
    _mark_fixed_data(found.runs)
    return found


def _account_for(trials: dict[Path, Record], found: Found) -> None:
    """List as problems those of a sweep's trials that are not among the runs."""
    finished = {run.folder.path.resolve() for run in found.runs}
    listed = {path.resolve(): path for path in found.problems}
    for path, trial in trials.items():
        if (real := path.resolve()) in finished:
            continue
        is_done, cause = trial.get("status") == "done", str(trial.get("cause", ""))
        if cause and not is_done:
            found.problems[listed.get(real, path)] = f"failed: {cause}"
        elif real not in listed:
            found.problems[path] = "missing: it had finished" if is_done else "not started"
        if cause.startswith(DIVERGED):
            with suppress(InputError):
                found.diverged.append(RunFolder(path).record()["identity"])


def run_folders(roots: Sequence[Path]) -> list[RunFolder]:
    """Return every run folder that is one of `roots` or lies under one, finished or not."""
    found: dict[Path, RunFolder] = {}
    for root in roots:
        if not (paths := [path for path, files in _walk([root], {}) if "run.json" in files]):
            raise InputError(f"{root} is not a run folder, with a run.json, and holds none")
        found |= {path.resolve(): RunFolder(path) for path in paths}
    return list(found.values())


def _walk(roots: Sequence[Path], problems: dict[Path, str]) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder once, with its files."""
    seen = set()

    def unreadable(error: OSError) -> None:
        problems[Path(error.filename)] = f"unreadable: {error.strerror}"

    for root in roots:
        if not root.is_dir():
            raise InputError(f"no such folder: {root}")
        for name, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
            is_new = (real := Path(name).resolve()) not in seen
            seen.add(real)
            folders[:] = sorted(f for f in folders if is_new and f[0] != "." and f != "wandb")
            if is_new:
                yield Path(name), files


def _mark_fixed_data(runs: Sequence[FinishedRun]) -> None:
    """Restore the `data.seed` that an identity omits as equal to `seed`, if sibling runs fix it."""
    families = defaultdict(list)
    for run in runs:
        families[run.key("seed", "data.seed")].append(run)
    for family in families.values():
        fixed = {run.identity["data.seed"] for run in family if "data.seed" in run.identity}
        others = [run for run in family if "data.seed" not in run.identity]
        for run in others:
            if run.config.seed in fixed and (len(others) == 1 or run.config.data.seed is not None):
                run.identity["data.seed"] = run.config.seed


def _add(found: Found, folder: RunFolder) -> None:
    if (run := load_run(folder)) is None:
        found.problems[folder.path] = f"unfinished; epochs so far: {len(folder.history())}"
    else:
        found.runs.append(run)


def _leave_out_repeats(found: Found) -> None:
    firsts: dict[str, FinishedRun] = {}
    for run in found.runs:
        if (first := firsts.setdefault(run.key(), run)) is not run:
            found.problems[run.folder.path] = (
                f"has the settings and seed of {first.folder.path}, so it is not counted again"
            )
    found.runs = list(firsts.values())


def _mark_other_code(runs: Sequence[FinishedRun]) -> None:
    """Add `code` to the identities of a model whose runs come from code that behaves otherwise.

    They are then shown side by side, and never averaged.
    """
    for family in grouped_by(runs, lambda run: run.key("seed", "data.seed", "model.lr")).values():
        versions: dict[str, list[FinishedRun]] = {}
        for code, same_code in grouped_by(family, _name_of_code).items():
            alike = (
                name
                for name, others in versions.items()
                if not any(starmap(_differ_in_code, product(same_code, others)))
            )
            versions.setdefault(next(alike, code), []).extend(same_code)
        for name, members in versions.items() if len(versions) > 1 else ():
            for run in members:
                run.identity["code"] = name


def _name_of_code(run: FinishedRun) -> str:
    """Return a short name that is equal for runs of the very same code."""
    keys = ("pdabench", "source", "code", "packages", "fingerprint")
    return digest([run.record.get(key) for key in keys])[:8]


def _differ_in_code(run: FinishedRun, other: FinishedRun) -> bool:
    ours, theirs = run.record, other.record
    parts = ours["code"] | theirs["code"]
    if versions_in(ours["code"], parts) != versions_in(theirs["code"], parts):
        return True
    if changed_packages(ours["packages"], theirs["packages"]):
        return True
    if are_other_models(run.fingerprint, other.fingerprint):
        return True
    if len({started_from_other_weights(r.identity, r.result.format) for r in (run, other)}) > 1:
        return True
    if run.identity != other.identity:
        return False
    if run.result.data != other.result.data:
        return True
    return not (ours["code"] and theirs["code"]) and run.result.test != other.result.test


def _leave_out_findings_of_other_code(runs: Sequence[FinishedRun]) -> None:
    """Where the seeds of one model have findings of several versions, keep today's alone."""
    fields = {"tests": "other_tests", "probes": "probings", "counterexamples": "falsifications"}
    families = grouped_by(runs, lambda run: run.key("seed", "data.seed")).values()
    for family, (kind, name) in product(families, fields.items()):
        sources = [finding.source for run in family for finding in getattr(run, name)]
        if len({digest(versions_in(each.code, PARTS_OF_KIND[kind])) for each in sources}) < 2:
            continue
        for run in family:
            findings = getattr(run, name)
            current = [each for each in findings if is_of_todays_code(each.source, kind)]
            if len(current) < len(findings):
                run.left_out[run.folder.path / kind] = (
                    "made by another version of pdabench's code than those of other seeds"
                )
                findings[:] = current


def _trials_of(sweep: Path) -> dict[Path, Record]:
    trials = read_json(sweep / SWEEP_RECORD, SWEEP_FORMAT).get("trials")
    if not isinstance(trials, dict) or not all(isinstance(t, dict) for t in trials.values()):
        raise InputError(f"{SWEEP_RECORD} is damaged")
    return {sweep / name: trial for name, trial in trials.items()}
