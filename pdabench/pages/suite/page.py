"""The page of a comparison: the answers, the table, and the curves and runs behind them."""

from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from pdabench.analysis.cells import TESTS, Cell, LanguageResults, by_language
from pdabench.analysis.convergence import CONVERGENCE_RULE
from pdabench.analysis.ranking import ANSWER_RULE, LEAD_RULE
from pdabench.analysis.settings import settings_among
from pdabench.experiments.suite import Suite
from pdabench.grouping import grouped_by
from pdabench.pages.chart import BASELINE, LOOKS, SHARES, Chart, Lines, Look, Series
from pdabench.pages.page import Answer, Page, PageSection
from pdabench.pages.report import lengths
from pdabench.pages.report.run_views import run_views, runs_table
from pdabench.pages.sentences import NOT_CONVERGED, answer_of, marked_name
from pdabench.pages.suite.scaling import scaling_charts
from pdabench.pages.suite.sentences import what_is_open, who_is_ahead
from pdabench.pages.suite.table import footnotes, suite_table
from pdabench.runs.finished import load_run
from pdabench.runs.folder import RunFolder
from pdabench.wording import listed

Draw = Callable[[Lines, Cell, Look], None]

_SEARCH = (
    "On each language, all backbones have the same strings, budget of parameters and recipe. "
    "The first seed tries the same learning rates, and more while the best lies at an edge. "
    "Its validation score picks the rate for the other seeds."
)


def suite_page(suite: Suite, cells: Sequence[Cell], changes: str) -> Page:
    """Return the page for these cells.

    `changes` says which of the suite's settings were replaced.
    """
    page = Page(
        f"Backbones on the suite {suite.name}", subtitle=f"At the scale {suite.scale}. {changes}"
    )
    answers = [_answer(language, own) for language, own in by_language(cells).items()]
    table = suite_table(cells)
    table.terms = {cell.metric: cell.meaning.explanation for cell in cells}
    table.page_order = ["backbone", "language", *TESTS]
    page.blocks += [
        PageSection("Answer", [*answers]),
        PageSection("Scores", [table, *footnotes(cells)]),
    ]
    if drawn := [cell for cell in cells if cell.seeds]:
        for chart in scaling_charts(drawn):
            about = "A point is the mean over the seeds, and its bar the 95% interval."
            page.blocks.append(PageSection(chart.title, [about, chart]))
        for title, name, text, draw in _CHARTS:
            chart = Chart(f"compare_{name}", title, _panels(drawn, draw))
            page.blocks.append(PageSection(title, [text, chart]))
    runs = (load_run(RunFolder(Path(folder))) for cell in cells for folder in cell.runs)
    if settings := settings_among(filter(None, runs)):
        about = "Those that were trained here, at the picked rates. A click on a setting opens one."
        page.blocks.append(PageSection("Runs", [about, runs_table(settings)]))
        page.views = run_views(settings)
    rules = [_SEARCH, CONVERGENCE_RULE, ANSWER_RULE, LEAD_RULE]
    page.blocks.append(PageSection("Method", [*filter(None, [suite.description]), *rules]))
    return page


def _answer(language: str, results: LanguageResults) -> Answer:
    rankings = results.rankings.values()
    same, long = ([model for model in own.models if not model.sees_future] for own in rankings)
    word, sentence = answer_of(results.metric, same) if same else ("", "No score.")
    lowest = [model.name for model in same if model.is_at_the_baseline]
    longer = [f"{marked_name(model)} {model.estimate.mean:.3f}" for model in long]
    points = {
        "Who is ahead": who_is_ahead(results),
        "Not decided": what_is_open(results),
        "At the baseline": f"{listed(lowest)}." if lowest else "",
        "Longer strings": f"{', '.join(longer)}." if longer else "",
    }
    return Answer(language, word, sentence, points)


def _panels(cells: Sequence[Cell], draw: Draw) -> list[Lines]:
    looks = dict(zip(dict.fromkeys(cell.name for cell in cells), cycle(LOOKS)))
    panels = []
    for language, own in grouped_by(cells, lambda cell: cell.language).items():
        unsettled = (f"{NOT_CONVERGED} {c.name}" for c in own if not c.converged)
        panel = Lines(language, "", own[0].metric, note="\n".join(unsettled))
        panel.y_range = SHARES if own[0].meaning.is_share else None
        for cell in own:
            draw(panel, cell, looks[cell.name])
        panels.append(panel)
    return panels


def _over_length(panel: Lines, cell: Cell, look: Look) -> None:
    bins = sorted(set.intersection(*(set(seed.by_length) for seed in cell.seeds)))
    points = np.array([[seed.by_length[n] for n in bins] for seed in cell.seeds])
    points = points.reshape(len(cell.seeds), -1, 3)
    x, _, baseline = points.mean(0).T
    if not panel.lines:
        panel.lines.append(Series("baseline", x, baseline, BASELINE))
        panel.x_label, panel.shaded = "length", cell.lengths["same"]
    panel.lines.append(Series.over_seeds(cell.name, x, points[..., 1], look))


def _over_steps(panel: Lines, cell: Cell, look: Look) -> None:
    panel.x_label = "step"
    for seed in cell.seeds:
        steps, scores = np.array(seed.by_step).T
        panel.lines.append(Series(cell.name, steps, scores, look, detail=f"seed {seed.seed}"))


def _over_rates(panel: Lines, cell: Cell, look: Look) -> None:
    rates = [searched.lr for searched in cell.search]
    picked = [number for number, rate in enumerate(rates) if rate == cell.lr]
    panel.lines.append(Series(cell.name, rates, [s.val for s in cell.search], look, picked))
    panel.x_label, panel.is_logarithmic = "learning rate", True
    panel.x_ticks |= {rate: f"{rate:g}" for rate in rates}


_CHARTS: list[tuple[str, str, str, Draw]] = [
    (
        "Test scores over length",
        "lengths",
        f"{lengths.ABOUT} {NOT_CONVERGED} names those that have not converged.",
        _over_length,
    ),
    ("Validation scores over training", "training", "A line is one seed.", _over_steps),
    (
        "Validation scores over learning rates",
        "search",
        "A dot marks the rate that was picked. A rate that diverged is left out.",
        _over_rates,
    ),
]
