"""Writes the few sentences at the top of the report."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter

from pdabench.analysis.comparisons import Comparison, ModelGroup, Sides
from pdabench.analysis.lengths import longest_test
from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.notes import notable
from pdabench.analysis.probes import holds_a_stack, probings_of, uses_a_stack
from pdabench.analysis.ranking import (
    LEARNED,
    TOO_FEW_SEEDS,
    UNEQUAL_LIMITS,
    UNEQUAL_SEARCH,
    having_learned,
    lead_of,
    why_not_decided,
)
from pdabench.analysis.run_scores import parameter_count
from pdabench.pages.page import Answer
from pdabench.pages.report.other_tests import view_link
from pdabench.pages.sentences import (
    ONLY_IN_DISTRIBUTION,
    all_or_each,
    answer_of,
    leads_in_words,
    within,
)
from pdabench.pages.table import Linked
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import SEES_FUTURE
from pdabench.util.grouping import collected, grouped_by
from pdabench.util.wording import counted, first_few, listed

_MOST_SENTENCES, _MOST_NAMES = 3, 4
_MOST_DIFFERENCE_IN_SIZE = 1.1 / 0.9
"""The ratio between two models that are each within 10% of one budget."""


def answer_for(comparison: Comparison) -> Answer:
    groups, models = comparison.groups, comparison.ranking.models
    causal = [model for model in models if not model.sees_future] or models
    word, sentence = answer_of(comparison.metric, causal, partial(_names_of_models, groups))
    if word == "Yes.":
        learned = having_learned(causal)
        word, sentence = _borne_out([g for g in groups if g.scores in learned], groups, sentence)
    lowest = [g for g in groups if g.scores in causal and g.scores.is_at_the_baseline]
    points = {
        "Who is ahead": _who_is_ahead(comparison),
        "Not decided": "\n".join(_not_decided(groups)),
        "At the baseline": f"{_names(lowest, groups)}." if lowest else "",
        "Forced or latent": _forced_or_latent(comparison.sides),
        "Longer strings": _longer_strings(groups),
        "Probes": _probes(groups, needs_probes=not word),
        "Read with care": "\n".join(_caveats(groups)),
        comparison.metric: comparison.meaning.explanation,
    }
    return Answer(comparison.subject, word, sentence, points)


def _borne_out(
    learned: Sequence[ModelGroup], everyone: Sequence[ModelGroup], sentence: str
) -> tuple[str, str]:
    """Keep a "Yes" only if the tests on longer strings, where there are any, bear it out."""
    tests = {group: test for group in learned if (test := longest_test(group.runs, group.metric))}
    short = [group for group, test in tests.items() if test.other.mean < LEARNED]
    non_finite = [group for group, test in tests.items() if test.non_finite_from is not None]
    if short:
        sentence += f" Below {LEARNED} on longer strings: {_names(short, everyone)}."
    if non_finite:
        sentence += f" NaN or infinity on longer strings: {_names(non_finite, everyone)}."
    is_borne_out = any(group not in (*short, *non_finite) for group in learned)
    return "Yes." if is_borne_out else ONLY_IN_DISTRIBUTION, sentence


def notes_of(runs: Sequence[FinishedRun]) -> list[str]:
    """Return the runs' notes, but for the one that the tables show as a †."""
    notes = {k: text for run in runs for k, text in notable(run.result.notes, run.config).items()}
    return [text for key, text in notes.items() if key != "sees_future"]


def named_notes(groups: Sequence[ModelGroup]) -> list[str]:
    """Return the models' notes. One that only some of them have begins with their names."""
    noted = collected((note, group) for group in groups for note in notes_of(group.runs))
    return [
        note if len(some) == len(groups) else f"{_names(some, groups)}: {note}"
        for note, some in noted.items()
    ]


def _short_names(some: Sequence[ModelGroup], everyone: Sequence[ModelGroup]) -> list[str]:
    """Name some models briefly: all with one backbone together, and past a few by backbone."""
    whole_backbones, whole_models = (
        {
            name
            for name, own in grouped_by(everyone, attrgetter(part)).items()
            if len(own) > 1 and set(own) <= set(some)
        }
        for part in ("backbone", "model")
    )

    def name_of(group: ModelGroup) -> str:
        if group.backbone in whole_backbones:
            return f"every {group.backbone}"
        return group.model if group.model in whole_models else group.name

    named = grouped_by(some, name_of)
    if len(named) <= _MOST_NAMES:
        return list(named)
    # Too many to name singly. Every backbone is still named.
    return [
        name_of(own[0])
        if len({*map(name_of, own)}) == 1
        else f"{len(own)} of {total} of {backbone}"
        for backbone, own in grouped_by(some, attrgetter("backbone")).items()
        for total in [counted(sum(group.backbone == backbone for group in everyone), "setting")]
    ]


def _names(some: Sequence[ModelGroup], everyone: Sequence[ModelGroup]) -> str:
    return listed(_short_names(some, everyone))


def _names_of_models(groups: Sequence[ModelGroup], models: Sequence[ModelScores]) -> list[str]:
    return _short_names([group for group in groups if group.scores in models], groups)


def _who_is_ahead(comparison: Comparison) -> str:
    ranking, groups = comparison.ranking, comparison.groups

    names = partial(_names_of_models, groups)

    if (top := next(filter(ranking.rivals_of, ranking.models), None)) is None:
        return "No two models can be compared yet." if len(groups) > 1 else ""
    claims = [claim + within(ranking.models) for claim in leads_in_words(ranking, names)]
    claims = claims[:_MOST_SENTENCES]
    if (behind := ranking.ahead_of[top]) and (lead := lead_of(top, behind[0])):
        seeds = counted(lead.seeds, "paired seed")
        claims.append(
            f"The mean lead of {top.name} over {behind[0].name} is {lead.text(3)}, on {seeds}"
        )
    for verdict, rivals in ranking.undecided(top).items():
        named = all_or_each(rivals, len(ranking.models) - 1, names)
        relation = "to compare with" if verdict == TOO_FEW_SEEDS else "from"
        claims.append(f"{verdict.capitalize()} {relation} {top.name}: {named}")
    if needed := ranking.seeds_needed(ranking.models):
        claims.append(
            "Some models have too few seeds for any outcome to be significant. That takes at "
            f"least {needed} seeds"
        )
    return "\n".join(f"{claim}." for claim in claims)


def _not_decided(groups: Sequence[ModelGroup]) -> Iterator[str]:
    if unconverged := [group for group in groups if not group.scores.converged]:
        limit = within([group.scores for group in unconverged])
        yield f"Not converged{limit}, so more steps may change it: {_names(unconverged, groups)}."
        phases = [
            run.result.phases[run.result.from_phase[group.metric]]
            for group in groups
            for candidate in group.candidates
            for run in candidate.runs
        ]
        if last := sum(phase.best_epoch == phase.epochs - 1 for phase in phases):
            yield f"Runs that kept their last epoch: {last} of {len(phases)}."
    if single := [group for group in groups if len(group.runs) == 1]:
        yield f"One seed shows no spread: {_names(single, groups)}."
    causes = {why_not_decided(group.scores, other.scores) for group in groups for other in groups}
    if UNEQUAL_SEARCH in causes:
        yield "Models whose searches were unequal are not compared."
    if UNEQUAL_LIMITS in causes:
        yield "Models with unequal step limits are compared only if both have converged."


def _forced_or_latent(pairs: Sequence[Sides]) -> str:
    if len(pairs) == 1 and (difference := pairs[0].difference):
        seeds = counted(difference.seeds, "paired seed")
        measured = f"Latent − forced is {difference.text(3, signed=True)}, on {seeds}."
        return f"For {pairs[0].forced.model}, {pairs[0].verdict}. {measured}"
    return "\n".join(
        f"For {first_few([pair.forced.model for pair in own], _MOST_NAMES)}: {verdict}."
        for verdict, own in grouped_by(pairs, lambda pair: pair.verdict).items()
    )


def _first_few(sentences: list[str]) -> str:
    if len(sentences) > 2 * _MOST_SENTENCES:
        rest = len(sentences) - _MOST_SENTENCES
        sentences = [*sentences[:_MOST_SENTENCES], f"{rest} more are below."]
    return "\n".join(sentences)


def _longer_strings(groups: Sequence[ModelGroup]) -> str:
    tested = [(group, test) for group in groups if (test := longest_test(group.runs, group.metric))]
    sentences = [
        f"{group.name} goes from {test.own.mean:.3f} to {test.other.text(3)} at up to "
        f"{test.longest} symbols"
        + ("" if test.scored_after is None else f", scored past position {test.scored_after}")
        + f" ({counted(test.other.seeds, 'seed')}"
        + (")." if test.baseline is None else f", baseline {test.baseline.mean:.3f}).")
        + ("" if test.non_finite_from is None else f" {_non_finite(test.non_finite_from)}")
        for group, test in tested
    ]
    is_language = groups[0].first.config.definition.has_language
    return _first_few(sentences) or ("Not tested." if is_language else "")


def _non_finite(position: int) -> str:
    return f"It first gives NaN or infinity after {counted(position, 'symbol')}."


def _probes(groups: Sequence[ModelGroup], needs_probes: bool) -> str:
    sentences = [
        f"{group.name}: holds a stack, {holds_a_stack(findings).word}; acts on it, "
        f"{uses_a_stack(findings).word}."
        for group in groups
        for findings in list(probings_of(group.runs).values())[-1:]
    ]
    if sentences or not (needs_probes and groups[0].first.config.definition.has_language):
        probed = [run for group in groups for run in group.runs if run.probings]
        links = [view_link(r, f"{r.name},\xa0seed\xa0{r.config.seed}") for r in probed]
        return Linked(_first_few(sentences), links[: 2 * _MOST_SENTENCES])
    return "This score alone does not show a stack. To look for one: pdabench probe RUN"


def _caveats(groups: Sequence[ModelGroup]) -> Iterator[str]:
    if on_test := [group for group in groups if group.first.config.model.select_on == "test"]:
        yield f"Epochs and settings were picked on the test split for {_names(on_test, groups)}."
    if peeking := [group for group in groups if group.scores.sees_future]:
        yield f"{_names(peeking, groups)}: {SEES_FUTURE}"
    sizes = [parameter_count(group.runs[0], group.metric) for group in groups]
    if max(sizes) > _MOST_DIFFERENCE_IN_SIZE * min(sizes):
        yield f"The models differ in size, from {min(sizes):,} to {max(sizes):,} parameters."
    by_rate = (group for group in groups if group.varied_keys == ["model.lr"])
    if edge := [group for group in by_rate if not group.is_inside_the_rates(group.picked)]:
        yield f"The best rate lies at an edge of the search for {_names(edge, groups)}."
    if unsearched := [group for group in groups if len(groups) > 1 and not group.was_searched]:
        who = "any model" if unsearched == groups else _names(unsearched, groups)
        yield f"No setting was searched for {who}, so this compares recipes as much as models."
    notes = named_notes(groups)
    yield from notes[:_MOST_SENTENCES]
    if len(notes) > _MOST_SENTENCES:
        yield "More notes are under Scores."
