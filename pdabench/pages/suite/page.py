"""The page of a comparison: her rows first, then the table, and the curves and runs behind it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pdabench.analysis.cells import Cell, by_language, ranked
from pdabench.analysis.settings import settings_among
from pdabench.experiments.comparison import SuiteComparison
from pdabench.experiments.suite import Suite
from pdabench.pages.latex import escaped
from pdabench.pages.looks import looks_of
from pdabench.pages.page import Block, Page, PageSection, Verbatim
from pdabench.pages.report.run_views import run_views, runs_table
from pdabench.pages.suite import captions, method
from pdabench.pages.suite.charts import suite_charts
from pdabench.pages.suite.commands import call_of, what_would_settle
from pdabench.pages.suite.failures import failures_section
from pdabench.pages.suite.scaling import scaling_charts
from pdabench.pages.suite.sentences import answer_about, answer_on, hers
from pdabench.pages.suite.table import cells_table, suite_table
from pdabench.runs.finished import load_run
from pdabench.runs.folder import RunFolder
from pdabench.util.wording import listed

_MOST_NAMED = 3
_PLACES = "A place is a range, since rows that no test tells apart may come in any order."


def _what_is_asked(suite: Suite, cells: Sequence[Cell]) -> str:
    """Name the languages, since "solve 1 of the 6" would ask whether it solves any one of them."""
    if not captions.is_partial(suite, cells):
        return f"the suite {suite.name}"
    return f"{listed(captions.languages_of(cells))}, of the suite {suite.name}"


def suite_page(
    comparison: SuiteComparison, cells: Sequence[Cell], provenance: Mapping[str, Any]
) -> Page:
    request, out, plans = comparison.request, comparison.out, comparison.plans
    suite, own, languages = request.suite, hers(cells), by_language(cells)
    who = listed(own) if len(own) <= _MOST_NAMED else f"{len(own)} backbones"
    part = _what_is_asked(suite, [cell for cell in cells if cell.label in own])
    title = f"{'Does' if len(own) == 1 else 'Do'} {who} solve {part}?"
    changes = captions.changes_in_words(ranked(cells))
    about = [captions.heading(suite, cells), changes, captions.why_alone(request, cells)]
    page = Page(title, subtitle=" ".join(filter(None, about)))

    answers = [answer_about(label, list(languages.values()), suite) for label in own]
    for answer in answers[1:]:
        answer.is_open = False
    page.blocks.append(opening := PageSection("Answer", [*answers]))
    for sentence, call in what_would_settle(request, cells, out):
        opening.blocks += [sentence, Verbatim(call)]

    call = call_of(request, out)
    has_earlier_rows = any(not (cell.is_asked or cell.is_stored) for cell in cells)
    to_repeat = "Several commands made it. The last was:" if has_earlier_rows else "To repeat it:"
    paragraph, made_by = (
        method.method_paragraph(suite, plans, cells),
        method.provenance_in_words(provenance, cells),
    )
    table = suite_table(suite, cells)
    table.terms = {cell.metric: cell.meaning.explanation for cell in cells}
    table.comments = [made_by, f"{to_repeat} {call}", "The method:", escaped(paragraph)]
    details = PageSection(
        "Every cell: both tests, steps, depth and rate", [cells_table(suite, cells)], folded=True
    )
    page.blocks.append(PageSection("Scores", [table, *table.footnotes, details]))

    folders = (folder for cell in cells for folder in cell.runs)
    runs = {folder: run for folder in folders if (run := load_run(RunFolder(Path(folder))))}
    page.blocks += filter(None, [failures_section([c for c in cells if c.label in own], runs)])
    if drawn := [cell for cell in ranked(cells) if cell.seeds]:
        looks = looks_of((cell.label for cell in cells), own)
        charts = (*scaling_charts(drawn, looks), *suite_charts(drawn, looks))
        blocks: list[Block] = [PageSection(c.title, [c.caption, c]) for c in charts]
        if any(cell.is_unranked for cell in cells):
            blocks.insert(0, "Unranked rows are not drawn.")
        page.blocks.append(PageSection("Charts", blocks))
    page.blocks.append(PageSection("Each language", [answer_on(*own) for own in languages.items()]))
    if settings := settings_among(runs.values()):
        table_of_runs: list[Block] = ["A click on a setting opens its run.", runs_table(settings)]
        trained = PageSection("The scored runs that were trained here", table_of_runs, folded=True)
        page.blocks.append(PageSection("Runs", [trained]))
        page.views = run_views(settings)
    described: list[Block] = [paragraph, _PLACES]
    if suite.description:
        preface = "The suite, before any setting was changed: " if changes else ""
        described.insert(0, preface + suite.description)
    sources = Verbatim(method.bibliography(suite, plans, cells), "compare.bib")
    described += [
        f"{made_by} {to_repeat}",
        Verbatim(call),
        PageSection("BibTeX", [sources], folded=True),
    ]
    page.blocks.append(PageSection("Method", described))
    return page
