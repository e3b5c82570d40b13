"""The processes of one run, and the Lightning Trainers that they share work through."""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pdabench.config.schema import TrainerConfig
from pdabench.errors import InputError, RunError

T = TypeVar("T")

_LEADER_VARIABLE = "PDABENCH_LEADER_PID"


class Team:
    """Rank 0 leads: it alone touches the run folder, W&B and the terminal."""

    def __init__(self, config: TrainerConfig) -> None:
        self._config = config
        self.on_gpu = config.accelerator != "cpu" and torch.cuda.is_available()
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
        self._children: list[Any] = []
        if TorchElasticEnvironment.detect() and int(os.environ["WORLD_SIZE"]) != self.size:
            raise InputError(
                f"trainer.devices × trainer.num_nodes is {self.size}, "
                f"but torchrun started {os.environ['WORLD_SIZE']} processes"
            )
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", module=r"lightning\..*")

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def trainer(self, **arguments: Any) -> Trainer:
        config = self._config
        deterministic = config.deterministic
        if deterministic is None and self.on_gpu:
            arguments["deterministic"] = "warn"
        try:
            trainer = Trainer(
                accelerator="cuda" if self.on_gpu else "cpu",
                devices=self._devices,
                num_nodes=config.num_nodes,
                # Broadcasting buffers would hang when ranks evaluate unequal numbers of batches.
                strategy=DDPStrategy(broadcast_buffers=False) if self.size > 1 else "auto",
                plugins=[self._environment()],
                precision=config.precision,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=config.num_sanity_val_steps,
                benchmark=config.benchmark,
                use_distributed_sampler=False,
                **{"deterministic": deterministic, **arguments},
            )
        except (MisconfigurationException, ValueError, RuntimeError) as error:
            raise InputError(f"trainer: {' '.join(str(error).split())}") from None
        # Lightning asks all ranks about SIGTERM at every step, which waits for the device.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
        return trainer

    def _environment(self) -> ClusterEnvironment:
        if self.size > 1 and TorchElasticEnvironment.detect():
            return TorchElasticEnvironment()
        if self.size > 1 and SLURMEnvironment.detect() and os.environ["SLURM_NTASKS"] != "1":
            return SLURMEnvironment(auto_requeue=False)
        return LightningEnvironment()

    @contextmanager
    def assembled(self) -> Iterator[None]:
        """Start or meet the other processes, before any of them has looked at the run folder."""
        if self.size == 1:
            yield
            return
        _exit_with_leader()
        strategy = self.trainer().strategy
        try:
            self._connect(strategy)
            self.rank = dist.get_rank()
            yield
            dist.barrier()
            dist.destroy_process_group()
            for child in self._children:
                child.wait()
        except RuntimeError as error:
            if not isinstance(error, dist.DistError) and "gloo" not in str(error):
                raise
            cause = str(error).splitlines()[0][-200:]
            raise RunError(f"the processes of this run lost contact: {cause}") from None
        finally:
            self.dismiss()

    def _connect(self, strategy: Any) -> None:
        if strategy.launcher is None:
            try:
                strategy.cluster_environment.validate_settings(
                    strategy.num_processes, strategy.num_nodes
                )
            except ValueError as error:
                raise InputError(f"trainer.devices and trainer.num_nodes: {error}") from None
        else:
            os.environ[_LEADER_VARIABLE] = str(os.getpid())
            strategy.launcher.launch(lambda: None)
            self._children = strategy.launcher.procs
        strategy.setup_environment()

    def dismiss(self) -> None:
        """End the processes that this one started."""
        # Lightning watches this very list, and kills the leader if a process in it fails.
        children, self._children[:] = list(self._children), []
        for child in children:
            child.kill()

    def from_leader(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0, and give every rank its value or its complaint."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome[0] = work()
            except InputError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        value: T = outcome[0]
        return value


def _exit_with_leader() -> None:
    """A process that Lightning started would otherwise wait half an hour for a killed leader."""
    if (leader := os.environ.get(_LEADER_VARIABLE)) in (None, str(os.getpid())):
        return

    def watch() -> None:
        while str(os.getppid()) == leader:
            time.sleep(0.2)
        os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
