"""The phrases from which a comparison's captions and footnotes are made."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pdabench.analysis.cells import Cell, LanguageResults, by_language
from pdabench.analysis.lengths import are_of_one_length
from pdabench.config.keys import ARGUMENTS, Settings
from pdabench.config.shipped import shipped
from pdabench.experiments.executors.trials import settings_in_words
from pdabench.experiments.request import Request
from pdabench.experiments.suite import Suite
from pdabench.pages.sentences import seed_counts_in_words
from pdabench.util.grouping import collected, grouped_by
from pdabench.util.wording import listed

OF_WHOLE_STRINGS = {"classification_accuracy", "excess_cross_entropy"}
"""The metrics that no `long` test can score at later positions alone."""
UNRANKED = "‡"


def on_longer_strings(cells: Sequence[Cell]) -> str:
    """Say what the test `long` scores, or return "" if no cell has it."""
    if not any("long" in cell.lengths or "long" in cell.failed_tests for cell in cells):
        return ""
    lengths = lengths_in_words(cells, "long")
    if not lengths:
        return "on longer strings"
    if OF_WHOLE_STRINGS.isdisjoint(cell.metric for cell in cells):
        return f"at the positions past the length of training in strings of {lengths}"
    return f"on strings past the length of training, of {lengths}"


def entries_in_words(cells: Sequence[Cell]) -> str:
    """Say what the figures of the main table are, as "the mean test … over 5 seeds, at …"."""
    tests = grouped_by(by_language(cells).values(), lambda results: results.hardest_test)
    longer, same = (_cells_of(tests.get(test, ())) for test in ("long", "same"))
    entries = f"the mean test {metrics_in_words(cells)} over {seeds_in_words(cells)}"
    lengths = lengths_in_words(same, "same")
    if not longer:
        return f"{entries}, at the lengths of training, {lengths}" if lengths else entries
    entries += f", {on_longer_strings(longer)}"
    if lengths:
        names = listed(languages_of([cell for cell in same if cell.seeds]))
        entries += f". On {names} it is at the lengths of training, {lengths}"
    return entries


def _cells_of(languages: Sequence[LanguageResults]) -> list[Cell]:
    return [cell for results in languages for cell in results.cells]


def languages_of(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.language for cell in cells))


def is_partial(suite: Suite, cells: Sequence[Cell]) -> bool:
    """Return whether any language of the suite has no cell."""
    return not set(suite.languages) <= set(languages_of(cells))


def part_of(suite: Suite, cells: Sequence[Cell]) -> str:
    """Return such as "3 of the 6 languages of the suite stack", or "the suite stack" for all."""
    if not is_partial(suite, cells):
        return f"the suite {suite.name}"
    count = len(languages_of(cells))
    return f"{count} of the {len(suite.languages)} languages of the suite {suite.name}"


def suite_in_words(suite: Suite, cells: Sequence[Cell]) -> str:
    """Name the suite, with its version and scale, and the part of it that these cells cover."""
    version = "" if suite.version is None else f", version {suite.version}"
    origin = "(a custom suite file for pdabench)" if _is_custom(suite) else "of pdabench"
    return f"{part_of(suite, cells)} {origin}{version}, at the scale {suite.scale}"


def _is_custom(suite: Suite) -> bool:
    """Return whether a suite comes from a user's file.

    Such a file may have a shipped suite's name, and takes the version of one that it extends.
    """
    path = Path(suite.source)
    return path.is_file() and path.resolve().parent != shipped("suites").resolve()


def heading(suite: Suite, cells: Sequence[Cell]) -> str:
    """Return the first sentence of a caption, which names the suite."""
    return f"Results on {suite_in_words(suite, cells)}."


def with_exceptions(cells: Sequence[Cell], text_of: Callable[[Cell], str]) -> str:
    """Give the text that most cells have, and each other one with the cells that have it."""
    usual, *others = sorted(grouped_by(cells, text_of).values(), key=len, reverse=True) or [[]]
    exceptions = "; ".join(f"{text_of(some[0])} {where(some, cells)}" for some in others)
    if exceptions:
        return f"{text_of(usual[0])} ({exceptions})"
    return text_of(usual[0]) if usual else ""


def where(some: Sequence[Cell], cells: Sequence[Cell]) -> str:
    """Return "on parity" for all the cells of some languages, or else "for gru on parity"."""
    languages = languages_of(some)
    if len(some) == sum(cell.language in languages for cell in cells):
        return f"on {listed(languages)}"
    return f"for {_named(some, cells)}"


def metrics_in_words(cells: Sequence[Cell]) -> str:
    return with_exceptions(cells, lambda cell: cell.metric)


def targets_in_words(cells: Sequence[Cell]) -> str:
    with_a_target = [cell for cell in cells if cell.target is not None]
    return with_exceptions(with_a_target, lambda cell: f"{cell.target:g}") or "the target"


def lengths_in_words(cells: Sequence[Cell], test: str) -> str:
    """Say how long the strings of a test were, such as "up to 400 symbols"."""
    tested = [cell for cell in cells if test in cell.lengths]
    # Rows with the same data differ a little in the lengths that their seeds happened to draw.
    spans = collected(((c.language, c.conditions), n) for c in tested for n in c.lengths[test])
    return with_exceptions(tested, lambda c: _span_in_words(spans[c.language, c.conditions]))


def _span_in_words(lengths: Sequence[int]) -> str:
    if not are_of_one_length(lengths):
        return f"up to {max(lengths):,} symbols"
    return " or ".join(f"{length:,}" for length in sorted(set(lengths))) + " symbols"


def changes_in_words(cells: Sequence[Cell]) -> str:
    """Say which rows have which settings in place of the suite's."""
    shared, sentences = _in_common(cells), []
    if shared:
        sentences.append(f"In place of the suite's settings: {settings_in_words(shared)}.")
    # A name shows an argument only if it differs among the rows of that backbone.
    for rows in grouped_by(cells, lambda cell: cell.backbone).values():
        arguments = {
            key: value
            for key, value in _in_common(rows).items()
            if key.startswith(ARGUMENTS) and key not in shared
        }
        if arguments:
            sentences.append(f"For {_named(rows, cells)}: {settings_in_words(arguments)}.")
    if any(cell.variant for cell in cells):
        sentences.append("A setting beside a row's name replaces the suite's for that row.")
    return " ".join(sentences)


def _in_common(cells: Sequence[Cell]) -> Settings:
    """Return the changed settings that all these cells share."""
    first, *others = [cell.changed for cell in cells] or [{}]
    return {k: v for k, v in first.items() if all((k, v) in other.items() for other in others)}


def notes_of(cell: Cell) -> Iterator[str]:
    """Yield a cell's errors and notes, as sentences."""
    if cell.error:
        yield f"No result: {cell.error}"
    yield from (cause.rstrip(".") + "." for cause in cell.failed_tests.values())
    if diverged := sum(seed.has_diverged for seed in cell.seeds):
        yield f"{diverged} of its seeds diverged. Such a seed counts at the baseline."
    yield from cell.notes


def footnotes(cells: Sequence[Cell]) -> list[str]:
    """Return the table's footnotes, each with the cells that it applies to."""
    about = collected((note, cell) for cell in cells for note in notes_of(cell))
    notes = [f"{_named(some, cells)}: {note}" for note, some in about.items()]
    if unranked := [cell for cell in cells if cell.is_unranked]:
        notes.insert(
            0,
            f"{UNRANKED} Unranked: {_named(unranked, cells)}. Such figures are compared with no "
            "others, and what the caption says of the rows may not hold for them.",
        )
    if sources := list(dict.fromkeys(cell.source for cell in cells if cell.source)):
        notes.append(
            f"Rows from {listed(sources)} are as others reported them, and were not run here."
        )
    if stored := [cell for cell in cells if cell.is_stored and not cell.source]:
        is_all = len(stored) == len(cells)
        notes.append(
            "All rows ship with pdabench."
            if is_all
            else f"{_named(stored, cells)}: shipped with pdabench."
        )
    return notes


def _named(some: Sequence[Cell], cells: Sequence[Cell]) -> str:
    """Name some cells briefly. A backbone stands alone if all its languages are meant."""
    everywhere = collected((cell.label, cell.language) for cell in cells)
    languages = collected((cell.label, cell.language) for cell in some)
    groups = grouped_by(
        languages, lambda row: () if languages[row] == everywhere[row] else tuple(languages[row])
    )
    return "; ".join(
        listed(rows) + (f" on {listed(names)}" if names else "") for names, rows in groups.items()
    )


def limit_in_words(cells: Sequence[Cell]) -> str:
    """Return the cells' step limits, such as "3,000 or 6,000 steps"."""
    limits = sorted({cell.step_limit for cell in cells if cell.step_limit})
    return f"{' or '.join(f'{limit:,}' for limit in limits)} steps" if limits else "the limit"


def training_in_words(cells: Sequence[Cell]) -> str:
    """Say how long the scored runs trained. The decay and a solved run both go past the limit."""
    steps = max((cell.steps_trained for cell in cells), default=0)
    return f"trained for up to {steps:,} steps" if steps else "trained"


def seeds_in_words(cells: Sequence[Cell]) -> str:
    return seed_counts_in_words(len(cell.seeds) for cell in cells if cell.seeds)


def why_alone(request: Request, cells: Sequence[Cell]) -> str:
    """Say so if the changed settings are why the table has no shipped row."""
    is_alone = not (request.only or request.retrain or any(cell.is_stored for cell in cells))
    if is_alone and request.changed:
        return f"No shipped result has {settings_in_words(request.changed)}."
    return ""
