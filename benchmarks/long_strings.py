"""Tests `transformer` on strings of 2,000 symbols, and prints the most memory that it takes."""

import argparse
import os
from typing import get_args

from measure import PDABENCH, fit, run, scratch

from pdabench.models.backbones.transformer import Positions

SIZES = {"train_size": 256, "val_size": 64, "test_size": 64}
LONG = ["--data.min_length", 2_000, "--data.max_length", 2_000]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positions", nargs="+", default=get_args(Positions))
    parser.add_argument("--strings", type=int, default=200)
    options = parser.parse_args()
    print("| positions | GB with the C kernels | GB on plain torch | target |\n|---|---|---|---|")
    with scratch() as folder:
        for positions in options.positions:
            model = {"backbone": "transformer", "layers": 2, "arguments": {"positions": positions}}
            trainer = {"max_epochs": 1, "accelerator": "cpu"}
            settings = {"data": SIZES, "model": model | {"phases": ["oracle"]}, "trainer": trainer}
            run_dir, peaks = fit(folder, settings)[1]["config"]["run_dir"], []
            for kernels in "10":
                os.environ["PDABENCH_KERNELS"] = kernels
                command = [*PDABENCH, "test", run_dir, *LONG, "--data.test_size", options.strings]
                peaks.append(run(command).peak_gb)
            print(f"| {positions} | {peaks[0]:.2f} | {peaks[1]:.2f} | 2 |", flush=True)


if __name__ == "__main__":
    main()
