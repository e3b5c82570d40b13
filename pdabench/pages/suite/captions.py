"""The phrases from which a comparison's captions and footnotes are made."""

from collections.abc import Iterator, Mapping, Sequence

from pdabench.analysis.cells import Cell
from pdabench.execution.trials import settings_in_words
from pdabench.experiments.request import Request
from pdabench.experiments.suite import Suite
from pdabench.grouping import collected, grouped_by
from pdabench.wording import counted, listed


def on_longer_strings(cells: Sequence[Cell]) -> str:
    """Say what the test `long` scores, or return "" if no cell has it."""
    if not (lengths := lengths_in_words(cells, "long")):
        return ""
    of_whole_strings = {"classification_accuracy", "excess_cross_entropy"}
    if of_whole_strings.isdisjoint(cell.metric for cell in cells):
        return f"at the positions past the length of training in strings of {lengths}"
    return f"on strings past the length of training, of {lengths}"


def suite_in_words(suite: Suite) -> str:
    version = f", version {suite.version}" * (suite.version is not None)
    return f"The suite {suite.name} of pdabench{version}, at the scale {suite.scale}"


def _by_language(texts: Mapping[str, str]) -> str:
    """Name the commonest text alone, and each other one with its languages."""
    groups = sorted(grouped_by(texts, texts.__getitem__).items(), key=lambda group: -len(group[1]))
    others = "; ".join(f"{text} on {listed(names)}" for text, names in groups[1:])
    return groups[0][0] + f" ({others})" * bool(others) if groups else ""


def metrics_in_words(cells: Sequence[Cell]) -> str:
    return _by_language({cell.language: cell.metric for cell in cells})


def targets_in_words(cells: Sequence[Cell]) -> str:
    return (
        " or ".join(dict.fromkeys(f"{cell.target:g}" for cell in cells if cell.target is not None))
        or "the target"
    )


def lengths_in_words(cells: Sequence[Cell], test: str) -> str:
    spans = collected((c.language, n) for c in cells for n in c.lengths.get(test, ()))
    return _by_language({language: _span_in_words(own) for language, own in spans.items()})


def _span_in_words(lengths: Sequence[int]) -> str:
    if max(lengths) - min(lengths) > 1:
        return f"up to {max(lengths):,} symbols"
    return " or ".join(f"{length:,}" for length in sorted(set(lengths))) + " symbols"


def changes_in_words(cells: Sequence[Cell]) -> str:
    """Name the settings that all the rows asked for have in place of the suite's."""
    first, *others = [cell.changed for cell in cells if cell.is_asked] or [{}]
    shared = {key: v for key, v in first.items() if all(own.get(key) == v for own in others)}
    return f"In place of the suite's settings: {settings_in_words(shared)}." if shared else ""


def notes_of(cell: Cell) -> Iterator[str]:
    yield from [f"No result: {cell.error}"] if cell.error else []
    yield from (cause.rstrip(".") + "." for cause in cell.failed_tests.values())
    if diverged := sum(seed.has_diverged for seed in cell.seeds):
        yield f"{diverged} of its seeds diverged, and count at the baseline."
    yield from cell.notes


def footnotes(cells: Sequence[Cell]) -> list[str]:
    """Return the table's footnotes, each with the cells that it applies to."""
    about = collected((note, cell) for cell in cells for note in notes_of(cell))
    notes = [f"{_named(own, cells)}: {note}" for note, own in about.items()]
    if sources := list(dict.fromkeys(cell.source for cell in cells if cell.source)):
        notes.append(
            f"Rows from {listed(sources)} are as others reported them, and were not run here."
        )
    if shipped := [cell for cell in cells if cell.is_stored and not cell.source]:
        is_all = len(shipped) == len(cells)
        notes.append(
            "All rows ship with pdabench."
            if is_all
            else f"{_named(shipped, cells)}: shipped with pdabench."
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
        listed(rows) + (f" on {listed(own)}" if own else "") for own, rows in groups.items()
    )


def limit_in_words(cells: Sequence[Cell]) -> str:
    limits = sorted({cell.step_limit for cell in cells if cell.step_limit})
    return f"{' or '.join(f'{limit:,}' for limit in limits)} steps" if limits else "the limit"


def seeds_in_words(cells: Sequence[Cell]) -> str:
    *fewer, most = sorted({len(cell.seeds) for cell in cells if cell.seeds}) or [0]
    return " or ".join([*map(str, fewer), counted(most, "seed")])


def why_alone(request: Request, cells: Sequence[Cell]) -> str:
    """Say so if the changed settings are why the table has no shipped row."""
    is_alone = not (request.only or request.retrain or any(cell.is_stored for cell in cells))
    return "No shipped result was made that way." * (is_alone and bool(request.changed))
