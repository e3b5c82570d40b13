"""Searches a stored run for counterexamples, and keeps them in its folder for the report."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pdabench.config.schema import Config
from pdabench.data.datamodule import PDADataModule
from pdabench.errors import InputError
from pdabench.formal.strings import Strings
from pdabench.interpret.falsifying.cycles import pattern_of
from pdabench.interpret.falsifying.judge import Judge, Model
from pdabench.interpret.falsifying.patterns import in_common
from pdabench.interpret.falsifying.search import Search, Symbols
from pdabench.models.importing import blamed_on_backbone
from pdabench.runs.counterexamples import HEAD_OF_METRIC, NO_ANSWER, Counterexample, Falsification
from pdabench.runs.findings import add_finding, source_of
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import FORMAT
from pdabench.training.base_module import module_of
from pdabench.training.module import OracleModule
from pdabench.training.phase import set_precision
from pdabench.training.result import source_phases
from pdabench.training.stored import open_data, trained_module
from pdabench.util.randomness import keeping_random_state

COUNT, EXAMPLES, TIMES_THE_TRAINING_LENGTH = 400_000, 3, 5
MOST_LENGTH, MOST_COUNT = 10_000, 100_000_000
# A larger model than this gets a smaller count by default, so that it takes about as long.
_USUAL_PARAMETERS, _FEWEST_PREFIXES = 50_000, 5_000


def falsify_run(
    folder: RunFolder,
    max_length: int | None = None,
    count: int | None = None,
    seconds: float | None = None,
    trust_code: bool = False,
) -> Falsification:
    limits = {"max_length": max_length, "count": count, "seconds": seconds}
    _check_limits(limits)
    if cause := why_not_falsifiable(folder.config()):
        raise InputError(cause)
    data, _ = open_data(folder, {}, trust_code)
    assert isinstance(data, PDADataModule)
    with keeping_random_state(), torch.no_grad(), blamed_on_backbone(data.config.model):
        judge, phases, parameters = judge_of(folder, data)
        trained_up_to = int(data.splits["train"].accepted.lengths.max())
        usual = max(
            _FEWEST_PREFIXES, COUNT * _USUAL_PARAMETERS // max(parameters, _USUAL_PARAMETERS)
        )
        longest = data.config.data.max_length or trained_up_to
        length = min(MOST_LENGTH, TIMES_THE_TRAINING_LENGTH * longest)
        limit = length if max_length is None else max_length
        samples = data.splits["val"].accepted
        search = Search(judge, samples, limit, count or usual, EXAMPLES, seconds or math.inf).run()
        counterexamples = [
            _counterexample(judge, data, metric, symbols, search.exact_up_to[metric])
            for metric, prefixes in search.confirmed.items()
            for symbols in prefixes
        ]
        late = {"cut_short": f"The search was cut short after {seconds} s."}
        finding = Falsification(
            format=FORMAT,
            metric=judge.metrics[0],
            exact_up_to=min(search.exact_up_to.values()),
            searched_up_to=search.longest,
            prefixes=search.prefixes,
            counterexamples=sorted(counterexamples, key=lambda example: example.length),
            exact_by_metric=search.exact_up_to,
            in_common=in_common(judge, list(search.failures), trained_up_to),
            notes=late if search.is_cut_short else {},
            source=source_of(
                folder,
                "counterexamples",
                phases,
                {k: v for k, v in limits.items() if v is not None},
            ),
        )
    add_finding(folder, "counterexamples", "search", finding)
    return finding


def _check_limits(limits: Mapping[str, Any]) -> None:
    ranges = {"max_length": (0, MOST_LENGTH), "count": (1, MOST_COUNT), "seconds": (1e-3, 1e9)}
    for name, (least, most) in ranges.items():
        if limits[name] is not None and not least <= limits[name] <= most:
            raise InputError(f"--{name}: must be from {least:,} to {most:,}, not {limits[name]}")


def why_not_falsifiable(config: Config) -> str:
    """Return why no prefix of such a run has a right answer, or "" if they have."""
    if not config.definition.has_language:
        return (
            f"falsify needs a language's automaton or grammar, and the task {config.task} has none"
        )
    if config.data.language == "labelled":
        return "the language `labelled` has no automaton to say what is right for other strings"
    if config.data.lookahead or config.data.score_padding:
        return (
            "this run's labels look ahead, or it reads padding (data.lookahead, "
            "data.score_padding), so a prefix alone has no right answer"
        )
    return ""


def judge_of(folder: RunFolder, data: PDADataModule) -> tuple[Judge, list[int], int]:
    """Return the judge of a run, the phases whose weights it has, and the number of parameters.

    As in `predict`, each head answers from the last phase that trained it.
    """
    sources, models = source_phases(module_of(data.spec, data.config), data.config), []
    for phase in (phases := sorted(set(sources.values()))):
        module = trained_module(folder, data, phase)
        assert isinstance(module, OracleModule)
        if not module.encoder.causal:
            raise InputError(
                "the backbone is not causal: it sees later symbols, so no prefix settles its answer"
            )
        set_precision(module, torch.float32)
        network = module.model.network
        heads = {n: network.head(n) for n in network.heads if sources.get(n) == phase}
        models += [Model(module.encoder, heads)] * bool(heads)
    judge = Judge(data.language, data.language_spec, models)
    return judge, phases, module.parameter_counts()["parameters"]


def _counterexample(
    judge: Judge, data: PDADataModule, metric: str, symbols: Symbols, exact_up_to: int
) -> Counterexample:
    tokens, head = [judge.spec.symbols[code] for code in symbols], HEAD_OF_METRIC[metric]
    expected, got = judge.answers(symbols, metric)
    if head == "stack" and got is None:
        expected = list(filter(None, expected))
    elif head == "stack":
        expected, got = _as_stacks(expected, got, judge.spec.from_top)
    train = data.splits["train"]
    return Counterexample(
        string=" ".join(tokens),
        tokens=tokens,
        pattern=pattern_of(tokens),
        length=len(tokens),
        shortest=len(tokens) == exact_up_to + 1,
        head=head,
        metric=metric,
        expected=expected,
        got=NO_ANSWER if got is None else got,
        non_finite=got is None,
        in_training=(
            any(_has(own, (*symbols, -1)) for own in (train.accepted, train.rejected))
            if head == "recognize"
            else _has(train.accepted, symbols)
        ),
    )


def _as_stacks(right: list[str], given: list[str], from_top: bool) -> tuple[list[str], list[str]]:
    """Leave out the empty slots, as `predict` does, unless only their places are wrong."""
    stack, predicted = list(filter(None, right)), list(filter(None, given))
    if stack != predicted:
        return stack, predicted
    filled = [slot for slot, name in enumerate(given) if name]
    return stack, given[filled[0] :] if from_top else given[: filled[-1] + 1]


def _has(strings: Strings, prefix: Symbols) -> bool:
    starts = strings.widened(len(prefix)).tokens[:, : len(prefix)]
    return bool((starts == np.array(prefix, int)).all(1).any())
