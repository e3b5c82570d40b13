"""Builds a task with answers from its class, and draws the examples of its splits."""

import math
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from pdabench.config.sections import DataConfig
from pdabench.config.user_class import UserClass, task_class
from pdabench.errors import InputError
from pdabench.formal.answers import TaskLanguage
from pdabench.formal.corruption import Filter
from pdabench.formal.strings import Strings
from pdabench.util.wording import Waiting

_KEY = "data.language"
_LENGTHS_THAT_SHOW_REPEATING = 40
_FEWEST_DRAWS_A_ROUND, _MOST_DRAWS_A_ROUND = 64, 20_000
# A length is given up after this many draws of which none was usable. A split owns a tenth of the
# hashes or more, so that happens to a length with many examples with a chance of 2e-14.
_MOST_MISSES = 300


def task_language(name: str, built_in: str, arguments: Mapping[str, Any]) -> TaskLanguage:
    """Build the task that `data.language` names: a user's class, or else the class `built_in`."""
    if (user_class := task_class(name)) is None:
        with _as_bad_input(f"data.arguments: {name}"):
            return TaskLanguage.of(name, _built(name, pkgutil.resolve_name(built_in), arguments))

    # Importing a user's file needs torch, which a built-in task does without.
    from pdabench.user_code.importing import import_class

    imported = import_class(user_class, object)

    def build() -> Any:
        with _running(user_class, f"building {user_class.name}"):
            return _built(user_class.name, imported, arguments)

    running = partial(_running, user_class, f"{user_class.name}.sample")
    return replace(TaskLanguage.of(user_class.name, build(), running), rebuild=build)


def _built(name: str, cls: type, arguments: Mapping[str, Any]) -> Any:
    """Call a task's class with `data.arguments`, or say which arguments it takes."""
    try:
        signature(cls).bind(**arguments)
    except TypeError as error:
        taken = ", ".join(signature(cls).parameters) or "no arguments"
        raise InputError(f"data.arguments: {name}: {error}. It takes {taken}.") from None
    return cls(**arguments)


@contextmanager
def _running(user_class: UserClass, action: str) -> Iterator[None]:
    """Run a user's task as a user's layer is run: errors name its line, and its files are noted."""
    from pdabench.user_code.importing import blamed_on, in_its_folder

    with blamed_on(action, _KEY), in_its_folder(user_class.source):
        yield


class TaskPopulation:
    """The examples of a task within a config's lengths. They cannot be counted or listed."""

    size = math.inf

    def __init__(self, language: TaskLanguage, data: DataConfig) -> None:
        assert data.min_length is not None and data.max_length is not None
        self._language = language
        self.lengths = np.arange(data.min_length, data.max_length + 1)
        spread = np.linspace(data.min_length, data.max_length, _LENGTHS_THAT_SHOW_REPEATING)
        self._spread_lengths = spread.round().astype(int)

    def check(self) -> None:
        """Refuse a task that is faulty on a few examples, or does not repeat."""
        with _as_bad_input(f"{_KEY}: {self._language.name}"):
            self._language.check_repeats(self._spread_lengths)

    def digest(self) -> str:
        """Return a digest of a few examples, which is the same for every seed."""
        return self._language.digest(self._spread_lengths)[:16]

    def everything(self) -> Strings:
        """Refuse the task, since all examples are asked for only if a split has none."""
        raise InputError(
            f"{_KEY}: {self._language.name} gives too few different inputs at lengths "
            f"{self.lengths[0]} to {self.lengths[-1]} for training, validation and test each to "
            "have their own. Raise data.max_length, and check that `sample` draws from `rng`."
        )

    def draw(self, count: int, usable: Filter, rng: np.random.Generator) -> Strings | None:
        """Draw with replacement from the usable examples, or return None if there are none.

        The length is kept while the example is redrawn, unless the split has no example of it.
        """
        lengths, pending = rng.choice(self.lengths, count), np.arange(count)
        tries, hits = np.zeros((2, self.lengths[-1] + 1), np.int64)
        parts, places = [], []
        waiting = Waiting(f"drawing {count:,} examples")
        while len(pending):
            waiting.at(1 - len(pending) / count)
            is_hopeless = (tries >= _MOST_MISSES) & (hits == 0)
            if not len(open_lengths := self.lengths[~is_hopeless[self.lengths]]):
                return None
            moved = pending[is_hopeless[lengths[pending]]]
            lengths[moved] = rng.choice(open_lengths, len(moved))
            rows = pending[:_MOST_DRAWS_A_ROUND].repeat(
                max(1, _FEWEST_DRAWS_A_ROUND // len(pending))
            )
            with _as_bad_input(f"{_KEY}: {self._language.name}"):
                drawn = self._language.draw(lengths[rows], rng)
            good = np.flatnonzero(usable(drawn))
            np.add.at(tries, lengths[rows], 1)
            np.add.at(hits, lengths[rows[good]], 1)
            done, first = np.unique(rows[good], return_index=True)
            parts.append(drawn[good[first]])
            places.append(done)
            pending = np.delete(pending, pending.searchsorted(done))
        return Strings.join(parts)[np.argsort(np.concatenate(places))]


@contextmanager
def _as_bad_input(place: str) -> Iterator[None]:
    """Report the ValueError with which a built-in task refuses an argument or a length."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        cause = " ".join([str(error), *getattr(error, "__notes__", ())])
        raise InputError(f"{place}: {cause}") from None
