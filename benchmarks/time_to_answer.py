"""Times the tuned LSTM against the plain loop, until each reaches a validation score of 0.99."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
from measure import PDABENCH, run, scratch

FLAGS = ["--model.phases", "oracle", "--data.test_size", 2_000, "--trainer.accelerator", "cpu"]


def fit(seed: int, folder: Path, *flags: object) -> Path:
    run_dir, config = Path(tempfile.mkdtemp(dir=folder)), "configs/dyck_lstm_tuned.yaml"
    run(
        [*PDABENCH, "fit", "--config", config, *FLAGS, *flags, "--seed", seed, "--run_dir", run_dir]
    )
    return run_dir


def seconds_until(score: float, run_dir: Path) -> float:
    """Return the seconds of whole epochs, with their validation and checkpoints."""
    progress = torch.load(run_dir / "checkpoints/last.ckpt")["progress"]
    seconds = 0.0
    for row, timing in zip(progress["history"], progress["timings"], strict=True):
        seconds += timing["seconds"]
        if row["val/stack_exact"] >= score:
            return seconds
    return float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    scores, sooner = [], []
    with scratch() as folder:
        fit(0, folder, "--trainer.max_steps", 1)  # It compiles the kernels.
        for seed in seeds:
            run_dir = fit(seed, folder)
            scores.append(json.loads((run_dir / "result.json").read_text())["test"]["stack_exact"])
            sooner.append(seconds_until(0.99, run_dir))
        script = Path(__file__).with_name("plain_loop.py")
        plain = json.loads(run([sys.executable, script, "--until=0.99", "--epochs=200"]).output)
    ratios = [sum(plain["epoch_seconds"]) / seconds for seconds in sooner]
    print("| the tuned LSTM | median (range) | target |\n|---|---|---|")
    for name, values, digits, target in (
        ("its test `stack_exact`", scores, 4, 0.999),
        ("times sooner at 0.99 than the plain loop", ratios, 0, 30),
    ):
        spread = f"{min(values):.{digits}f} to {max(values):.{digits}f}"
        print(f"| {name} | {median(values):.{digits}f} ({spread}) | {target} |")


if __name__ == "__main__":
    main()
