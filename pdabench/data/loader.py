"""What a DataModule gives a Trainer in place of a torch DataLoader."""

from collections.abc import Callable, Iterator
from typing import Any


class Loader:
    """Yields batches that are on the Trainer's device and already shared out among the ranks."""

    def __init__(self, length: int, batches: Callable[[], Iterator[Any]]) -> None:
        self._length, self._batches = length, batches

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        # Lightning opens an iterator before the epoch starts, so nothing is made until it is read.
        yield from self._batches()
