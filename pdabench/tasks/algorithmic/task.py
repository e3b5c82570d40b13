"""Any backbone on an algorithmic problem: its data, curriculum, loss, scores and baselines."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from pdabench.config.keys import settings_of
from pdabench.config.other_tasks import shortest_example
from pdabench.config.schema import MAX_LENGTH, Config
from pdabench.data.split_names import NAMES, POOL
from pdabench.errors import InputError, warn
from pdabench.formal.strings import Array
from pdabench.models.building import backbone_maker
from pdabench.tasks.algorithmic import bit_problems, text, token_problems
from pdabench.tasks.algorithmic.problem import UNSCORED, Example, Problem
from pdabench.tasks.items import splitting
from pdabench.tasks.items.batches import ItemBatch
from pdabench.tasks.items.ratios import IN_BITS, ITEMS, LOSS, SCORED, Ratio, Sums
from pdabench.tasks.items.task import ItemTask
from pdabench.text import read_lines

_PROBLEMS: dict[str, type[Problem]] = {
    "copy": bit_problems.Copy,
    "repeat_copy": bit_problems.RepeatCopy,
    "associative_recall": bit_problems.AssociativeRecall,
    "ngrams": bit_problems.NGrams,
    "priority_sort": bit_problems.PrioritySort,
    "addition": token_problems.Addition,
    "memorize": token_problems.Memorize,
    "programs": token_problems.Programs,
}
_EMBEDDING = 32
# Zaremba and Sutskever's best strategy draws this share from all difficulties.
_SHARE_MIXED_IN = 0.2
_HELD_OUT_TEXT = 0.05
_MOST_STEPS_SHOWN = 300
_PIECES_LOOKED_UP = 20
_MOST_SYMBOLS_FOR_BIGRAMS = 5_000


class _Network(nn.Module):
    def __init__(self, problem: Problem, config: Config, width: int) -> None:
        super().__init__()
        tokens = len(problem.alphabet)
        self.embedding = nn.Embedding(tokens, _EMBEDDING) if tokens else nn.Identity()
        self.backbone = backbone_maker(config.model)(_input_size(problem), width)
        self.output = nn.Linear(width, problem.output_size)

    def forward(self, batch: ItemBatch) -> Tensor:
        inputs = self.embedding(batch.padded("inputs"))
        return self.output(self.backbone(inputs, batch.column("size")))


def _input_size(problem: Problem) -> int:
    return _EMBEDDING if problem.alphabet else problem.input_size


class AlgorithmicTask(ItemTask):
    @cached_property
    def problem(self) -> Problem:
        if self._is_text:
            return text.Text(self.config.algorithmic, self.vocabulary["characters"])
        return _PROBLEMS[self.config.algorithmic.problem](self.config.algorithmic)

    @property
    def _is_text(self) -> bool:
        return self.config.algorithmic.problem == "text"

    # Data

    @cached_property
    def vocabulary(self) -> dict[str, Any]:
        """Of the whole text, as is usual: an unknown character would be cheap to predict."""
        if not self._is_text:
            return {}
        return {"characters": text.characters_of("".join(self._texts.values()))}

    @cached_property
    def _texts(self) -> dict[str, str]:
        """A split that the files lack is cut from the end of the training text."""
        files = self.files_of(self.config)
        texts = {"train" if n == POOL else n: text.text_of(paths) for n, paths in files.items()}
        held = round(_HELD_OUT_TEXT * len(texts.setdefault("train", "")))
        for name in ("test", "val"):
            if name not in texts:
                end = len(texts["train"]) - held
                texts["train"], texts[name] = texts["train"][:end], texts["train"][end:]
        return {name: texts[name] for name in NAMES}

    def read_files(self) -> None:
        self.files_of(self.config)

    def cautions(self) -> list[str]:
        """Pieces of the training text are not among its own pieces if they are cut elsewhere."""
        notes, overlap = super().cautions(), self.data_record["overlap"]["train_test"]
        if self._is_text and not overlap:
            test, train = self.splits["test"], self._texts["train"]
            sample = test[:: -(-len(test) // _PIECES_LOOKED_UP)]
            seen = sum(self.problem.spell(piece.targets) in train for piece in sample)
            if seen > len(sample) / 2:
                notes.append(f"{seen / len(sample):.0%} of the test text is in the training text.")
        return notes

    def make_splits(self) -> dict[str, list[Example]]:
        if isinstance(problem := self.problem, text.Text):
            length = self.config.data.max_length or 1
            return {name: problem.pieces(part, length) for name, part in self._texts.items()}
        return {n: _draw(self.config, n, splitting.rng_of(self.config, n)) for n in NAMES}

    def make_other_test(self, other: Config) -> list[Example]:
        if not isinstance(self.problem, text.Text):
            return _draw(other, "test", splitting.rng_of(other, "test"))
        whole = self._texts["test"]
        if other.data.path != self.config.data.path:
            whole = text.text_of(self.tested_files(other))
        if unknown := set(whole) - set(self.problem.alphabet):
            warn(f"data.path: {len(unknown)} characters are new, and count as one unknown one")
        return self.problem.pieces(whole, other.data.max_length or 1)

    def draw_epoch(self, epoch: int, rng: np.random.Generator) -> list[Example] | None:
        return None if self._is_text else _draw(self.config, "train", rng, epoch)

    # The model

    def backbone_sizes(self) -> list[tuple[int, int]]:
        return [(_input_size(self.problem), self.width)]

    def build_system(self, system: str, width: int) -> nn.Module:
        return _Network(self.problem, self.config, width)

    def losses(self, model: Any, batch: ItemBatch, system: str) -> Tensor:
        return _losses(model[system](batch), batch.padded("targets", UNSCORED))

    # Scores

    def ratios(self, system: str) -> dict[str, Ratio]:
        right, name = Ratio("right", SCORED), self.config.algorithmic.problem
        if self._is_text:
            return {"bits_per_character": Ratio(LOSS, SCORED, IN_BITS), "symbol_accuracy": right}
        cost = {"bits_per_sequence": Ratio(LOSS, ITEMS, IN_BITS)}
        if name == "ngrams":
            return cost | {"bit_accuracy": right}
        unit = "symbol" if self.problem.alphabet else "bit"
        return {f"{unit}_accuracy": right, "sequence_accuracy": Ratio("exact", ITEMS)} | cost

    def sums(self, model: Any, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        return _sums(model[system](batch), batch)

    def reference_sums(self, reference: str, batch: ItemBatch, system: str) -> Sums:
        if reference == "baseline":
            inputs, table = batch.padded("inputs"), self._baseline_logits
            last = inputs if len(table) > 1 else inputs.new_zeros(inputs.shape[:2]).long()
            return _sums(table[last], batch)
        if not isinstance(self.problem, bit_problems.NGrams):
            return {}
        chances = (torch.tensor(self.problem.optimal_chances(item)) for item in batch.items)
        return _sums(nn.utils.rnn.pad_sequence(list(chances), True, 0.5).logit(), batch)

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

    def sees_future(self, model: Any, heads: Collection[str]) -> Sequence[str]:
        cheats = self.problem.predicts_its_input and not model["solve"].backbone.causal
        return self.head_metrics["solve"] if cheats else ()

    @torch.no_grad()
    def shown_examples(self, model: Any, phase: str) -> list[dict[str, Any]]:
        """The longest test example as pictures, with the weights of the backbone's heads."""
        fitting = [item for item in self.splits["test"] if item.size <= _MOST_STEPS_SHOWN]
        if not fitting:
            return []
        (batch,) = self.in_batches([max(fitting, key=lambda item: item.length)])
        network, pictures = model[phase].to("cpu", torch.get_default_dtype()).eval(), {}
        if not self.problem.alphabet:
            targets = batch.padded("targets")
            outputs = torch.where(targets == UNSCORED, 0.5, network(batch).sigmoid())
            pictures["input"] = (batch.padded("inputs").clamp(-1, 1) + 1) / 2
            pictures |= {
                "target": torch.where(targets == UNSCORED, 0.5, targets),
                "output": outputs,
            }
        if hasattr(network.backbone, "head_weights"):
            weights = network.backbone.head_weights(network.embedding(batch.padded("inputs")))
            pictures |= _locations_in_use(weights)
        rounded = {n: p[0].T.double().round(decimals=2).tolist() for n, p in pictures.items()}
        return [{"pictures": rounded}] if rounded else []

    def predict(
        self, model_for: Callable[[str], Any], stream: IO[bytes], name: str
    ) -> Iterator[dict[str, Any]]:
        network = model_for("solve")["solve"]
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
            (batch,) = self.in_batches([example])
            logits, asked = network(batch), example.targets.reshape(example.size, -1)[:, 0] >= 0
            best = _best(logits, bool(self.problem.alphabet))[0, asked.argmax() :].numpy()
            bits = float(_sums(logits, batch)[LOSS]) * IN_BITS
            yield {"input": line, "output": self.problem.spell(best), "bits": bits}


def _draw(
    config: Config, split: str, rng: np.random.Generator, epoch: int | None = None
) -> list[Example]:
    """A curriculum's level rises evenly to 1, and scales both ends of the lengths."""
    own, shortest = config.algorithmic, shortest_example(settings_of(config))
    problem, least, most = (
        _PROBLEMS[own.problem](own),
        config.data.min_length,
        config.data.max_length,
    )
    assert least is not None and most is not None
    curriculum = "none" if epoch is None else own.curriculum
    stage = 1.0 if curriculum == "none" else min(1, ((epoch or 0) + 1) / own.curriculum_epochs)

    def drawer() -> Callable[[], Example]:
        level = (
            1 - rng.random() if curriculum == "mixed" and rng.random() < _SHARE_MIXED_IN else stage
        )
        longest = max(shortest, int(np.ceil(level * most - 1e-9)))
        length = int(rng.integers(min(least, longest), longest + 1))
        return partial(problem.draw, length, level, rng)

    return splitting.draw(config, split, iter(drawer, None))


def _losses(logits: Tensor, targets: Tensor) -> Tensor:
    if logits.ndim > targets.ndim:
        return cross_entropy(logits.mT, targets, ignore_index=UNSCORED, reduction="none").sum(1)
    wanted, asked = targets.clamp(min=0).to(logits), (targets != UNSCORED).to(logits)
    return binary_cross_entropy_with_logits(logits, wanted, asked, reduction="none").sum((1, 2))


def _best(logits: Tensor, of_classes: bool) -> Tensor:
    return logits.argmax(-1) if of_classes else (logits > 0).long()


def _sums(logits: Tensor, batch: ItemBatch) -> Sums:
    targets = batch.padded("targets", UNSCORED)
    right = (_best(logits, logits.ndim > targets.ndim) == targets).flatten(1).sum(1)
    return {
        LOSS: _losses(logits, targets),
        "right": right,
        "exact": right == batch.column("scored"),
    }


def _locations_in_use(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Memory is a ring, so it is turned until its longest unused stretch can be cut off."""
    most: Array = torch.cat(list(weights.values())).amax((0, 1)).numpy()
    used = np.flatnonzero(most >= 0.1 * most.max())
    gaps = np.diff(used, append=used[0] + len(most))
    first, count = int(used[(gaps.argmax() + 1) % len(used)]), len(most) - gaps.max() + 1
    return {name: w.roll(-first, -1)[..., :count] for name, w in weights.items()}
