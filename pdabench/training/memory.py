"""Refuses a model that cannot fit before any of it is allocated, and tunes the allocator."""

import ctypes
import platform
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from pdabench.config.schema import Config
from pdabench.errors import InputError
from pdabench.models.budget import count_parameters
from pdabench.tasks.base import Task

# Weights, gradients, Adam's two moments, and the copies that a checkpoint makes of them.
_COPIES_OF_A_PARAMETER = 10
# The floats that autograd keeps for each unit of width in a layer; a low estimate for any backbone.
_ACTIVATIONS_OF_A_UNIT = 10


def check_memory(task: Task, devices: int = 1, on_gpu: bool = False) -> None:
    config, width = task.config, task.width
    available = torch.cuda.get_device_properties(0).total_memory if on_gpu else _host_memory()
    # The first estimate is far too low, but spares building even the outline of a huge model.
    parameters = width**2
    if 4 * parameters < available:
        parameters = count_parameters(task.build_model)
    limit = f"this {'GPU' if on_gpu else 'machine'} has {available / 1e9:,.1f} GB"
    if (needed := 4 * _COPIES_OF_A_PARAMETER * parameters) > available:
        raise InputError(
            f"{_size_keys(config)} give a model of width {width:,} with at "
            f"least {parameters:,} parameters. It is too large for memory: training needs "
            f"{needed / 1e9:,.1f} GB or more, and {limit}."
        )
    strings = min(config.data.batch_size, 2 * config.data.train_size) // devices
    units = strings * (config.data.max_length or 1) * width * config.model.layers
    if (needed := needed + 4 * _ACTIVATIONS_OF_A_UNIT * units) > available:
        raise InputError(
            f"data.batch_size: a batch of {config.data.batch_size:,} is too large for memory at "
            f"width {width:,}: it needs about {needed / 1e9:,.1f} GB, and {limit}. "
            "Lower it, model.alpha or model.layers."
        )


def _size_keys(config: Config) -> str:
    if config.model.parameters or config.model.hidden_size:
        return "model.hidden_size or model.parameters, and model.layers,"
    return "model.alpha, model.layers, data.k and data.m"


def _host_memory() -> int:
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and every step then faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 28)
