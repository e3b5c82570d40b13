"""Alternates this checkout with a release in the setting of a comparison, and prints the ratios."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import torch
from comparison_setting import BACKBONES, SETTING
from measure import PDABENCH, ROOT, fit, run, scratch
from release import LAST_RELEASE, checkout
from training import matrix_product_rate

SIDE = [sys.executable, str(Path(__file__).with_name("comparison_setting.py"))]
TRIALS = 12
LIBGOMP_SPIN_COUNT = "300000"


def row(name: str, ratios: Sequence[float], more: str = "") -> None:
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1)
    print(f"| {name} | {median(ratios):.2f}{spread} | {more} |", flush=True)


@contextmanager
def environment(**values: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def training(sources: Sequence[Path], folder: Path, rounds: int) -> None:
    """Keep both sides loaded and let them take turns, since the machine's speed wanders."""

    def ask(side: "subprocess.Popen[str]", name: str) -> dict[str, float]:
        assert side.stdin and side.stdout
        print(name, file=side.stdin, flush=True)
        return json.loads(side.stdout.readline())

    def start(source: Path) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        return subprocess.Popen([*SIDE, "training"], cwd=source, stdin=pipe, stdout=pipe, text=True)

    torch.set_num_threads(1)
    with environment(OMP_NUM_THREADS="1"), ExitStack() as stack:
        sides = [stack.enter_context(start(source)) for source in sources]
        for name in BACKBONES:
            pairs = [[ask(side, name) for side in sides] for _ in range(rounds)]
            speed = median(ours["speed"] for ours, _ in pairs)
            share = 6 * pairs[0][0]["parameters"] * speed / matrix_product_rate()
            ratios = [ours["speed"] / theirs["speed"] for ours, theirs in pairs]
            more = f"{speed:,.0f} a second, {share:.0%} of the matrix rate"
            row(f"training tokens a second, `{name}`", ratios, more)
    ours, theirs = (side["peak_gb"] for side in pairs[-1])
    row("peak memory", [ours / theirs], f"{ours:.2f} GB")


def fixed_cost(sources: Sequence[Path], folder: Path, rounds: int) -> None:
    """Time the runs of one step that follow a worker's first."""

    def seconds(source: Path) -> float:
        out, settings = Path(tempfile.mkdtemp(dir=folder)), SETTING | {"trainer.max_steps": 1}
        rates = {"model.lr": {"values": [0.01 + number / 1e4 for number in range(TRIALS)]}}
        command = ["fit", "--config", json.dumps(settings), "${args}"]
        (sweep := out / "sweep.yaml").write_text(
            json.dumps({"method": "grid", "parameters": rates, "command": command})
        )
        run([*PDABENCH, "sweep", sweep, "--out", out / "runs"], source=source)
        ends = sorted(path.stat().st_mtime for path in out.glob("runs/*/result.json"))
        return (ends[-1] - ends[0]) / (TRIALS - 1)

    with environment(OMP_NUM_THREADS="1"):
        pairs = [list(map(seconds, sources)) for _ in range(rounds)]
    ratios, ours = [ours / theirs for ours, theirs in pairs], median(ours for ours, _ in pairs)
    row("a run's fixed cost in a worker", ratios, f"{ours:.2f} s")


def busy_neighbour(sources: Sequence[Path], folder: Path, rounds: int) -> None:
    def speed() -> float:
        settings = SETTING | {"trainer.max_epochs": 4, "data.test_size": 100}
        return fit(folder, settings)[1]["timing"]["train_tokens_per_second"]

    beside, idle = [], []
    for _ in range(rounds):
        with environment(GOMP_SPINCOUNT=LIBGOMP_SPIN_COUNT):
            spinning = speed()
        idle.append((alone := speed()) / spinning)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                beside.append(speed() / alone)
            finally:
                neighbour.kill()
    row("`fit` beside a busy process, over its idle speed", beside)
    row("its idle speed, over that with threads that spin", idle)


def sampling(sources: Sequence[Path], folder: Path, rounds: int) -> None:
    """This has one round."""
    for length in (1_000, 2_000):
        ours, theirs = (float(run([*SIDE, "sampling", length], source=s).output) for s in sources)
        row(f"speed of sampling Dyck at {length:,} symbols", [theirs / ours], f"{ours:.1f} s")


PARTS = {part.__name__: part for part in (training, fixed_cost, busy_neighbour, sampling)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=LAST_RELEASE)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"Against {options.commit}; medians of {options.rounds}\n")
    print("| | ratio (range) | this checkout |\n|---|---|---|")
    with scratch() as folder:
        sources = (ROOT, checkout(options.commit, folder / "release"))
        for source in sources:
            # The compiler's memory would count as that of the first run.
            fit(folder, SETTING | {"trainer.max_steps": 1}, source)
        for part in options.parts:
            PARTS[part](sources, folder, options.rounds)


if __name__ == "__main__":
    main()
