"""The table of a comparison, with the notes that its reader needs."""

from collections.abc import Iterator, Sequence
from typing import Any

from pdabench.compare.cells import TESTS, Cell
from pdabench.compare.verdicts import ahead_of, leads, verdict
from pdabench.report.statistics import by_key, grouped_by
from pdabench.report.table import Table
from pdabench.report.verdicts import NOT_CONVERGED
from pdabench.report.words import listed


def by_language(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    return grouped_by(cells, lambda cell: cell.language)


def answers_of(cells: Sequence[Cell]) -> list[str]:
    return [f"{language}: {verdict(own)}" for language, own in by_language(cells).items()]


def label(cell: Cell) -> str:
    unsettled = NOT_CONVERGED if cell.seeds and not cell.converged else ""
    return " ".join(filter(None, [cell.backbone, unsettled, "†" if cell.sees_future else ""]))


def table_of(cells: Sequence[Cell]) -> Table:
    rows: list[list[str]] = []
    bold = set()
    for language, own in by_language(cells).items():
        for cell in own:
            bold |= {(len(rows), 4 + n) for n, test in enumerate(TESTS) if leads(cell, own, test)}
            rows.append([language if cell is own[0] else "", label(cell), *_figures(cell)])
        if any(cell.seeds for cell in own):
            rows.append(["", "baseline", "", "", *(_baseline(own, test) for test in TESTS)])
    columns = ["language", "backbone", "parameters", "rate", *TESTS]
    records = [_record(cell, cells) for cell in cells]
    caption = _caption(cells, bool(bold))
    table = Table("compare", columns, rows, 2, records, bold, caption, is_sortable=False)
    table.footnotes = notes_of(cells)
    return table


def _figures(cell: Cell) -> list[str]:
    if not cell.seeds:
        return ["", "", "no result", ""]
    missing = dict.fromkeys(cell.failed_tests, "failed")
    scores = (e.text(3) if (e := cell.estimate(test)) else missing.get(test, "") for test in TESTS)
    return [f"{cell.parameters:,}", f"{cell.lr:g}", *scores]


def _baseline(cells: Sequence[Cell], test: str) -> str:
    """All backbones have the same strings, and so the same baseline."""
    return next((f"{value:.3f}" for c in cells if (value := c.baseline(test)) is not None), "")


def _record(cell: Cell, cells: Sequence[Cell]) -> dict[str, Any]:
    summary = cell.summary(ahead_of(cell, cells))
    plain = ("language", "backbone", "metric", "parameters", "lr", "converged", "stored")
    record = {name: summary[name] for name in plain} | {"seeds": len(cell.seeds)}
    for name, test in summary["tests"].items():
        low, high = test.get("interval") or (None, None)
        record |= {name: test.get("mean"), f"{name}_low": low, f"{name}_high": high}
        record[f"{name}_baseline"] = test.get("baseline")
    return record | {
        "sees_future": cell.sees_future,
        "notes": " ".join([*cell.notes, *cell.failed_tests.values(), cell.error]).strip(),
    }


def _caption(cells: Sequence[Cell], has_bold: bool) -> str:
    languages = by_language(cells)
    metrics = grouped_by(languages, lambda language: languages[language][0].metric)
    scores = [f"{m} on {listed(names)}" if len(metrics) > 1 else m for m, names in metrics.items()]
    seeds = sorted({len(cell.seeds) for cell in cells if cell.seeds})
    spread = f"the mean of {' or '.join(map(str, seeds))} seeds ± half its 95% interval"
    parts = [f"Test {'; '.join(scores)}: {spread if seeds and seeds != [1] else 'one seed'}."]
    for test, meaning in zip(TESTS, ("the lengths of training", "longer strings"), strict=True):
        if spans := list(_spans(languages, test)):
            parts.append(f"{test} is {meaning} ({'; '.join(spans)}).")
    if any(cell.seeds and not cell.converged for cell in cells):
        parts.append(f"{NOT_CONVERGED} has not converged, and so wins or loses nothing.")
    if any(cell.sees_future for cell in cells):
        parts.append("† sees later symbols, so this is no prediction and wins nothing.")
    return " ".join([*parts, "Bold is ahead of another and behind none."] if has_bold else parts)


def _spans(languages: dict[str, list[Cell]], test: str) -> Iterator[str]:
    longest = {
        language: max(cell.lengths[test][1] for cell in own if test in cell.lengths)
        for language, own in languages.items()
        if any(test in cell.lengths for cell in own)
    }
    groups = grouped_by(longest, longest.__getitem__)
    for length, names in groups.items():
        yield f"up to {length} symbols" + (f" on {listed(names)}" if len(groups) > 1 else "")


def notes_of(cells: Sequence[Cell]) -> list[str]:
    """Each once, with the cells that it is about."""
    about: dict[str, list[Cell]] = {}
    for cell in cells:
        reasons = (seed.why_not_converged for seed in cell.seeds if seed.why_not_converged)
        own = [f"Not converged: {reason}." for reason in list(reasons)[:1]]
        own += [f"No result: {cell.error}"] if cell.error else []
        own += [cause.rstrip(".") + "." for cause in cell.failed_tests.values()]
        own += ["Shipped with pdabench, and not trained here."] if cell.is_stored else []
        for note in (*own, *cell.notes):
            about.setdefault(note, []).append(cell)
    return [f"{_named(own, cells)}: {note}" for note, own in about.items()]


def _named(some: Sequence[Cell], cells: Sequence[Cell]) -> str:
    everywhere = list(by_language(cells))
    languages = by_key([((cell.backbone, cell.language) for cell in some)])
    groups = grouped_by(languages, lambda backbone: tuple(languages[backbone]))
    return "; ".join(
        listed(backbones) + ("" if list(own) == everywhere else f" on {listed(own)}")
        for own, backbones in groups.items()
    )
