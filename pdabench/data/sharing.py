"""Lets the runs of one worker share what they make of the same strings."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_recent: ContextVar[dict[str, "Made"] | None] = ContextVar("shared_data", default=None)


class Made:
    """What has been made of one data set, each under a key that says all that it depends on."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._values:
            self._values[key] = make()
        return self._values[key]


@contextmanager
def sharing_data() -> Iterator[None]:
    token = _recent.set({})
    try:
        yield
    finally:
        _recent.reset(token)


def made_of(name_the_data: Callable[[], str]) -> Made:
    """Return what earlier runs made of some data, which is nothing outside `sharing_data`."""
    if (recent := _recent.get()) is None:
        return Made()
    name = name_the_data()
    if name not in recent:
        recent.clear()
    return recent.setdefault(name, Made())
