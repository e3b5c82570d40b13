"""`pdabench report`: what goes on the page, and in which order."""

from collections.abc import Sequence

from pdabench.analysis import figures, stack_use
from pdabench.analysis.comparison import Comparison, comparison_table, headline_metric
from pdabench.analysis.page import Page, Picture, Section, Stacks, Table
from pdabench.analysis.plotting import styled
from pdabench.analysis.runs import Found, Pair, Run, pairs_of

_MOST_ROWS_IN_THE_OVERVIEW = 60
_EXAMPLES = 2


def build_report(found: Found, details: int) -> Page:
    pairs = pairs_of(found.runs)
    page = Page("Does the model learn a stack?")
    left_out = f" {len(found.problems)} more are left out, and listed at the end." * bool(
        found.problems
    )
    page.blocks.append(f"{len(found.runs)} finished runs of {len(pairs)} settings.{left_out}")
    with styled():
        if pairs:
            shown = list(enumerate(pairs[:details], start=1))
            page.blocks += [
                _opening(pairs),
                *stack_use.probe_sections(pairs, details),
                stack_use.length_section(shown, _metrics_by_length),
                _curves(shown),
                _sizes(pairs),
                _heat_maps(shown),
                _examples(shown),
            ]
    if len(pairs) > details:
        page.blocks.append(
            f"Curves, heat maps and examples cover {details} settings. --details shows more."
        )
    if found.problems:
        rows = [[str(path), cause] for path, cause in sorted(found.problems.items())]
        page.blocks.append(
            Section("Runs that are left out", [Table("left_out", ["folder", "why"], rows, 2)])
        )
    return page


def _metrics_by_length(run: Run) -> list[str]:
    names = (headline_metric(run.result.test), "close_accuracy", "closing_memory")
    return [name for name in dict.fromkeys(names) if name in run.result.test]


def _opening(pairs: Sequence[Pair]) -> Section:
    headlines = [Comparison(pair, headline_metric(pair.first.result.test)) for pair in pairs]
    everything = [Comparison(pair, metric) for pair in pairs for metric in pair.first.result.test]
    section = Section("Forced against latent", [comparison_table("comparison", headlines)])
    section.blocks.append(
        "Test scores: the mean over seeds ± half its 95% t-interval; a single seed has none. The "
        "difference is paired by seed. The baseline needs no memory. Seeds and parameters read "
        "forced / latent."
    )
    if any(pair.first.result.sees_future for pair in pairs):
        section.blocks.append(
            "† The backbone sees later symbols, so this LM figure is not a prediction."
        )
    if len(pairs) <= _MOST_ROWS_IN_THE_OVERVIEW:
        section.blocks.append(
            Picture.of(figures.overview(headlines), "comparison", "The table above as dots")
        )
    notes = [[pair.label, " ".join(own)] for pair in pairs if (own := _notes(pair))]
    if notes:
        section.blocks.append(Table("notes", ["setting", "read its scores knowing that"], notes, 2))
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


def _notes(pair: Pair) -> list[str]:
    """The encoder's note is the † of its LM figures."""
    notes = (note for run in pair.runs for note in run.result.notes[bool(run.result.sees_future) :])
    return list({note.partition(":")[0]: note for note in notes}.values())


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
        "Example strings",
        ["Stacks read bottom first, · is an empty slot, and mistakes are marked."],
    )
    for _, pair in pairs:
        part = Section(pair.label, folded=True, open=len(section.blocks) == 1)
        for name, runs in pair.sides.items():
            for example in runs[0].result.examples[:_EXAMPLES] if runs else ():
                title = f"{name}, seed {runs[0].config.seed}"
                part.blocks.append(Stacks(title, example.tokens, example.true, example.predicted))
        section.blocks += [part] if part.blocks else []
    return section
