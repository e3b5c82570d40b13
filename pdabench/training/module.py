"""`OracleModule`, the LightningModule of the paper's task.

It predicts the next symbol, the state and the stack at each position, and recognises strings.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pdabench.config.oracle import AS_IS, PHASE_HEADS
from pdabench.config.registry import TASKS
from pdabench.config.resolve import resolve_model
from pdabench.config.schema import Config
from pdabench.config.sections import ModelConfig
from pdabench.data.batching import Origin
from pdabench.data.datamodule import DRAWS, PDADataModule, Tokens
from pdabench.data.examples import Batch
from pdabench.data.spec import LanguageSpec
from pdabench.data.splits import LONG_VAL
from pdabench.errors import InputError, Notes, warn
from pdabench.formal.layout import Layout
from pdabench.formal.strings import NO_SYMBOL
from pdabench.metrics.ratios import NON_FINITE_FROM, Evaluation
from pdabench.metrics.scoring import (
    OracleMetrics,
    part_of,
    scores_of_classes,
)
from pdabench.metrics.table import HEAD_METRICS
from pdabench.models.budget import parameters_of, width_for
from pdabench.models.building import has_users_code, trainable
from pdabench.models.compiling import CompiledBackbone
from pdabench.models.encoder import (
    BackboneEncoder,
    Encoder,
    encode_while_finite,
    unanswered_by_head,
)
from pdabench.models.heads import HeadScores, losses_of
from pdabench.models.network import Network, OracleModel, embedding_size
from pdabench.models.pretrained import pretrained_width
from pdabench.models.user_backbone import runs_at
from pdabench.runs.result import Example, Record
from pdabench.training.base_module import References, TaskModule, start_from
from pdabench.training.inspection import Inspector
from pdabench.training.references import references_of
from pdabench.user_code.importing import name_of

# These keys steer a whole run of `pdabench fit`. Under a user's Trainer, its callbacks do that.
_KEYS_OF_FIT = {"phases", "patience", "pda_patience", "stopping", "select_on", "continuous_phases"}
# By Markov's inequality, a causal model beats the true distribution by this many nats in all with
# a chance below e^-20, however few strings are drawn.
_UNLIKELY, _ROUNDING = 20, 0.01


class OracleModule(TaskModule):
    """A LightningModule that puts the paper's heads on a backbone.

    Args:
        spec: The `spec` of a `PDADataModule`.
        backbone: The name of a built-in backbone, or a class of your own.
        phase: Which heads are trained and scored: `oracle`, `lm`, `pda`, `recognize` or `joint`.
            The default is `oracle`, or for a task with answers `answer`.
            With `pretrained`, `as_is` scores the model's own probabilities.
        decomposition: `forced` reads each stack slot from its own part of the output, and `latent`
            from all of it.
        lr: The learning rate.
        init_from: A run folder or a checkpoint whose weights it starts from.
        **keys: Any other `model.*` key, such as `layers` or `parameters`.
    """

    model: OracleModel
    metrics = HEAD_METRICS
    _compiled: CompiledBackbone | None = None

    def __init__(
        self,
        spec: Mapping[str, Any],
        backbone: str | type[nn.Module] = "lstm",
        *,
        phase: str | None = None,
        decomposition: str | None = None,
        lr: float = 0.001,
        init_from: str | os.PathLike[str] | None = None,
        **keys: Any,
    ) -> None:
        if isinstance(backbone, nn.Module):
            raise InputError(f"backbone: pass the class {type(backbone).__name__}, not an instance")
        if not isinstance(spec, Mapping):
            raise InputError(f"spec: pass a DataModule's `spec`, not a {type(spec).__name__}")
        for key in sorted(_KEYS_OF_FIT & keys.keys()):
            warn(
                f"{key} is ignored: it steers `pdabench fit`. Use `phase`, and your own callbacks."
            )
        phase = phase or ("answer" if spec.get("answers") else "oracle")
        is_frozen = keys.get("pretrained") and not keys.get("finetune")
        keys |= {"decomposition": decomposition or ("latent" if is_frozen else "forced"), "lr": lr}
        keys["backbone"] = name_of(backbone) if isinstance(backbone, type) else backbone
        if phase == AS_IS:
            keys["phases"] = []
        if isinstance(keys.get("pretrained"), os.PathLike):
            keys["pretrained"] = os.fspath(keys["pretrained"])
        settings = resolve_model({f"model.{name}": value for name, value in keys.items()})
        super().__init__(TASKS["oracle"], spec, settings)
        self.save_hyperparameters({"spec": self.spec, **_keys_of(settings)}, logger=False)

        self.language = LanguageSpec(**spec).for_model(settings)
        self.layout = self._choose_layout()
        self._classes, self._is_as_is = self.language.head_classes(settings), phase == AS_IS
        # A state with one class has no head and no loss, and is scored all the same.
        scored = set(self._classes)
        if self.language.state_classes == 1 and "state" in (settings.outputs or ["state"]):
            scored.add("state")
        self.absent_objectives = HEAD_METRICS.keys() - scored
        self._has_nan_weights, self._tested_on = False, torch.device("cpu")
        self.build(self.layout.width, [phase])
        self.start_phase(phase)
        if init_from is not None:
            start_from(self, os.fspath(init_from))

    @classmethod
    def from_config(cls, spec: Mapping[str, Any], config: Config) -> Self:
        module = cls(spec, phase=config.phases[0], **_keys_of(config.model))
        for phase in config.phases:
            module._refuse_if_empty(phase)
        return module

    @property
    def encoder(self) -> Encoder:
        return self.model.network.encoder

    def forward(self, tokens: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        """Return each head's logits.

        Args:
            tokens: (strings, positions). Each row begins with the start token.
            lengths: (strings,). The number of tokens in each row, the start token included.

        Returns:
            `symbol`, `state` and `answer` as (strings, positions, classes), `stack` as (strings,
            positions, slots, classes), and `recognize` as (strings, 2).
        """
        network, lengths = self.model.network, lengths.to(tokens.device)
        hidden = network.encoder(tokens, lengths)
        return {name: network.logits(name, hidden, lengths - 1) for name in network.heads}

    # The model

    def _choose_layout(self) -> Layout:
        """Return the layout at the width that the settings, a budget or a pretrained model give."""
        settings = self.settings
        layout = self.language.layout(settings)

        def network_at(width: int) -> Network:
            return Network(self.language, replace(layout, total=width), settings)

        def can_run_at(width: int) -> bool:
            return runs_at(settings, embedding_size(self.language, settings, width), width)

        if settings.parameters is not None:
            width = width_for(settings, network_at, layout.narrowest, can_run_at)
            return replace(layout, total=width)
        if settings.pretrained:
            width = pretrained_width(settings)
            return self.language.layout(settings.model_copy(update={"hidden_size": width}))
        return layout

    def build_model(self, width: int, phases: Sequence[str]) -> OracleModel:
        # The layout has this width already, and also says how the heads divide it.
        network = Network(self.language, self.layout, self.settings, AS_IS in phases)
        return OracleModel(network, self.settings)

    def backbone_input_size(self) -> int:
        return embedding_size(self.language, self.settings, self.width)

    def check_data(self, data: PDADataModule) -> None:
        """Refuse strings that are longer than the encoder can read."""
        for split in data.splits.parts.values():
            for strings in filter(len, (split.accepted, split.rejected)):
                longest = strings[strings.lengths == strings.lengths.max()]
                self.encoder.check_length(
                    torch.from_numpy(self.language.vocabulary.encode(longest))
                )

    def differences_from(self, spec: Mapping[str, Any]) -> list[str]:
        may_differ = {"language", "no_labels_because"}
        # Data that labels more slots from the top than the model predicts is cut to fit.
        if self.language.from_top and spec.get("slots", 0) >= self.language.slots:
            may_differ.add("slots")
        return [name for name in super().differences_from(spec) if name not in may_differ]

    def parameter_counts(self) -> Record:
        backbone = self.encoder.get_submodule("backbone")
        return {
            "parameters": parameters_of(nn.ModuleList([self.model.network, backbone])),
            "backbone_parameters": parameters_of(backbone),
        }

    # Training

    def start_phase(self, phase: str, after: Sequence[str] = ()) -> None:
        """Train and score `phase` from now on. Each phase needs a new Trainer.

        Args:
            phase: `oracle`, `lm`, `pda`, `recognize` or `joint`, or `answer` for a task.
            after: The phases that came before. A test also scores the heads that they trained.
        """
        self._refuse_if_empty(phase)
        if self._is_as_is != (phase == AS_IS):
            raise InputError(f"phase: a module is built either for {AS_IS} or for the other phases")
        self._trained = [head for head in PHASE_HEADS[phase] if head in self._classes]
        # Equations 5 and 6 weigh these. A phase with one task has nothing to balance.
        balances = "stack" in PHASE_HEADS[phase]
        self._weighted = [head for head in self._trained if balances and head != "recognize"]
        # The weighted heads read the same positions. With equal weights, they share a pass.
        together = [] if self.model.loss_weights.learned else self._weighted
        alone = [[head] for head in self._trained if head not in together]
        self._head_groups = [together, *alone] if together else alone
        # The paper's released code has no LM mask for SCAN, and counts exact guesses there.
        has_mask = self.language.has_masks and not self.language.published_annotation
        names = {"recognize": "classification", "symbol": "lm" if has_mask else "symbol"}
        self.watched_accuracies = [f"{names.get(head, head)}_accuracy" for head in self._trained]
        super().start_phase(phase, after)

    def _refuse_if_empty(self, phase: str) -> None:
        """Refuse a phase that trains none of this model's heads."""
        if self._classes.keys() & self.task.objectives(phase):
            return
        cause = "" if self.language.states else ": it has no state or stack labels"
        if self.language.no_labels_because:
            cause += f", since {self.language.no_labels_because}"
        if phase == "answer":
            cause = ": it is a language, and no task with answers"
        if not cause and self.settings.outputs:
            cause = " among model.outputs"
        raise InputError(
            f"model.phases: {self.language.language} has nothing for {phase} to train{cause}"
        )

    def trained_parameters(self) -> Iterator[nn.Parameter]:
        network, learned = self.model.network, self.model.loss_weights.learned
        trained = [name for name in self._trained if name != "stack" or not self._stack_is_frozen]
        yield from trainable(network.encoder, *map(network.head, trained))
        yield from (learned[name] for name in self._weighted if name in learned)

    @property
    def _stack_is_frozen(self) -> bool:
        return self.settings.freeze_latent_heads and self.settings.decomposition == "latent"

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the weighted sum of the trained heads' cross-entropies, and each of them."""
        batch = batch.with_slots(self.language.slots)
        hidden = self._encode_for_training(batch)
        terms: dict[str, Tensor] = {}
        for names in self._head_groups:
            terms.update(zip(names, self._losses(names, hidden, batch), strict=True))
        return self.model.loss_weights(terms, self._weighted), terms

    def _losses(self, names: Sequence[str], hidden: Tensor, batch: Batch) -> Sequence[Tensor]:
        """Return the cross-entropies of some heads that read the same positions."""
        network, origin = self.model.network, batch.origin
        inputs = network.head_inputs(names[0], hidden, batch.verdict_at)
        targets = [batch.flat_targets(name) for name in names]
        if "recognize" in names:
            shares, per_batch = batch.present, origin.examples_per_batch
        else:
            shares, per_batch = batch.scored.flatten(), origin.scored_per_batch
        if "answer" in names and not network.head("answer").uses_kernel(inputs):
            asked = _asked_positions(batch)
            # The gradient of `index_select` is faster than that of indexing.
            inputs, shares = inputs.index_select(0, asked), shares.index_select(0, asked)
            targets = [target.index_select(1, asked) for target in targets]
        return losses_of([*map(network.head, names)], inputs, targets, shares, 1 / per_batch)

    def compile_training(self, precision: str) -> None:
        if isinstance(self.encoder, BackboneEncoder):
            uses_half_precision = "mixed" in precision or bool(self.checked.hardware.half)
            self._compiled = CompiledBackbone(self.encoder.backbone, uses_half_precision)
        else:
            super().compile_training(precision)

    def _encode_for_training(self, batch: Batch) -> Tensor:
        """Return the encoder's (strings, positions, width), compiled where that is possible."""
        encoder, origin = self.encoder, batch.origin
        # An epoch's one short batch would not repay a compilation of its own.
        is_full = len(batch.tokens) >= origin.examples_per_batch
        # An auxiliary loss may be a mean over all positions, which more padding would change.
        may_be_padded = not self.checked.auxiliary or batch.tokens.shape[1] == origin.most_positions
        # A newly drawn example may be longer than any of the sample that set the shape.
        fits = batch.tokens.shape[1] <= origin.most_positions
        # On a CPU, padding a batch to over twice its length costs what compiling gains.
        is_long = not batch.tokens.is_cpu or 2 * batch.tokens.shape[1] >= origin.most_positions
        suits_the_shape = is_full and may_be_padded and fits and is_long
        if self._compiled and suits_the_shape and torch.is_grad_enabled():
            assert isinstance(encoder, BackboneEncoder)
            return encoder.forward_compiled(
                self._compiled, batch.tokens, batch.lengths, origin.most_positions
            )
        return encoder(batch.tokens, batch.lengths)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.model.loss_weights.keep_in_bounds()

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        weights = self.model.loss_weights
        learned = (name for name in self._weighted if name in weights.learned)
        if sigmas := {f"sigma/{name}": weights.sigma(name).item() for name in learned}:
            self.training_values |= sigmas
            self._log(sigmas)

    def on_validation_start(self) -> None:
        super().on_validation_start()
        if self.trainer.state.fn == "fit" and has_users_code(self.settings):
            # A step counter, or an attribute that a callback sets, shows only in the course of it.
            backbone = self.encoder.get_submodule("backbone")
            self.checks.check_trained_backbone(backbone, self.backbone_input_size())
            self.model.train(self.settings.eval_dropout)

    # Scores

    def new_metrics(self, origin: Origin) -> OracleMetrics:
        heads = [head for head in origin.objectives if head in self.tested_objectives]
        if not heads:
            raise InputError(f"these batches are not for the phase {self.phase}")
        return OracleMetrics(heads, origin, self.language.slots)

    def score(self, batch: Batch, metrics: OracleMetrics) -> None:
        batch, inputs = batch.with_slots(self.language.slots), (batch.tokens, batch.lengths)
        is_nan_a_mistake = self._is_nan_a_mistake(batch.origin)
        encoder = self.encoder
        hidden = encode_while_finite(encoder, *inputs) if is_nan_a_mistake else encoder(*inputs)
        scores = {head: self._head_scores(head, hidden, batch) for head in metrics.heads}
        unanswered = {}
        if is_nan_a_mistake:
            for head in metrics.heads:
                losses = scores[head].losses.T
                if head != "recognize":
                    losses = losses.unflatten(0, batch.tokens.shape)
                unanswered[head] = unanswered_by_head(head, hidden, losses, batch.verdict_at)
        metrics.update(batch, scores, unanswered)

    def _is_nan_a_mistake(self, origin: Origin) -> bool:
        """In the validation that steers training, or from NaN weights, it shows divergence."""
        is_testing = self._trainer is not None and self._trainer.testing
        return origin.split == LONG_VAL or (is_testing and not self._has_nan_weights)

    def on_test_start(self) -> None:
        super().on_test_start()
        self._has_nan_weights = any(weight.isnan().any() for weight in self.model.parameters())
        self._tested_on = self.device

    def _head_scores(self, head: str, hidden: Tensor, batch: Batch) -> HeadScores:
        network, targets = self.model.network, batch.flat_targets(head)
        if head not in self._classes:
            return HeadScores(torch.zeros_like(targets, dtype=torch.float32), targets, None)
        inputs = network.head_inputs(head, hidden, batch.verdict_at)
        if head != "answer":
            return network.head(head).score(inputs, targets, head == "symbol")
        asked = _asked_positions(batch)
        scores = network.head(head).score(inputs[asked], targets[:, asked])
        everywhere = scores_of_classes(torch.zeros_like(targets))
        everywhere.losses[:, asked], everywhere.best[:, asked] = scores.losses, scores.best.long()
        return everywhere

    def on_test_epoch_end(self) -> None:
        draws = [plan for plan in self._further_passes if plan.request.split == DRAWS]
        super().on_test_epoch_end()
        excess = self.evaluation.scores.get("excess_cross_entropy", 0)
        if draws and self.encoder.causal and -excess > max(_ROUNDING, _UNLIKELY / draws[0].scored):
            raise InputError(
                f"model.backbone: its cross-entropy is {-excess:.3f} nats below the language's "
                "entropy, which no causal model can reach. So it sees later symbols."
            )

    def part_of(self, evaluation: Evaluation, objective: str) -> Evaluation:
        return part_of(evaluation, objective)

    def predictions(self, batch: Batch | Tokens, objective: str) -> list[Record]:
        vocabulary = self.language.vocabulary
        records: list[Record] = [{"tokens": vocabulary.spell(row)} for row in batch.tokens.tolist()]
        if objective not in self._classes:
            return records
        verdict_at = batch.verdict_at if isinstance(batch, Batch) else batch.lengths - 1
        hidden = encode_while_finite(self.encoder, batch.tokens, batch.lengths)
        logits = self.model.network.logits(objective, hidden, verdict_at)
        answered = (~unanswered_by_head(objective, hidden, logits, verdict_at)).sum(1).tolist()
        for record, string_logits, count in zip(records, logits, answered, strict=True):
            positions = len(record["tokens"]) + 1
            if objective == "recognize":
                chance = string_logits.softmax(-1)[1].item()
                record["acceptance"] = chance if count >= positions else None
            else:
                answers = self._answers(objective, string_logits[: min(count, positions)])
                missing = [None] * (positions - count)
                record |= {key: [*values, *missing] for key, values in answers.items()}
            if objective == "answer":
                # Nothing is asked at the start, so there is one answer for each symbol.
                del record["answers"][0]
            if count < positions:
                record[NON_FINITE_FROM] = count
        return records

    def _answers(self, head: str, logits: Tensor) -> dict[str, list[Any]]:
        """Return what a head says at each position of one string.

        `logits` are (positions, classes), or for the stack (positions, slots, classes).
        """
        best, names = logits.argmax(-1).tolist(), self.language.class_names(head, logits.shape[-1])
        if head == "symbol":
            return {
                "likeliest_next": [names[code] for code in best],
                "probabilities": logits.cpu().double().softmax(-1).tolist(),
            }
        if head in ("state", "answer"):
            return {f"{head}s": [names[code] for code in best]}
        upwards = (slots[::-1] if self.language.from_top else slots for slots in best)
        answers = {"stacks": [[names[code] for code in slots if code] for slots in upwards]}
        # A stack does not show an empty slot that was predicted before a full one.
        if any(0 in slots and any(slots[slots.index(0) :]) for slots in best):
            answers["slots"] = [[names[code] for code in slots] for slots in best]
        return answers

    def references(self, data: PDADataModule, objectives: Sequence[str]) -> References:
        return replace(
            references_of(data, objectives, self.language.slots, self.width),
            sees_future=() if self.encoder.causal else _given_away_by_later_symbols(data),
            notes=self._notes() | self._notes_on_compiling(),
        )

    def examples(self, data: PDADataModule) -> list[Example]:
        if not (heads := [head for head in ("stack", "state", "answer") if head in self._trained]):
            return []
        inspector = Inspector(self.for_inspection().model.network, data, heads[0])
        if data.other_test is None:
            return inspector.predictions()
        # Every string is read again, which would take a large model hours on the CPU.
        if self._tested_on.type != "cpu":
            self.to(self._tested_on)
        mistakes = inspector.earliest_mistakes(self._tested_on)
        self.for_inspection()
        return mistakes

    def _notes_on_compiling(self) -> Notes:
        faults = self._compiled.faults.values() if self._compiled else ()
        fault = next(filter(None, faults), "")
        return {"uncompiled": f"The backbone trained uncompiled, since {fault}."} if fault else {}

    def _notes(self) -> Notes:
        if self._is_as_is:
            return {
                "as_is": "Nothing was trained. The model's own probabilities of the symbols' texts "
                "and of the end are scaled to sum to 1."
            }
        if self._stack_is_frozen:
            return {"frozen_heads": "The latent stack heads are frozen at their random start."}
        return {}


def _given_away_by_later_symbols(data: PDADataModule) -> Sequence[str]:
    """Return the metrics that are no predictions if a model sees the whole string."""
    if not data.language.answers:
        return HEAD_METRICS["symbol"]
    examples = data.splits["test"].accepted
    follows_a_target = examples.has_target.cumsum(axis=1) - examples.has_target > 0
    later_symbols = examples.tokens[follows_a_target & (examples.tokens != NO_SYMBOL)]
    # Blanks on which to answer are all alike, and so give nothing away.
    return HEAD_METRICS["answer"] if len(np.unique(later_symbols)) > 1 else ()


def _asked_positions(batch: Batch) -> Tensor:
    """Return the flat positions that have a target, so that the head runs on no others.

    A device's dummy batch has none, and gets its first position, which has no weight.
    """
    asked = batch.labelled.flatten().nonzero()[:, 0]
    return asked if len(asked) else asked.new_zeros(1)


def _keys_of(settings: ModelConfig) -> dict[str, Any]:
    """Return the settings as keyword arguments of `OracleModule`."""
    return settings.model_dump(exclude={*_KEYS_OF_FIT, "init_from"})
