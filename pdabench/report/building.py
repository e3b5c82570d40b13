"""`pdabench report`: what goes on the page, and in which order."""

from collections.abc import Sequence
from itertools import groupby

from pdabench.report import figures, task_scores
from pdabench.report.comparison import Comparison, comparison_table, headline_metric
from pdabench.report.lengths import length_section
from pdabench.report.page import Page, Picture, Section, Stacks, Table
from pdabench.report.pairs import Pair, pairs_of
from pdabench.report.plotting import styled
from pdabench.report.probes import probe_sections
from pdabench.runs.finished import Found

_MOST_ROWS_IN_THE_OVERVIEW = 60
_EXAMPLES = 2


def build_report(found: Found, details: int) -> Page:
    pairs = pairs_of(found.runs)
    page = Page("Does the model learn a stack?")
    count = len(found.problems)
    left_out = f" {count} more are left out, and listed at the end." if count else ""
    page.blocks.append(f"{len(found.runs)} finished runs of {len(pairs)} settings.{left_out}")
    with styled():
        shown = list(enumerate(pairs[:details], start=1))
        if decomposed := [pair for pair in pairs if pair.has_sides]:
            page.blocks += [_opening(decomposed), *probe_sections(decomposed, details)]
        plain = (pair for pair in pairs if not pair.has_sides)
        for task, same in groupby(plain, lambda pair: pair.first.config.task):
            page.blocks.append(_task_section(task, list(same)))
        if pairs:
            page.blocks += [length_section(pairs[:details]), _curves(shown)]
        if decomposed:
            page.blocks += [_sizes(decomposed), _heat_maps(shown)]
        page.blocks += [_examples(shown)] if pairs else []
    if len(pairs) > details:
        page.blocks.append(
            f"Curves, heat maps and examples cover {details} settings. --details shows more."
        )
    if found.problems:
        rows = [[str(path), cause] for path, cause in sorted(found.problems.items())]
        page.blocks.append(
            Section("Runs that are left out", [Table("left_out", ["folder", "why"], rows, 2)])
        )
    if rows := [[str(path), why] for run in found.runs for path, why in run.left_out.items()]:
        table = Table("files_left_out", ["file", "why"], rows, 2)
        page.blocks.append(Section("Files that are left out", [table]))
    return page


def _opening(pairs: Sequence[Pair]) -> Section:
    headlines = [Comparison(pair, headline_metric(pair.first.result.test)) for pair in pairs]
    everything = [Comparison(pair, metric) for pair in pairs for metric in pair.first.result.test]
    section = Section("Forced against latent", [comparison_table("comparison", headlines)])
    section.blocks.append(
        "Test scores: the mean over seeds ± half its 95% t-interval; a single seed has none. The "
        "difference is paired by seed. The baseline needs no memory. Seeds and parameters read "
        "forced / latent."
    )
    if len(pairs) <= _MOST_ROWS_IN_THE_OVERVIEW:
        section.blocks.append(
            Picture.of(figures.overview(headlines), "comparison", "The table above as dots")
        )
    section.blocks += _caveats(pairs, "notes")
    runs = [
        [pair.label, run.config.model.decomposition, str(run.folder.path), str(run.config.seed)]
        for pair in pairs
        for run in pair.runs
    ]
    section.blocks += [
        Section("Every metric", [comparison_table("metrics", everything)], folded=True),
        Section(
            "Every run",
            [Table("runs", ["setting", "decomposition", "folder", "seed"], runs, 3)],
            folded=True,
        ),
    ]
    return section


def _task_section(task: str, pairs: Sequence[Pair]) -> Section:
    about = "Test scores: the mean over seeds ± half its 95% t-interval; a single seed has none."
    blocks = [task_scores.score_table(task, pairs), about, *_caveats(pairs, f"{task}_notes")]
    return Section(f"Task: {task}", blocks)  # type: ignore[arg-type]


def _caveats(pairs: Sequence[Pair], name: str) -> list[str | Table]:
    blocks: list[str | Table] = []
    if any(pair.first.result.sees_future for pair in pairs):
        blocks.append("† The backbone sees later symbols, so this LM figure is not a prediction.")
    if notes := [[pair.label, " ".join(own)] for pair in pairs if (own := _notes(pair))]:
        blocks.append(Table(name, ["setting", "read its scores knowing that"], notes, 2))
    return blocks


def _notes(pair: Pair) -> list[str]:
    """The encoder's note is the † of its LM figures."""
    notes = {key: text for run in pair.runs for key, text in run.result.notes.items()}
    return [text for key, text in notes.items() if key != "sees_future"]


def _curves(pairs: Sequence[tuple[int, Pair]]) -> Section:
    section = Section(
        "Learning curves", ["A line for each seed. The marker is the epoch that was kept."]
    )
    for number, pair in pairs:
        picture = Picture.of(
            figures.learning_curves(pair), f"curves_{number}", f"Learning curves of {pair.label}"
        )
        section.blocks.append(Section(pair.label, [picture], folded=True, open=number == 1))
    return section


def _sizes(pairs: Sequence[Pair]) -> Section:
    section = Section("Accuracy against m and k")
    for size in ("m", "k"):
        if families := figures.size_families(pairs, size):
            figure = figures.against_size(families, size)
            section.blocks.append(Picture.of(figure, f"against_{size}", f"Accuracy against {size}"))
        else:
            section.blocks.append(f"No two settings differ in {size} alone.")
    return section


def _heat_maps(pairs: Sequence[tuple[int, Pair]]) -> Section:
    section = Section(
        "Accuracy by slot and depth",
        ["Slot s holds a symbol at depths above s, and is empty elsewhere."],
    )
    for number, pair in pairs:
        if (figure := figures.heat_maps(pair)) is not None:
            picture = Picture.of(
                figure, f"slots_{number}", f"Accuracy by slot and depth of {pair.label}"
            )
            section.blocks.append(
                Section(pair.label, [picture], folded=True, open=len(section.blocks) == 1)
            )
    return section


def _examples(pairs: Sequence[tuple[int, Pair]]) -> Section:
    section = Section(
        "Examples",
        ["Stacks read bottom first, · is an empty slot, and mistakes are marked."]
        if any(pair.has_sides for _, pair in pairs)
        else ["From the test split. Black is 0 and white is 1."],
    )
    for number, pair in pairs:
        part = Section(pair.label, folded=True, open=len(section.blocks) == 1)
        for name, runs in pair.sides.items():
            for example in runs[0].result.examples[:_EXAMPLES] if runs else ():
                title = f"{name}, seed {runs[0].config.seed}"
                if not example.pictures:
                    stacks = Stacks(title, example.tokens, example.true, example.predicted)
                    part.blocks.append(stacks)
                    continue
                figure = task_scores.pictures(
                    example, runs[0].config.definition.pictures_run_over_time
                )
                file = f"example_{number}_{len(part.blocks)}"
                part.blocks.append(Picture.of(figure, file, f"An example of {pair.label}"))
        section.blocks += [part] if part.blocks else []
    return section
