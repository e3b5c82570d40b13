"""Says in words what a backbone solves, and where it stands on each language."""

from collections.abc import Iterator, Sequence

from pdabench.analysis.cells import TESTS, Cell, LanguageResults
from pdabench.experiments.suite import Suite
from pdabench.pages.page import Answer
from pdabench.pages.sentences import ONLY_IN_DISTRIBUTION
from pdabench.pages.standings import standing_in_words
from pdabench.pages.suite.captions import languages_of, limit_in_words, notes_of
from pdabench.util.grouping import grouped_by
from pdabench.util.wording import counted, listed

PLACE_OF_TEST = {"same": "At the lengths of training", "long": "On longer strings"}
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
        ("long", PLACE_OF_TEST["long"]),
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
                yield f"{PLACE_OF_TEST[test]}: the test failed."
            continue
        yield f"{PLACE_OF_TEST[test]}: {standing_in_words(scores, results.rankings[test])}"


def solving_in_words(cell: Cell) -> str:
    """Say how many of a cell's seeds reached the target, and how soon."""
    limit, seeds = limit_in_words([cell]), counted(len(cell.seeds), "seed")
    if not cell.solved:
        return f"Not solved in {limit}, on any of {seeds}."
    solved = f"Solved within {limit} on {cell.solved} of {seeds}"
    if steps := cell.median_steps:
        return f"{solved}. The median over all seeds is {steps:,.0f} steps."
    return f"{solved}."
