"""One side of benchmarks/comparison.py. It uses only what every release has, and prints JSON."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

CELLS = Path(__file__).with_name("plain_cells.py")
BACKBONES = {
    name: name
    for name in (
        *("lstm", "transformer", "deltanet", "mamba2", "slstm", "mlstm"),
        *("stack_rnn", "stack_attention", "deltaproduct", "rnn", "gru", "linear_rnn"),
        *("grid_lstm", "transformer_decoder", "transformer_encoder", "ntm"),
    )
} | {"nn.GRU": f"{CELLS}:PlainGRU", "a cell in Python": f"{CELLS}:Stepping"}
SETTING: dict[str, Any] = {
    "data.batch_size": 64,
    "data.batching": "random",
    "data.val_size": 1_000,
    "data.test_size": 2_000,
    "model.layers": 2,
    "model.hidden_size": 41,
    "model.phases": ["oracle"],
    "model.optimizer": "adamw",
    "model.weight_decay": 0.01,
    "model.lr": 0.01,
    "trainer.gradient_clip_val": 1,
    "trainer.max_epochs": 1,
    "trainer.limit_train_batches": 125,
    "trainer.accelerator": "cpu",
    "trainer.enable_progress_bar": False,
    "wandb.mode": "disabled",
}


def training(name: str) -> dict[str, float]:
    """Time the second of two epochs, with its validation and its checkpoint."""
    import torch

    import pdabench

    # Releases differ in whether DeltaNet has a convolution by default.
    overrides = {"model.backbone": BACKBONES[name], "trainer.max_epochs": 2, "data.test_size": 100}
    overrides |= {"model.arguments.convolution": 1} if name == "deltanet" else {}
    with tempfile.TemporaryDirectory() as folder:
        result = pdabench.fit(SETTING, overrides, {"run_dir": folder}).result
        timing = torch.load(f"{folder}/checkpoints/last.ckpt")["progress"]["timings"][1]
    return {
        "speed": timing["tokens"] / timing["seconds"],
        "parameters": result["parameters"],
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def sampling_seconds(length: int) -> float:
    """Time a test on 200 strings of up to this length, nearly all of which goes into sampling."""
    import pdabench

    with tempfile.TemporaryDirectory() as folder:
        run = pdabench.fit(SETTING, {"trainer.max_steps": 1, "run_dir": folder})
        start = time.perf_counter()
        run.test({"data.min_length": 41, "data.max_length": length, "data.test_size": 200})
        return time.perf_counter() - start


if __name__ == "__main__":
    # The release under test is the one in the current folder.
    sys.path.insert(0, "")
    work, *arguments = sys.argv[1:]
    if work == "training":
        for line in sys.stdin:
            print(json.dumps(training(line.strip())), flush=True)
    else:
        print(sampling_seconds(int(arguments[0])))
