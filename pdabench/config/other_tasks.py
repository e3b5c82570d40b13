"""Defaults and checks for the slides' tasks, which share a part of `data` and `model`."""

import os

from pdabench.config.keys import DEFAULTS, Settings, ignore
from pdabench.config.schema import TASK_SECTIONS, foreign_keys
from pdabench.config.sources import language_file
from pdabench.errors import InputError

_WIDTH = 100
_SIZES = ("data.train_size", "data.val_size", "data.test_size")
_LENGTHS = ("data.min_length", "data.max_length")
# For each problem: the slides' least and most length, the shortest that makes sense, and its keys.
_PROBLEMS: dict[str, tuple[int, int, int, Settings]] = {
    "copy": (1, 20, 1, {"bits": 8}),
    "repeat_copy": (1, 10, 1, {"bits": 8, "max_repeats": 10}),
    "associative_recall": (2, 6, 2, {"bits": 6}),
    "ngrams": (200, 200, 1, {"bits": 6}),
    "priority_sort": (20, 20, 1, {"bits": 8}),
    "addition": (15, 15, 1, {}),
    "memorize": (20, 20, 1, {"symbols": 64}),
    "programs": (4, 4, 1, {"nesting": 1}),
    "text": (1, 100, 1, {}),
}


def ignore_other_sections(settings: Settings) -> None:
    for key in settings:
        if (section := key.partition(".")[0]) in TASK_SECTIONS and section != settings["task"]:
            ignore(settings, key, f"the task is {settings['task']}, not {section}")


def shortest_example(settings: Settings) -> int:
    problem = settings["algorithmic.problem"]
    return settings["algorithmic.bits"] if problem == "ngrams" else _PROBLEMS[problem][2]


def fill_other_task(settings: Settings) -> None:
    task = settings["task"]
    for key in foreign_keys(task):
        ignore(settings, key, f"the task {task} has no such setting")
    if not settings["model.parameters"]:
        settings["model.hidden_size"] = settings["model.hidden_size"] or _WIDTH
    fill = {"algorithmic": _algorithmic, "transduce": _transduce, "parse": _parse, "grid": _grid}
    is_generated = fill[task](settings)
    if settings["data.path"] is not None:
        settings["data.path"] = os.path.abspath(os.path.expanduser(settings["data.path"]))
    for key in () if is_generated else _SIZES:
        ignore(settings, key, "all of the data is used")


def _fill_lengths(settings: Settings, least: int, most: int, shortest: int) -> None:
    low, high = (settings[key] for key in _LENGTHS)
    high = max(most, low or 0) if high is None else high
    low = (high if least == most else min(least, high)) if low is None else low
    if low < shortest:
        raise InputError(f"data.min_length and data.max_length: must be at least {shortest} here")
    settings.update(zip(_LENGTHS, (low, high), strict=True))


def _algorithmic(settings: Settings) -> bool:
    problem = settings["algorithmic.problem"]
    least, most, _, own = _PROBLEMS[problem]
    for name in ("bits", "symbols", "max_repeats", "nesting"):
        if name not in own:
            ignore(settings, f"algorithmic.{name}", f"the problem {problem} has no such setting")
        elif settings[f"algorithmic.{name}"] is None:
            settings[f"algorithmic.{name}"] = own[name]
    if problem != "text":
        ignore(settings, "data.path", f"the problem {problem} is generated")
    elif settings["data.path"] is None:
        raise InputError("data.path: the problem text needs a text file")
    else:
        ignore(settings, "algorithmic.curriculum", "a text is cut into pieces of one length")
    if settings["algorithmic.curriculum"] == "none":
        settings["algorithmic.curriculum_epochs"] = DEFAULTS["algorithmic.curriculum_epochs"]
    _fill_lengths(settings, least, most, shortest_example(settings))
    if problem == "programs" and settings["data.max_length"] > 18:
        raise InputError("data.max_length: a program's numbers have at most 18 digits")
    return problem != "text"


def _transduce(settings: Settings) -> bool:
    if settings["data.path"] is not None:
        ignore(settings, "transduce.source", "the pairs come from data.path")
    else:
        for key in ("transduce.input_units", "transduce.output_units"):
            ignore(settings, key, "it is for the pairs of data.path")
    is_generated = settings["data.path"] is None and settings["transduce.source"] == "frames"
    if is_generated:
        _fill_lengths(settings, 1, 12, 1)
    for key in () if is_generated else ("transduce.symbols", "transduce.noise"):
        ignore(settings, key, "it shapes the generated frames")
    return is_generated


def _parse(settings: Settings) -> bool:
    systems = settings["parse.systems"]
    if "generative" in systems and "discriminative" not in systems[: systems.index("generative")]:
        raise InputError("parse.systems: generative needs discriminative before it, for proposals")
    if settings["data.path"] is not None:
        ignore(settings, "data.file", "the trees come from data.path")
    if settings["data.file"] is not None:
        settings["data.file"] = str(language_file(settings["data.file"]))
        _fill_lengths(settings, 1, 40, 1)
    return settings["data.file"] is not None


def _grid(settings: Settings) -> bool:
    if "cnn" in settings["grid.systems"] and settings["grid.dimensions"] > 3:
        raise InputError("grid.systems: the cnn takes at most 3 dimensions. Leave it out.")
    from_files = settings["data.path"] is not None
    if from_files:
        ignore(settings, "grid.source", "the images come from data.path")
    is_generated = settings["grid.source"] == "shapes"
    if not is_generated:
        ignore(settings, "grid.size", "it shapes the generated images")
    if not is_generated and not from_files:
        ignore(settings, "grid.dimensions", "the digits have two")
        if settings["grid.goal"] == "segment":
            raise InputError("grid.goal: the digits have no masks. Use grid.source: shapes.")
    return is_generated
