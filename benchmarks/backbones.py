"""Trains every backbone on Dyck-(3,5) at one parameter budget, and prints its speed."""

import argparse
import tempfile
from statistics import median

from measure import scratch

import pdabench
from pdabench.config.backbones import BACKBONES

SETTINGS = {
    "data": {"train_size": 5_000, "val_size": 500, "test_size": 100, "batch_size": 128},
    "model": {"parameters": 15_000, "phases": ["oracle"]},
    "trainer": {"max_epochs": 1, "accelerator": "cpu", "enable_progress_bar": False},
    "wandb": {"mode": "disabled"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    speeds: dict[str, list[float]] = {name: [] for name in BACKBONES}
    with scratch() as folder:
        # In turns, so that a change in the machine's speed falls on all alike.
        for name in [*BACKBONES] * (rounds + 1):
            overrides = {"model.backbone": name, "run_dir": tempfile.mkdtemp(dir=folder)}
            timing = pdabench.fit(SETTINGS, overrides).result["timing"]
            speeds[name].append(timing["step_tokens_per_second"])
    # The first round compiles the kernels.
    speeds = {name: values[1:] for name, values in speeds.items()}
    print(f"{timing['threads']} threads; medians of {rounds}\n")
    print("| backbone | tokens/s in training steps | against the LSTM (range) |\n|---|---|---|")
    for name, values in speeds.items():
        ratios = [ours / lstm for ours, lstm in zip(values, speeds["lstm"], strict=True)]
        print(
            f"| `{name}` | {median(values):,.0f} | {median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f}) |"
        )


if __name__ == "__main__":
    main()
