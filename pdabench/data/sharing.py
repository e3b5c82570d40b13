"""Lets the runs of one worker process share what they compute from the same strings."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_recent: ContextVar[dict[str, "DatasetCache"] | None] = ContextVar("shared_data", default=None)


class DatasetCache:
    """Values computed from one data set, each under a key that says all that it depends on."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value under `key`, and call `make` for it the first time."""
        if key not in self._values:
            self._values[key] = make()
        return self._values[key]


@contextmanager
def sharing_data() -> Iterator[None]:
    """Return a context in which a run takes over the last run's cache, if its data is the same."""
    token = _recent.set({})
    try:
        yield
    finally:
        _recent.reset(token)


def cache_for(name_the_data: Callable[[], str]) -> DatasetCache:
    """Return the cache of the data with this name. Outside `sharing_data` it is always empty."""
    if (recent := _recent.get()) is None:
        return DatasetCache()
    name = name_the_data()
    if name not in recent:
        recent.clear()
    return recent.setdefault(name, DatasetCache())
