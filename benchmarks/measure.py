"""Runs a command and measures it. Shared by the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PDABENCH = [sys.executable, "-m", "pdabench"]


class Measured(NamedTuple):
    seconds: float
    peak_gb: float
    output: str
    cpu_seconds: float
    """Of the command and of the processes that it waited for."""


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for runs, with an empty cache and W&B offline."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PDABENCH_CACHE=f"{folder}/cache", WANDB_ERROR_REPORTING="false")
        os.environ.setdefault("WANDB_MODE", "offline")
        yield Path(folder)


def run(command: Sequence[object], keep_output: bool = True, source: Path = ROOT) -> Measured:
    """`source` is the folder whose `pdabench` package runs."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        target = out if keep_output else subprocess.DEVNULL
        process = subprocess.Popen(
            list(map(str, command)), stdout=target, stderr=errors, cwd=source
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed with {process.returncode}:\n{errors.read()}")
        unit = 1 if sys.platform == "darwin" else 1024
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measured(seconds, usage.ru_maxrss * unit / 1e9, out.read(), cpu_seconds)


def fit(
    folder: Path, settings: Mapping[str, Any], source: Path = ROOT
) -> tuple[Measured, dict[str, Any]]:
    run_dir = Path(tempfile.mkdtemp(dir=folder))
    measured = run(
        [*PDABENCH, "fit", "--config", json.dumps(settings), "--run_dir", run_dir], source=source
    )
    return measured, json.loads((run_dir / "result.json").read_text())
