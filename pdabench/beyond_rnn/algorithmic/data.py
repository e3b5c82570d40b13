"""The examples of an algorithmic problem, their curriculum, and the baselines."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from pdabench.beyond_rnn.algorithmic import bit_problems, text
from pdabench.beyond_rnn.algorithmic.config import shortest_example
from pdabench.beyond_rnn.algorithmic.problem import UNSCORED, Problem, SequenceExample
from pdabench.beyond_rnn.algorithmic.problems import problem_of
from pdabench.beyond_rnn.algorithmic.scoring import sums_of
from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.config.schema import Config
from pdabench.config.sections import MAX_LENGTH
from pdabench.data.splits import NAMES, POOL
from pdabench.errors import InputError, Notes, warn
from pdabench.metrics.ratios import Sums
from pdabench.util.text import read_lines

# Zaremba and Sutskever's best strategy draws this share from all difficulties.
_SHARE_MIXED_IN = 0.2
_HELD_OUT_TEXT = 0.05
_PIECES_LOOKED_UP = 20
_MOST_SYMBOLS_FOR_BIGRAMS = 5_000


class AlgorithmicDataModule(ItemDataModule):
    kept_properties = (*ItemDataModule.kept_properties, "_texts")

    @property
    def item_type(self) -> type:
        return text.Piece if self._is_text else SequenceExample

    @cached_property
    def problem(self) -> Problem:
        return problem_of(self.config.algorithmic, self.spec)

    @property
    def _is_text(self) -> bool:
        return self.config.algorithmic.problem == "text"

    @cached_property
    def spec(self) -> dict[str, Any]:
        """Of the whole text, as is usual: an unknown character would be cheap to predict."""
        if not self._is_text:
            return {}
        return {"characters": text.characters_of("".join(self._texts.values()))}

    @cached_property
    def _texts(self) -> dict[str, str]:
        """A split that the files lack is cut from the end of the training text."""
        if not self._is_text:
            return {}
        files = self.files_of(self.config)
        texts = {"train" if n == POOL else n: text.text_of(paths) for n, paths in files.items()}
        held = round(_HELD_OUT_TEXT * len(texts.setdefault("train", "")))
        for name in ("test", "val"):
            if name not in texts:
                end = len(texts["train"]) - held
                texts["train"], texts[name] = texts["train"][:end], texts["train"][end:]
        return {name: texts[name] for name in NAMES}

    def cautions(self) -> Notes:
        """Also look for test pieces in the training text, where they may be cut at other places."""
        notes, overlap = super().cautions(), self.record["overlap"]["train_test"]
        if self._is_text and not overlap:
            test, train = self.splits["test"], self._texts["train"]
            sample = test[:: -(-len(test) // _PIECES_LOOKED_UP)]
            seen = sum(self.problem.spell(piece.targets) in train for piece in sample)
            if seen > len(sample) / 2:
                notes["train_overlap"] = (
                    f"{seen / len(sample):.0%} of the test text is in the training text."
                )
        return notes

    def make_splits(self) -> dict[str, list[SequenceExample]]:
        if isinstance(problem := self.problem, text.Text):
            length = self.config.data.max_length or 1
            return {name: problem.pieces(part, length) for name, part in self._texts.items()}
        return {n: _draw(self.config, n, splitting.rng_of(self.config, n)) for n in NAMES}

    def make_other_test(self, other: Config) -> list[SequenceExample]:
        if not isinstance(self.problem, text.Text):
            return _draw(other, "test", splitting.rng_of(other, "test"))
        whole = self._texts["test"]
        if other.data.path != self.config.data.path:
            whole = text.text_of(self.tested_files(other))
        if unknown := set(whole) - set(self.problem.alphabet):
            warn(f"data.path: {len(unknown)} characters are new, and count as one unknown one")
        return self.problem.pieces(whole, other.data.max_length or 1)

    def draw_epoch(self, epoch: int, rng: np.random.Generator) -> list[SequenceExample] | None:
        return None if self._is_text else _draw(self.config, "train", rng, epoch)

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        if reference == "baseline":
            inputs, table = batch.padded("inputs"), self._baseline_logits
            last = inputs if len(table) > 1 else inputs.new_zeros(inputs.shape[:2]).long()
            return sums_of(table[last], batch)
        if not isinstance(self.problem, bit_problems.NGrams):
            return {}
        chances = (torch.tensor(self.problem.optimal_chances(item)) for item in batch.items)
        return sums_of(nn.utils.rnn.pad_sequence(list(chances), True, 0.5).logit(), batch)

    @cached_property
    def _baseline_logits(self) -> Tensor:
        """The answers' frequencies in training; for a text, after each character."""
        train, classes = self.splits["train"], self.problem.output_size
        targets = np.concatenate([item.targets for item in train])
        if not self.problem.alphabet:
            ones, zeros = ((targets == bit).sum(0, keepdims=True) + 0.5 for bit in (1, 0))
            return torch.tensor(np.log(ones / zeros))
        before = np.concatenate([item.inputs for item in train]).astype(np.int64)
        rows = classes if self._is_text and classes <= _MOST_SYMBOLS_FOR_BIGRAMS else 1
        pairs = (before % rows * classes + targets)[targets != UNSCORED]
        counts = np.bincount(pairs, minlength=rows * classes).reshape(rows, classes)
        return torch.tensor(np.log(counts + 0.01))

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        for number, line in enumerate(read_lines(stream, name), start=1):
            if not (line := line if self._is_text else line.strip()):
                continue
            try:
                example = self.problem.read(line)
                if example.length > MAX_LENGTH:
                    raise ValueError(f"a length of at most {MAX_LENGTH:,}")
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"{name}:{number}: expected {error}") from None
            yield from self.in_batches([example], [{"input": line}])


def _draw(
    config: Config, split: str, rng: np.random.Generator, epoch: int | None = None
) -> list[SequenceExample]:
    """Draw a split. A curriculum's level rises evenly to 1, and scales both ends of the lengths."""
    own, least, most = config.algorithmic, config.data.min_length, config.data.max_length
    problem, shortest = problem_of(own, {}), shortest_example(own.problem, own.bits)
    assert least is not None and most is not None
    curriculum = "none" if epoch is None else own.curriculum
    stage = 1.0 if curriculum == "none" else min(1, ((epoch or 0) + 1) / own.curriculum_epochs)

    def drawer() -> Callable[[], SequenceExample]:
        level = (
            1 - rng.random() if curriculum == "mixed" and rng.random() < _SHARE_MIXED_IN else stage
        )
        longest = max(shortest, int(np.ceil(level * most - 1e-9)))
        length = int(rng.integers(min(least, longest), longest + 1))
        return partial(problem.draw, length, level, rng)

    return splitting.draw(config, split, iter(drawer, None))
