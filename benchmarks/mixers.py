"""Times each mixer against an outside implementation, and measures its memory against length."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from references import PAIRS
from torch import Tensor

from pdabench.config.resolve import resolve_model
from pdabench.models.building import backbone_maker
from pdabench.training.fit import keep_freed_memory

STRINGS, LENGTH, WIDTH = 64, 64, 32
NAMES = ("deltanet", "mamba2", "slstm", "mlstm", "stack_attention")


def seconds(run: Callable[[Tensor], Tensor], kernels: bool) -> float:
    """Of five passes forward and back."""
    os.environ["PDABENCH_KERNELS"] = str(int(kernels))
    inputs, start = torch.randn(STRINGS, LENGTH, WIDTH, requires_grad=True), time.perf_counter()
    for _ in range(5):
        run(inputs).square().mean().backward()
    return time.perf_counter() - start


def kept_megabytes(name: str, length: int, kernels: bool) -> float:
    """What one layer keeps of 8 strings for the backward pass."""
    os.environ["PDABENCH_KERNELS"] = str(int(kernels))
    model = backbone_maker(resolve_model({"model.backbone": name}))(WIDTH, WIDTH)
    inputs, kept = (torch.randn(8, length, WIDTH), torch.full((8,), length)), {}

    def count(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    model(*inputs)  # The first call tries the kernel.
    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        model(*inputs)
    return sum(kept.values()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    keep_freed_memory()
    print("| mixer | times the reference's speed (range) | without the C kernel |\n|---|---|---|")
    for name, pair in PAIRS.items():
        mixer, theirs = pair(WIDTH, lambda ours: ours)
        ours, cells = partial(mixer, lengths=None), []
        for kernels in (True, False):
            ratios = [seconds(theirs, kernels) / seconds(ours, kernels) for _ in range(rounds + 1)]
            cells.append(
                f"{median(ratios[1:]):.1f} ({min(ratios[1:]):.1f} to {max(ratios[1:]):.1f})"
            )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("\n| backbone | MB at 256 and 1,024 symbols | without the C kernel |\n|---|---|---|")
    for name in NAMES:
        cells = [
            ", ".join(f"{kept_megabytes(name, length, kernels):.0f}" for length in (256, 1_024))
            for kernels in (True, False)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
