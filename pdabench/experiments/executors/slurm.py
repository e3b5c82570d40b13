"""Submits trials as Slurm job arrays, through submitit, and waits for them."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit

from pdabench.errors import InputError, RunError, warn
from pdabench.experiments.executors.trials import Trial
from pdabench.experiments.executors.worker import run_trial

_POLL_SECONDS = 5
# NFS caches the absence of a file for up to a minute.
_SECONDS_FOR_FILES = 90
_MOST_TIMEOUTS = 100
_DEFAULTS = {"time": 240, "cpus_per_task": 2, "job_name": "pdabench"}
_NUMERIC = ("time", "cpus_per_task", "gpus_per_node")


class _Job(submitit.helpers.Checkpointable):
    """submitit requeues this on pre-emption or time-out, and the same call resumes the run."""

    def __call__(self, trial: Trial) -> tuple[str, list[str]]:
        return run_trial(trial)


def run_on_slurm(
    trials: Sequence[Trial], jobs: int | None, out: Path, options: Mapping[str, str]
) -> Iterator[None]:
    """Run the waiting trials with these sbatch `options`, and yield as their statuses change."""
    if shutil.which("sbatch") is None:
        raise InputError("--executor: slurm needs sbatch, which is not on the PATH")
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=_MOST_TIMEOUTS)
    extra: dict[str, Any] = {
        key.lstrip("-").replace("-", "_"): value for key, value in options.items()
    }
    numeric = {key: int(extra.pop(key)) for key in _NUMERIC if extra.get(key, "").isdigit()}
    size = _largest_array()
    executor.update_parameters(
        **_DEFAULTS | numeric,
        array_parallelism=jobs or size,
        additional_parameters=extra,
        stderr_to_stdout=True,
        # Many clusters refuse submitit's default key.
        wckey=None,
    )
    # One array after another, which also keeps --jobs and a cluster's limit on queued jobs.
    while waiting := [trial for trial in trials if trial.status == "waiting"]:
        yield from _run_array(executor, waiting[:size])


def _largest_array() -> int:
    """Return the most jobs in one array. That is 1,000 unless the cluster says otherwise."""
    with suppress(OSError):
        command = ["scontrol", "show", "config"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        if match := re.search(r"MaxArraySize\s*=\s*(\d+)", answer):
            return max(1, int(match[1]) - 1)
    return 1_000


def _run_array(executor: submitit.SlurmExecutor, trials: Sequence[Trial]) -> Iterator[None]:
    try:
        submitted = executor.map_array(_Job(), trials)
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the job array: {str(error).strip()}") from None
    array = submitted[0].job_id.split("_")[0]
    pending = list(zip(trials, submitted, strict=True))
    ended_at: dict[str, float] = {}
    try:
        while pending:
            time.sleep(_POLL_SECONDS)
            # From squeue: submitit asks sacct, which needs accounting that not every cluster has.
            if (queued := _queue(array)) is not None:
                for trial, job in pending:
                    state = queued.get(job.job_id)
                    if state is not None:
                        ended_at.pop(job.job_id, None)
                        trial.status = "running" if state == "RUNNING" else "waiting"
                    elif _is_settled(trial, job, ended_at.setdefault(job.job_id, time.monotonic())):
                        _collect(trial, job)
                pending = [(t, job) for t, job in pending if not t.has_ended]
            yield
    finally:
        if pending:
            subprocess.run(["scancel", array], check=False)


def _queue(array: str) -> dict[str, str] | None:
    """Return the state of each job that is still queued, or None if Slurm does not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%i %T", f"--jobs={array}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return None
    return dict(line.split(maxsplit=1) for line in answer.stdout.splitlines())


def _is_settled(trial: Trial, job: submitit.Job[Any], ended_at: float) -> bool:
    """Return whether a job's files are all there. A shared file system may show them late."""
    if time.monotonic() - ended_at > _SECONDS_FOR_FILES:
        return True
    if not job.paths.result_pickle.exists():
        return False
    has_failed = job.exception() is not None or bool(job.result()[0])
    return has_failed or trial.folder.result_path.exists()


def _collect(trial: Trial, job: submitit.Job[Any]) -> None:
    trial.cause = f"Slurm job {job.job_id} ended without a result; see {job.paths.stdout}"
    if job.paths.result_pickle.exists() and job.exception() is None:
        trial.cause, messages = job.result()
        for message in messages:
            warn(message)
    trial.status = "failed" if trial.cause else "done"
