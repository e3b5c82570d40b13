"""Says in words what a backbone solves, where it stands, and who is ahead on a language."""

from collections.abc import Iterator, Sequence

from pdabench.analysis.cells import TESTS, Cell, LanguageResults
from pdabench.analysis.ranking import TOO_FEW_SEEDS, Ranking
from pdabench.experiments.suite import Suite
from pdabench.pages.page import Answer
from pdabench.pages.sentences import (
    ONLY_IN_DISTRIBUTION,
    UNDECIDED,
    all_or_each,
    leads_in_words,
    plain_names,
    within,
)
from pdabench.pages.suite.captions import languages_of, limit_in_words, notes_of
from pdabench.util.grouping import grouped_by
from pdabench.util.wording import counted, listed

_PLACE_OF_TEST = {"same": "At the lengths of training", "long": "On longer strings"}
_SOLVES = {
    "all": "solves {} on every seed",
    "some": "solves {} on some seeds",
    "none": "does not solve {}",
}


def answer_about(label: str, languages: Sequence[LanguageResults], suite: Suite) -> Answer:
    """Return what one row solves, and its place on each language."""
    row = [(c, results) for results in languages for c in results.cells if c.label == label]
    cells = [cell for cell, _ in row]
    points = {cell.language: "\n".join(_standing(cell, results)) for cell, results in row}
    trained = [c for c in cells if c.seeds and not (c.sees_future or c.is_unranked)]
    if not trained:
        return Answer(label, "No result.", " ".join(_gaps(cells, suite)), points)
    by_outcome = grouped_by(trained, _seeds_that_solved)
    clauses = [
        clause.format(
            listed(languages_of(by_outcome[outcome]), "or" if outcome == "none" else "and")
        )
        for outcome, clause in _SOLVES.items()
        if outcome in by_outcome
    ]
    word = _verdict(trained, is_complete=trained == cells)
    if not set(suite.languages) <= set(points):
        word = f"On {len(cells)} of {len(suite.languages)} languages: {word.lower()}"
    solving = f"Within {limit_in_words(trained)} it {'; it '.join(clauses)}."
    sentences = [solving, *_shortfalls(trained), *_gaps(cells, suite)]
    return Answer(label, word, " ".join(sentences), points)


def _seeds_that_solved(cell: Cell) -> str:
    """Return `all`, `some` or `none`."""
    if cell.solved == len(cell.seeds):
        return "all"
    return "some" if cell.solved else "none"


def _verdict(trained: Sequence[Cell], is_complete: bool) -> str:
    """Return a row's short answer.

    Solving is decided on validation, so a "Yes" also needs both tests to bear it out.
    """
    if not any(cell.solved for cell in trained):
        return "No."
    if any(cell.solved < len(cell.seeds) or cell.falls_short("same") for cell in trained):
        return "Only partly."
    if not is_complete or any(cell.failed_tests for cell in trained):
        return "Not decided."
    if any(cell.falls_short("long") for cell in trained):
        return ONLY_IN_DISTRIBUTION
    return "Yes." if all(cell.non_finite_from is None for cell in trained) else "Only partly."


def _gaps(cells: Sequence[Cell], suite: Suite) -> Iterator[str]:
    """Say where a row lacks a result that an answer for the whole suite would need."""
    gaps = {
        "Its test on longer strings failed on": [cell for cell in cells if cell.failed_tests],
        "It has no result on": [cell for cell in cells if not cell.seeds],
        "It sees later symbols, and so predicts nothing, on": [c for c in cells if c.sees_future],
        "It is unranked on": [cell for cell in cells if cell.is_unranked],
    }
    yield from (f"{gap} {listed(languages_of(some))}." for gap, some in gaps.items() if some)
    if untried := [name for name in suite.languages if name not in languages_of(cells)]:
        yield f"It was not run on {listed(untried)}."


def _shortfalls(cells: Sequence[Cell]) -> Iterator[str]:
    """Name the languages that it solves on validation and then fails on, and any NaN."""
    for test, place in (
        ("same", "In the test at the lengths of training"),
        ("long", _PLACE_OF_TEST["long"]),
    ):
        lost = [
            f"{cell.language} ({scores.estimate.mean:.3f})"
            for cell in cells
            if cell.solved and cell.falls_short(test) and (scores := cell.scores(test))
        ]
        if lost:
            yield f"{place} it falls short on {listed(lost)}."
    non_finite = [
        f"{cell.language} (first after {counted(cell.non_finite_from, 'symbol')})"
        for cell in cells
        if cell.non_finite_from is not None
    ]
    if non_finite:
        yield f"It gives NaN or infinity on {listed(non_finite)}."


def _standing(cell: Cell, results: LanguageResults) -> Iterator[str]:
    """Yield whether a cell solved its language, and its place among the others on each test."""
    if not cell.seeds:
        yield f"No result: {cell.error}"
        return
    if cell.is_unranked:
        yield " ".join(["Unranked.", *notes_of(cell)])
        return
    yield solving_in_words(cell)
    for test in TESTS:
        if (scores := results.scores(cell, test)) is None:
            if test in cell.failed_tests:
                yield f"{_PLACE_OF_TEST[test]}: the test failed."
            continue
        ranking = results.rankings[test]
        best, worst, count = ranking.places_of(scores)
        places = f"{best} to {worst}" if worst > best else str(best)
        place = f", place {places} of {count}" if count > 1 else ""
        sentences = [f"{_PLACE_OF_TEST[test]}: {scores.estimate.mean:.3f}{place}."]
        undecided = ranking.undecided(scores)
        relations = {
            "Behind": ranking.behind(scores),
            "Ahead of": ranking.ahead_of[scores],
            **{relation: undecided.get(verdict) for verdict, relation in UNDECIDED.items()},
        }
        for relation, others in relations.items():
            if others:
                sentences.append(f"{relation} {all_or_each(others, count - 1, plain_names)}.")
        yield " ".join(sentences)


def solving_in_words(cell: Cell) -> str:
    """Say how many of a cell's seeds reached the target, and how soon."""
    limit, seeds = limit_in_words([cell]), counted(len(cell.seeds), "seed")
    if not cell.solved:
        return f"Not solved in {limit}, on any of {seeds}."
    solved = f"Solved within {limit} on {cell.solved} of {seeds}"
    if steps := cell.median_steps:
        return f"{solved}. The median over all seeds is {steps:,.0f} steps."
    return f"{solved}."


def answer_on(language: str, results: LanguageResults) -> Answer:
    """Return who solves a language, and who is ahead on it."""
    trained = [cell for cell in results.ranked if cell.seeds and not cell.sees_future]
    solvers = [cell.label for cell in trained if cell.solved == len(cell.seeds)]
    verb = "solve" if len(solvers) > 1 else "solves"
    points = {
        _PLACE_OF_TEST[test] + within(ranking.models): "\n".join(
            f"{c}." for c in _claims_of(ranking)
        )
        for test, ranking in results.rankings.items()
        if any(map(ranking.rivals_of, ranking.models))
    }
    if unranked := [cell.label for cell in results.cells if cell.is_unranked]:
        points["Unranked"] = f"{listed(unranked)}."
    subject = listed(solvers or ["No ranked row"])
    sentence = f"{subject} {verb} it on every seed within {limit_in_words(trained)}."
    if not trained:
        sentence = "No ranked result." if any(c.seeds for c in results.cells) else "No result."
    return Answer(language, "", sentence, points, is_open=False)


def _claims_of(ranking: Ranking) -> list[str]:
    """Say who is ahead of whom, or else why nobody is."""
    claims = leads_in_words(ranking, plain_names)
    verdicts = {verdict for model in ranking.models for verdict in ranking.undecided(model)}
    if not claims and len(verdicts) == 1:
        return [verdicts.pop().capitalize()]
    if TOO_FEW_SEEDS in verdicts:
        return [*(claims or ["No row is ahead"]), "Some pairs have too few seeds to be compared"]
    return claims
