"""Counts the training steps a second of 1, 4 and 16 processes on one GPU, compiled and not."""

import multiprocessing
import time
from typing import Any

from gpu_table import LAYER

JOBS, SECONDS = (1, 4, 16), 2


def work(rank: int, barrier: Any, rates: Any) -> None:
    import torch

    import pdabench
    from pdabench.data.batching import Request

    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    sizes = {"train_size": 2048, "val_size": 8, "test_size": 8, "batch_size": 64}
    data = pdabench.PDADataModule(language="group", group="S3", max_length=40, **sizes)
    shape: dict[str, Any] = {"head": "linear", "layers": 2, "hidden_size": 44, "embedding_size": 16}
    module = pdabench.OracleModule(data.spec, LAYER, phase="pda", decomposition="latent", **shape)
    parameters = list(module.cuda().trained_parameters())
    optimizer = torch.optim.AdamW(parameters, fused=True)
    plan = data.batches(Request("train", module.objectives))

    def steps_a_second() -> float:
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < SECONDS:
            for batch in plan.cut(plan.plan_in_order(), module.device):
                optimizer.zero_grad()
                module.loss(batch)[0].backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1)
                optimizer.step()
                steps += 1
        torch.cuda.synchronize()
        return steps / (time.perf_counter() - start)

    for is_compiled in (False, True):
        if is_compiled:
            module.compile_training("32-true")
        steps_a_second()
        for jobs in JOBS:
            barrier.wait()
            if rank < jobs:
                rates.append((is_compiled, jobs, steps_a_second()))
        barrier.wait()


def main() -> None:
    with multiprocessing.Manager() as manager:
        barrier, rates = manager.Barrier(max(JOBS), timeout=300), manager.list()
        with multiprocessing.Pool(max(JOBS)) as pool:
            pool.starmap(work, [(rank, barrier, rates) for rank in range(max(JOBS))], 1)
        measured = list(rates)
    print("| jobs | steps/s | compiled |\n|---|---|---|")
    for jobs in JOBS:
        plain, compiled = (
            sum(rate for *case, rate in measured if case == [is_compiled, jobs])
            for is_compiled in (False, True)
        )
        print(f"| {jobs} | {plain:,.0f} | {compiled:,.0f} |")


if __name__ == "__main__":
    main()
