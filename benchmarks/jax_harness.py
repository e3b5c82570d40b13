"""Times pdabench against DeepMind's JAX harness, in turns on one core. It needs Linux.

It takes a copy of google-deepmind/neural_networks_chomsky_hierarchy, in a folder of that name, and
a Python with jax, dm-haiku, optax, chex, dm-tree, einshape and tqdm. All times are CPU times.

`speed` gives the tokens per second of a one-layer LSTM of width 80 on modular arithmetic, with 64
strings of up to 40 symbols in a step. Padding does not count as tokens.

- Ours is `fit` in the setting of the suite `state-tracking`: random batches, AdamW, clipping, and a
  linear head with a loss at every position. It covers whole epochs of 125 steps, each with a
  validation on 1,000 strings and a checkpoint.
- Theirs covers their loop's steps once every length is compiled, with the drawing of each batch.
  A batch has one length and so no padding. The loss is at the last position, and the input is
  one-hot. Nothing is validated or saved.
- Here and in `target`, their arithmetic task gets only odd lengths, since it rounds even ones down.
  We also store its operators in a tuple: it keeps them in a generator, which one length uses up.

`target` gives the time of a whole command that trains that LSTM to a validation accuracy of 0.995.

- Ours is `pdabench fit` with a file in configs/, after the C kernels have been compiled, which
  happens once on a machine. It goes on to decay its learning rate, test and write a run folder.
- Theirs starts with nothing compiled, as their example does, and ends at the target.
- Both take their width, batch size, step limit and length curriculum from that file. Both use Adam
  and clip at 1. Ours also warms up for 50 steps.
- Both are validated every 125 steps on the same strings. Ours never trains on those strings and
  theirs may, as it holds none out. Theirs is not charged for drawing them.
- Each side has the learning rate that took the fewest steps in `search`, which uses another seed.
  A tie goes to 0.01, the middle of the three rates.

`speed` takes under 2 minutes, and `target` and `search` about 6 each. With
JAX_COMPILATION_CACHE_DIR set, `speed` and `search` keep what JAX compiles. `target` ignores it.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import yaml
from measure import PDABENCH, ROOT, scratch
from release import LAST_RELEASE, checkout

BENCHMARKS = Path(__file__).resolve().parent
SPEED_SETTING: dict[str, Any] = {
    "data.language": "arithmetic",
    "data.max_length": 40,
    "data.batch_size": 64,
    "data.batching": "random",
    "data.val_size": 1_000,
    "data.test_size": 100,
    "model.phases": ["pda"],
    "model.hidden_size": 80,
    "model.embedding_size": 16,
    "model.decomposition": "latent",
    "model.head": "linear",
    "model.optimizer": "adamw",
    "model.weight_decay": 0.01,
    "model.beta2": 0.98,
    "model.lr": 0.01,
    "trainer.gradient_clip_val": 1,
    "trainer.max_epochs": 3,
    "trainer.limit_train_batches": 125,
    "trainer.accelerator": "cpu",
    "trainer.enable_progress_bar": False,
    "wandb.mode": "disabled",
}
THEIR_STEPS_IN_A_ROUND = 400
# Ours are in the config files.
THEIR_RATES = {"parity-check": 0.01, "modular-arithmetic": 0.003}
SEARCHED_RATES, SEARCH_SEED = (0.003, 0.01, 0.03), 100


class Attempt(NamedTuple):
    """One command that trains to the target. Its steps and seconds are infinite if it missed."""

    steps: float = math.inf
    seconds: float = math.inf
    detail: str = ""

    def __str__(self) -> str:
        if self.steps == math.inf:
            return "not reached"
        return f"{self.seconds:.1f} s, {self.steps:,} steps ({self.detail})"


@dataclass
class Sides:
    """Runs the commands of both sides."""

    harness: Path
    python: Path
    folder: Path
    time_limit: int

    def their_command(self, work: str, settings: dict[str, Any]) -> list[str]:
        search_path = f"PYTHONPATH={self.harness.resolve().parent}"
        script = [str(self.python.absolute()), str(BENCHMARKS / "jax_side.py")]
        return ["env", search_path, *script, work, json.dumps(settings)]

    def ours(self, task: str, seed: int, *flags: object) -> Attempt:
        run_dir = Path(tempfile.mkdtemp(dir=self.folder))
        command = [*PDABENCH, "fit", "--config", config_file(task), "--run_dir", run_dir]
        ended = self._timed([*command, "--seed", seed, "--trainer.accelerator", "cpu", *flags])
        if ended is None:
            return Attempt()
        result = json.loads((run_dir / "result.json").read_text())
        if (steps := result["phases"][0]["solved_at"]) is None:
            return Attempt()
        accuracy = result["test"]["answer_accuracy"]
        return Attempt(steps, ended.seconds, f"{accuracy:.4f} in the test")

    def theirs(self, task: str, seed: int, rate: float) -> Attempt:
        config = yaml.safe_load(config_file(task).read_text())
        data, model = config["data"], config["model"]
        settings = {
            "task": task.replace("-", "_"),
            "seed": seed,
            "lr": rate,
            "width": model["hidden_size"],
            "target": model["stop_at"],
            "max_steps": config["trainer"]["max_steps"],
            "validate_every": data["train_size"] // data["batch_size"],
            "validation": str(self._validation_file(data, seed)),
        } | {key: data[key] for key in ("max_length", "batch_size", "curriculum_steps")}
        ended = self._timed(self.their_command("target", settings))
        if ended is None or not ended.output:
            return Attempt()
        reached = json.loads(ended.output)
        detail = f"{reached['compiling_seconds']:.1f} s compiling"
        return Attempt(reached["steps"], ended.seconds, detail)

    def _validation_file(self, data: dict[str, Any], seed: int) -> Path:
        """Write our validation examples. Both sides number the symbols and answers alike."""
        from pdabench import PDADataModule

        strings = PDADataModule(**data, seed=seed).splits["val"].accepted
        assert strings.targets is not None
        np.savez(
            path := self.folder / "validation.npz",
            questions=strings.tokens,
            lengths=strings.lengths - 1,
            answers=strings.targets[strings.has_target],
        )
        return path

    def _timed(self, command: Sequence[object]) -> "Ended | None":
        """Run a command with the limit on its CPU time. Return None if it ran into that limit."""

        def limit_time() -> None:
            resource.setrlimit(resource.RLIMIT_CPU, (self.time_limit, self.time_limit))

        before = _seconds_of_children()
        process = subprocess.run(
            list(map(str, command)), cwd=ROOT, capture_output=True, text=True, preexec_fn=limit_time
        )
        seconds = _seconds_of_children() - before
        if process.returncode and seconds < self.time_limit - 1:
            raise SystemExit(f"{command} failed with {process.returncode}:\n{process.stderr}")
        return None if process.returncode else Ended(seconds, process.stdout)


class Ended(NamedTuple):
    seconds: float
    output: str


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def config_file(task: str) -> Path:
    return ROOT / "configs" / f"{task}_lstm.yaml"


def speed(sides: Sides, options: argparse.Namespace) -> None:
    """Keep all sides loaded and let them take turns, since the machine's speed wanders."""
    their_settings = {
        "task": "modular_arithmetic",
        "seed": 0,
        "lr": SPEED_SETTING["model.lr"],
        "width": SPEED_SETTING["model.hidden_size"],
        "max_length": SPEED_SETTING["data.max_length"],
        "batch_size": SPEED_SETTING["data.batch_size"],
        "round_steps": THEIR_STEPS_IN_A_ROUND,
        "max_steps": THEIR_STEPS_IN_A_ROUND * (options.rounds + 1),
    }
    our_command = [sys.executable, str(BENCHMARKS / "epoch_speed.py")]
    commands = {
        "the JAX harness": (sides.their_command("speed", their_settings), ROOT),
        "this checkout": (our_command, ROOT),
    }
    if options.commit:
        commands[options.commit] = (our_command, checkout(options.commit, sides.folder / "release"))

    def one_round(name: str, side: "subprocess.Popen[str]") -> float:
        assert side.stdin and side.stdout
        print(json.dumps(SPEED_SETTING), file=side.stdin, flush=True)
        if not (line := side.stdout.readline()):
            raise SystemExit(f"{name} failed")
        return float(line)

    processes: dict[str, subprocess.Popen[str]] = {}
    speeds: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        for _ in range(options.rounds):
            for name, (command, folder) in commands.items():
                # A side starts in its first turn, so that its imports disturb no other side.
                if name not in processes:
                    pipe = subprocess.PIPE
                    side = subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True)
                    processes[name] = stack.enter_context(side)
                speeds[name].append(one_round(name, processes[name]))
    print(f"| medians of {options.rounds} | tokens a second | over the JAX harness (range) |")
    print("|---|---|---|")
    for name, values in speeds.items():
        ratios = np.divide(values, speeds["the JAX harness"])
        spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {median(values):,.0f} | {spread} |")


def target(sides: Sides, options: argparse.Namespace) -> None:
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    print("| to 0.995 | seed | the JAX harness | pdabench | theirs over ours |")
    print("|---|---|---|---|---|")
    for task in options.tasks:
        times = []
        for seed in range(options.seeds):
            theirs, ours = sides.theirs(task, seed, THEIR_RATES[task]), sides.ours(task, seed)
            times.append((theirs.seconds, ours.seconds))
            print(f"| {task} | {seed} | {theirs} | {ours} | {_ratio(*times[-1])} |", flush=True)
        medians = [median(seconds) for seconds in zip(*times, strict=True)]
        cells = " | ".join("not reached" if s == math.inf else f"{s:.1f} s" for s in medians)
        print(f"| {task} | median | {cells} | {_ratio(*medians)} |")


def _ratio(theirs: float, ours: float) -> str:
    return "" if math.inf in (theirs, ours) else f"{theirs / ours:.1f}"


def search(sides: Sides, options: argparse.Namespace) -> None:
    print(f"| to 0.995, with seed {SEARCH_SEED} | learning rate | the JAX harness | pdabench |")
    print("|---|---|---|---|")
    for task in options.tasks:
        for rate in SEARCHED_RATES:
            theirs = sides.theirs(task, SEARCH_SEED, rate)
            ours = sides.ours(task, SEARCH_SEED, "--model.lr", rate)
            print(f"| {task} | {rate} | {theirs} | {ours} |", flush=True)


PARTS = {part.__name__: part for part in (speed, target, search)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("harness", type=Path, help="the folder neural_networks_chomsky_hierarchy")
    parser.add_argument("python", type=Path, help="a Python that can run it")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["speed", "target"])
    parser.add_argument("--rounds", type=int, default=5, help="of `speed`")
    parser.add_argument(
        "--commit", nargs="?", const=LAST_RELEASE, help="time a release too in `speed`"
    )
    parser.add_argument("--tasks", nargs="+", choices=THEIR_RATES, default=list(THEIR_RATES))
    parser.add_argument("--seeds", type=int, default=3, help="of `target`, from 0 on")
    parser.add_argument("--time_limit", type=int, default=120, help="CPU seconds for a command")
    options = parser.parse_args()
    if options.harness.resolve().name != "neural_networks_chomsky_hierarchy":
        parser.error("their imports need a folder that is named neural_networks_chomsky_hierarchy")

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(
        OMP_NUM_THREADS="1",
        WANDB_MODE="disabled",
        JAX_PLATFORMS="cpu",
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    with scratch() as folder:
        sides = Sides(options.harness, options.python, folder, options.time_limit)
        if options.parts != ["speed"]:
            sides.ours(options.tasks[0], 0, "--trainer.max_steps", 1)  # It compiles the kernels.
        for part in options.parts:
            PARTS[part](sides, options)
            print()


if __name__ == "__main__":
    main()
