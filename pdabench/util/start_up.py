"""Shortens the start and the end of a command that loads torch and Lightning."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Pause the garbage collector while torch and Lightning load their million lasting objects."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    spin_briefly()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def spin_briefly() -> None:
    """Keep OpenMP's idle threads from spinning for long. It reads this once, as torch loads.

    By default they spin for milliseconds, and so take the core from a thread that has work when
    any other process is busy.
    """
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
