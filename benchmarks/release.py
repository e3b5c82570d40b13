"""Alternates this checkout with a commit on the cases of training.py, and prints the ratios."""

import argparse
import subprocess
from pathlib import Path
from statistics import median

from measure import ROOT, fit, scratch
from training import CASES, settings_of

LAST_RELEASE = "13a3076"


def checkout(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=LAST_RELEASE)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"Against {options.commit}; medians of {options.rounds}\n")
    print("| training | tokens a second (range) | whole command's time (range) |\n|---|---|---|")
    with scratch() as folder:
        sources = (ROOT, checkout(options.commit, folder / "release"))
        for name in options.cases:
            settings, speeds, times = settings_of(CASES[name]), [], []
            # As in the shipped configs. comparison.py times random batches.
            settings["data"]["batching"] = "by_length"
            for source in sources:
                fit(folder, settings, source)  # It fills the cache.
            for _ in range(options.rounds):
                current, released = (fit(folder, settings, source) for source in sources)
                rates = [
                    result["timing"]["train_tokens_per_second"] for _, result in (current, released)
                ]
                speeds.append(rates[0] / rates[1])
                times.append(current[0].seconds / released[0].seconds)
            cells = (f"{median(r):.2f} ({min(r):.2f} to {max(r):.2f})" for r in (speeds, times))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
