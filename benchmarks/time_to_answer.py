"""Times the tuned LSTM against the last release's command, and against the plain loop."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
from measure import PDABENCH, ROOT, run, scratch
from release import LAST_RELEASE, checkout

FLAGS = ["--model.phases", "oracle", "--data.test_size", 2_000, "--trainer.accelerator", "cpu"]


def fit(config: str, seed: int, folder: Path, source: Path = ROOT) -> tuple[float, Path]:
    """The whole command's seconds, and its run folder."""
    run_dir = Path(tempfile.mkdtemp(dir=folder))
    command = [*PDABENCH, "fit", "--config", config, *FLAGS, "--seed", seed, "--run_dir", run_dir]
    return run(command, source=source).seconds, run_dir


def seconds_until(score: float, run_dir: Path) -> float:
    """Of whole epochs, with their validation and checkpoints."""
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
    tuned, shares, scores, sooner = "configs/dyck_lstm_tuned.yaml", [], [], []
    with scratch() as folder:
        release = checkout(LAST_RELEASE, folder / "release")
        for seed in seeds:
            # One step of each, to fill the cache and compile the kernels.
            for config, source in ((tuned, ROOT), ("configs/dyck_lstm.yaml", release)):
                flags = [*FLAGS, "--seed", seed, "--trainer.max_steps", 1]
                out = ["--run_dir", tempfile.mkdtemp(dir=folder)]
                run([*PDABENCH, "fit", "--config", config, *flags, *out], source=source)
            ours, run_dir = fit(tuned, seed, folder)
            shares.append(ours / fit("configs/dyck_lstm.yaml", seed, folder, release)[0])
            scores.append(json.loads((run_dir / "result.json").read_text())["test"]["stack_exact"])
            sooner.append(seconds_until(0.99, run_dir))
        script = Path(__file__).with_name("plain_loop.py")
        plain = json.loads(run([sys.executable, script, "--until=0.99", "--epochs=200"]).output)
    ratios = [sum(plain["epoch_seconds"]) / seconds for seconds in sooner]
    print("| the tuned LSTM | median (range) | target |\n|---|---|---|")
    for name, values, digits, target in (
        (f"whole command, as a share of {LAST_RELEASE}'s `dyck_lstm.yaml`", shares, 2, 0.4),
        ("its test `stack_exact`", scores, 4, 0.999),
        ("times sooner at 0.99 than the plain loop", ratios, 0, 30),
    ):
        spread = f"{min(values):.{digits}f} to {max(values):.{digits}f}"
        print(f"| {name} | {median(values):.{digits}f} ({spread}) | {target} |")


if __name__ == "__main__":
    main()
