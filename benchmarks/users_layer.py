"""Times a whole `compare` of a user's linear recurrence, which it compiles, against one uncompiled.

Each side starts with empty caches, so its time includes compiling. It takes about 20 minutes.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from measure import PDABENCH, ROOT, run, scratch
from release import checkout

LAYER = f"mixer:{ROOT}/benchmarks/plain_cells.py:BlockDiagonal"
# One language at one depth: a search of three learning rates, and then the seeds. No run meets this
# target and stops early.
SUITE: dict[str, Any] = {
    "extends": "state-tracking",
    "languages": ["modular-arithmetic"],
    "layers": [1],
    "rates": [0.0001, 0.005, 0.2],
    "target": 1,
}


class Side(NamedTuple):
    runs: int
    steps: int
    seconds: float
    seconds_a_step: float
    """In the fastest run, which compiled nothing. It includes validation."""


def compare(source: Path, folder: Path, suite: dict[str, Any], flags: list[Any]) -> Side:
    folder.mkdir()
    (folder / "suite.yaml").write_text(json.dumps(suite))
    os.environ.update(
        OMP_NUM_THREADS="1",
        PDABENCH_CACHE=f"{folder}/cache",
        TORCHINDUCTOR_CACHE_DIR=f"{folder}/compiled",
        # Torch keeps its precompiled headers under this folder, and not in the one above.
        TMPDIR=str(folder),
    )
    command = [*PDABENCH, "compare", "--suite", folder / "suite.yaml", "--backbones", LAYER]
    command += ["--out", folder / "out", "--jobs", 1, "--only", *flags]
    seconds = run(command, source=source).seconds
    results = folder.glob("out/runs/*/result.json")
    timings = [json.loads(path.read_text())["timing"] for path in results]
    return Side(
        len(timings),
        sum(timing["steps_trained"] for timing in timings),
        seconds,
        min(timing["train_seconds"] / timing["steps_trained"] for timing in timings),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", help="take the uncompiled side from this commit")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=3000, help="the step limit of each run")
    options = parser.parse_args()
    with scratch() as folder:
        source = checkout(options.commit, folder / "source") if options.commit else ROOT
        flags = ["--steps", options.steps, "--seeds", options.seeds, "--trainer.compile", "false"]
        uncompiled = compare(source, folder / "uncompiled", SUITE, flags)
        # A search may add learning rates. So that both sides have as many runs, this one gets
        # further seeds in their place.
        flags = ["--steps", options.steps, "--seeds", uncompiled.runs - len(SUITE["rates"])]
        compiled = compare(ROOT, folder / "compiled", SUITE | {"widen": False}, flags)
    print("| layer | runs | steps | seconds | steps a second | ms a step, once warm |")
    print("|---" * 6 + "|")
    for name, side in {"compiled": compiled, "uncompiled": uncompiled}.items():
        print(
            f"| {name} | {side.runs} | {side.steps:,} | {side.seconds:.0f} | "
            f"{side.steps / side.seconds:.1f} | {1000 * side.seconds_a_step:.1f} |"
        )
    if compiled.steps != uncompiled.steps:
        raise SystemExit("The two sides took different numbers of steps.")
    print(f"\nRatio: {uncompiled.seconds / compiled.seconds:.2f}")


if __name__ == "__main__":
    main()
