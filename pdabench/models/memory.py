"""Refuses a model or a batch that cannot fit in memory, before any of it is allocated."""

import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import nn

from pdabench.config.schema import Config
from pdabench.config.sections import ModelConfig
from pdabench.errors import InputError
from pdabench.models.budget import count_parameters

# Weights, gradients, Adam's two moments, and the copies that a checkpoint makes of them.
_COPIES_OF_A_PARAMETER = 10
# The floats that autograd keeps for each unit of width in a layer; a low estimate for any backbone.
_ACTIVATIONS_OF_A_UNIT = 10


def check_model_fits(config: ModelConfig, width: int, build: Callable[[], nn.Module]) -> None:
    if config.pretrained:
        return  # It has no outline: to build it is to load it.
    # The first estimate is far too low, but spares building even the outline of a huge model.
    parameters = width**2
    if 4 * parameters < _host_memory():
        parameters = count_parameters(build, width * config.layers)
    _check_parameters(config, width, parameters, on_gpu=False)


def check_training_fits(
    config: Config, width: int, parameters: int, devices: int = 1, on_gpu: bool = False
) -> None:
    needed = _check_parameters(config.model, width, parameters, on_gpu)
    strings = min(config.data.batch_size, 2 * config.data.train_size) // devices
    units = strings * (config.data.max_length or 1) * width * config.model.layers
    available, limit = available_memory(on_gpu)
    if (needed := needed + 4 * _ACTIVATIONS_OF_A_UNIT * units) > available:
        raise InputError(
            f"data.batch_size: a batch of {config.data.batch_size:,} is too large for memory at "
            f"width {width:,}: it needs about {needed / 1e9:,.1f} GB, and {limit}. "
            "Lower it, model.alpha or model.layers."
        )


def _check_parameters(config: ModelConfig, width: int, parameters: int, on_gpu: bool) -> int:
    """Return the bytes that training them needs."""
    available, limit = available_memory(on_gpu)
    if (needed := 4 * _COPIES_OF_A_PARAMETER * parameters) > available:
        keys = "model.alpha, model.layers, data.k and data.m"
        if config.parameters or config.hidden_size:
            keys = "model.hidden_size or model.parameters, and model.layers,"
        raise InputError(
            f"{keys} give a model of width {width:,} with at "
            f"least {parameters:,} parameters. It is too large for memory: training needs "
            f"{needed / 1e9:,.1f} GB or more, and {limit}."
        )
    return needed


def available_memory(on_gpu: bool) -> tuple[int, str]:
    """Return the bytes that a run may take, and a clause that says so."""
    available = torch.cuda.get_device_properties(0).total_memory if on_gpu else _host_memory()
    return available, f"this {'GPU' if on_gpu else 'machine'} has {available / 1e9:,.1f} GB"


def _host_memory() -> int:
    total: int = psutil.virtual_memory().total
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
        total = min(total, limit)
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
