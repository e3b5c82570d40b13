"""Writes the few sentences at the top of the report."""

from collections.abc import Iterator, Sequence
from functools import partial

from pdabench.analysis.comparisons import Comparison
from pdabench.analysis.lengths import longest_test
from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.probes import holds_a_stack, probings_of, uses_a_stack
from pdabench.analysis.ranking import (
    LEARNED,
    UNEQUAL_LIMITS,
    UNEQUAL_SEARCH,
    Ranking,
    having_learned,
    lead_of,
    why_not_decided,
)
from pdabench.analysis.run_scores import attributed_notes, notes_of_runs, parameter_count
from pdabench.pages.page import Answer
from pdabench.pages.sentences import ONLY_IN_DISTRIBUTION, answer_of, within
from pdabench.pages.standings import standing_in_words
from pdabench.pages.table import Linked, view_link
from pdabench.runs.result import SEES_FUTURE
from pdabench.util.grouping import grouped_by
from pdabench.util.wording import counted, listed

_MOST_SENTENCES, _MOST_NAMES = 3, 4
_MOST_DIFFERENCE_IN_SIZE = 1.1 / 0.9
"""The ratio between two models that are each within 10% of one budget."""


def answer_for(comparison: Comparison) -> Answer:
    """Return whether any model of a comparison learns the stack, and the points behind that."""
    models = comparison.models
    causal = [model for model in models if not model.sees_future] or models
    word, sentence = answer_of(comparison.metric, causal, partial(_short_names, everyone=models))
    if word == "Yes.":
        word, sentence = _borne_out(having_learned(causal), models, sentence)
    lowest = [model for model in causal if model.is_at_the_baseline]
    points = {
        "Who is ahead": _who_is_ahead(comparison.ranking),
        "Not decided": "\n".join(_not_decided(models)),
        "At the baseline": f"{_names(lowest, models)}." if lowest else "",
        "Longer strings": _longer_strings(models),
        "Probes": _probes(models, needs_probes=not word),
        "Read with care": "\n".join(_caveats(models)),
        comparison.metric: comparison.meaning.explanation,
    }
    return Answer(comparison.subject, word, sentence, points)


def _borne_out(
    learned: Sequence[ModelScores], everyone: Sequence[ModelScores], sentence: str
) -> tuple[str, str]:
    """Keep a "Yes" only if the tests on longer strings, where there are any, bear it out."""
    tests = {model: test for model in learned if (test := longest_test(model.runs, model.metric))}
    short = [model for model, test in tests.items() if test.score.mean < LEARNED]
    non_finite = [model for model, test in tests.items() if test.non_finite_from is not None]
    if short:
        sentence += f" Below {LEARNED} on longer strings: {_names(short, everyone)}."
    if non_finite:
        sentence += f" NaN or infinity on longer strings: {_names(non_finite, everyone)}."
    is_borne_out = any(model not in (*short, *non_finite) for model in learned)
    return "Yes." if is_borne_out else ONLY_IN_DISTRIBUTION, sentence


def named_notes(models: Sequence[ModelScores]) -> list[str]:
    """Return the models' notes. One that only some of them have begins with their names."""
    notes_by_model = [(model, notes_of_runs(model.runs)) for model in models]
    return attributed_notes(notes_by_model, partial(_names, everyone=models))


def _short_names(some: Sequence[ModelScores], everyone: Sequence[ModelScores]) -> list[str]:
    """Name some models briefly: all with one backbone together, and past a few by backbone."""
    some = [model for model in everyone if model in some]
    by_backbone = grouped_by(everyone, lambda model: model.backbone)
    by_pair = grouped_by(everyone, lambda model: model.pair_name)

    def are_all_meant(models: Sequence[ModelScores]) -> bool:
        return len(models) > 1 and set(models) <= set(some)

    def name_of(model: ModelScores) -> str:
        if are_all_meant(by_backbone[model.backbone]):
            return f"every {model.backbone}"
        return model.pair_name if are_all_meant(by_pair[model.pair_name]) else model.name

    names = list(dict.fromkeys(map(name_of, some)))
    if len(names) <= _MOST_NAMES:
        return names
    # There are too many to name singly, but every backbone is still named.
    names = []
    for backbone, models in grouped_by(some, lambda model: model.backbone).items():
        if len(set(map(name_of, models))) == 1:
            names.append(name_of(models[0]))
        else:
            total = counted(len(by_backbone[backbone]), "setting")
            names.append(f"{len(models)} of {total} of {backbone}")
    return names


def _names(some: Sequence[ModelScores], everyone: Sequence[ModelScores]) -> str:
    return listed(_short_names(some, everyone))


def _who_is_ahead(ranking: Ranking) -> str:
    """Say where the best model that has rivals stands. A table under Scores has the others."""
    if (top := next(filter(ranking.rivals_of, ranking.models), None)) is None:
        return "No two models can be compared yet." if len(ranking.models) > 1 else ""
    standing = standing_in_words(top, ranking, partial(_short_names, everyone=ranking.models))
    claims = [f"{top.name}{within(ranking.models)}: {standing}"]
    if (behind := ranking.ahead_of[top]) and (lead := lead_of(top, behind[0])):
        seeds = counted(lead.seeds, "paired seed")
        claims.append(
            f"The mean lead of {top.name} over {behind[0].name} is {lead.text(3)}, on {seeds}."
        )
    if needed := ranking.seeds_needed(ranking.models):
        claims.append(
            "Some models have too few seeds for any outcome to be significant. That takes at "
            f"least {needed} seeds."
        )
    return "\n".join(claims)


def _not_decided(models: Sequence[ModelScores]) -> Iterator[str]:
    """Yield the reasons why more training or more seeds could change the answer."""
    if unconverged := [model for model in models if not model.converged]:
        limit = within(unconverged)
        yield f"Not converged{limit}, so more steps may change it: {_names(unconverged, models)}."
        phases = [
            run.result.phases[run.result.from_phase[model.metric]]
            for model in models
            for candidate in model.search.candidates
            for run in candidate.runs
        ]
        if last := sum(phase.best_epoch == phase.epochs - 1 for phase in phases):
            yield f"Runs that kept their last epoch: {last} of {len(phases)}."
    if single := [model for model in models if len(model.runs) == 1]:
        yield f"One seed shows no spread: {_names(single, models)}."
    causes = {why_not_decided(model, other) for model in models for other in models}
    if UNEQUAL_SEARCH in causes:
        yield "Models whose searches were unequal are not compared."
    if UNEQUAL_LIMITS in causes:
        yield "Models with unequal step limits are compared only if both have converged."


def _first_few(sentences: list[str]) -> str:
    if len(sentences) > 2 * _MOST_SENTENCES:
        rest = len(sentences) - _MOST_SENTENCES
        sentences = [*sentences[:_MOST_SENTENCES], f"{rest} more are below."]
    return "\n".join(sentences)


def _longer_strings(models: Sequence[ModelScores]) -> str:
    """Say what the tables' scores on longer strings do not: that there are none, or any NaN."""
    tests = {model: test for model in models if (test := longest_test(model.runs, model.metric))}
    if not tests and models[0].runs[0].config.definition.has_language:
        return "Not tested."
    return _first_few(
        [
            f"{model.name} first gives NaN or infinity after {counted(position, 'symbol')}."
            for model, test in tests.items()
            if (position := test.non_finite_from) is not None
        ]
    )


def _probes(models: Sequence[ModelScores], needs_probes: bool) -> str:
    """Return each probed model's verdicts, or else say how to probe if the score shows no stack."""
    sentences = [
        f"{model.name}: holds a stack, {holds_a_stack(findings).word}; acts on it, "
        f"{uses_a_stack(findings).word}."
        for model in models
        for findings in list(probings_of(model.runs).values())[-1:]
    ]
    if sentences or not (needs_probes and models[0].runs[0].config.definition.has_language):
        probed = [run for model in models for run in model.runs if run.probings]
        links = [view_link(run, f"{run.name},\xa0seed\xa0{run.config.seed}") for run in probed]
        return Linked(_first_few(sentences), links[: 2 * _MOST_SENTENCES])
    return "This score alone does not show a stack. To look for one: pdabench probe RUN"


def _caveats(models: Sequence[ModelScores]) -> Iterator[str]:
    """Yield what makes the comparison less fair than it looks, and the models' first notes."""
    if on_test := [model for model in models if model.runs[0].config.model.select_on == "test"]:
        yield f"Epochs and settings were picked on the test split for {_names(on_test, models)}."
    if peeking := [model for model in models if model.sees_future]:
        yield f"{_names(peeking, models)}: {SEES_FUTURE}"
    sizes = [parameter_count(model.runs[0], model.metric) for model in models]
    if max(sizes) > _MOST_DIFFERENCE_IN_SIZE * min(sizes):
        yield f"The models differ in size, from {min(sizes):,} to {max(sizes):,} parameters."
    by_rate = (model for model in models if model.search.varied_keys == ["model.lr"])
    if edge := [model for model in by_rate if not model.search.is_bracketed]:
        yield f"The best rate lies at an edge of the search for {_names(edge, models)}."
    if unsearched := [
        model for model in models if len(models) > 1 and not model.search.has_alternatives
    ]:
        subject = "any model" if unsearched == models else _names(unsearched, models)
        yield f"No setting was searched for {subject}, so this compares recipes as much as models."
    notes = named_notes(models)
    yield from notes[:_MOST_SENTENCES]
    if len(notes) > _MOST_SENTENCES:
        yield "More notes are under Scores."
