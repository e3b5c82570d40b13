"""Alternates `pdabench fit` with the plain loop, on the same threads, and prints the ratios."""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from measure import fit, run, scratch


class Case(NamedTuple):
    backbone: str
    decomposition: str
    k: int
    m: int
    strings: int
    plain_strings: int
    target: float


# The plain loop's speed does not depend on its number of strings, so it is given fewer.
CASES = {
    "lstm-forced": Case("lstm", "forced", 3, 5, 50_000, 10_240, 3),
    "lstm-latent": Case("lstm", "latent", 3, 5, 50_000, 10_240, 3),
    "decoder": Case("transformer_decoder", "forced", 3, 5, 25_000, 3_072, 2),
    "transformer": Case("transformer", "forced", 3, 5, 25_000, 3_072, 3),
    "lstm-large": Case("lstm", "forced", 10, 20, 2_560, 768, 1.6),
}
EPOCHS = 3


def operations_per_token(case: Case, width: int) -> int:
    """In the weights' matrix products, forward and backward. Attention's own are left out."""
    embedding, slot, inner = 4 * case.k, 2 * case.k + 2, -(-width // 8) * 8
    if case.backbone == "lstm":
        backbone = 4 * width * (embedding + width)
    elif case.backbone == "transformer":
        backbone = width * (embedding + 2 * (4 * inner + 4 * width))
    else:
        backbone = width * (embedding + 4 * inner + 2 * 32)
    read = slot if case.decomposition == "forced" else width
    heads = 2 * width * (width + 2 * case.k + 1) + case.m * 2 * read * (read + case.k + 1)
    return 6 * (backbone + heads)


def settings_of(case: Case) -> dict[str, Any]:
    sizes = {"train_size": case.strings, "val_size": case.strings // 10, "test_size": 256}
    # The size of the plain loop's own.
    size = {"layers": 2, "hidden_size": 44} if case.backbone == "transformer" else {}
    # The plain loop's strings have uniform lengths, so ours do too.
    return {
        "data": _shape(case) | sizes | {"sampling": "length"},
        "model": _model(case) | size | {"phases": ["oracle"]},
        "trainer": {"max_epochs": EPOCHS, "accelerator": "cpu"},
    }


def _shape(case: Case) -> dict[str, Any]:
    return {"k": case.k, "m": case.m, "max_length": max(40, 4 * case.m)}


def _model(case: Case) -> dict[str, Any]:
    return {"backbone": case.backbone, "decomposition": case.decomposition}


def one_round(case: Case, folder: Path) -> dict[str, float]:
    flags = _shape(case) | _model(case) | {"train_size": case.plain_strings, "epochs": EPOCHS}
    script = Path(__file__).with_name("plain_loop.py")
    plain = run([sys.executable, script, *(f"--{key}={value}" for key, value in flags.items())])
    measured, result = fit(folder, settings_of(case))
    timing, baseline = result["timing"], json.loads(plain.output)
    assert timing["threads"] == baseline["threads"]
    speed = timing["train_tokens_per_second"]
    return {
        "plain": baseline["train_tokens_per_second"],
        "fit": speed,
        "ratio": speed / baseline["train_tokens_per_second"],
        "evaluation": timing["step_tokens_per_second"] / timing["eval_tokens_per_second"],
        "peak": measured.peak_gb,
        "share": speed * operations_per_token(case, result["hidden_size"]) / matrix_product_rate(),
    }


def matrix_product_rate() -> float:
    """Return the best rate of a large float32 product, in operations a second.

    It tries torch's usual library and oneDNN, which is about twice as fast on some processors.
    """
    matrix, seconds = torch.randn(1024, 1024), []
    layouts = [matrix, matrix.to_mkldnn()] if torch.backends.mkldnn.is_available() else [matrix]
    for operand in layouts * 20:
        start = time.perf_counter()
        torch.nn.functional.linear(operand, operand)
        seconds.append(time.perf_counter() - start)
    return 2 * 1024**3 / min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rate = matrix_product_rate() / 1e9
    print(f"{torch.get_num_threads()} threads, {rate:.0f} GFLOP/s; medians of {options.rounds}\n")
    print(
        "| training | plain loop, tokens/s | fit, tokens/s | ratio (range) | target "
        "| evaluation / training, a token | peak GB | share of matrix rate |\n" + "|---" * 8 + "|"
    )
    with scratch() as folder:
        for name in options.cases:
            rounds = [one_round(CASES[name], folder) for _ in range(options.rounds)]
            row = {key: median(r[key] for r in rounds) for key in rounds[0]}
            ratios = [r["ratio"] for r in rounds]
            print(
                f"| {name} | {row['plain']:,.0f} | {row['fit']:,.0f} | {row['ratio']:.1f} "
                f"({min(ratios):.1f} to {max(ratios):.1f}) | {CASES[name].target} "
                f"| {row['evaluation']:.2f} | {row['peak']:.2f} | {row['share']:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
