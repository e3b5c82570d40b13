"""The table of `pdabench compare`, with its caption and footnotes."""

from collections.abc import Iterator, Sequence
from typing import Any

from pdabench.analysis.cells import TESTS, Cell, by_language
from pdabench.grouping import collected, grouped_by
from pdabench.pages.sentences import NOT_CONVERGED, marked_name
from pdabench.pages.suite.sentences import verdict
from pdabench.pages.table import Table
from pdabench.wording import listed


def answers_of(cells: Sequence[Cell]) -> list[str]:
    return [f"{language}: {verdict(own)}" for language, own in by_language(cells).items()]


def suite_table(cells: Sequence[Cell]) -> Table:
    """Return a row for each cell, and after each language a row for its baseline."""
    rows: list[list[str]] = []
    bold, records = set(), []
    for language, results in by_language(cells).items():
        for cell in results.cells:
            for column, test in enumerate(TESTS, start=4):
                if results.scores(cell, test) in results.rankings[test].leaders:
                    bold.add((len(rows), column))
            rows.append([language if cell is results.cells[0] else "", *_row(cell)])
            records.append(_record(cell, results.summary(cell)))
        baselines = grouped_by((cell for cell in results.cells if cell.seeds), _baselines)
        for figures, own in baselines.items():
            name = "baseline" if len(baselines) == 1 else f"baseline of {own[0].name}"
            rows.append(["", name, "", "", *figures])
    columns = ["language", "backbone", "parameters", "rate", *TESTS]
    caption = _caption(cells, bool(bold))
    table = Table("compare", columns, rows, 2, records, bold, caption, is_sortable=False)
    table.footnotes = footnotes(cells)
    return table


def _baselines(cell: Cell) -> tuple[str, ...]:
    return tuple(f"{s.baseline:.3f}" if (s := cell.scores(test)) else "" for test in TESTS)


def _row(cell: Cell) -> list[str]:
    if (same := cell.scores("same")) is None:
        return [cell.name, "", "", "no result", ""]
    missing = dict.fromkeys(cell.failed_tests, "failed")
    scores = (s.estimate.text(3) if (s := cell.scores(t)) else missing.get(t, "") for t in TESTS)
    return [marked_name(same), f"{cell.parameters:,}", f"{cell.lr:g}", *scores]


def _record(cell: Cell, summary: dict[str, Any]) -> dict[str, Any]:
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
    languages = grouped_by(cells, lambda cell: cell.language)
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


def footnotes(cells: Sequence[Cell]) -> list[str]:
    """Return the table's footnotes, each with the cells that it applies to."""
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
    """Name some cells briefly. A backbone stands alone if all its languages are meant."""
    everywhere = list(dict.fromkeys(cell.language for cell in cells))
    languages = collected((cell.name, cell.language) for cell in some)
    groups = grouped_by(languages, lambda backbone: tuple(languages[backbone]))
    return "; ".join(
        listed(backbones) + ("" if list(own) == everywhere else f" on {listed(own)}")
        for own, backbones in groups.items()
    )
