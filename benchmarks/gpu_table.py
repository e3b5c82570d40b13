"""Times a user's whole `state-tracking` table on a GPU, by the number of jobs and by compiling."""

import argparse
import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from measure import PDABENCH, ROOT, scratch

LAYER = f"mixer:{ROOT / 'benchmarks' / 'plain_cells.py'}:GatedRecurrence"


def row_of(out: Path, jobs: int, compiled: str, limit: float) -> str:
    command = [*PDABENCH, "compare", "--suite", "state-tracking", "--backbones", LAYER]
    command += ["--out", str(out), "--jobs", str(jobs), "--trainer.compile", compiled]
    start, process = time.perf_counter(), subprocess.Popen(command, cwd=ROOT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(limit)
    seconds = time.perf_counter() - start
    outcome = {None: "stopped", 0: "finished"}.get(process.returncode, "FAILED")
    process.terminate()
    process.wait()
    histories = [path.read_text().splitlines() for path in out.glob("runs/*/metrics.jsonl")]
    steps = sum(json.loads(epochs[-1])["step"] for epochs in histories if epochs)
    runs = len(list(out.glob("runs/*/result.json")))
    return f"| {jobs} | {compiled} | {outcome} | {seconds:.0f} | {runs} | {steps:,} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--compile", nargs="+", default=["false", "true"])
    parser.add_argument("--limit", type=float, default=3600, help="seconds for each table")
    options = parser.parse_args()
    rows = []
    for jobs in options.jobs:
        for compiled in options.compile:
            with scratch() as folder:
                rows.append(row_of(folder / "out", jobs, compiled, options.limit))
    print("| jobs | compiled | table | seconds | runs | steps |\n" + "|---" * 6 + "|")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
