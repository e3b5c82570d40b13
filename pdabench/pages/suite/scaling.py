"""Draws scores against a number that was varied, such as the budget or a depth."""

from collections.abc import Mapping, Sequence
from itertools import product

from pdabench.analysis.cells import TESTS, Cell
from pdabench.analysis.statistics import BAR_RULE
from pdabench.analysis.variants import variant_text, varied_numbers
from pdabench.config.identity import digest
from pdabench.pages.chart import SHARES, Chart, Lines, Look, Series
from pdabench.pages.suite import captions
from pdabench.util.grouping import grouped_by
from pdabench.util.wording import file_name, without_paths

# Values whose range is at least this many times their least one get a logarithmic axis.
_WIDE_RANGE = 4


def scaling_charts(cells: Sequence[Cell], looks: Mapping[str, Look]) -> list[Chart]:
    """Return a chart for each varied number, with a panel for each language and test."""
    return [
        _chart(key, [c for c in cells if key in c.changed], looks) for key in varied_numbers(cells)
    ]


def _chart(key: str, cells: Sequence[Cell], row_looks: Mapping[str, Look]) -> Chart:
    keys = dict.fromkeys(other for cell in cells for other in cell.changed if other != key)
    others = [k for k in keys if len({digest(cell.changed.get(k)) for cell in cells}) > 1]

    def label(cell: Cell) -> str:
        details = filter(
            None, [variant_text(cell.changed, others), cell.source and f"from {cell.source}"]
        )
        return without_paths(f"{cell.backbone} ({', '.join(details)})").removesuffix(" ()")

    # A line joins several rows, and has the look of the first.
    name, looks = key.rpartition(".")[2], {label(c): row_looks[c.label] for c in reversed(cells)}
    panels = []
    for (language, own), test in product(grouped_by(cells, lambda c: c.language).items(), TESTS):
        drawn = [c for c in own if c.scores(test) and isinstance(c.changed[key], int | float)]
        if not (values := sorted({cell.changed[key] for cell in drawn})):
            continue
        panel = Lines(f"{language}, {test}", name, own[0].metric)
        panel.x_ticks = {value: f"{value:,}" for value in values}
        panel.is_logarithmic = 0 < _WIDE_RANGE * values[0] <= values[-1]
        panel.y_range = SHARES if own[0].meaning.is_share else None
        for line, points in grouped_by(sorted(drawn, key=lambda c: c.changed[key]), label).items():
            means = [(c.changed[key], s.estimate) for c in points if (s := c.scores(test))]
            panel.lines.append(Series.of_estimates(line, means, looks[line]))
        panels.append(panel)
    longer = captions.on_longer_strings(cells)
    sentences = [
        f"The mean over {captions.seeds_in_words(cells)}, {captions.training_in_words(cells)}.",
        BAR_RULE,
        f"same is on strings of {captions.lengths_in_words(cells, 'same')}.",
        f"long is {longer}." if longer else "",
        captions.changes_in_words(cells),
    ]
    about = " ".join(filter(None, sentences))
    return Chart(
        file_name("compare", name), f"Test scores against {name}", panels, 2, caption=about
    )
