"""Sets `falsify` against a random test of the same cost, on trained models, and times it."""

import resource
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from measure import scratch

import pdabench
from pdabench.data.datamodule import PDADataModule
from pdabench.data.sampling import population_of
from pdabench.experiments.suite import read_suite
from pdabench.interpret.falsifying.judge import Judge, steps_of, truth_of
from pdabench.interpret.falsifying.run import judge_of
from pdabench.runs.folder import RunFolder
from pdabench.training.stored import open_data

TRAINED = [
    *product(["stack"], ["dyck", "wcwr"], ["lstm", "gru", "stack_rnn"]),
    *product(["stack"], ["anbn"], ["transformer", "mamba2"]),
    *product(["state-tracking"], ["A5", "cycle-navigation", "modular-arithmetic"], ["lstm"]),
    ("state-tracking", "parity", "deltanet"),
]
UNTRAINED: list[dict[str, Any]] = [
    {"data.k": 200, "data.m": 3, "model.embedding_size": 8},
    {"data.group": "S5"},
    {"data.language": "scan"},
    {"data.language": "cfl/unmarked-reversal", "model.phases": ["lm"]},
    {"data.language": "flare/marked-copy", "model.phases": ["recognize"]},
]
QUIET = {"wandb.mode": "disabled", "trainer.enable_progress_bar": False}
STRINGS_AT_ONCE = 128


def random_test(judge: Judge, data: PDADataModule, seconds: float) -> int | None:
    """Return the shortest failing prefix among random strings of up to five times the length.

    Drawing the strings is not counted against its time.
    """
    longer = data.config.data.model_copy(
        update={"max_length": 5 * (data.config.data.max_length or 0)}
    )
    population, rng, found = population_of(data.language, longer), np.random.default_rng(0), []
    while seconds > 0:
        drawn = population.draw(
            16 * STRINGS_AT_ONCE, lambda strings: np.ones(len(strings), bool), rng
        )
        assert drawn is not None
        for rows in rng.permutation(np.argsort(drawn.lengths).reshape(-1, STRINGS_AT_ONCE)):
            start, strings = time.perf_counter(), drawn[rows]
            margins = judge.of_strings(strings, truth_of(data.language, strings))
            found += steps_of(strings)[(margins < 0).any(0)].tolist()
            if (seconds := seconds - (time.perf_counter() - start)) <= 0:
                break
    return min(found, default=None)


def searched(run: pdabench.Run) -> tuple[dict[str, Any], float]:
    start = time.perf_counter()
    return run.falsify(), time.perf_counter() - start


def against_random_tests(folder: Path) -> Iterator[float]:
    print("| model | test score | seconds | `falsify` | proved shortest | a random test |")
    print("|---|---|---|---|---|---|")
    for suite, language, backbone in TRAINED:
        overrides = {"model.layers": 1 + (backbone == "transformer"), "model.lr": 0.01}
        plan = read_suite(suite).plan(language, backbone, {})
        run = pdabench.fit(
            plan.settings | overrides | QUIET | {"run_dir": str(folder / f"{language}-{backbone}")}
        )
        found, seconds = searched(run)
        data, _ = open_data(RunFolder(run.path), {})
        assert isinstance(data, PDADataModule)
        with torch.no_grad():
            by_chance = random_test(judge_of(RunFolder(run.path), data)[0], data, seconds)
        first = next(iter(found["counterexamples"]), {"length": None, "shortest": False})
        score = run.result["test"][plan.method.metric]
        cells = [
            f"`{backbone}` on {language}",
            f"{score:.4f}",
            f"{seconds:.1f}",
            first["length"] or "none",
        ]
        cells += ["yes" if first["shortest"] else "", by_chance or "none"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if first["length"] and by_chance:
            yield by_chance / first["length"]


def main() -> None:
    with scratch() as folder:
        ratios = list(against_random_tests(folder))
        print(f"\nWhere both found one, the random test's is {median(ratios):.1f} times as long.\n")
        brief: dict[str, Any] = {
            "trainer.max_steps": 20,
            "data.train_size": 2000,
            "data.val_size": 200,
        }
        brief |= {"data.test_size": 200, "model.parameters": 30_000, "model.head": "linear"}
        for number, keys in enumerate(UNTRAINED):
            run = pdabench.fit(brief | keys | QUIET | {"run_dir": str(folder / str(number))})
            print(f"{searched(run)[1]:.1f} s on {keys}", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
