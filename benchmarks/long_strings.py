"""Tests `transformer` on strings of 2,000 symbols, and prints the most memory that it takes."""

import argparse
import os
import random
from typing import get_args

from measure import PDABENCH, fit, run, scratch

from pdabench.models.backbones.transformer import Positions

SIZES = {"train_size": 256, "val_size": 64, "test_size": 64}
LENGTH = 2_000


def long_string(rng: random.Random) -> str:
    """Return a line of Dyck-(3,5), made without the sampler, whose memory would count too."""
    symbols: list[str] = []
    while len(symbols) < LENGTH:
        kinds = rng.choices(range(3), k=5)
        symbols += [*(f"({kind}" for kind in kinds), *(f"){kind}" for kind in kinds[::-1])]
    return " ".join(symbols) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positions", nargs="+", default=get_args(Positions))
    parser.add_argument("--strings", type=int, default=70)
    options = parser.parse_args()
    print("| positions | GB with the C kernels | GB on plain torch | target |\n|---|---|---|---|")
    with scratch() as folder:
        strings, rng = folder / "long.txt", random.Random(0)
        strings.write_text("".join(long_string(rng) for _ in range(options.strings)))
        for positions in options.positions:
            model = {"backbone": "transformer", "layers": 2, "arguments": {"positions": positions}}
            trainer = {"max_epochs": 1, "accelerator": "cpu"}
            settings = {"data": SIZES, "model": model | {"phases": ["oracle"]}, "trainer": trainer}
            run_dir, peaks = fit(folder, settings)[1]["config"]["run_dir"], []
            for kernels in "10":
                os.environ["PDABENCH_KERNELS"] = kernels
                peaks.append(run([*PDABENCH, "test", run_dir, "--data.path", strings]).peak_gb)
            print(f"| {positions} | {peaks[0]:.2f} | {peaks[1]:.2f} | 2 |", flush=True)


if __name__ == "__main__":
    main()
