"""`pdabench score`: score predictions that were made outside pdabench, as `test` scores a model."""

from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np
import torch

from pdabench.config.schema import Config
from pdabench.data.batching import Request
from pdabench.data.datamodule import DRAWS, PDADataModule
from pdabench.data.examples import Batch
from pdabench.data.spec import LanguageSpec
from pdabench.errors import InputError, warn
from pdabench.formal.strings import Array
from pdabench.metrics.ratios import NON_FINITE_FROM, Evaluation, Sums
from pdabench.metrics.scoring import (
    HEAD_METRICS,
    OracleMetrics,
    part_of,
    stack_sums,
    symbol_sums,
    with_mistakes_at,
)
from pdabench.models.heads import scores_of
from pdabench.runs.result import FORMAT, Scores
from pdabench.training.exported import open_exported
from pdabench.training.given_predictions import HEAD_OF_KEY, UNANSWERED, read_predictions
from pdabench.training.references import references_of
from pdabench.util.wording import counted, non_finite_note

_WITHOUT_PROBABILITIES = ("lm_accuracy", "symbol_accuracy")
# A probability of 0 for what follows would make the perplexity infinite, which JSON cannot hold.
_LEAST_PROBABILITY = 1e-30


def score(data_path: Path, predictions_path: Path) -> tuple[Scores, Config]:
    """Return the scores with their baselines, and the config of the data."""
    data, path, lines, split = open_exported(data_path)
    given = read_predictions(predictions_path, path, lines, data.language_spec)
    heads = _heads_to_score(data, given, split)
    others = tuple(head for head in heads if head != "recognize")
    passes = [own for own in (others, ("recognize",) * ("recognize" in heads)) if own]
    whole = reduce(or_, (_evaluation(data, Request(split, own), given) for own in passes))
    test = reduce(or_, (part_of(whole, head) for head in heads))
    if "probabilities" not in given:
        test = _without(test, set(HEAD_METRICS["symbol"]) - {*_WITHOUT_PROBABILITIES})
    references = references_of(data, heads, data.language_spec.slots)
    unscored = references.baseline.scores.keys() - test.scores.keys()
    baseline = _without(references.baseline, unscored | ({"entries"} if split == DRAWS else set()))
    known = {"entropy": references.entropy, "recognition_baseline": references.recognition_baseline}
    optional = {name: value for name, value in known.items() if value}
    notes = dict(data.splits.notes)
    if (position := test.non_finite_from) is not None:
        optional[NON_FINITE_FROM] = position
        notes["non_finite"] = non_finite_note(position, "a test string")
    if "acceptance" in given and (nulls := int(np.isnan(given["acceptance"]).sum())):
        notes["null_acceptance"] = (
            f"`acceptance` is null for {counted(nulls, 'string')}. Each counts as wrong."
        )
    scores = Scores(
        format=FORMAT,
        test=test.scores,
        baseline=baseline.scores,
        from_phase=dict.fromkeys(test.scores, 0),
        sees_future=[],
        modified={},
        notes=notes,
        breakdown={"test": test.breakdown, "baseline": baseline.breakdown},
        data=data.record,
        **optional,  # type: ignore[arg-type]
    )
    return scores, data.config


def _heads_to_score(data: PDADataModule, given: dict[str, Array], split: str) -> list[str]:
    spec, heads = data.language_spec, {HEAD_OF_KEY[key] for key in given}
    if split == DRAWS:
        if "probabilities" not in given:
            raise InputError("draws serve the excess cross-entropy, which needs `probabilities`")
        return ["symbol"]
    if "stack" in heads and len(spec.states) == 1:
        heads.add("state")
    if not spec.slots:
        heads.discard("stack")
    if "recognize" in heads and not len(data.splits["test"].rejected):
        warn("`acceptance` is not scored, since the data has no rejected strings")
        heads.remove("recognize")
    if not heads:
        raise InputError(f"the predictions have nothing that can be scored on {spec.language}")
    return [head for head in ("symbol", "state", "stack", "recognize") if head in heads]


def _evaluation(data: PDADataModule, request: Request, given: dict[str, Array]) -> Evaluation:
    plan, spec = data.batches(request), data.language_spec
    metrics = OracleMetrics(request.objectives, plan.origin, spec.slots, sync_on_compute=False)
    for rows, batch in zip(plan.plan_evaluation(), plan.evaluation(), strict=True):
        if "recognize" in request.objectives:
            chances = torch.from_numpy(given["acceptance"][rows])
            is_right = ((chances > 0.5) == (batch.kinds == 0)) & ~chances.isnan()
            metrics.update(batch, {}, {"classification_accuracy": is_right})
            continue
        # Padding repeats a string's last position, and is not scored.
        steps = np.minimum(np.arange(batch.tokens.shape[1]), plan.examples.lengths[rows, None])
        at = (plan.examples.starts[rows, None] + steps).ravel()
        own = {key: torch.from_numpy(given[key][at]) for key in given.keys() - {"acceptance"}}
        metrics.update(batch, _sums(data, own, batch, metrics), {})
    return metrics.compute()


def _sums(
    data: PDADataModule, given: dict[str, torch.Tensor], batch: Batch, metrics: OracleMetrics
) -> Sums:
    sums = Sums()
    for head in batch.origin.objectives:
        is_null = _nulls_of(head, given, batch)
        metrics.count_unanswered(head, batch, is_null.view(batch.tokens.shape))
        if head == "symbol":
            of_head = _symbol_sums(data.language_spec, given, batch, is_null)
        elif head == "state":
            of_head = {"state_accuracy": batch.labels["state"].flatten() == given.get("states", 0)}
        else:
            of_head = stack_sums(given["stacks"].T, batch)
        sums |= with_mistakes_at(is_null, of_head)
    return sums


def _nulls_of(head: str, given: dict[str, torch.Tensor], batch: Batch) -> torch.Tensor:
    """Return for each position whether the head has no answer there."""
    keys = [key for key in given if HEAD_OF_KEY[key] == head]
    # The only state of a language is not predicted, and goes with the stack.
    answers = (given[key].reshape(batch.tokens.numel(), -1) for key in keys or ["stacks"])
    return reduce(or_, ((values.isnan() | (values == UNANSWERED)).any(1) for values in answers))


def _symbol_sums(
    spec: LanguageSpec, given: dict[str, torch.Tensor], batch: Batch, is_null: torch.Tensor
) -> Sums:
    likeliest = (
        given["likeliest_next"].masked_fill(is_null, 0) if "likeliest_next" in given else None
    )
    if (chances := given.get("probabilities")) is None:
        chances = torch.eye(spec.vocabulary.classes)[likeliest]
    logits = chances.nan_to_num().clamp(min=_LEAST_PROBABILITY).log().T[None]
    scores = scores_of(logits, batch.flat_targets("symbol"), with_probabilities=True)
    assert scores.probabilities is not None
    scores = scores._replace(
        best=scores.best if likeliest is None else likeliest[None],
        # Then no closing bracket there counts as foreseen.
        probabilities=scores.probabilities.masked_fill(is_null, 0),
    )
    return symbol_sums(scores, batch, spec.closer_classes, True)


def _without(evaluation: Evaluation, names: set[str]) -> Evaluation:
    names = names | ({"closings"} if "closing_memory" in names else set())
    tables = (
        (grouping, {name: own for name, own in table.items() if name not in names})
        for grouping, table in evaluation.breakdown.items()
    )
    scores = {name: value for name, value in evaluation.scores.items() if name not in names}
    return Evaluation(scores, breakdown={grouping: table for grouping, table in tables if table})
