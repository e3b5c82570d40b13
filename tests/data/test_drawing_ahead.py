"""Drawing a slow task's stream in other processes."""

import multiprocessing
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
import torch

import pdabench
from pdabench.data import drawing_ahead, streaming
from pdabench.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone")

TASK = """
import os

class Task:
    symbols, answers = 9, 9

    def __init__(self):
        self.log = open(__file__ + ".log", "a", buffering=1)
        print(os.getpid(), file=self.log)

    def sample(self, rng, length):
        inputs = rng.integers(9, size=length).tolist()
        return inputs, [99 if os.path.exists(__file__ + ".broken") else inputs[0]] * length
"""


@pytest.fixture
def threads(monkeypatch):
    """Make any drawing worth a worker, and return a function that sets the number of threads."""
    monkeypatch.setattr(drawing_ahead, "_FEWEST_SECONDS_TO_SAVE", 0)
    return lambda count: monkeypatch.setattr(torch, "get_num_threads", lambda: count)


def slow_draw(stage):
    time.sleep(0.02)
    return stage, os.getpid()


def stages_and_drawers(draw_in_a_worker=slow_draw):
    drawn = drawing_ahead.drawn_in_order(range(6), slow_draw, lambda: draw_in_a_worker)
    stages, drawers = zip(*drawn, strict=True)
    assert stages == tuple(range(6))
    assert not multiprocessing.active_children()
    return [drawer == os.getpid() for drawer in drawers], set(drawers)


def test_workers_take_over_only_if_there_are_cores_and_drawing_is_the_slower(threads):
    threads(2)
    is_here, drawers = stages_and_drawers()
    assert is_here == [True] + [False] * 5 and len(drawers) == 3
    for _, drawer in drawing_ahead.drawn_in_order(range(3), lambda s: (s, os.getpid()), None):
        assert drawer == os.getpid()
        time.sleep(0.05)
    threads(1)
    assert stages_and_drawers()[1] == {os.getpid()}


@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_drawing_that_is_twice_as_slow_gets_workers_only_on_a_gpu(threads, monkeypatch, is_on_gpu):
    threads(2)
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(drawing_ahead, "time", clock)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_on_gpu)

    def draw(stage):
        clock.now += 2
        return os.getpid()

    drawers = set()
    for drawer in drawing_ahead.drawn_in_order(range(4), draw, lambda: draw):
        drawers.add(drawer)
        clock.now += 1
    assert len(drawers) == (3 if is_on_gpu else 1)


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: os._exit(1), lambda: time.sleep(60)])
def test_the_stages_of_a_worker_that_fails_or_hangs_are_drawn_here(
    threads, monkeypatch, capfd, fail
):
    threads(2)
    monkeypatch.setattr(drawing_ahead, "_PATIENCE_SECONDS", 1)
    is_here, _ = stages_and_drawers(lambda stage: fail() if stage == 3 else slow_draw(stage))
    assert is_here == [True, False, False, True, True, True]
    assert not capfd.readouterr().err


def test_workers_end_with_an_epoch_that_is_cut_short(threads):
    threads(2)
    drawn = drawing_ahead.drawn_in_order(range(1000), slow_draw, lambda: slow_draw)
    next(drawn), next(drawn)
    assert len(multiprocessing.active_children()) == 2
    del drawn
    assert not multiprocessing.active_children()


@pytest.fixture
def task_file(tmp_path, monkeypatch):
    """Save a task that logs each process that builds it, and make drawing look slow."""
    draw = streaming.SplitBuilder.streamed
    monkeypatch.setattr(
        streaming.SplitBuilder, "streamed", lambda *call: time.sleep(0.05) or draw(*call)
    )
    (path := tmp_path / "task.py").write_text(TASK)
    return path


def data_of(task_file):
    sizes = {"train_size": 96, "val_size": 10, "test_size": 10, "batch_size": 16}
    # Under this curriculum each batch is a stage.
    lengths = {"min_length": 4, "max_length": 10, "curriculum_steps": 6}
    return pdabench.PDADataModule(f"{task_file}:Task", stream=True, **sizes, **lengths)


def loader_of(task_file):
    return data_of(task_file).train_dataloader("answer")


def test_workers_give_the_same_batches(threads, task_file):
    def epoch():
        return [(b.tokens.tolist(), b.targets["answer"].tolist()) for b in loader_of(task_file)]

    threads(1)
    alone = epoch()
    threads(2)
    assert epoch() == alone
    assert len(set(task_file.with_suffix(".py.log").read_text().split())) > 1


READING_A_SHARED_FILE = """
import time

source = open(__file__, "rb", buffering=0)

class Task:
    symbols, answers = 256, 256

    def sample(self, rng, length):
        source.seek(rng.integers(200))
        time.sleep(0.0002)
        inputs = list(source.read(length))
        return inputs, [inputs[0]] * length
"""


@pytest.mark.parametrize(
    ("source", "shift"),
    [
        (READING_A_SHARED_FILE, 0),
        (TASK.replace("inputs[0]]", "inputs[0] * (not vars(self).get('shift'))]"), 1),
    ],
    ids=["reads a file of its module", "was changed once built"],
)
def test_a_task_that_workers_cannot_copy_gives_the_same_batches(threads, task_file, source, shift):
    task_file.write_text(source)

    def epoch():
        data = data_of(task_file)
        loader = data.train_dataloader("answer")
        data.language.task.shift = shift
        return [(b.tokens.tolist(), b.targets["answer"].tolist()) for b in loader]

    threads(1)
    alone = epoch()
    threads(2)
    assert epoch() == alone


def test_a_faulty_example_in_a_worker_gives_the_usual_error(threads, task_file):
    threads(2)
    batches = iter(loader_of(task_file))
    next(batches)
    task_file.with_suffix(".py.broken").touch()
    with pytest.raises(InputError, match="the target 99, which is not among its `answers`"):
        next(batches)


@pytest.mark.slow
def test_workers_end_with_a_killed_process():
    script = """
import time, torch
from pdabench.data.drawing_ahead import drawn_in_order
torch.set_num_threads(2)
def draw(stage):
    time.sleep(0.1 if stage < 3 else 60)
for _ in drawn_in_order(range(100), draw, lambda: draw):
    print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline(), process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        process.kill()
        # The workers hold the same pipe, so it ends only once they have.
        started_at = time.monotonic()
        process.stdout.read()
    assert len(workers) == 2 and time.monotonic() - started_at < 30
