"""Says in words what a backbone solves, where it stands, and who is ahead on a language."""

from collections.abc import Iterator, Sequence

from pdabench.analysis.cells import TESTS, Cell, LanguageResults
from pdabench.analysis.ranking import LEARNED
from pdabench.grouping import grouped_by
from pdabench.pages.page import Answer
from pdabench.pages.sentences import all_or_each, leads_in_words, plain_names, within
from pdabench.pages.suite.captions import limit_in_words
from pdabench.wording import counted, listed

_WHERE = {"same": "At the lengths of training", "long": "On longer strings"}


def hers(cells: Sequence[Cell]) -> list[str]:
    """Return the labels of the rows that a page is about: those trained here, or else all named."""
    asked = [cell for cell in cells if cell.is_asked]
    trained = [cell for cell in asked if not cell.is_stored]
    return list(dict.fromkeys(cell.label for cell in trained or asked))


def answer_about(label: str, languages: Sequence[LanguageResults]) -> Answer:
    """Return what one row solves, and its place on each language."""
    own = [
        (cell, results) for results in languages for cell in results.cells if cell.label == label
    ]
    cells = [cell for cell, _ in own]
    points = {cell.language: "\n".join(_standing(cell, results)) for cell, results in own}
    if not (trained := [cell for cell in cells if cell.seeds and not cell.sees_future]):
        return Answer(label, "No result.", "", points)
    kinds = grouped_by(
        trained, lambda c: "all" if c.solved == len(c.seeds) else "some" if c.solved else "none"
    )
    names = {
        kind: listed([cell.language for cell in alike], "or" if kind == "none" else "and")
        for kind, alike in kinds.items()
    }
    clauses = {
        "all": "solves {} on every seed",
        "some": "solves {} on some seeds",
        "none": "does not solve {}",
    }
    said = [clause.format(names[kind]) for kind, clause in clauses.items() if kind in names]
    word: dict[tuple[str, ...], str] = {
        ("all",): "Yes." if trained == cells else "Only partly.",
        ("none",): "No.",
    }
    sentence = f"Within {limit_in_words(trained)} it {'; it '.join(said)}."
    return Answer(
        label,
        word.get(tuple(kinds), "Only partly."),
        sentence + _on_longer_strings(trained),
        points,
    )


def _on_longer_strings(cells: Sequence[Cell]) -> str:
    """Name the languages that it solves and then fails on, so that no "Yes" misleads."""
    lost = [
        f"{cell.language} ({scores.estimate.mean:.3f})"
        for cell in cells
        if cell.solved and (scores := cell.scores("long")) and cell.meaning.is_share
        if scores.estimate.mean < LEARNED
    ]
    return f" On longer strings it falls short on {listed(lost)}." if lost else ""


def _standing(cell: Cell, results: LanguageResults) -> Iterator[str]:
    if not cell.seeds:
        yield f"No result: {cell.error}"
        return
    yield solving_in_words(cell)
    for test in TESTS:
        if (scores := results.scores(cell, test)) is None:
            continue
        ranking = results.rankings[test]
        best, worst, count = ranking.places_of(scores)
        place = f"place {best}{f' to {worst}' * (worst > best)} of {count}"
        sentence = f"{_WHERE[test]}: {scores.estimate.mean:.3f}" + f", {place}" * (count > 1) + "."
        for words, others in (
            ("Behind", ranking.behind(scores)),
            ("Ahead of", ranking.ahead_of[scores]),
        ):
            if others:
                sentence += f" {words} {all_or_each(others, count - 1, plain_names)}."
        yield sentence + " No lead is decided." * (count > 1 and worst - best + 1 == count)


def solving_in_words(cell: Cell) -> str:
    limit = limit_in_words([cell])
    if not cell.solved:
        return f"Not solved in {limit}, on any of {counted(len(cell.seeds), 'seed')}."
    median = f", after a median of {steps:,.0f}" if (steps := cell.median_steps) else ""
    return f"Solved within {limit} on {cell.solved} of {counted(len(cell.seeds), 'seed')}{median}."


def answer_on(language: str, results: LanguageResults) -> Answer:
    """Return who solves a language, and who is ahead on it."""
    trained = [cell for cell in results.cells if cell.seeds and not cell.sees_future]
    solvers = [cell.label for cell in trained if cell.solved == len(cell.seeds)]
    verb = "solve" + "s" * (len(solvers) < 2)
    who = listed(solvers or ["No backbone"])
    points = {}
    for test, ranking in results.rankings.items():
        if any(map(ranking.rivals_of, ranking.models)):
            claims = leads_in_words(ranking, plain_names) or ["No lead is decided"]
            points[_WHERE[test] + within(ranking.models)] = "\n".join(
                f"{claim}." for claim in claims
            )
    sentence = f"{who} {verb} it on every seed within {limit_in_words(trained)}."
    return Answer(language, "", sentence if trained else "No result.", points, is_open=False)
