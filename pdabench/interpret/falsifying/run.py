"""Searches a stored run for counterexamples, and keeps them in its folder for the report."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pdabench.config.schema import Config
from pdabench.data.datamodule import PDADataModule
from pdabench.errors import InputError, Notes
from pdabench.formal.answers import TaskLanguage
from pdabench.formal.strings import NO_SYMBOL, Strings
from pdabench.interpret.falsifying.judge import Judge, Model, Truth, truth_of
from pdabench.interpret.falsifying.sampling import SampledSearch, WrongAnswer
from pdabench.interpret.falsifying.saving import save_counterexamples
from pdabench.interpret.falsifying.search import Search, Symbols, pattern_of
from pdabench.models.budget import parameters_of
from pdabench.models.non_finite import diagnose_string
from pdabench.runs.counterexamples import HEAD_OF_METRIC, NO_ANSWER, Counterexample, Falsification
from pdabench.runs.findings import add_finding, source_of
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import FORMAT, NON_FINITE_ORIGIN
from pdabench.training.base_module import module_as_trained
from pdabench.training.module import OracleModule
from pdabench.training.phase import set_precision
from pdabench.training.result import source_phases
from pdabench.training.stored import open_data, refuse_a_changed_task, trained_module
from pdabench.user_code.importing import blamed_on_backbone
from pdabench.util.randomness import keeping_random_state
from pdabench.util.wording import counted

COUNT, EXAMPLES, TIMES_THE_TRAINING_LENGTH = 400_000, 3, 5
MOST_LENGTH, MOST_COUNT, MOST_EXAMPLES = 10_000, 100_000_000, 10_000
# A larger model than this gets a smaller count by default, so that it takes about as long.
_USUAL_PARAMETERS, _FEWEST_PREFIXES = 50_000, 5_000

_FEWEST_MISTAKES, _MOST_MISTAKES_READ, _COMMON = 5, 100, 0.7

_METRIC_OF_A_TASK = "answer_accuracy"
_LENGTHS_DRAWN_AT, _EXAMPLES_DRAWN = 8, 16
_FIRST_SYMBOLS_SHOWN, _LAST_SYMBOLS_SHOWN = 16, 24


class _Limits(NamedTuple):
    """The limits of a search, with None for a default."""

    max_length: int | None
    count_of_work: int | None
    seconds: float | None
    most: int | None

    @property
    def chosen(self) -> dict[str, Any]:
        """The limits that were set, under the names of their options."""
        options = zip(("max_length", "count", "seconds", "most"), self, strict=True)
        return {name: value for name, value in options if value is not None}

    def check(self) -> None:
        """Refuse a limit that is out of its range."""
        ranges = {"max_length": (0, MOST_LENGTH), "count": (1, MOST_COUNT), "seconds": (1e-3, 1e9)}
        ranges["most"] = (1, MOST_EXAMPLES)
        for name, value in self.chosen.items():
            least, most = ranges[name]
            if not least <= value <= most:
                raise InputError(f"--{name}: must be from {least:,} to {most:,}, not {value}")

    def longest(self, training_length: int) -> int:
        """Return `max_length`, or its default for this training length."""
        default = min(MOST_LENGTH, TIMES_THE_TRAINING_LENGTH * training_length)
        return default if self.max_length is None else self.max_length

    def filled(self, training_length: int, parameters: int) -> tuple[int, int, float]:
        """Return the three limits, with the defaults for this training length and model size."""
        count = COUNT * _USUAL_PARAMETERS // max(parameters, _USUAL_PARAMETERS)
        return (
            self.longest(training_length),
            self.count_of_work or max(_FEWEST_PREFIXES, count),
            self.seconds or math.inf,
        )


def falsify_run(
    folder: RunFolder,
    max_length: int | None = None,
    count: int | None = None,
    seconds: float | None = None,
    trust_code: bool = False,
    *,
    most: int | None = None,
    save: str | PathLike[str] | None = None,
    stores: bool = True,
) -> Falsification:
    """Search a run for its shortest mistakes. With `stores`, keep the finding in its folder.

    `count` bounds the number of prefixes tried, or of a task's symbols. By default it shrinks as
    the model grows, and `max_length` is a multiple of the training length. With `most`, the search
    goes on to that many counterexamples, and is not stored. `save` names a file for them.
    """
    limits = _Limits(max_length, count, seconds, most)
    limits.check()
    if cause := why_not_falsifiable(folder.config()):
        raise InputError(cause)
    data, _ = open_data(folder, {}, trust_code)
    assert isinstance(data, PDADataModule)
    search = _search_a_task if data.config.has_answers else _search_a_language
    with keeping_random_state(), torch.no_grad(), blamed_on_backbone(data.config.model):
        finding = search(folder, data, limits)
        finding.notes = finding.notes | _notes_on_non_finite(folder, data, finding.counterexamples)
    if stores and most is None:
        add_finding(folder, "counterexamples", "search", finding)
    if save is not None:
        save_counterexamples(finding.counterexamples, data.language, Path(save).expanduser())
    return finding


def _search_a_language(folder: RunFolder, data: PDADataModule, limits: _Limits) -> Falsification:
    judge, phases, parameters = judge_of(folder, data, most_positions(data, limits.max_length))
    trained_up_to = int(data.splits["train"].accepted.lengths.max())
    max_length, count, seconds = limits.filled(
        data.config.data.max_length or trained_up_to, parameters
    )
    samples, most = data.splits["val"].accepted, limits.most
    search = Search(judge, samples, max_length, count, most or EXAMPLES, seconds, most or 1).run()
    # The metrics take turns, so that `most` leaves each its shortest mistakes.
    in_turns = sorted(
        (rank, turn, metric)
        for turn, (metric, prefixes) in enumerate(search.confirmed.items())
        for rank in range(len(prefixes))
    )
    counterexamples = [
        _counterexample(search, data, metric, search.confirmed[metric][rank])
        for rank, _, metric in sorted(in_turns[:most], key=lambda entry: entry[1])
    ]
    # A metric whose mistakes are all left out would read as one that has none.
    shown = {example.metric for example in counterexamples}
    exact_by_metric = {
        metric: length
        for metric, length in search.exact_up_to.items()
        if metric in shown or not search.confirmed[metric]
    }
    return Falsification(
        format=FORMAT,
        metric=judge.metrics[0],
        exact_up_to=min(search.exact_up_to.values()),
        searched_up_to=search.longest,
        prefixes=search.prefixes,
        counterexamples=sorted(counterexamples, key=lambda example: example.length),
        exact_by_metric=exact_by_metric,
        in_common=in_common(judge, list(search.failures), trained_up_to),
        notes=_notes_on_time(search.is_cut_short, seconds),
        source=source_of(folder, "counterexamples", phases, limits.chosen),
    )


def _search_a_task(folder: RunFolder, data: PDADataModule, limits: _Limits) -> Falsification:
    config, task = data.config, data.language
    shortest, longest = config.data.min_length, config.data.max_length
    assert isinstance(task, TaskLanguage) and shortest is not None and longest is not None
    if limits.max_length is not None and limits.max_length < shortest:
        raise InputError(
            f"--max_length: the search of a task starts at the run's data.min_length, so it must "
            f"be at least {shortest:,}, not {limits.max_length}"
        )
    refuse_a_changed_task(folder, config)
    phase = source_phases(module_as_trained(folder, data.spec, config), config)["answer"]
    module = trained_module(folder, data, phase, most_positions(data, limits.max_length))
    assert isinstance(module, OracleModule)
    set_precision(module, torch.float32)
    mean_length = (shortest + limits.longest(longest)) // 2
    work = _work_for_a_symbol(module, data.splits["val"].accepted, mean_length)
    max_length, count, seconds = limits.filled(longest, work)
    network = module.model.network
    examples = limits.most or EXAMPLES
    search = SampledSearch(task, network, shortest, max_length, count, examples, seconds).run()
    notes = _notes_on_time(search.is_cut_short, seconds)
    if search.refusals:
        length, message = min(search.refusals.items())
        notes["refused_lengths"] = (
            f"The task refused {counted(len(search.refusals), 'length')}. "
            f"At {length:,} it said: {message}"
        )
    return Falsification(
        format=FORMAT,
        metric=_METRIC_OF_A_TASK,
        exact_up_to=None,
        searched_up_to=max(search.tried),
        prefixes=search.answers_checked,
        examples_by_length={str(length): n for length, n in sorted(search.tried.items())},
        counterexamples=[_wrong_example(data, mistake) for mistake in search.mistakes],
        exact_by_metric={},
        in_common=[],
        notes=notes,
        source=source_of(folder, "counterexamples", [phase], limits.chosen),
    )


def _work_for_a_symbol(module: OracleModule, examples: Strings, length: int) -> int:
    """Estimate the multiplications for one symbol of a task's examples of this length.

    The embedding is only looked up, and the head runs only where an answer is asked for.
    """
    share_asked = examples.has_target.sum() / examples.lengths.sum()
    work: int = module.parameter_counts()["backbone_parameters"]
    work += int(share_asked * parameters_of(module.model.network.head("answer")))
    with suppress(InputError):
        if module.encoder.sites().carries_state:
            return work
    # Without a recurrent state, it presumably attends to all earlier symbols.
    return work + module.settings.layers * module.width * length


def _notes_on_non_finite(
    folder: RunFolder, data: PDADataModule, counterexamples: Sequence[Counterexample]
) -> Notes:
    """Say in which module the first counterexample with a NaN or an infinity gets it."""
    example = next((example for example in counterexamples if example.non_finite), None)
    if example is None:
        return {}
    phase = source_phases(module_as_trained(folder, data.spec, data.config), data.config)[
        example.head
    ]
    module = trained_module(folder, data, phase, len(example.tokens) + 1)
    set_precision(module, torch.float32)
    tokens = data.tokens_of(example.tokens, "a counterexample", complete=False).tokens[0]
    origin = diagnose_string(module.model.network, tokens)
    return {NON_FINITE_ORIGIN: origin} if origin else {}


def _notes_on_time(is_cut_short: bool, seconds: float) -> Notes:
    return {"cut_short": f"The search was cut short after {seconds} s."} if is_cut_short else {}


def why_not_falsifiable(config: Config) -> str:
    """Return why this run cannot be searched for counterexamples, or "" if it can."""
    if not config.definition.has_language:
        return (
            f"falsify needs a language's automaton or grammar, and the task {config.task} has none"
        )
    if config.has_answers and config.data.path is not None:
        return (
            "this run read its examples from data.path, so there is no task to draw more from. "
            "`pdabench test RUN --data.path FILE` shows its earliest mistakes on other examples."
        )
    if config.data.language == "labelled":
        return "the language `labelled` has no automaton to say what is right for other strings"
    if config.data.lookahead or config.data.score_padding:
        return (
            "this run's labels look ahead, or it reads padding (data.lookahead, "
            "data.score_padding), so a prefix alone has no right answer"
        )
    return ""


def most_positions(data: PDADataModule, max_length: int | None = None) -> int:
    """Return the length of the longest input that a search gives the model, with its start token.

    A task's examples may have more symbols than the length that they are drawn for, so a few are
    drawn at the greatest length that the task takes.
    """
    trained_up_to = data.config.data.max_length or int(data.splits["train"].accepted.lengths.max())
    longest = _Limits(max_length, None, None, None).longest(trained_up_to)
    if isinstance(task := data.language, TaskLanguage):
        for length in range(longest, max(0, longest - _LENGTHS_DRAWN_AT), -1):
            with suppress(InputError, ValueError):
                examples = task.draw(np.full(_EXAMPLES_DRAWN, length), np.random.default_rng(0))
                return int(examples.lengths.max()) + 1
    return longest + 1


def judge_of(
    folder: RunFolder, data: PDADataModule, positions: int = 0
) -> tuple[Judge, list[int], int]:
    """Return the judge of a run, the phases whose weights it has, and the number of parameters.

    As in `predict`, each head answers from the last phase that trained it. `positions` is the
    length of the longest input that it will judge.
    """
    sources = source_phases(module_as_trained(folder, data.spec, data.config), data.config)
    phases = sorted(set(sources.values()))
    models = []
    for phase in phases:
        module = trained_module(folder, data, phase, positions)
        assert isinstance(module, OracleModule)
        if not module.encoder.causal:
            raise InputError(
                "the backbone is not causal: it sees later symbols, so no prefix settles its answer"
            )
        set_precision(module, torch.float32)
        network = module.model.network
        heads = {n: network.head(n) for n in network.heads if sources.get(n) == phase}
        if heads:
            models.append(Model(module.encoder, heads))
    judge = Judge(data.language, data.language_spec, models)
    return judge, phases, module.parameter_counts()["parameters"]


def _counterexample(
    search: Search, data: PDADataModule, metric: str, symbols: Symbols
) -> Counterexample:
    """Return the stored form of one mistake."""
    spec, head = search.judge.spec, HEAD_OF_METRIC[metric]
    tokens = [spec.symbols[code] for code in symbols]
    expected, got = search.mistakes[metric].answers[symbols]
    if head == "stack" and got is None:
        expected = list(filter(None, expected))
    elif head == "stack":
        expected, got = _as_stacks(expected, got, spec.from_top)
    train = data.splits["train"]
    if head == "recognize":
        whole = (*symbols, NO_SYMBOL)
        in_training = _has_prefix(train.accepted, whole) or _has_prefix(train.rejected, whole)
    else:
        in_training = _has_prefix(train.accepted, symbols)
    return Counterexample(
        string=" ".join(tokens),
        tokens=tokens,
        pattern=pattern_of(tokens),
        length=len(tokens),
        shortest=len(tokens) == search.exact_up_to[metric] + 1,
        head=head,
        metric=metric,
        expected=expected,
        got=NO_ANSWER if got is None else got,
        non_finite=got is None,
        in_training=in_training,
    )


def _wrong_example(data: PDADataModule, mistake: WrongAnswer) -> Counterexample:
    """Return the stored form of a task's example with a wrong answer."""
    spec = data.language_spec
    tokens = [spec.symbols[code] for code in mistake.symbols]
    in_training = _has_prefix(data.splits["train"].accepted, (*mistake.symbols, NO_SYMBOL))
    return Counterexample(
        string=" ".join(tokens),
        tokens=tokens,
        targets=[None if code == NO_SYMBOL else spec.answers[code] for code in mistake.targets],
        pattern=_short_pattern(tokens[: mistake.position]),
        length=mistake.length,
        position=mistake.position,
        shortest=False,
        head="answer",
        metric=_METRIC_OF_A_TASK,
        expected=spec.answers[mistake.expected],
        got=NO_ANSWER if mistake.predicted is None else spec.answers[mistake.predicted],
        non_finite=mistake.predicted is None,
        in_training=None if data.config.data.stream else in_training,
    )


def _short_pattern(tokens: Sequence[str]) -> str:
    """Return the tokens' pattern or, if that is long, the patterns of their two ends."""
    pattern, shown = pattern_of(tokens), _FIRST_SYMBOLS_SHOWN + _LAST_SYMBOLS_SHOWN
    if min(len(tokens), len(pattern.split())) <= shown:
        return pattern
    first, last = tokens[:_FIRST_SYMBOLS_SHOWN], tokens[-_LAST_SYMBOLS_SHOWN:]
    return f"{pattern_of(first)} … {len(tokens) - shown:,} more … {pattern_of(last)}"


def _as_stacks(
    true_slots: list[str], predicted_slots: list[str], from_top: bool
) -> tuple[list[str], list[str]]:
    """Drop the empty slots, as `predict` does, unless the stacks differ only in their placement."""
    stack, predicted = list(filter(None, true_slots)), list(filter(None, predicted_slots))
    if stack != predicted:
        return stack, predicted
    filled = [slot for slot, name in enumerate(predicted_slots) if name]
    return stack, predicted_slots[filled[0] :] if from_top else predicted_slots[: filled[-1] + 1]


def _has_prefix(strings: Strings, prefix: Symbols) -> bool:
    """Return whether a string begins with `prefix`, in which NO_SYMBOL stands for its end."""
    rows = np.arange(len(strings))
    for column, symbol in zip(strings.tokens.T, prefix, strict=False):
        if not len(rows := rows[column[rows] == symbol]):
            return False
    return len(rows) > 0 and set(prefix[strings.width :]) <= {NO_SYMBOL}


def in_common(judge: Judge, failures: Sequence[Symbols], trained_up_to: int) -> list[str]:
    """Return a sentence for each trait that most of the shortest mistakes have."""
    failures = sorted(failures, key=len)[:_MOST_MISTAKES_READ]
    if len(failures) < _FEWEST_MISTAKES:
        return []
    traits = Counter(_traits(judge, failures, trained_up_to))
    common = ((trait, n) for trait, n in traits.most_common() if n >= _COMMON * len(failures))
    return [f"Of {len(failures)} mistakes, {n} {trait}." for trait, n in common]


def _traits(judge: Judge, failures: Sequence[Symbols], trained_up_to: int) -> Iterator[str]:
    """Yield every trait of every mistake, as the end of a sentence about mistakes."""
    spec, strings = judge.spec, Strings.from_lists(failures)
    truth = truth_of(judge.language, strings).rows(strings.starts + strings.lengths)
    for row, (symbols, depth) in enumerate(zip(failures, truth.depths, strict=True)):
        is_valid, state = truth.is_valid[row], truth.states[row]
        if len(symbols) > trained_up_to:
            yield "come after more symbols than any training string has"
        if symbols and len(spec.symbols) > 1:
            yield f"follow the symbol {spec.symbols[symbols[-1]]}"
        if symbols and len(spec.closers) > 1:
            side = "a closing" if symbols[-1] in spec.closer_classes else "an opening"
            yield f"follow {side} bracket"
        if is_valid and len(spec.states) > 1:
            yield f"are in the state {spec.states[state]}"
        if is_valid and spec.slots:
            may_be_deeper = spec.from_top and depth == spec.slots
            yield f"are at depth {depth} or more" if may_be_deeper else f"are at depth {depth}"
        yield from _traits_of_the_answer(judge, symbols, truth.rows(slice(row, row + 1)))


def _traits_of_the_answer(judge: Judge, symbols: Symbols, truth: Truth) -> Iterator[str]:
    """Yield what is wrong with the model's answer on the main metric."""
    spec, metric = judge.spec, judge.metrics[0]
    right, predicted = judge.answers(symbols, metric, truth)
    if predicted is None:
        yield "come where the model gives NaN or infinity"
    elif metric == "classification_accuracy":
        yield (
            "accept what is not in the language" if predicted else "reject a string of the language"
        )
    elif metric == "stack_exact":
        if spec.from_top:
            right, predicted = right[::-1], predicted[::-1]
        end = "top" if spec.from_top else "bottom"
        for slot in range(spec.slots):
            if right[slot] != predicted[slot]:
                yield f"get slot {slot} wrong, counting from 0 at the {end}"
