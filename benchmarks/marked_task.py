"""A task with answers as a user writes it: the example of docs/guide/own-task.md."""

import numpy as np


class LastMarked:
    """After each `?`, answer with the symbol that followed the latest `!`."""

    def __init__(self, kinds: int = 4) -> None:
        self.answers = [f"x{i}" for i in range(kinds)]
        self.symbols = [*self.answers, "!", "?"]

    def sample(self, rng: np.random.Generator, length: int) -> tuple[list[str], list[str | None]]:
        inputs = []
        for step, kind in enumerate(rng.integers(len(self.answers), size=length)):
            if step == 0 or rng.random() < 0.1:
                inputs.append("!")
                marked = self.answers[kind]
            inputs.append(self.answers[kind])
        return [*inputs, "?"], [*(None for _ in inputs), marked]
