"""The side of benchmarks/jax_harness.py that runs DeepMind's harness, under that harness's Python.

Their training loop has no callbacks, but it asks its curriculum for a length before each step.
The curricula here use that moment to take the time and to validate. They print JSON.
"""

import json
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import numpy as np
from neural_networks_chomsky_hierarchy.experiments import constants, curriculum, training, utils


class Harness:
    """Their LSTM and their training loop, with the calls of their `experiments/example.py`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.task = constants.TASK_BUILDERS[settings["task"]]()
        self.stride = 1
        if settings["task"] == "modular_arithmetic":
            # They keep the operators in a generator, which is empty from the second length on.
            self.task._operators = tuple(self.task._operators)
            # An even length is rounded down, so it would only be one more shape to compile.
            self.stride = 2
        self.lengths = range(1, settings["max_length"] + 1, self.stride)
        self.network = constants.MODEL_BUILDERS["lstm"](
            output_size=self.task.output_size,
            return_all_outputs=True,
            hidden_size=settings["width"],
        )

    def train(self, length_at: Callable[[int], int]) -> None:
        """Run their loop. `length_at` gives the length of each step's strings."""

        class Lengths:
            sample_sequence_length = staticmethod(length_at)

        def loss(logits: Any, answers: Any) -> tuple[Any, dict[str, Any]]:
            return self.task.pointwise_loss_fn(logits, answers).sum(axis=-1).mean(), {}

        model = utils.make_model_with_empty_targets(self.network, self.task, single_output=True)
        parameters = training.ClassicTrainingParams(
            seed=self.settings["seed"],
            model_init_seed=self.settings["seed"],
            training_steps=self.settings["max_steps"],
            log_frequency=100,
            task=self.task,
            length_curriculum=Lengths(),
            batch_size=self.settings["batch_size"],
            model=hk.transform(model),
            loss_fn=loss,
            learning_rate=self.settings["lr"],
        )
        self._worker = training.TrainingWorker(parameters)
        self._worker.run()

    def weights(self) -> Any:
        """Wait for the steps that are under way, and return their weights."""
        return jax.block_until_ready(self._worker._params)


def serve_speeds(harness: Harness) -> None:
    """Compile each length. Then time one round of steps for each line of standard input."""
    compiling_steps, round_steps = len(harness.lengths), harness.settings["round_steps"]
    started_at, tokens = 0.0, 0

    def length_at(step: int) -> int:
        nonlocal started_at, tokens
        if step < compiling_steps:
            return harness.lengths[step]
        if (step - compiling_steps) % round_steps == 0:
            harness.weights()
            if tokens:
                print(tokens / (time.process_time() - started_at), flush=True)
            if not sys.stdin.readline():
                raise SystemExit
            started_at, tokens = time.process_time(), 0
        length = random.choice(harness.lengths)
        # The blank on which they answer counts as a token, as our start token does.
        tokens += harness.settings["batch_size"] * (length + 1)
        return length

    harness.train(length_at)


def validator(harness: Harness) -> Callable[[], float]:
    """Return a function that gives the accuracy on the examples in the file `validation`.

    The strings are padded to one length and read at their blanks, so it is compiled only once.
    """
    examples, blank = np.load(harness.settings["validation"]), harness.task.input_size
    questions, lengths = examples["questions"], examples["lengths"]
    tokens = np.where(np.arange(questions.shape[1]) < lengths[:, None], questions, blank)
    inputs = np.eye(blank + 1, dtype=np.float32)[tokens]
    logits_of = jax.jit(hk.without_apply_rng(hk.transform(harness.network)).apply)

    def accuracy() -> float:
        logits = np.asarray(logits_of(harness.weights(), inputs))
        predictions = logits[np.arange(len(lengths)), lengths].argmax(axis=-1)
        return float((predictions == examples["answers"]).mean())

    return accuracy


def train_to_target(harness: Harness) -> None:
    """Train under their growing curriculum until the validation accuracy reaches the target."""
    settings, accuracy = harness.settings, validator(harness)
    steps_per_length = settings["curriculum_steps"] // (len(harness.lengths) - 1)
    growing = curriculum.RegularIncreaseCurriculum(1, steps_per_length, harness.stride, True)
    compiled_lengths: set[int] = set()
    compiling_since, compiling_seconds = None, 0.0

    def length_at(step: int) -> int:
        nonlocal compiling_since, compiling_seconds
        if compiling_since is not None:
            compiling_seconds += time.process_time() - compiling_since
            compiling_since = None
        if step and step % settings["validate_every"] == 0 and accuracy() >= settings["target"]:
            print(json.dumps({"steps": step, "compiling_seconds": compiling_seconds}))
            raise SystemExit
        length = int(growing.sample_sequence_length(min(step, settings["curriculum_steps"])))
        if length not in compiled_lengths:
            compiled_lengths.add(length)
            compiling_since = time.process_time()
        return length

    harness.train(length_at)


if __name__ == "__main__":
    work = {"speed": serve_speeds, "target": train_to_target}[sys.argv[1]]
    work(Harness(json.loads(sys.argv[2])))
