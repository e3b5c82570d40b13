"""Prints the share of a streamed `fit`'s steps that goes into drawing examples, on one thread.

Drawing covers all that comes before batches are cut: sampling, the checks, the hashes that keep
held-out examples out, and the labels. It is CPU time, in the second of two epochs of a small LSTM.
Then it times a slow task by the clock on two threads, with and without the workers that draw ahead.
The script takes a few minutes.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from measure import ROOT, scratch

import pdabench
from pdabench.data import datamodule, drawing_ahead
from pdabench.data.streaming import plan_epoch

EPOCH_SIZE = 12_288
SETTING: dict[str, Any] = {
    "data.stream": True,
    "data.train_size": EPOCH_SIZE,
    "data.val_size": 100,
    "data.test_size": 100,
    "model.hidden_size": 48,
    "model.embedding_size": 16,
    "model.head": "linear",
    "trainer.max_epochs": 2,
    "trainer.accelerator": "cpu",
    "trainer.enable_progress_bar": False,
    "wandb.mode": "disabled",
}
GUIDE = "the task of the guide"
# MQAR and flip-flop have the sizes of the suite `recall`. The others have up to 40 symbols.
CASES: dict[str, dict[str, Any]] = {
    GUIDE: {},
    "parity": {"data.language": "chomsky/parity-check"},
    "arithmetic": {"data.language": "chomsky/modular-arithmetic"},
    "brackets": {"data.language": "chomsky/modular-arithmetic-brackets"},
    "MQAR": {
        "data.language": "mqar",
        "data.arguments": {"vocabulary": 128, "length_per_pair": 4},
        "data.min_length": 8,
        "data.max_length": 48,
    },
    "flip-flop": {"data.language": "flip_flop", "data.min_length": 64, "data.max_length": 64},
    "S5": {"data.group": "S5", "model.decomposition": "latent"},
    "Dyck": {"data.language": "dyck", "model.phases": ["oracle"], "model.decomposition": "latent"},
}
# The guide's task, with as much further work for each example as a search or a parse might take.
SLOW_TASK = """
class Slow(LastMarked):
    def sample(self, rng, length):
        sum(range(3000))
        return super().sample(rng, length)
"""


def save_tasks(folder: Path) -> Path:
    """Save the guide's task and the slow one in a file in `folder`, and return it."""
    source = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide/own-task.md").read_text(), re.S)
    (folder / "tasks.py").write_text(source[0] + SLOW_TASK)
    return folder / "tasks.py"


def seconds_of_an_epoch(settings: dict[str, Any]) -> tuple[float, float]:
    """Return the seconds of drawing, and those of the training steps with that drawing."""
    drawing_seconds = []

    def timed_plan(*arguments: Any) -> Iterator[Any]:
        drawing_seconds.append(0.0)
        start = time.process_time()
        for stage in plan_epoch(*arguments):
            drawing_seconds[-1] += time.process_time() - start
            yield stage
            start = time.process_time()

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(datamodule, "plan_epoch", timed_plan),
        # `fit` times its epochs by this clock, which would count the time of other processes too.
        patch.object(time, "perf_counter", time.process_time),
    ):
        pdabench.fit(SETTING, settings, {"run_dir": folder})
        timing = torch.load(f"{folder}/checkpoints/last.ckpt")["progress"]["timings"][-1]
    return drawing_seconds[-1], timing["step_seconds"]


def seconds_on_two_threads(settings: dict[str, Any], draws_ahead: bool) -> float:
    """Return the seconds of the training steps of a long epoch, with their drawing."""
    settings = settings | {"data.batch_size": 1_024, "data.train_size": 15 * EPOCH_SIZE}
    settings["trainer.max_epochs"] = 1
    torch.set_num_threads(2)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(drawing_ahead, "_has_cores", lambda: draws_ahead),
    ):
        pdabench.fit(SETTING, settings, {"run_dir": folder})
        timing = torch.load(f"{folder}/checkpoints/last.ckpt")["progress"]["timings"][-1]
    return float(timing["step_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--batch_sizes", nargs="+", type=int, default=[1_024, 64])
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| examples | batch | µs to draw one | µs to train on one | drawing's share |")
    print("|---|---|---|---|---|")
    with scratch() as folder:
        tasks = save_tasks(folder)
        cases = CASES | {GUIDE: {"data.language": f"{tasks}:LastMarked"}}
        for name in options.cases:
            for size in options.batch_sizes:
                drawing, steps = seconds_of_an_epoch(cases[name] | {"data.batch_size": size})
                each = (f"{1e6 * s / EPOCH_SIZE:.1f}" for s in (drawing, steps - drawing))
                print(f"| {name} | {size:,} | {' | '.join(each)} | {drawing / steps:.0%} |")
        timed = partial(seconds_on_two_threads, {"data.language": f"{tasks}:Slow"})
        gains = ", ".join(f"{timed(False) / timed(True):.2f}" for _ in range(3))
        print(f"\nDrawing ahead trains a slow task this many times as fast: {gains}")


if __name__ == "__main__":
    main()
