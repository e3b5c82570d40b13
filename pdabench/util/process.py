"""Sets up a command's process: fast imports of torch, and a clean exit on a signal, and `--debug`.

It imports neither torch nor NumPy, since it must run before they load.
"""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_CLEAN_UP_SECONDS = 15

# A mode, like `torch.no_grad`, and no config key: it changes how a run is shown, and not the run.
_is_debugging = ContextVar("debugging", default=False)
# `gc.get_freeze_count` cannot tell, since Python 3.12 starts with frozen objects.
_has_frozen = False


@contextmanager
def debugging(enabled: bool) -> Iterator[None]:
    """Within this context all work stays in this process, uncompiled and with no live display."""
    token = _is_debugging.set(enabled)
    try:
        yield
    finally:
        _is_debugging.reset(token)


def is_debugging() -> bool:
    """Return whether `--debug` or `debug=True` was given."""
    return _is_debugging.get()


def print_whole_traceback(error: BaseException) -> None:
    """Print an error's traceback, with those of the errors that `raise … from None` hid."""
    link: BaseException | None = error
    while link is not None:
        link.__suppress_context__ = False
        link = link.__cause__ or link.__context__
    traceback.print_exception(error)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Speed up the first import of torch and Lightning, which belongs inside this context.

    They create about a million objects that are never freed, so the garbage collector is paused
    meanwhile, and skips those objects afterwards. It also limits OpenMP's spinning.
    """
    global _has_frozen
    # Lightning often comes in a later call than torch, after objects have been frozen once. A
    # program that imported torch by itself may hold tensors, which must stay collectable.
    is_needed = "torch" not in sys.modules or ("lightning" not in sys.modules and _has_frozen)
    if not (is_needed and gc.isenabled()):
        yield
        return
    _limit_openmp_spinning()
    with garbage_collection_paused():
        try:
            yield
        finally:
            gc.freeze()
            _has_frozen = True


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Pause the garbage collector, which would otherwise run often while many lists are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _limit_openmp_spinning() -> None:
    """Make OpenMP's idle threads sleep sooner. This has an effect only before torch is imported.

    By default they spin for milliseconds, and so take the core from a thread that has work when
    any other process is busy.
    """
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


class Interrupted(BaseException):
    """Raised in the main thread when the process receives SIGINT or SIGTERM.

    It is not a KeyboardInterrupt, which Lightning would catch and turn into the exit status 1.
    """


received_signals: list[int] = []
"""The numbers of the signals received so far. Check this rather than an exception's type, since
libraries may wrap `Interrupted` in errors of their own."""


def install_signal_handlers() -> None:
    """Make SIGINT and SIGTERM raise `Interrupted`."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _handle_signal)


def _handle_signal(number: int, frame: FrameType | None) -> None:
    """Raise `Interrupted` on the first signal, and exit by force if the clean-up takes too long.

    A Ctrl-C after the first signal exits at once.
    """
    received_signals.append(number)
    if len(received_signals) > 1:
        if number == signal.SIGINT:
            os._exit(128 + received_signals[0])
        return
    # Stored files are whole at every moment, so a clean-up that hangs can be cut short.
    timer = threading.Timer(_CLEAN_UP_SECONDS, os._exit, [128 + number])
    timer.daemon = True
    timer.start()
    raise Interrupted
