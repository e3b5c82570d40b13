"""The paper's task: predict the next symbol, the state and the stack, and recognise strings.

The training layer knows this class by its public methods alone.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdabench.config.schema import Config, DataConfig
from pdabench.data.batching import Batches
from pdabench.data.builder import SplitBuilder
from pdabench.data.cache import load_splits
from pdabench.data.examples import NEXT, SLOTS, STATE, Batch, Examples, state_classes
from pdabench.data.language import language_of
from pdabench.data.splits import Splits, describe
from pdabench.errors import InputError, warn
from pdabench.formal.layout import Layout
from pdabench.models.network import Network, Sizes
from pdabench.tasks.baselines import Baselines
from pdabench.tasks.ceiling import causal_ceiling
from pdabench.tasks.loss_weights import LossWeights
from pdabench.tasks.metrics import OracleMetrics, Sums, stack_sums, symbol_sums

PHASE_HEADS = {
    "recognize": ("recognize",),
    "lm": ("symbol",),
    "pda": ("state", "stack"),
    "oracle": ("symbol", "state", "stack"),
    "joint": ("symbol", "state", "stack", "recognize"),
}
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


class OracleTask:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.language = language_of(config.data)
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
        automaton, data = self.language.automaton, self.config.data
        symbols, states = len(automaton.alphabet), state_classes(self.language, data)
        layout = Layout(states, automaton.slots, self.language.slot_size, self.config.model.alpha)
        # A stack head has a class for each symbol that can be on the stack, and one for "empty".
        stack_classes, embedded = len(automaton.slot_labels) + 1, symbols
        if self.config.model.sizes == "published":
            if self.language.padding_state:
                states_with_padding = len(automaton.state_labels) + 1
                layout = replace(layout, states=states_with_padding, slot_size=stack_classes)
            stack_classes, embedded = layout.slot_size, symbols + 2
        classes = {"symbol": symbols + 1, "recognize": 2}
        classes |= {"state": states} if states > 1 else {}
        classes |= {"stack": stack_classes} if automaton.slots else {}
        return Sizes(layout, symbols + 2, 2 * embedded, classes)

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
        """What `model.stopping: accuracy_or_loss` watches."""
        # The released code has no LM mask for SCAN, and counts exact guesses there.
        exact = self.config.data.scan_annotation == "published"
        names = {"recognize": "classification", "symbol": "symbol" if exact else "lm"}
        return tuple(f"{names.get(head, head)}_accuracy" for head in self.losses(phase))

    # The model

    def build_model(self) -> OracleModel:
        return OracleModel(self.sizes, self.config)

    def trained_parameters(self, model: OracleModel, phase: str) -> list[nn.Parameter]:
        settings, network = self.config.model, model.network
        frozen = settings.freeze_latent_heads and settings.decomposition == "latent"
        heads = [network.heads[n] for n in self.losses(phase) if not (frozen and n == "stack")]
        modules = nn.ModuleList([network.embedding, network.backbone, *heads])
        learned = model.loss_weights.learned
        return [
            *modules.parameters(),
            *(learned[n] for n in self.weighted_losses(phase) if n in learned),
        ]

    def loss(
        self, model: OracleModel, batch: Batch, phase: str, per_batch: tuple[float, float]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to minimise and its unweighted terms. `per_batch` is from `Batches`."""
        hidden = model.network(batch.inputs, batch.sizes)
        terms = {}
        for name in self.losses(phase):
            shares = (
                batch.scored / per_batch[0] if name in _TARGETS else batch.present / per_batch[1]
            )
            terms[name] = model.network.head(name).loss(*head_inputs(name, hidden, batch), shares)
        return model.loss_weights(terms, self.weighted_losses(phase)), terms

    # Data

    def use_other_test_data(self, data: DataConfig) -> None:
        self._other_test = data

    @cached_property
    def splits(self) -> Splits:
        config = self.config
        partners = "recognize" in self.heads(*config.model.phases)
        splits = load_splits(self.language, config.data, config.seed, partners)
        parts = dict(splits.parts)
        if partners and not all(len(part.rejected) for part in parts.values()):
            raise InputError(
                f"model.phases: recognition needs rejected strings, and none were found for "
                f"{self.language.name}. Leave out recognize and joint."
            )
        if self._other_test is not None:
            alphabet = self.language.automaton.alphabet
            seen = np.concatenate([parts[name].hashes(alphabet) for name in ("train", "val")])
            builder = SplitBuilder(self.language, self._other_test, config.seed, partners)
            other = builder.build_other_test(seen)
            parts |= other.parts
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
        return Splits(parts)

    @cached_property
    def longest(self) -> int:
        parts = self.splits.parts.values()
        return max(int(s.lengths.max(initial=0)) for p in parts for s in (p.accepted, p.rejected))

    @cached_property
    def data_record(self) -> dict[str, Any]:
        return describe(self.splits, self.language.engine)

    def examples(self, split: str) -> Examples:
        if split not in self._examples:
            part = self.splits[split]
            self._examples[split] = Examples(self.language, part, self.config.data, self.longest)
        return self._examples[split]

    def batches(self, split: str, heads: Collection[str], rank: int = 0, world: int = 1) -> Batches:
        labels = any(head in _TARGETS for head in heads)
        data = self.config.data
        rejected, by_length = "recognize" in heads, data.batching == "by_length"
        split_data, width = self.examples(split), self.sizes.layout.width
        return Batches(split_data, data.batch_size, rejected, labels, rank, world, by_length, width)

    # Scores

    def metrics(self, heads: Collection[str], **options: Any) -> OracleMetrics:
        return OracleMetrics(heads, self.sizes.layout.slots, self.longest, **options)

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
                    scores, batch, self.examples(split).mask_table, self._closers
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
        test.to(torch.device("cpu"))
        baselines = Baselines(self.examples("train"), self.splits["train"], heads, self._closers)
        metrics = self.metrics(heads, sync_on_compute=False)
        for batch in self.batches("test", heads).evaluation():
            metrics.update(batch, *baselines.sums(batch, test.mask_table))
        baseline = metrics.compute()
        if "stack" in heads:
            baseline["breakdown"]["by_slot"]["stack_occupied"] = baselines.occupied_by_slot(test)
        ceiling = causal_ceiling(test) if self.config.data.lookahead else {}
        return {
            "baseline": baseline,
            "ceiling": {k: v for k, v in ceiling.items() if k in baseline["scores"]},
        }


def head_inputs(head: str, hidden: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The vectors that a head reads, (items, width), and its targets, (heads, items)."""
    if head in _TARGETS:
        return hidden.flatten(0, 1), batch.entries[_TARGETS[head]]
    at = batch.verdict_at[:, None, None].expand(-1, 1, hidden.shape[2])
    return hidden.gather(1, at)[:, 0], (batch.kinds == 0).long()[None]
