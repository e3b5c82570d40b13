"""Kills runs at random moments, resumes them, and compares each with an unbroken run."""

import argparse
import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any

import torch
from measure import PDABENCH, scratch

SETTINGS = {
    "data": {"train_size": 1000, "val_size": 200, "test_size": 501, "batch_size": 64},
    # Dropout, learned weights and three phases: all the state that there is to lose.
    "model": {
        "backbone": "transformer_decoder",
        "loss_weighting": "uncertainty",
        "phases": ["recognize", "oracle", "joint"],
    },
    "trainer": {"max_epochs": 3},
}


def start(folder: Path, devices: int) -> subprocess.Popen[bytes]:
    """Start a run, and return once it has claimed its folder: before that, a kill tests nothing."""
    owner = folder / ".owner"
    owner.unlink(missing_ok=True)
    flags = [
        "--config",
        json.dumps(SETTINGS),
        f"--run_dir={folder}",
        f"--trainer.devices={devices}",
    ]
    with folder.with_suffix(".log").open("ab") as log:
        process = subprocess.Popen([*PDABENCH, "fit", *flags], stdout=log, stderr=log)
    while process.poll() is None and not owner.exists():
        time.sleep(0.005)
    return process


def finish(process: subprocess.Popen[bytes], folder: Path) -> dict[str, Any]:
    if process.wait():
        raise SystemExit(folder.with_suffix(".log").read_text())
    outcome: dict[str, Any] = json.loads((folder / "result.json").read_text())
    del outcome["timing"], outcome["provenance"], outcome["config"]["run_dir"]
    outcome["history"] = (folder / "metrics.jsonl").read_text()
    for path in (folder / "checkpoints").glob("phase-*.ckpt"):
        weights = torch.load(path)["state_dict"]
        outcome[path.name] = {name: value.numpy().tobytes() for name, value in weights.items()}
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, unequal = random.Random(options.seed), 0
    with scratch() as root:
        process, begun = start(root / "unbroken", options.devices), time.time()
        expected = finish(process, root / "unbroken")
        span = (root / "unbroken" / "result.json").stat().st_mtime - begun
        for number in range(options.runs):
            folder = root / f"run-{number}"
            process = start(folder, options.devices)
            time.sleep(delay := rng.uniform(0, span))
            process.kill()
            process.wait()
            metrics = folder / "metrics.jsonl"
            epochs = len(metrics.read_text().splitlines()) if metrics.exists() else 0
            outcome = finish(start(folder, options.devices), folder)
            different = [key for key in expected if outcome.get(key) != expected[key]]
            unequal += bool(different)
            verdict = f"DIFFERS in {', '.join(different)}" if different else "bit-equal"
            print(
                f"killed at {delay:.2f} of {span:.2f} s, after {epochs} epochs: {verdict}",
                flush=True,
            )
    print(f"{options.runs - unequal} of {options.runs} runs equal the unbroken one")
    raise SystemExit(unequal > 0)


if __name__ == "__main__":
    main()
