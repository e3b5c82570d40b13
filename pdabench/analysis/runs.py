"""Finds finished runs under folders, and groups those that differ in their seed alone."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from typing_extensions import TypedDict

from pdabench.config.identity import backbone_label, digest, language_label
from pdabench.config.keys import DEFAULTS, Settings, flatten
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.errors import InputError
from pdabench.storage import read_json
from pdabench.training.findings import finding_paths, read_finding
from pdabench.training.identify import later_notes
from pdabench.training.run_folder import Record, RunFolder
from pdabench.training.sweep import runner

DECOMPOSITIONS = ("forced", "latent")


class _Checked(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Phase(_Checked):
    name: str
    best_epoch: int
    test: dict[str, float]


class Example(_Checked):
    """A string with its stacks, or named pictures with values from 0 to 1."""

    tokens: list[str] = []
    true: list[list[str]] = []
    predicted: list[list[str]] = []
    pictures: dict[str, list[list[float]]] = {}


class Epoch(_Checked, extra="allow"):
    __pydantic_extra__: dict[str, float]
    phase: int
    phase_name: str
    epoch: int

    def held_out(self, name: str) -> float | None:
        """The epoch's score on the split that picks the best epoch."""
        values = self.model_extra or {}
        return values.get(f"val/{name}", values.get(f"test_epoch/{name}"))


class Result(_Checked):
    """What analysis reads of `result.json`, checked so that a bad file is listed, not fatal."""

    config: dict[str, Any]
    parameters: int
    system_parameters: dict[str, int] = {}
    test: dict[str, float]
    baseline: dict[str, float]
    ceiling: dict[str, float] = {}
    from_phase: dict[str, int]
    sees_future: list[str]
    notes: list[str]
    modified: dict[str, Any]
    phases: list[_Phase]
    examples: list[Example]
    breakdown: dict[str, dict[str, dict[str, dict[str, float]]]]
    data: dict[str, dict[str, Any]] = {}
    kept_epochs: list[Epoch] = []
    recognition_baseline: str | None = None


class _Source(_Checked):
    settings: dict[str, Any]


class OtherTest(_Checked):
    """What `pdabench test` found on other data."""

    settings: dict[str, Any]
    test: dict[str, float]
    baseline: dict[str, float]
    breakdown: dict[str, dict[str, dict[str, dict[str, float]]]]
    notes: list[str] = []
    sees_future: list[str] = []
    data: dict[str, dict[str, Any]] = {}
    source: _Source | None = None

    @property
    def key(self) -> str:
        """Equal for tests that may be averaged over seeds."""
        if self.source is not None:
            return digest(self.source.settings)
        # It does not name its file's contents, for which the lengths must stand.
        lengths = self.data.get("test", {}).get("lengths")
        return digest([self.settings, lengths] if "data.path" in self.settings else self.settings)

    @property
    def label(self) -> str:
        label = ", ".join(f"{k.partition('.')[2]}={value}" for k, value in self.settings.items())
        return f"{label} ({self.key[:6]})" if "data.path" in self.settings else label

    @property
    def changes_length_alone(self) -> bool:
        return self.settings.keys() <= {"data.min_length", "data.max_length", "data.test_size"}


class _Probe(TypedDict):
    site: str
    probe: str
    target: str
    accuracy: float
    untrained: float
    shuffled: float
    last_tokens: float


class _Intervention(TypedDict):
    site: str
    swap: str
    success: float


class Probing(_Checked):
    phase: int
    probes: list[_Probe]
    interventions: list[_Intervention]
    notes: list[str]
    strings: dict[str, int]
    source: _Source | None = None

    @property
    def key(self) -> tuple[int, int]:
        """The phase and the number of strings: equal for findings that may be averaged."""
        asked = self.source.settings["strings"] if self.source else max(self.strings.values())
        return self.phase, asked


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    identity: Settings
    config: Config
    result: Result
    history: list[Epoch]
    other_tests: list[OtherTest]
    probings: list[Probing]
    left_out: dict[Path, str]
    """Why each of its files that is not shown is left out."""

    def key(self, *left_out: str) -> str:
        return digest({key: value for key, value in self.identity.items() if key not in left_out})


@dataclass
class Found:
    runs: list[Run] = field(default_factory=list)
    problems: dict[Path, str] = field(default_factory=dict)
    """Why each other folder is left out."""


@dataclass
class Pair:
    """The forced and the latent runs of one setting. Either side may be empty."""

    sides: dict[str, list[Run]]
    details: str = ""
    """The settings that tell it from other pairs with its language and backbone."""

    @property
    def runs(self) -> list[Run]:
        return [run for side in self.sides.values() for run in side]

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def has_sides(self) -> bool:
        """Whether the task has a decomposition at all."""
        return self.first.config.task == "oracle"

    @property
    def names(self) -> tuple[str, str]:
        return language_label(self.first.config), backbone_label(self.first.config)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [*self.names, self.details]))

    def side_label(self, side: str) -> str:
        """A model that was never shown a stack is not called forced."""
        scores = self.first.result.test
        matters = side == "latent" or "state_accuracy" in scores
        return f"{self.label}, {side}" if self.has_sides and matters else self.label


Model = TypeVar("Model", bound=_Checked)
Finding = TypeVar("Finding", OtherTest, Probing)


def load_run(folder: RunFolder) -> Run | None:
    """None if the run has not finished."""
    identity, stored = folder.record()["identity"], folder.result() or {}
    if not stored:
        return None
    result, left_out = _checked(Result, stored), dict[Path, str]()
    result.notes += later_notes(folder, stored)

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
                found.append(_checked(model, read_finding(folder, path, stored)))
        # One that names its source takes the place of an older one with the same settings.
        found.sort(key=lambda finding: finding.source is not None)
        return list({finding.key: finding for finding in found}.values())

    history: list[Epoch] = []
    with reading(folder.metrics_path):
        history = [_checked(Epoch, row) for row in folder.history()]
        result.kept_epochs = [Epoch(**row) for row in folder.kept_epochs(stored)]
    config = validate(flatten(result.config))
    tests, probings = findings("tests", OtherTest), findings("probes", Probing)
    return Run(folder, identity, config, result, history, tests, probings, left_out)


def _checked(model: type[Model], content: Record) -> Model:
    try:
        return model(**content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def find_runs(roots: Sequence[Path]) -> Found:
    found, seen = Found(), set()
    failures: dict[Path, str] = {}
    first_with: dict[str, Path] = {}
    for root in roots:
        if not root.is_dir():
            raise InputError(f"no such folder: {root}")
        errors: list[OSError] = []
        for name, folders, files in os.walk(root, onerror=errors.append, followlinks=True):
            path = Path(name)
            is_new, is_run = path.resolve() not in seen, not _RUN_FILES.isdisjoint(files)
            seen.add(path.resolve())
            folders[:] = sorted(f for f in folders if is_new and f[0] != "." and f != "wandb")
            try:
                if is_new and runner.RECORD_NAME in files:
                    failures |= _unfinished_trials(path)
                if is_new and is_run:
                    _add(found, RunFolder(path), first_with)
            except InputError as error:
                found.problems[path] = f"unreadable: {error}"
        found.problems |= {
            Path(error.filename): f"unreadable: {error.strerror}" for error in errors
        }
    finished = {run.folder.path for run in found.runs}
    for path, cause in failures.items():
        if path not in finished and (cause or path not in found.problems):
            found.problems[path] = f"failed: {cause}" if cause else "not started"
    if not found.runs and not found.problems:
        raise InputError(f"no runs under {', '.join(map(str, roots))}")
    return found


_RUN_FILES = frozenset(["run.json", "result.json", "metrics.jsonl"])


def _add(found: Found, folder: RunFolder, first_with: dict[str, Path]) -> None:
    if (run := load_run(folder)) is None:
        found.problems[folder.path] = f"unfinished; epochs so far: {len(folder.history())}"
    elif (first := first_with.setdefault(run.key(), folder.path)) != folder.path:
        found.problems[folder.path] = (
            f"has the settings and seed of {first}, so it is not counted again"
        )
    else:
        found.runs.append(run)


def _unfinished_trials(sweep: Path) -> dict[Path, str]:
    trials = read_json(sweep / runner.RECORD_NAME, runner.FORMAT).get("trials")
    if not isinstance(trials, dict) or not all(isinstance(t, dict) for t in trials.values()):
        raise InputError(f"{runner.RECORD_NAME} is damaged")
    return {
        sweep / name: str(t.get("cause", ""))
        for name, t in trials.items()
        if t.get("status") != "done"
    }


def grouped(runs: Iterable[Run], *left_out: str) -> list[list[Run]]:
    """Runs whose identities agree but for the keys that are left out."""
    groups = defaultdict(list)
    for run in sorted(runs, key=_reading_order):
        groups[run.key(*left_out)].append(run)
    return list(groups.values())


def pairs_of(runs: Iterable[Run]) -> list[Pair]:
    pairs = [
        Pair({d: [r for r in group if r.config.model.decomposition == d] for d in DECOMPOSITIONS})
        for group in grouped(runs, "seed", "model.decomposition")
    ]
    for pair in pairs:
        rivals = [other.first for other in pairs if other.names == pair.names]
        pair.details = distinguishing(pair.first, rivals)
    return pairs


def distinguishing(run: Run, rivals: Sequence[Run]) -> str:
    """The protocol if it is not the usual one, and the run's own value of each key that varies."""
    config, modified = run.config, run.result.modified
    peers = [other for other in rivals if other.config.protocol == config.protocol]
    keys = {key for other in peers for key in other.identity} - {"seed", "model.decomposition"}
    differing = {key for key in keys if len({repr(other.identity.get(key)) for other in peers}) > 1}
    switches = {key for other in peers for key in other.result.modified}
    words = [config.protocol] * (config.protocol != DEFAULTS["protocol"]) + ["modified"] * bool(
        modified
    )
    for key in sorted(differing - switches | modified.keys()):
        value = run.identity.get(key, DEFAULTS.get(key))
        words += _words(key.rpartition(".")[2], value)
    return ", ".join(words)


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [word for inner in sorted(value) for word in _words(inner, value[inner])]
    if isinstance(value, list):
        value = "+".join(map(str, value))
    return [f"{name}={f'{value:.4g}' if isinstance(value, float) else value}"]


def _reading_order(run: Run) -> tuple[Any, ...]:
    data, model = run.config.data, run.config.model
    sizes = (data.k or 0, data.m or 0, data.n or 0)
    return (
        run.config.task,
        run.config.algorithmic.problem,
        data.language,
        data.file or "",
        sizes,
        model.backbone,
        model.layers,
        model.alpha,
        model.lr,
        repr((model.arguments, model.phases, run.config.algorithmic.curriculum)),
        run.config.seed,
    )
