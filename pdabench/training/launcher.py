"""Starts the other ranks of this machine, where torchrun or Slurm has not.

Lightning's launcher would run the user's command line again, whose pipes can be read only once.
`torch.distributed.run` would make rank 0 a child too, and turn its exit status and its messages
into a traceback.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

import torch
from lightning.fabric.utilities import suggested_max_num_workers
from lightning.pytorch.plugins.environments import ClusterEnvironment

_PARENT_VARIABLE = "PDABENCH_LEADER_PID"
_SECONDS_TO_NOTICE = 10
_STDERR = 2


class Children:
    """The processes of local ranks 1 and up. Each runs `pdabench` with `command`."""

    def __init__(self, command: Sequence[str], count: int, cluster: ClusterEnvironment) -> None:
        shared = {
            "MASTER_ADDR": cluster.main_address,
            "MASTER_PORT": str(cluster.main_port),
            "NODE_RANK": str(cluster.node_rank()),
            "LOCAL_RANK": "0",
        }
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(threads := suggested_max_num_workers(count + 1))
            shared["OMP_NUM_THREADS"] = str(threads)
        self._added = shared.keys() - os.environ.keys()
        os.environ.update(shared)
        of_children = {_PARENT_VARIABLE: str(os.getpid()), "PYTHONPATH": os.pathsep.join(sys.path)}
        self._processes = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", "pdabench", *command],
                env=os.environ | of_children | {"LOCAL_RANK": str(rank)},
                stdout=_STDERR,
            )
            for rank in range(1, count + 1)
        ]
        self._is_over = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def failure(self) -> str:
        """Describe how the first failed child exited, or return "" if none has failed."""
        for rank, process in enumerate(self._processes, start=1):
            if code := process.poll():
                how = f"exited with {code}" if code > 0 else f"got {signal.Signals(-code).name}"
                return f"rank {rank} {how}"
        return ""

    def wait(self) -> None:
        for process in self._processes:
            process.wait()

    def terminate(self) -> None:
        """Kill the children, and remove the environment variables that were set for them."""
        self._is_over.set()
        for process in self._processes:
            process.kill()
        for name in self._added:
            os.environ.pop(name, None)

    def _watch(self) -> None:
        """Exit if a child dies. Until the process group is set up, nothing else would notice."""
        while not self._is_over.wait(0.2):
            if (failure := self.failure()) and not self._is_over.wait(_SECONDS_TO_NOTICE):
                print(f"pdabench: error: {failure}", file=sys.stderr, flush=True)
                self.terminate()
                os._exit(1)


def exit_with_parent() -> None:
    """Exit once rank 0 is gone. A child would otherwise wait half an hour for it."""
    if (parent := os.environ.get(_PARENT_VARIABLE)) is None:
        return

    def watch() -> None:
        while str(os.getppid()) == parent:
            time.sleep(0.2)
        os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
