"""Starts and connects a run's DDP processes (ranks), and builds the Trainers that they use."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning.fabric.utilities import suggested_max_num_workers
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pdabench.config.identity import differences
from pdabench.config.schema import Config
from pdabench.errors import InputError, RunError, warn
from pdabench.models.building import is_foreign
from pdabench.models.hardware import training_on, trains_on_gpu
from pdabench.user_code.importing import NOT_DETERMINISTIC

T = TypeVar("T")

# Lightning's warnings that a user of `fit` can do nothing about, or has chosen.
_IGNORED_WARNINGS = (
    "GPU available but not used",  # trainer.accelerator is cpu
    "The `srun` command is available",  # one process on a cluster needs none
    "The number of training batches .* is smaller than the logging interval",  # epochs are logged
    "Using `DistributedSampler` with the dataloaders",  # ours repeat no example
    r".*isinstance\(treespec, LeafSpec\)",  # Lightning's own use of torch
    "Checkpoint directory .* exists and is not empty",  # the run is resuming
)
_SYNCS_BUFFERS = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
_PARENT_VARIABLE = "PDABENCH_LEADER_PID"
_SECONDS_TO_NOTICE = 10
_STDERR = 2
_NOTHING = nullcontext()


class _OneCPU(SingleDeviceStrategy):
    """Lightning's strategy for one CPU, without its search for hooks that would move each batch."""

    def batch_to_device(self, batch: Any, *arguments: Any, **options: Any) -> Any:
        return batch


class _NoProfiler(PassThroughProfiler):
    """Does nothing, like Lightning's default, but starts no generator for each hook of a step."""

    def profile(self, action_name: str) -> Any:
        return _NOTHING


class Ranks:
    """The processes that train one run. Rank 0 alone touches its folder, W&B and the terminal."""

    def __init__(self, run_config: Config, alone: bool = False) -> None:
        """With `alone`, use a single process and device, whatever the config asks for."""
        single_device = {"devices": 1, "num_nodes": 1} if alone else {}
        self._config = config = run_config.trainer.model_copy(update=single_device)
        # Other people's code may skip layers in some steps, as stochastic depth does.
        self._may_skip_parameters = is_foreign(run_config.model)
        self.on_gpu = trains_on_gpu(config.accelerator)
        if config.accelerator in ("gpu", "cuda") and not self.on_gpu:
            raise InputError("trainer.accelerator: torch finds no CUDA GPU. Use cpu or auto.")
        self._devices = config.devices
        if self._devices == "auto":
            self._devices = torch.cuda.device_count() if self.on_gpu else 1
        if isinstance(self._devices, list) and not self.on_gpu:
            raise InputError("trainer.devices: a list names GPUs. On the CPU, give a count.")
        per_node = len(self._devices) if isinstance(self._devices, list) else self._devices
        self.size: int = per_node * config.num_nodes
        self.rank = 0
        self._children: Children | None = None
        self._deterministic: Any = config.deterministic
        if config.deterministic is None and self.on_gpu:
            # Not "warn", under which the gradient of fused attention stays nondeterministic.
            self._deterministic = True
        is_under_torchrun = TorchElasticEnvironment.detect() and not alone
        if is_under_torchrun and int(os.environ["WORLD_SIZE"]) != self.size:
            raise InputError(
                f"trainer.devices × trainer.num_nodes is {self.size}, "
                f"but torchrun started {os.environ['WORLD_SIZE']} processes"
            )
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        for message in _IGNORED_WARNINGS:
            warnings.filterwarnings("ignore", message)

    @classmethod
    def here(cls, config: Config) -> "Ranks":
        """Return this process alone, on the CPU if it lacks the GPU that the config asks for."""
        accelerator = "cpu" if config.trainer.accelerator == "cpu" else "auto"
        trainer = config.trainer.model_copy(update={"accelerator": accelerator})
        return cls(config.model_copy(update={"trainer": trainer}), alone=True)

    @property
    def is_first(self) -> bool:
        """Whether this process is rank 0."""
        return self.rank == 0

    @property
    def device(self) -> str:
        """The devices in words, such as `cpu`, `cuda (NVIDIA H100)` or `2 × cpu`."""
        name = f"cuda ({torch.cuda.get_device_name()})" if self.on_gpu else "cpu"
        return name if self.size == 1 else f"{self.size} × {name}"

    @property
    def local_device(self) -> torch.device:
        """The device on which this process trains."""
        if not self.on_gpu:
            return torch.device("cpu")
        rank = self._environment().local_rank() if self.size > 1 else 0
        return torch.device(
            "cuda", self._devices[rank] if isinstance(self._devices, list) else rank
        )

    def checking(self) -> AbstractContextManager[None]:
        """Return a context in which a user's backbone is checked on this process's device."""
        return training_on(self.local_device, self._config.precision)

    def trainer(self, callbacks: Sequence[Callback] = (), **arguments: Any) -> Trainer:
        """Build a Trainer with no logger, checkpointing or progress bar but those passed in."""
        config, arguments = self._config, {"logger": False} | arguments
        arguments["profiler"] = arguments.get("profiler") or _NoProfiler()
        try:
            return Trainer(
                accelerator="cuda" if self.on_gpu else "cpu",
                devices=self._devices,
                num_nodes=config.num_nodes,
                strategy=self._strategy(),
                plugins=[self._environment()],
                precision=config.precision,
                callbacks=list(callbacks),
                enable_checkpointing=any(isinstance(c, Checkpoint) for c in callbacks),
                enable_progress_bar=any(isinstance(c, ProgressBar) for c in callbacks),
                log_every_n_steps=config.log_every_n_steps,
                enable_model_summary=False,
                num_sanity_val_steps=config.num_sanity_val_steps,
                benchmark=config.benchmark,
                use_distributed_sampler=False,
                deterministic=self._deterministic,
                **arguments,
            )
        except (MisconfigurationException, ValueError, RuntimeError) as error:
            raise InputError(f"trainer: {' '.join(str(error).split())}") from None

    def deterministically(self, work: Callable[[], T]) -> T:
        """Run `work`. If an operation is nondeterministic, warn and rerun with that allowed.

        If `trainer.deterministic` is true, raise `InputError` instead of retrying.
        """
        try:
            with _keeping_algorithm_flags():
                return work()
        except RuntimeError as error:
            operation, complaint, _ = str(error).partition(NOT_DETERMINISTIC)
            if not complaint:
                raise
        if self._config.deterministic:
            raise InputError(f"trainer.deterministic: {operation}{complaint}. Leave the key unset.")
        warn(f"{operation}{complaint}, so this run does not repeat or resume bit for bit")
        self._deterministic = "warn"
        with _keeping_algorithm_flags():
            return work()

    def _strategy(self) -> Strategy | str:
        if self.size == 1:
            return "auto" if self.on_gpu else _OneCPU()
        # Broadcasting buffers would hang when ranks evaluate unequal numbers of batches.
        options: dict[str, Any] = {_SYNCS_BUFFERS: False}
        return DDPStrategy(find_unused_parameters=self._may_skip_parameters, **options)

    def _environment(self) -> ClusterEnvironment:
        if self.size > 1 and TorchElasticEnvironment.detect():
            return TorchElasticEnvironment()
        if self.size > 1 and SLURMEnvironment.detect() and os.environ["SLURM_NTASKS"] != "1":
            return SLURMEnvironment(auto_requeue=False)
        return LightningEnvironment()

    @contextmanager
    def connected(self, command: Sequence[str]) -> Iterator[None]:
        """Launch or join the other ranks, and keep the process group open in this context.

        Ranks that this process launches run `pdabench` with `command`.
        """
        if self.size == 1:
            yield
            return
        exit_with_parent()
        try:
            self._connect(command)
            self.rank = dist.get_rank()
            yield
            dist.barrier()
            dist.destroy_process_group()
            if self._children:
                self._children.wait()
        except RuntimeError as error:
            if not isinstance(error, dist.DistError) and "gloo" not in str(error):
                raise
            cause = self._children and self._children.failure()
            cause = cause or str(error).splitlines()[0][-200:]
            raise RunError(f"the processes of this run lost contact: {cause}") from None
        finally:
            self.terminate_children()

    def _connect(self, command: Sequence[str]) -> None:
        cluster, per_node = self._environment(), self.size // self._config.num_nodes
        if not cluster.creates_processes_externally:
            self._children = Children(command, per_node - 1, cluster)
        try:
            cluster.validate_settings(per_node, self._config.num_nodes)
        except ValueError as error:
            raise InputError(f"trainer.devices and trainer.num_nodes: {error}") from None
        with _keeping_algorithm_flags():
            self.trainer().strategy.setup_environment()

    def terminate_children(self) -> None:
        """End the processes that this one started."""
        if self._children:
            self._children.terminate()

    def agree(self, what: str, value: Any) -> None:
        """Raise an error unless every rank has rank 0's `value`. `what` names it in the message."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        for rank, other in enumerate(values):
            if different := differences({what: values[0]}, {what: other}):
                different = differences(values[0], other) if isinstance(other, dict) else different
                raise InputError(
                    f"rank {rank} has other {what} than rank 0: {different}. Each process reads "
                    "the config and the data for itself, so they must be the same files, not pipes."
                )

    def from_rank_0(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 only, and broadcast its return value or its `InputError`."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_first:
            try:
                outcome[0] = work()
            except InputError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        value: T = outcome[0]
        return value


@contextmanager
def _keeping_algorithm_flags() -> Iterator[None]:
    """On exit, restore the flags that a Trainer sets for the whole process.

    Left strict, they would make the checks of the next run refuse a nondeterministic layer.
    """
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmarks = torch.backends.cudnn.benchmark
    try:
        yield
    finally:
        # Setting them imports torch's compiler, which a run on the CPU can do without.
        if is_deterministic or torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(is_deterministic, warn_only=only_warns)
        torch.backends.cudnn.benchmark = benchmarks


class Children:
    """The processes of local ranks 1 and up, where torchrun or Slurm has not started them.

    Each runs `pdabench` with `command`. Lightning's launcher would run the user's command line
    again, whose pipes can be read only once. `torch.distributed.run` would make rank 0 a child too,
    and turn its exit status and its messages into a traceback.
    """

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
