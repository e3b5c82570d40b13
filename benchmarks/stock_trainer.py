"""Alternates `fit` with the same module under a Trainer with no flags, and prints the ratio."""

import argparse
import contextlib
import io
import tempfile
import time
from statistics import median

import lightning
from measure import scratch

import pdabench

EPOCHS = 3
SIZES = {"train_size": 25_000, "val_size": 2_500, "test_size": 256}


def fit_seconds(batch_size: int, folder: str) -> float:
    settings = {
        "data": SIZES | {"batch_size": batch_size},
        "model": {"phases": ["oracle"]},
        "trainer": {"max_epochs": EPOCHS, "accelerator": "cpu", "enable_progress_bar": False},
        "wandb": {"mode": "disabled"},
    }
    return pdabench.fit(settings, {"run_dir": folder}).result["timing"]["train_seconds"]


def stock_seconds(batch_size: int, folder: str) -> float:
    """With Lightning's progress bar, logger, sanity check and checkpoints."""
    data = pdabench.PDADataModule("dyck", batch_size=batch_size, **SIZES)
    data.prepare()
    trainer = lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu", default_root_dir=folder)
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        trainer.fit(pdabench.OracleModule(data.spec), data)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print("| batch size | a stock Trainer's speed against fit's (range) | target |\n|---|---|---|")
    with scratch() as folder:
        for size in (64, 256):
            ratios = [
                fit_seconds(size, tempfile.mkdtemp(dir=folder))
                / stock_seconds(size, tempfile.mkdtemp(dir=folder))
                for _ in range(rounds + 1)
            ][1:]  # The first round compiles the kernels.
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"| {size} | {median(ratios):.2f} ({spread}) | 0.8 |", flush=True)


if __name__ == "__main__":
    main()
