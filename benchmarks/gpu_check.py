"""Tries every backbone on a GPU: against the CPU, in mixed precision, and across a resume."""

import argparse
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from measure import scratch

import pdabench
from pdabench.config.backbones import BACKBONES
from pdabench.data.batching import Request
from pdabench.training.display import Display

SETTINGS = {
    "data": {"train_size": 640, "val_size": 64, "test_size": 64, "batch_size": 64},
    "model": {"layers": 2, "hidden_size": 41, "phases": ["oracle"]},
    "trainer": {"max_epochs": 2, "enable_progress_bar": False},
    "wandb": {"mode": "disabled"},
}
# A GPU's matrix products may have only ten bits, and so may half precision.
TOLERANCE = 0.03


def fit(folder: Path, backbone: str, accelerator: str, **trainer: Any) -> dict[str, Any]:
    overrides = {"model.backbone": backbone, "trainer": {"accelerator": accelerator, **trainer}}
    return pdabench.fit(SETTINGS, overrides, {"run_dir": folder}).result


def difference_from_the_cpu(backbone: str, accelerator: str) -> float:
    """Return the largest error in the loss or its gradient, as a share of the CPU's value."""
    data = pdabench.PDADataModule(train_size=64, val_size=8, test_size=8, batch_size=64)
    torch.manual_seed(0)
    arguments = {"dropout": 0.0} if backbone.startswith("transformer") else {}
    module = pdabench.OracleModule(data.spec, backbone, layers=2, arguments=arguments)
    found = []
    for device in map(torch.device, ("cpu", accelerator)):
        plan = data.batches(Request("train", module.objectives))
        loss = module.to(device).loss(next(plan.cut(plan.plan_in_order(), device)))[0]
        gradients = torch.autograd.grad(loss, [*module.trained_parameters()])
        found.append((loss.detach().cpu(), torch.cat([part.flatten() for part in gradients]).cpu()))
    return max(float((a - b).norm() / a.norm()) for a, b in zip(*found, strict=True))


def resumes_exactly(folder: Path, backbone: str, accelerator: str, whole: dict[str, Any]) -> bool:
    class Stop(BaseException):
        pass

    try:
        with patch.object(Display, "end_epoch", side_effect=Stop):
            fit(folder, backbone, accelerator)
    except Stop:
        return fit(folder, backbone, accelerator)["weights"] == whole["weights"]
    return False


def row_of(backbone: str, accelerator: str, new_folder: Callable[[], Path]) -> tuple[bool, str]:
    whole = fit(new_folder(), backbone, accelerator)
    passed = [difference_from_the_cpu(backbone, accelerator) < TOLERANCE]
    for precision in ("bf16-mixed", "bf16-mixed" if accelerator == "cpu" else "16-mixed"):
        mixed = fit(new_folder(), backbone, accelerator, precision=precision)
        losses = [result["kept_epochs"][0]["val/loss"] for result in (mixed, whole)]
        passed.append(abs(losses[0] / losses[1] - 1) < TOLERANCE)
    passed.append(resumes_exactly(new_folder(), backbone, accelerator, whole))
    speed = f"{whole['timing']['step_tokens_per_second']:,.0f}"
    return all(passed), " | ".join([*("ok" if is_ok else "FAILS" for is_ok in passed), speed])


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    parser.add_argument(
        "--accelerator", choices=["cuda", "cpu"], default="cuda", help="cpu tries this script"
    )
    options = parser.parse_args(arguments)
    if options.accelerator == "cuda" and not torch.cuda.is_available():
        print("torch finds no CUDA GPU, so nothing was checked.")
        return 0
    print(
        "| backbone | equals the CPU | bf16 | float16 | resumes | tokens/s |\n" + "|---" * 6 + "|"
    )
    failures = 0
    with scratch() as folder:
        for backbone in options.backbones:
            try:
                has_passed, row = row_of(
                    backbone, options.accelerator, lambda: Path(tempfile.mkdtemp(dir=folder))
                )
            except Exception as error:
                traceback.print_exc()
                has_passed, row = False, f"FAILS with {type(error).__name__}"
            failures += not has_passed
            print(f"| {backbone} | {row} |", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
