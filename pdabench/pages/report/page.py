"""Puts the sections of `pdabench report` on its page."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from pdabench.analysis.comparisons import SEARCHED, Comparison, comparisons_of, defines_the_test
from pdabench.analysis.convergence import CONVERGENCE_RULE
from pdabench.analysis.ranking import ANSWER_RULE, LEAD_RULE
from pdabench.analysis.settings import Setting, settings_among, sides_with_runs
from pdabench.analysis.statistics import BAR_RULE, DEVIATION_RULE
from pdabench.config.meaning import headline_metric
from pdabench.errors import InputError
from pdabench.pages.chart import Chart
from pdabench.pages.page import Block, Page, PageSection, folded_charts
from pdabench.pages.report import figures, lengths, probes, scores
from pdabench.pages.report.all_scores import SettingScores, sides_by_setting, task_table
from pdabench.pages.report.answer import answer_for, notes_of
from pdabench.pages.report.other_tests import other_tests_by_run, other_tests_table
from pdabench.pages.report.run_views import run_views, runs_table
from pdabench.pages.table import Table
from pdabench.runs.finished import Found
from pdabench.util.grouping import grouped_by
from pdabench.util.wording import counted

_MOST_OPEN = 3
_EXPORTED_EXAMPLES = 2
_RANKED_TOGETHER = (
    "Models are ranked together after equal searches, and at the same step limit unless both have "
    "converged."
)


def build_report(found: Found, details: int, searched: Collection[str] = SEARCHED) -> Page:
    """Return the page for the runs that were found.

    `details` limits how many settings get charts of their own. `searched` are the keys whose values
    validation picks.
    """
    for key in searched:
        if key == "seed" or any(defines_the_test(run, key) for run in found.runs):
            raise InputError(f"--searched: validation cannot pick {key}, which changes the test")
    # The seed of a comparison's search is never scored.
    scored = [
        run for run in found.runs if run.trial.get("picked", True) or "search" not in run.trial
    ]
    of_searches, found = len(found.runs) - len(scored), replace(found, runs=scored or found.runs)
    settings = settings_among(found.runs)
    comparisons = comparisons_of(found.runs, found.diverged, searched)
    picked = {run.key() for comparison in comparisons for e in comparison.groups for run in e.runs}
    is_language = not settings or any(
        setting.first.config.definition.has_language for setting in settings
    )
    page = Page("Does the model learn a stack?" if is_language else "Which model does best?")
    page.subtitle = _tally(found, len(settings))
    if scored and of_searches:
        page.subtitle += f" A comparison's search made {of_searches:,} more, which are not scored."
    if settings:
        sides = grouped_by(sides_with_runs(settings), lambda s: s[0].sides[s[1]][0].key() in picked)
        picks, others = sides.get(True, []), sides.get(False, [])
        probed = probes.probed_settings([*picks, *others])
        ranges = figures.loss_ranges(found.runs)
        pictured = list({id(setting): setting for setting, _ in picks}.values())[:details]
        sections = [
            _answers(comparisons),
            _scores(comparisons, settings, details),
            _forced_against_latent(comparisons),
            _longer_strings(settings, picks, details),
            probes.probe_section(probed, details) if probed else None,
            _training(comparisons, settings, pictured, ranges),
            PageSection(
                "Runs", ["A click on a setting opens that run.", runs_table(settings, picked)]
            ),
        ]
        page.blocks += filter(None, sections)
        page.views = run_views(settings)
        page.further_charts = partial(_numbered_charts, settings, details, ranges)
    page.blocks += filter(None, [_missing(found)])
    if settings:
        rules = [
            ANSWER_RULE,
            f"{_RANKED_TOGETHER} {LEAD_RULE}",
            DEVIATION_RULE,
            BAR_RULE,
            CONVERGENCE_RULE,
        ]
        page.blocks.append(PageSection("Method", [*rules]))
    return page


def _tally(found: Found, settings: int) -> str:
    shown = f"{counted(len(found.runs), 'run')} of {counted(settings, 'setting')} shown"
    if not found.problems:
        return f"{shown}."
    total = len(found.runs) + len(found.problems)
    return f"{shown}, and {len(found.problems):,} listed as missing: {total:,} in all."


def _answers(comparisons: Sequence[Comparison]) -> PageSection:
    answers = [answer_for(comparison) for comparison in comparisons]
    for answer in answers[_MOST_OPEN:]:
        answer.is_open = False
    words = Counter(answer.word.rstrip(".").lower() for answer in answers if answer.word)
    overall = "; ".join(f"{word} on {count}" for word, count in words.most_common())
    summary = [f"Over {words.total()} kinds of data: {overall}."] if words.total() > 1 else []
    return PageSection("Answer", [*summary, *answers])


def _scores(
    comparisons: Sequence[Comparison], settings: Sequence[Setting], details: int
) -> PageSection:
    section = PageSection("Scores")
    for number, comparison in enumerate(comparisons):
        own = scores.comparison_section(comparison, has_chart=number < details)
        section.blocks.append(replace(own, folded=number >= _MOST_OPEN))
    tasks = grouped_by(
        settings, lambda setting: "" if setting.has_sides else setting.first.config.task
    )
    everything: list[Block] = []
    for task, own_settings in tasks.items():
        if notes := [[p.label, " ".join(n)] for p in own_settings if (n := notes_of(p.runs))]:
            name = f"{task}_notes" if task else "notes"
            section.blocks.append(
                Table(name, ["setting", "read its scores knowing that"], notes, 2)
            )
        everything += [task_table(task, own_settings)] if task else _every_comparison(own_settings)
    about = (
        "Test scores of all settings, picked or not. To choose among them here is to tune on test."
    )
    section.blocks.append(
        PageSection("Every setting and metric", [about, *everything], folded=True)
    )
    return section


def _every_comparison(settings: Sequence[Setting]) -> list[Block]:
    headlines = [
        SettingScores(setting, headline_metric(setting.first.result.test)) for setting in settings
    ]
    metrics = [
        SettingScores(setting, metric)
        for setting in settings
        for metric in setting.first.result.test
    ]
    charts = [figures.overview(headlines)] if len(settings) <= figures.MOST_ROWS else []
    return [
        sides_by_setting("comparison", headlines),
        *charts,
        sides_by_setting("metrics", metrics),
    ]


def _forced_against_latent(comparisons: Sequence[Comparison]) -> PageSection | None:
    table = scores.sides_table(comparisons)
    return PageSection("Forced against latent", [table]) if table.rows else None


def _longer_strings(
    settings: Sequence[Setting], picks: Sequence[tuple[Setting, str]], details: int
) -> PageSection | None:
    section = PageSection("Longer strings")
    if (by_run := other_tests_by_run(settings)).rows:
        means = PageSection("Means over seeds", [other_tests_table(settings)], folded=True)
        section.blocks += [by_run, means]
    elif any(setting.first.config.definition.has_language for setting in settings):
        command = "pdabench test RUN --data.min_length 200 --data.max_length 400"
        section.blocks.append(f"No run has been tested on longer strings: {command}")
    section.blocks += folded_charts(lengths.length_charts(picks[: 2 * details]), lengths.ABOUT)
    return section if section.blocks else None


def _training(
    comparisons: Sequence[Comparison],
    settings: Sequence[Setting],
    pictured: Sequence[Setting],
    ranges: figures.LossRanges,
) -> PageSection:
    section = PageSection("Training")
    if (search := scores.search_table(comparisons)).rows:
        section.blocks.append(PageSection("What validation picked", [search]))
    curves = (figures.learning_curves(setting.label, setting.runs, ranges) for setting in pictured)
    slots = map(figures.heat_maps, pictured)
    decomposed = [setting for setting in settings if setting.has_sides]
    families = {size: figures.size_families(decomposed, size) for size in ("m", "k")}
    sizes = (
        figures.against_size(own[: figures.MOST_PANELS], size) for size, own in families.items()
    )
    kinds = {
        "Learning curves": (curves, "A line is one seed, and its marker the kept epoch."),
        "Slots and depths": (
            slots,
            "Slot s holds a symbol at depths above s, and is empty elsewhere.",
        ),
        "Sizes of the language": (sizes, f"Means over seeds. {BAR_RULE}"),
    }
    for title, (charts, about) in kinds.items():
        if folded := folded_charts(charts, about):
            section.blocks.append(PageSection(title, [*folded]))
    section.blocks.append(
        f"These charts cover {counted(len(pictured), 'picked setting')}, and --details sets the "
        "limit. Every run has its own curves under Runs."
    )
    return section


def _missing(found: Found) -> PageSection | None:
    section = PageSection("Missing")
    if rows := [[str(path), cause] for path, cause in sorted(found.problems.items())]:
        section.blocks += ["Runs that are left out:", Table("left_out", ["folder", "why"], rows, 2)]
    if rows := [[str(path), why] for run in found.runs for path, why in run.left_out.items()]:
        about = "Files that are left out. The rest of each run is shown."
        section.blocks += [about, Table("files_left_out", ["file", "why"], rows, 2)]
    return section if section.blocks else None


def _numbered_charts(
    settings: Sequence[Setting], details: int, ranges: figures.LossRanges
) -> Iterator[Chart]:
    """Yield the first settings' charts again, under numbered names that a script can rely on."""
    for number, setting in enumerate(settings[:details], start=1):
        curves = figures.learning_curves(setting.label, setting.runs, ranges)
        for kind, chart in (("curves", curves), ("slots", figures.heat_maps(setting))):
            yield from [replace(chart, name=f"{kind}_{number}")] if chart.panels else []
        examples = setting.first.result.examples[:_EXPORTED_EXAMPLES]
        for index, chart in enumerate(
            figures.example_charts(setting.label, setting.first, examples)
        ):
            yield replace(chart, name=f"example_{number}_{index}")
    sides, probed = (
        sides_with_runs(settings[:details]),
        probes.probed_settings(sides_with_runs(settings)),
    )
    probe_charts = (probes.probe_chart(*own) for own in probed[:details])
    for kind, charts in (("lengths", lengths.length_charts(sides)), ("probes", probe_charts)):
        yield from (replace(c, name=f"{kind}_{number}") for number, c in enumerate(charts, start=1))
