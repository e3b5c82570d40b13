"""Times a user's uncompiled layer in `fit` and in a plain loop, in turns on one thread.

Both train the same model on the states of `arithmetic`, with AdamW and clipping. The plain loop
gets its batches ready-made, and validates and saves nothing. The time of `fit` covers whole epochs
of 125 steps, each with a validation on 1,000 strings, the checks of the layer, and a checkpoint.
"""

import argparse
import tempfile
import time
from statistics import median
from typing import Any

import torch
from comparison_setting import CELLS, SETTING
from measure import scratch
from torch import nn

import pdabench
from pdabench.config.sections import ModelConfig
from pdabench.models.building import backbone_maker

LAYERS = {
    "a class that wraps `nn.GRU`": f"{CELLS}:PlainGRU",
    "a cell that steps in Python": f"{CELLS}:Stepping",
    "a mixer that steps in Python": f"mixer:{CELLS}:GatedRecurrence",
}
WIDTH, EMBEDDING, STEPS = 64, 16, 125
STATE_TRACKING: dict[str, Any] = SETTING | {
    "data.language": "arithmetic",
    "data.test_size": 100,
    "model.phases": ["pda"],
    "model.layers": 1,
    "model.hidden_size": WIDTH,
    "model.embedding_size": EMBEDDING,
    "model.decomposition": "latent",
    "model.head": "linear",
    "trainer.max_epochs": 2,
}


def in_fit(backbone: str) -> tuple[float, float]:
    """Return the tokens a second of the second epoch, and of its training steps alone."""
    with tempfile.TemporaryDirectory() as folder:
        pdabench.fit(STATE_TRACKING, {"model.backbone": backbone, "run_dir": folder})
        epoch = torch.load(f"{folder}/checkpoints/last.ckpt")["progress"]["timings"][1]
    return epoch["tokens"] / epoch["seconds"], epoch["tokens"] / epoch["step_seconds"]


def in_a_plain_loop(backbone: str) -> float:
    data = pdabench.PDADataModule("arithmetic", batch_size=64, batching="random")
    loader = zip(range(STEPS), data.train_dataloader("pda"), strict=False)
    batches = [(batch.tokens, batch.lengths, batch.targets["state"]) for _, batch in loader]
    embedding = nn.Embedding(len(data.spec["symbols"]) + 3, EMBEDDING)
    layer = backbone_maker(ModelConfig(backbone=backbone, layers=1))(EMBEDDING, WIDTH)
    head = nn.Linear(WIDTH, len(data.spec["states"]))
    weights = [*nn.ModuleList([embedding, layer, head]).parameters()]
    optimizer = torch.optim.AdamW(weights, 0.01)

    start = time.perf_counter()
    for tokens, lengths, states in batches:
        logits = head(layer(embedding(tokens), lengths))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), states.flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
    seconds = time.perf_counter() - start
    return sum(int(lengths.sum()) for _, lengths, _ in batches) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    # `fit` times its epochs by this clock, which would count the time of other processes too.
    time.perf_counter = time.process_time
    print(
        f"| medians of {options.rounds} | `fit`, tokens/s | over the plain loop | its steps alone |"
    )
    print("|---|---|---|---|")
    with scratch():
        for name, backbone in LAYERS.items():
            rounds = [(*in_fit(backbone), in_a_plain_loop(backbone)) for _ in range(options.rounds)]
            ratios = ([speeds[part] / speeds[2] for speeds in rounds] for part in (0, 1))
            cells = " | ".join(f"{median(r):.2f} ({min(r):.2f} to {max(r):.2f})" for r in ratios)
            print(f"| {name} | {median(speeds[0] for speeds in rounds):,.0f} | {cells} |")


if __name__ == "__main__":
    main()
