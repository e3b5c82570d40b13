"""Draws the stages of an epoch on other cores, where drawing takes much of the time.

Each stage has its own random generator, so the process that draws it changes no number. Workers are
forked, which lets them run a class that is defined in a notebook.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch

from pdabench.util.process import is_debugging

Stage = TypeVar("Stage")
Drawn = TypeVar("Drawn")

# Less drawing than this does not repay a fork, after which each page that is written is copied.
_FEWEST_SECONDS_TO_SAVE = 3
# On a CPU the workers take cores from training. With two cores, they gained nothing where drawing
# took twice as long as training.
_LEAST_DRAWING_OVER_CPU_TRAINING = 3
# A library that uses threads may hang in a forked process. A worker is given up after these seconds
# plus this many times what a stage took here.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 10, 20
_PR_SET_PDEATHSIG = 1


def drawn_in_order(
    stages: Sequence[Stage],
    draw: Callable[[Stage], Drawn],
    draw_for_a_worker: Callable[[], Callable[[Stage], Drawn]],
) -> Iterator[Drawn]:
    """Yield `draw(stage)` for each stage. The time until the next is asked for counts as training.

    Once drawing has proved to be slow, workers take the remaining stages. Each gets its
    `draw` from `draw_for_a_worker`. If one fails, this process draws the rest, and so raises any
    error just as it would have without workers.
    """
    least_ratio = 1 if torch.cuda.is_initialized() else _LEAST_DRAWING_OVER_CPU_TRAINING
    drawing_seconds = training_seconds = 0.0
    for done, stage in enumerate(stages, 1):
        started_at = time.perf_counter()
        drawn = draw(stage)
        drawn_at = time.perf_counter()
        yield drawn
        drawing_seconds += drawn_at - started_at
        training_seconds += time.perf_counter() - drawn_at
        remaining, stage_seconds = stages[done:], drawing_seconds / done
        # This process waits for the workers' first stage, so only a further one can be a gain.
        is_slow = drawing_seconds > least_ratio * training_seconds and len(remaining) > 1
        if is_slow and stage_seconds * len(remaining) > _FEWEST_SECONDS_TO_SAVE and _has_cores():
            count = min(torch.get_num_threads(), round(drawing_seconds / training_seconds))
            patience = _PATIENCE_SECONDS + _PATIENCE_FACTOR * stage_seconds
            served = yield from _from_workers(remaining, draw_for_a_worker, count, patience)
            yield from map(draw, remaining[served:])
            return


def _has_cores() -> bool:
    """Return whether this process can fork workers, and has a core to spare for them.

    Its threads are its share of the cores: jobs and ranks that fill a machine have one each.
    """
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return can_fork and torch.get_num_threads() > 1 and not is_debugging()


def _from_workers(
    stages: Sequence[Stage],
    draw_for_a_worker: Callable[[], Callable[[Stage], Drawn]],
    count: int,
    patience: float,
) -> Generator[Drawn, None, int]:
    """Yield what `count` workers draw in turn, until one fails. Return the number of stages served.

    A worker waits until its last stage has been read, so it is never further ahead than that.
    """
    context, receivers, served = multiprocessing.get_context("fork"), [], 0
    with ExitStack() as cleanup, suppress(OSError, EOFError):
        for index in range(min(count, len(stages))):
            receiver, sender = context.Pipe(duplex=False)
            receivers.append(cleanup.enter_context(receiver))
            arguments = (stages[index::count], draw_for_a_worker, sender, os.getpid())
            with sender:
                worker = context.Process(target=_work, args=arguments, daemon=True)
                worker.start()
            cleanup.callback(worker.join)
            cleanup.callback(worker.kill)
        while served < len(stages) and (receiver := receivers[served % count]).poll(patience):
            yield receiver.recv()
            served += 1
    return served


def _work(
    stages: Sequence[Stage],
    draw_for_a_worker: Callable[[], Callable[[Stage], Any]],
    sender: Connection,
    parent: int,
) -> None:
    """Draw these stages and send each, in a worker that ends with its parent."""
    try:
        # Or else it would outlive a killed run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            return
        # The handlers of signals, the live display and OpenMP's threads are the parent's.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGTERM})
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
        torch.set_num_threads(1)
        _disable_inherited_files(keep=sender.fileno())
        draw = draw_for_a_worker()
        for stage in stages:
            sender.send(draw(stage))
    finally:
        # The parent meets any error again and reports it, so this leaves without a traceback.
        os._exit(0)


def _disable_inherited_files(keep: int) -> None:
    """Make any use of the parent's open files, pipes and sockets fail, but for `keep` and output.

    Processes that share a file also share their place in it, and would read each other's bytes.
    """
    unusable = os.open(os.devnull, os.O_PATH)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in (1, 2, keep, unusable):
            os.dup2(unusable, descriptor)
