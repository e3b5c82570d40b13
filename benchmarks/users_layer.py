"""Times a whole `compare` of a user's linear recurrence, in this checkout and in a commit.

Each side starts with empty caches, so its time includes compiling. It takes about nine minutes.
"""

import argparse
import json
import os
from pathlib import Path
from typing import NamedTuple

from measure import PDABENCH, ROOT, run, scratch
from release import LAST_RELEASE, checkout

LAYER = f"mixer:{ROOT}/benchmarks/plain_cells.py:BlockDiagonal"
# The smallest cell that the release can run: a search of three runs, and one seed. The learning
# rates are far apart so that the search adds none, and no run meets this target and stops early.
SUITE = {
    "extends": "state-tracking",
    "languages": ["modular-arithmetic"],
    "layers": [1],
    "rates": [0.0001, 0.005, 0.2],
    "target": 1,
}


class Side(NamedTuple):
    steps: int
    seconds: float
    cpu_seconds: float
    seconds_a_step: float
    """In the fastest run, which compiled nothing. It includes validation."""


def compare(source: Path, folder: Path, seeds: int, steps: int) -> Side:
    folder.mkdir()
    (folder / "suite.yaml").write_text(json.dumps(SUITE))
    os.environ.update(
        OMP_NUM_THREADS="1",
        PDABENCH_CACHE=f"{folder}/cache",
        TORCHINDUCTOR_CACHE_DIR=f"{folder}/compiled",
        # Torch keeps its precompiled headers under this folder, and not in the one above.
        TMPDIR=str(folder),
    )
    command = [*PDABENCH, "compare", "--suite", folder / "suite.yaml", "--backbones", LAYER]
    command += ["--out", folder / "out", "--seeds", seeds, "--steps", steps, "--jobs", 1, "--only"]
    before = _cpu_seconds_of_children()
    seconds = run(command, source=source).seconds
    cpu_seconds = _cpu_seconds_of_children() - before
    results = folder.glob("out/runs/*/result.json")
    timings = [json.loads(path.read_text())["timing"] for path in results]
    return Side(
        sum(timing["steps_trained"] for timing in timings),
        seconds,
        cpu_seconds,
        min(timing["train_seconds"] / timing["steps_trained"] for timing in timings),
    )


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=LAST_RELEASE)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=3000, help="the step limit of each run")
    options = parser.parse_args()
    print("| version | steps | seconds | CPU seconds | steps a CPU second | ms a step, once warm |")
    print("|---" * 6 + "|")
    with scratch() as folder:
        sources = {"this checkout": ROOT, options.commit: checkout(options.commit, folder / "old")}
        sides: list[Side] = []
        for name, source in sources.items():
            side = compare(source, folder / f"side-{len(sides)}", options.seeds, options.steps)
            sides.append(side)
            print(
                f"| {name} | {side.steps:,} | {side.seconds:.0f} | {side.cpu_seconds:.0f} | "
                f"{side.steps / side.cpu_seconds:.1f} | {1000 * side.seconds_a_step:.1f} |",
                flush=True,
            )
    current, released = sides
    if current.steps != released.steps:
        raise SystemExit("The two sides took different numbers of steps.")
    print(
        f"\nRatio: {released.cpu_seconds / current.cpu_seconds:.2f} by CPU time, and "
        f"{released.seconds / current.seconds:.2f} by the clock. With more steps it approaches "
        f"{released.seconds_a_step / current.seconds_a_step:.2f}, by the clock."
    )


if __name__ == "__main__":
    main()
