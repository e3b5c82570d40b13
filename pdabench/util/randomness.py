"""Seeds all three generators that a user's class may draw from: torch's, NumPy's and Python's."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_generators(*numbers: int) -> None:
    """Seed all generators from a hash of `numbers`, such as a run's seed, phase and epoch."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0] >> 1)
    # `torch.manual_seed` takes milliseconds, to queue a call for each kind of absent device.
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)
    seed_cpu_generators(seed)


def seed_cpu_generators(seed: int) -> None:
    """Seed NumPy, Python and torch's CPU generator, and leave those of the GPUs alone."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def saved_random_state(device: torch.device | None = None) -> Callable[[], None]:
    """Return a function that restores Python's, NumPy's and torch's generators to their state now.

    Torch's are those of the CPU and of `device`.
    """
    numpy_state, python_state = np.random.get_state(), random.getstate()
    cpu_state = torch.get_rng_state()
    gpus = [device] if device and device.type == "cuda" else []
    gpu_states = {gpu: torch.cuda.get_rng_state(gpu) for gpu in gpus}

    def restore() -> None:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        torch.set_rng_state(cpu_state)
        for gpu, state in gpu_states.items():
            torch.cuda.set_rng_state(state, gpu)

    return restore


@contextmanager
def keeping_random_state(device: torch.device | None = None) -> Iterator[None]:
    """On exit, restore the random state of Python, NumPy, and torch on the CPU and `device`."""
    restore = saved_random_state(device)
    try:
        yield
    finally:
        restore()
