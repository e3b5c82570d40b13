"""Reads a W&B sweep file into the settings of its trials."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from pdabench.config.keys import FIELDS, Settings, flag_settings, settings_from
from pdabench.config.shipped import find_file
from pdabench.errors import InputError, suggest
from pdabench.experiments.distributions import Parameter
from pdabench.runs.config_files import read_settings
from pdabench.util.text import read_document
from pdabench.util.yaml_text import parse_yaml

MAX_TRIALS = 10_000

_KEYS = (
    "method",
    "parameters",
    "command",
    "run_cap",
    "metric",
    "name",
    "description",
    "project",
    "entity",
    "program",
)
_ARGUMENT_MACROS = re.compile(
    r"\$\{args(_(json|json_file|no_equals|no_hyphens|no_boolean_flags|(append|override)_hydra))?\}"
)


@dataclass(frozen=True)
class Sweep:
    """A sweep file, read and checked."""

    name: str
    description: str
    metric: str | None
    method: str
    run_cap: int | None
    parameters: list[Parameter]
    before: Settings
    """What the file's command sets before the trial's parameters."""
    after: Settings

    def points(self, seed: int = 0, count: int | None = None) -> list[Settings]:
        """Return each trial's parameters. A longer random search begins with the same ones."""
        names = [parameter.name for parameter in self.parameters]
        caps = [cap for cap in (count, self.run_cap) if cap is not None]
        rows: Iterator[Any]
        if self.method == "grid":
            grids = [parameter.grid() for parameter in self.parameters]
            caps.append(math.prod(map(len, grids)))
            rows = product(*(grid[: MAX_TRIALS + 1] for grid in grids))
        elif not caps:
            raise InputError("a random search never ends by itself: give it `run_cap`, or --count")
        else:
            generators = (np.random.default_rng([seed, trial]) for trial in range(min(caps)))
            rows = ([parameter.draw(rng) for parameter in self.parameters] for rng in generators)
        if min(caps) > MAX_TRIALS:
            raise InputError(f"the sweep has {min(caps):,} trials; the limit is {MAX_TRIALS:,}")
        # Sweep files are written for Python programs, and spell null as Python does.
        values = ([None if v == "None" else v for v in row] for row in islice(rows, min(caps)))
        return [settings_from(dict(zip(names, row, strict=True))) for row in values]

    def overridden(
        self, points: list[Settings], given: Settings
    ) -> list[tuple[Settings, Settings]]:
        """Return each trial's parameters and all its settings. What the user has `given` wins."""
        return [
            (
                {key: given.get(key, value) for key, value in point.items()},
                self.before | point | self.after | given,
            )
            for point in points
        ]


def read_sweep(name: str) -> Sweep:
    path = find_file(name, "sweeps", "FILE")
    content = parse_yaml(read_document(path), name)
    try:
        return _sweep_of(content, path.stem)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _sweep_of(content: Any, stem: str) -> Sweep:
    if not isinstance(content, dict):
        raise InputError("a sweep file is a mapping with `method` and `parameters`")
    for key in content:
        if key not in _KEYS:
            raise InputError(
                f"`{key}` is not supported without a W&B server. {suggest(key, _KEYS)}"
            )
    if content.get("method") not in ("grid", "random"):
        raise InputError(f"method: {content.get('method')!r} is not supported. Use grid or random.")
    cap, metric = content.get("run_cap"), content.get("metric") or {}
    if cap is not None and (type(cap) is not int or cap < 1):
        raise InputError(f"run_cap: must be a whole number of at least 1, not {cap!r}")
    if not isinstance(metric, dict):
        raise InputError("metric: must be a mapping with `name` and `goal`")
    if unsupported := sorted(metric.keys() - {"name", "goal"}):
        raise InputError(f"`metric.{unsupported[0]}` is not supported without a W&B server")
    if "command" not in content and content.get("program", "pdabench") != "pdabench":
        raise InputError("`program` is not supported: a trial is `pdabench fit`. Use `command`.")
    before, after = _command_settings(content.get("command", ["fit", "${args}"]))
    name = str(content.get("name") or stem)
    places = {f"wandb.{key}": content[key] for key in ("project", "entity") if key in content}
    return Sweep(
        name=name,
        description=str(content.get("description") or ""),
        metric=str(metric["name"]) if metric.get("name") else None,
        method=content["method"],
        run_cap=cap,
        parameters=list(_parameters(content.get("parameters"))),
        before={"wandb.group": name} | places | before,
        after=after,
    )


def _parameters(specs: Any, prefix: str = "") -> Iterator[Parameter]:
    if not isinstance(specs, Mapping) or not specs:
        raise InputError(f"{prefix}parameters: must be a mapping with something in it")
    for name, spec in specs.items():
        if isinstance(spec, Mapping) and list(spec) == ["parameters"]:
            yield from _parameters(spec["parameters"], f"{prefix}{name}.")
        else:
            yield Parameter(prefix + name, spec)


def _command_settings(command: Any) -> tuple[Settings, Settings]:
    """Return what a command sets before and after the parameters. It is read, and never run."""
    if not isinstance(command, list) or "fit" not in command:
        raise InputError("command: only a list that runs `pdabench fit` is supported")
    sides: list[Settings] = [{}]
    words = (
        re.sub(r"\$\{envvar:(\w+)\}", lambda m: os.environ.get(m[1], m[1]), str(word))
        for word in command[command.index("fit") + 1 :]
    )
    for word in words:
        flag, equals, value = word.partition("=")
        if equals and flag.lstrip("+") in FIELDS:
            flag = f"--{flag.lstrip('+')}"
        if flag.startswith("--") and not equals and (value := next(words, "")) == "":
            raise InputError(f"command: {flag} has no value")
        if _ARGUMENT_MACROS.fullmatch(value or word):
            sides.append({})
        elif flag.startswith("--") and not value.startswith("${"):
            is_file = flag == "--config"
            sides[-1] |= read_settings(value) if is_file else flag_settings(flag[2:], value)
        else:
            raise InputError(
                f"command: {value or word} is not supported. Use --config ${{args_json}}."
            )
    if len(sides) != 2:
        raise InputError("command: it must pass the parameters once, as --config ${args_json} does")
    return sides[0], sides[1]
