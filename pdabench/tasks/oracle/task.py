"""The paper's task: predict the next symbol, the state and the stack, and recognise strings."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import IO, Any

import numpy as np
from torch import Tensor, nn

from pdabench.config.schema import Config, DataConfig
from pdabench.data.batching import Batches
from pdabench.data.builder import SplitBuilder
from pdabench.data.cache import load_splits
from pdabench.data.examples import NEXT, SLOTS, STATE, Batch, Examples
from pdabench.data.language import language_of, layout_of, state_classes
from pdabench.data.sampling import Draws, Population
from pdabench.data.splits import Split, Splits, describe
from pdabench.errors import InputError, warn
from pdabench.models.budget import parameters_of, width_for
from pdabench.models.building import is_published_transformer, trainable
from pdabench.models.network import Network, Sizes
from pdabench.reading import Reading
from pdabench.tasks.base import Task, merged
from pdabench.tasks.oracle import inspection
from pdabench.tasks.oracle.baselines import Baselines
from pdabench.tasks.oracle.ceiling import causal_ceiling
from pdabench.tasks.oracle.loss_weights import LossWeights
from pdabench.tasks.oracle.metrics import (
    HEAD_METRICS,
    ExcessMetrics,
    OracleMetrics,
    Sums,
    stack_sums,
    symbol_sums,
)
from pdabench.tasks.oracle.prediction import predictions

PHASE_HEADS = {
    "recognize": ("recognize",),
    "lm": ("symbol",),
    "pda": ("state", "stack"),
    "oracle": ("symbol", "state", "stack"),
    "joint": ("symbol", "state", "stack", "recognize"),
}
_DRAWS = "draws"
_TARGETS = {
    "symbol": slice(NEXT, NEXT + 1),
    "state": slice(STATE, SLOTS),
    "stack": slice(SLOTS, None),
}


class OracleModel(nn.Module):
    def __init__(self, sizes: Sizes, config: Config) -> None:
        super().__init__()
        self.network = Network(sizes, config.model)
        self.loss_weights = LossWeights([n for n in _TARGETS if n in sizes.classes], config.model)


class OracleTask(Task):
    head_metrics = HEAD_METRICS

    def __init__(self, config: Config) -> None:
        self.config = config
        self.reading = Reading(config.data.reader_version)
        self.language = language_of(config.data, self.reading)
        self.sizes = self._sizes()
        self._other_test: DataConfig | None = None
        self._examples: dict[str, Examples] = {}
        first = self.language.automaton.symbol_codes.get(next(iter(self.language.closers), ""), 0)
        self._closers = range(first, first + len(self.language.closers))
        for phase in config.model.phases:
            if not self.losses(phase):
                raise InputError(
                    f"model.phases: {self.language.name} has nothing for {phase} to train"
                )

    def _sizes(self) -> Sizes:
        automaton, data, model = self.language.automaton, self.config.data, self.config.model
        symbols, states = len(automaton.alphabet), state_classes(self.language, data)
        layout, published = layout_of(self.language, self.config), model.sizes == "published"
        # A stack head has a class for each symbol that can be on the stack, and one for "empty".
        stack_classes = layout.slot_size if published else len(automaton.slot_labels) + 1
        classes = {"symbol": symbols + 1, "recognize": 2}
        classes |= {"state": states} if states > 1 else {}
        classes |= {"stack": stack_classes} if automaton.slots else {}

        def at(width: int | None) -> Sizes:
            embedding = 2 * (symbols + 2 if published else symbols)
            return Sizes(replace(layout, total=width), symbols + 2, embedding, classes)

        if model.parameters is None:
            return at(model.hidden_size)
        return at(width_for(model.parameters, lambda w: Network(at(w), model), layout.narrowest))

    @property
    def width(self) -> int:
        return self.sizes.layout.width

    # Phases

    def heads(self, *phases: str) -> tuple[str, ...]:
        """The heads whose metrics the phases report. A state with one class has one but no loss."""
        named = dict.fromkeys(head for phase in phases for head in PHASE_HEADS[phase])
        return tuple(head for head in named if head in self.sizes.classes or head == "state")

    def losses(self, phase: str) -> tuple[str, ...]:
        return tuple(head for head in PHASE_HEADS[phase] if head in self.sizes.classes)

    def weighted_losses(self, phase: str) -> tuple[str, ...]:
        """The losses that equations 5 and 6 weigh. A phase of one task has nothing to balance."""
        balances = "stack" in PHASE_HEADS[phase]
        return tuple(head for head in self.losses(phase) if balances and head in _TARGETS)

    def accuracies(self, phase: str) -> tuple[str, ...]:
        # The released code has no LM mask for SCAN, and counts exact guesses there.
        exact = self.config.data.scan_annotation == "published"
        names = {"recognize": "classification", "symbol": "symbol" if exact else "lm"}
        return tuple(f"{names.get(head, head)}_accuracy" for head in self.losses(phase))

    # The model

    def build_model(self) -> OracleModel:
        return OracleModel(self.sizes, self.config)

    def backbone_sizes(self) -> list[tuple[int, int]]:
        as_wide = is_published_transformer(self.config.model)
        return [(self.width if as_wide else self.sizes.embedding, self.width)]

    def parameter_counts(self, model: OracleModel) -> dict[str, int]:
        return {
            "parameters": parameters_of(model.network),
            "backbone_parameters": parameters_of(model.network.backbone),
        }

    def trained_parameters(self, model: OracleModel, phase: str) -> list[nn.Parameter]:
        settings, network = self.config.model, model.network
        frozen = settings.freeze_latent_heads and settings.decomposition == "latent"
        heads = [network.heads[n] for n in self.losses(phase) if not (frozen and n == "stack")]
        learned = model.loss_weights.learned
        return [
            *trainable(network.embedding, network.backbone, *heads),
            *(learned[n] for n in self.weighted_losses(phase) if n in learned),
        ]

    def loss(
        self, model: OracleModel, batch: Batch, phase: str, per_batch: tuple[float, float]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        hidden = model.network(batch.inputs, batch.sizes)
        terms = {}
        for name in self.losses(phase):
            shares = (
                batch.scored / per_batch[0] if name in _TARGETS else batch.present / per_batch[1]
            )
            terms[name] = model.network.head(name).loss(*head_inputs(name, hidden, batch), shares)
        return model.loss_weights(terms, self.weighted_losses(phase)), terms

    def after_step(self, model: OracleModel) -> None:
        model.loss_weights.keep_in_bounds()

    def logged_values(self, model: OracleModel, phase: str) -> dict[str, float]:
        weights = model.loss_weights
        learned = (name for name in self.weighted_losses(phase) if name in weights.learned)
        return {f"sigma/{name}": weights.sigma(name).item() for name in learned}

    # Data

    def read_files(self) -> None:
        if self.config.data.path is not None:
            self.splits  # noqa: B018

    def inputs(self, split: str) -> list[int]:
        return self.splits[split].hashes(self.language.automaton.alphabet).tolist()

    def check_data(self) -> None:
        if self.config.data.path is None and self.language.corpus is None:
            Population(self.language, self.config.data)

    def prepare(self) -> None:
        for split in self.splits.parts:
            self.examples(split)
        for note in self.cautions():
            warn(note)

    def use_other_test_data(self, other: Config) -> None:
        self._other_test = other.data

    @cached_property
    def splits(self) -> Splits:
        config = self.config
        partners = "recognize" in self.heads(*config.model.phases)
        splits = load_splits(self.language, config.data, config.seed, partners)
        parts, notes = dict(splits.parts), splits.notes
        self.reading.faults.update(splits.faults)
        if partners and not all(len(part.rejected) for part in parts.values()):
            raise InputError(
                f"model.phases: recognition needs rejected strings, and none were found for "
                f"{self.language.name}. Leave out recognize and joint."
            )
        if self._other_test is not None:
            alphabet = self.language.automaton.alphabet
            seen = np.concatenate([parts[name].hashes(alphabet) for name in ("train", "val")])
            builder = SplitBuilder(self.language, self._other_test, config.seed, partners)
            is_own_path = self._other_test.path == config.data.path
            other = builder.build_other_test(seen, is_own_path)
            parts |= other.parts
            notes = (*notes, *other.notes) if is_own_path else other.notes
            for message in other.warnings:
                warn(message)
        limits = {
            "val": config.trainer.limit_val_batches,
            "test": config.trainer.limit_test_batches,
        }
        for name, limit in limits.items():
            # Batches are sorted by length, so a limit on them would keep the short strings alone.
            if isinstance(limit, int):
                limit = limit * config.data.batch_size / len(parts[name].accepted)
            parts[name] = parts[name] if limit is None else parts[name].first(limit)
        return Splits(parts, notes=notes)

    @cached_property
    def longest(self) -> int:
        parts = self.splits.parts.values()
        return max(int(s.lengths.max(initial=0)) for p in parts for s in (p.accepted, p.rejected))

    @cached_property
    def data_record(self) -> dict[str, Any]:
        return describe(self.splits, self.language.engine)

    @cached_property
    def draws(self) -> Draws | None:
        """None where the strings' probabilities are unknown, or the model's are not over them."""
        data, other = self._other_test or self.config.data, self._other_test is not None
        if data.score_padding or data.splits == "overlapping":
            return None
        return SplitBuilder(self.language, data, self.config.seed, False).unfiltered(other)

    def examples(self, split: str) -> Examples:
        if split not in self._examples:
            drawn = self.draws if split == _DRAWS else None
            part = Split(drawn.strings) if drawn else self.splits[split]
            self._examples[split] = Examples(self.language, part, self.config.data, self.longest)
        return self._examples[split]

    def batches(self, split: str, heads: Collection[str], rank: int = 0, world: int = 1) -> Batches:
        data, examples = self.config.data, self.examples(split)
        strings = examples.total if "recognize" in heads else examples.accepted
        return Batches(
            examples=examples,
            with_labels=any(head in _TARGETS for head in heads),
            sizes=examples.sizes[:strings],
            tokens=examples.lengths[:strings] + 1,
            scored=int(examples.scored.sum()),
            batch_size=data.batch_size,
            rank=rank,
            world_size=world,
            by_length=data.batching == "by_length",
            width=self.width,
        )

    # Scores

    def test_passes(self, heads: Sequence[str]) -> list[tuple[Sequence[str], str]]:
        # Apart, because only recognition needs the rejected strings.
        groups = ([h for h in heads if h != "recognize"], [h for h in heads if h == "recognize"])
        passes: list[tuple[Sequence[str], str]] = [(group, "test") for group in groups if group]
        return [*passes, (["symbol"], _DRAWS)] if "symbol" in heads and self.draws else passes

    def metrics(self, heads: Collection[str], split: str = "val", **options: Any) -> OracleMetrics:
        slots = self.sizes.layout.slots
        if split == _DRAWS and self.draws:
            return ExcessMetrics(slots, self.draws.strings.width, self.draws.surprisal, **options)
        return OracleMetrics(heads, slots, self.longest, **options)

    def score(self, model: OracleModel, batch: Batch, split: str, metrics: OracleMetrics) -> None:
        hidden = model.network(batch.inputs, batch.sizes)
        of_entries: Sums = {}
        of_strings: Sums = {}
        for name in metrics.heads:
            if name not in self.sizes.classes:
                of_entries[f"{name}_accuracy"] = batch.scored
                continue
            inputs, targets = head_inputs(name, hidden, batch)
            scores = model.network.head(name).score(inputs, targets, name == "symbol")
            if name == "symbol":
                of_entries |= symbol_sums(
                    scores, batch, self.examples(split).mask_table, self._closers, split == "test"
                )
            elif name == "stack":
                of_entries |= stack_sums(scores.best, batch) | {"stack_loss": scores.losses.sum(0)}
            else:
                sums = of_strings if name == "recognize" else of_entries
                metric = "classification_accuracy" if name == "recognize" else "state_accuracy"
                sums |= {metric: scores.best[0] == targets[0], f"{name}_loss": scores.losses[0]}
        metrics.update(batch, of_entries, of_strings)

    def references(self, heads: Collection[str]) -> dict[str, Any]:
        """The baseline, and where the labels look ahead the causal ceiling, on the test split."""
        test = self.examples("test")
        baselines = Baselines(self.examples("train"), self.splits, heads, self._closers)
        baseline = self._score_baseline(baselines, heads, "test")
        draws = self.draws if "symbol" in heads else None
        if draws:
            baseline = merged(baseline, self._score_baseline(baselines, ["symbol"], _DRAWS))
        if "stack" in heads:
            baseline["breakdown"]["by_slot"]["stack_occupied"] = baselines.occupied_by_slot(test)
        ceiling = causal_ceiling(test) if self.config.data.lookahead else {}
        return {
            "baseline": baseline,
            "ceiling": {k: v for k, v in ceiling.items() if k in baseline["scores"]},
            "entropy": draws and draws.entropy,
            "recognition_baseline": baselines.recognizer and baselines.recognizer.name,
        }

    def _score_baseline(
        self, baselines: Baselines, heads: Collection[str], split: str
    ) -> dict[str, Any]:
        metrics = self.metrics(heads, split, sync_on_compute=False)
        for batch in self.batches(split, heads).evaluation():
            metrics.update(batch, *baselines.sums(batch, self.examples(split).mask_table, heads))
        return metrics.compute()

    def shown_examples(self, model: OracleModel, phase: str) -> list[dict[str, Any]]:
        return self.inspector(model).predicted_stacks() if "stack" in self.heads(phase) else []

    def inspector(self, model: OracleModel) -> inspection.Inspector:
        strings = self.splits["test"].accepted
        return inspection.Inspector(model.network, self.language, strings, self.examples("test"))

    def sees_future(self, model: OracleModel, heads: Collection[str]) -> Sequence[str]:
        return () if model.network.causal or "symbol" not in heads else HEAD_METRICS["symbol"]

    def predict(
        self, model_for: Callable[[str], Any], stream: IO[bytes], name: str
    ) -> Iterator[dict[str, Any]]:
        if self.config.data.score_padding or self.config.data.lookahead:
            raise InputError("predict needs a run without data.score_padding and data.lookahead")
        heads = [head for head in self.heads(*self.config.phases) if head in self.sizes.classes]
        return predictions(self.language, heads, lambda h: model_for(h).network, stream, name)

    def cautions(self) -> list[str]:
        own = self.splits.notes
        return [*super().cautions(), *own]

    def notes(self) -> list[str]:
        data, model = self.config.data, self.config.model
        notes = {
            "The latent stack heads are frozen at their random start.": (
                model.freeze_latent_heads and model.decomposition == "latent"
            ),
            "The state and stack labels look one symbol ahead.": data.lookahead,
            "Padding is trained on and scored.": data.score_padding,
        }
        applying = [note for note, applies in notes.items() if applies]
        return [*super().notes(), *applying]


def head_inputs(head: str, hidden: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The vectors that a head reads, (items, width), and its targets, (heads, items)."""
    if head in _TARGETS:
        return hidden.flatten(0, 1), batch.entries[_TARGETS[head]]
    at = batch.verdict_at[:, None, None].expand(-1, 1, hidden.shape[2])
    return hidden.gather(1, at)[:, 0], (batch.kinds == 0).long()[None]
