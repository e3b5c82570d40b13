"""Says what a model's mistakes have in common."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pdabench.formal.strings import Strings
from pdabench.interpret.falsifying.judge import Judge
from pdabench.interpret.falsifying.search import Symbols
from pdabench.interpret.falsifying.truth import truth_of

_FEWEST_MISTAKES, _MOST_MISTAKES_READ, _COMMON = 5, 100, 0.7


def in_common(judge: Judge, failures: Sequence[Symbols], trained_up_to: int) -> list[str]:
    """Return a sentence for each trait that most of the shortest mistakes have."""
    failures = sorted(failures, key=len)[:_MOST_MISTAKES_READ]
    if len(failures) < _FEWEST_MISTAKES:
        return []
    traits = Counter(_traits(judge, failures, trained_up_to))
    common = ((trait, n) for trait, n in traits.most_common() if n >= _COMMON * len(failures))
    return [f"Of {len(failures)} mistakes, {n} {trait}." for trait, n in common]


def _traits(judge: Judge, failures: Sequence[Symbols], trained_up_to: int) -> Iterator[str]:
    spec, strings = judge.spec, Strings.from_lists(failures)
    truth = truth_of(judge.language, strings).rows(strings.starts + strings.lengths)
    for symbols, is_valid, state, depth in zip(
        failures, truth.is_valid, truth.states, truth.depths, strict=True
    ):
        if len(symbols) > trained_up_to:
            yield "come after more symbols than any training string has"
        if symbols and len(spec.symbols) > 1:
            yield f"follow the symbol {spec.symbols[symbols[-1]]}"
        if symbols and len(spec.closers) > 1:
            kind = "a closing" if symbols[-1] in spec.closer_classes else "an opening"
            yield f"follow {kind} bracket"
        if is_valid and len(spec.states) > 1:
            yield f"are in the state {spec.states[state]}"
        if is_valid and spec.slots:
            yield f"are at depth {depth}{' or more' * bool(spec.from_top and depth == spec.slots)}"
        yield from _traits_of_the_answer(judge, symbols)


def _traits_of_the_answer(judge: Judge, symbols: Symbols) -> Iterator[str]:
    spec, metric = judge.spec, judge.metrics[0]
    right, given = judge.answers(symbols, metric)
    if given is None:
        yield "come where the model gives NaN or infinity"
    elif metric == "classification_accuracy":
        yield "accept what is not in the language" if given else "reject a string of the language"
    elif metric == "stack_exact":
        if spec.from_top:
            right, given = right[::-1], given[::-1]
        end = "top" if spec.from_top else "bottom"
        for slot in range(spec.slots):
            if right[slot] != given[slot]:
                yield f"get slot {slot} wrong, counting from 0 at the {end}"
