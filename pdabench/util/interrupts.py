"""Ctrl-C and SIGTERM end a command with 130 and 143."""

import os
import signal
import threading
from types import FrameType

_GRACE_SECONDS = 15


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Lightning would catch and turn into the exit status 1."""


received: list[int] = []
"""The signals so far. Libraries may wrap `Interrupted` in errors of their own."""


def install() -> None:
    """Make SIGINT and SIGTERM raise `Interrupted`."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _handle)


def _handle(number: int, frame: FrameType | None) -> None:
    """Raise `Interrupted` on the first signal. A Ctrl-C after that exits at once."""
    received.append(number)
    if len(received) > 1:
        if number == signal.SIGINT:
            os._exit(128 + received[0])
        return
    # Stored files are whole at every moment, so a clean-up that hangs can be cut short.
    timer = threading.Timer(_GRACE_SECONDS, os._exit, [128 + number])
    timer.daemon = True
    timer.start()
    raise Interrupted
