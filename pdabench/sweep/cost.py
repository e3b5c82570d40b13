"""A rough estimate of how long trials take on this machine's CPU."""

import time
from collections.abc import Iterable

import torch

from pdabench.config.identity import digest
from pdabench.config.schema import Config
from pdabench.models.budget import parameters_of
from pdabench.tasks.data import data_module_of
from pdabench.tasks.module import module_of

TYPICAL_EPOCHS = 50
# From docs/performance.md: training reaches about this share of the matrix-product rate.
_SHARE_OF_PEAK = 0.4
_SECONDS_A_STEP = 0.004
_SCAN_STRINGS, _SCAN_LENGTH = 16_728, 12


def estimate_hours(configs: Iterable[Config]) -> tuple[float, float]:
    """If each phase stops after TYPICAL_EPOCHS, and if none stops early."""
    rate = _SHARE_OF_PEAK * matrix_product_rate()
    parameters: dict[str, int] = {}
    typical = longest = 0.0
    for config in configs:
        data = config.data
        key = digest([data.model_dump(), config.model.model_dump(exclude={"lr"})])
        if key not in parameters:
            parameters[key] = parameters_of(module_of(data_module_of(config).spec, config))
        strings = _SCAN_STRINGS if data.language == "scan" else data.train_size
        length = (
            _SCAN_LENGTH
            if data.max_length is None
            else data.max_length * (1 if data.score_padding else 0.6)
        )
        # Forward and backward take six operations for each weight and token.
        step = _SECONDS_A_STEP + 6 * parameters[key] * data.batch_size * length / rate
        for phase in config.phases:
            steps = (
                strings
                / data.batch_size
                * (2 if "recognize" in config.definition.objectives(phase) else 1)
            )
            most = steps * config.trainer.max_epochs
            most = min(most, config.trainer.max_steps) if config.trainer.max_steps > 0 else most
            typical += step * min(most, steps * TYPICAL_EPOCHS)
            longest += step * most
    return typical / 3600, longest / 3600


def matrix_product_rate() -> float:
    """The best rate of a large float32 product, in operations a second."""
    matrix, seconds = torch.randn(1024, 1024), []
    for _ in range(20):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * 1024**3 / min(seconds)
