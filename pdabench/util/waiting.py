"""Gives a sign of life during work that is usually over in a moment, but may take minutes."""

import sys
import time

_FIRST_SECONDS, _MOST_SECONDS = 2, 30


class Waiting:
    """Says on standard error how far some work has got, but only once it has taken a while."""

    def __init__(self, work: str) -> None:
        self._work, self._pause = work, _FIRST_SECONDS
        self._next = time.monotonic() + self._pause

    def at(self, share: float) -> None:
        """Report that this share of the work is done, if it is time for another line."""
        if (now := time.monotonic()) > self._next:
            print(f"pdabench: {self._work}: {share:.0%}", file=sys.stderr, flush=True)
            self._pause = min(_MOST_SECONDS, 2 * self._pause)
            self._next = now + self._pause
