"""The charts of the report, but for those over length and of probes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pdabench.config.identity import data_label
from pdabench.config.meaning import Meaning
from pdabench.config.sections import UNBOUNDED
from pdabench.report.chart import BASELINE, SHARES, SIDES, Chart, Dot, Dots, Image, Line, Lines
from pdabench.report.comparison import Comparison, headline_metric, marked
from pdabench.report.entrants import Contest
from pdabench.report.pairs import Pair, distinguishing, side_name
from pdabench.report.statistics import Estimate, by_key, grouped_by
from pdabench.report.verdicts import NOT_CONVERGED
from pdabench.report.words import file_name
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import Example
from pdabench.tasks.oracle.config import default_max_length

MOST_ROWS = 60
"""Of a chart of dots."""
MOST_PANELS = 18

LossRanges = Mapping[tuple[str, str], tuple[float, float]]
"""By the data's label and the phase."""


def _range_of(meaning: Meaning) -> tuple[float, float] | None:
    return SHARES if meaning.is_share else None


def _baseline_dot(row: int, value: float | None) -> list[Dot]:
    return [] if value is None else [Dot("baseline", row, Estimate(value, None, 1), BASELINE)]


def score_chart(contest: Contest) -> Chart:
    models = list(grouped_by(contest.entrants, lambda e: e.model).values())[:MOST_ROWS]
    names, dots = [], []
    for row, own in enumerate(models):
        marks = [NOT_CONVERGED] * (not all(e.converged for e in own)) + ["†"] * own[0].sees_future
        names.append(" ".join([own[0].model, *marks]))
        for entrant in sorted(own, key=lambda entrant: entrant.side):
            label = side_name(entrant.first) or "mean over seeds"
            dots.append(Dot(label, row, entrant.test, SIDES[entrant.side]))
        dots += _baseline_dot(row, own[0].baseline)
    panel = Dots(names, f"test {contest.metric}", dots, _range_of(contest.meaning))
    name = file_name("scores", contest.subject, contest.metric)
    return Chart(name, f"Test scores on {contest.subject}", [panel])


def overview(comparisons: Sequence[Comparison]) -> Chart:
    dots = []
    for row, comparison in enumerate(comparisons):
        sides = {name: comparison.side(name) for name in SIDES}
        dots += [Dot(name, row, side, SIDES[name]) for name, side in sides.items() if side]
        dots += _baseline_dot(row, comparison.reference("baseline"))
    names = [f"{c.pair.label}: {c.marked_metric}" for c in comparisons]
    return Chart("comparison", "Every setting", [Dots(names, "test accuracy", dots, SHARES)])


def loss_ranges(runs: Iterable[FinishedRun]) -> LossRanges:
    losses = by_key(
        (((data, row.phase_name), row.held_out("loss") or 0) for row in run.history)
        for run in runs
        for data in [data_label(run.config)]
    )
    return {key: (min(0, *own), 1.05 * max(own)) for key, own in losses.items()}


def learning_curves(label: str, runs: Sequence[FinishedRun], ranges: LossRanges) -> Chart:
    """A row for each phase, since seeds stop at different epochs. A line is one seed."""
    config, panels = runs[0].config, list[Lines]()
    for index, phase in enumerate(config.phases):
        histories = [[row for row in run.history if row.phase == index] for run in runs]
        logged = next((rows[0].logged for rows in histories if rows), {})
        metric = headline_metric(key.rpartition("/")[2] for key in logged if key != "train/lr")
        limits = {metric: _range_of(config.definition.meaning(metric))}
        limits["loss"] = ranges.get((data_label(config), phase))
        for name in dict.fromkeys((metric, "loss") if logged else ()):
            y_label = f"{config.model.select_on} {marked(runs[0], name)}"
            panel = Lines(f"phase {index}: {phase}", "epoch", y_label, y_range=limits[name])
            for run, rows in zip(runs, histories, strict=True):
                side = run.config.model.decomposition
                kept = [own.best_epoch for own in run.result.phases[index : index + 1]]
                line = Line(
                    side_name(run) or "validation",
                    [row.epoch + 1 for row in rows],
                    [row.held_out(name) for row in rows],
                    SIDES[side],
                    [epoch for epoch in kept if epoch < len(rows)],
                    detail=f"seed {run.config.seed}",
                )
                panel.lines.append(line)
            panels.append(panel)
    return Chart(file_name("curves", label), f"Learning curves of {label}", panels, 2)


def size_families(pairs: Sequence[Pair], size: str) -> list[list[Pair]]:
    """Pairs that differ in `size`, m or k, and in nothing but the defaults that follow from it."""
    families = defaultdict(list)
    for pair in (pair for pair in pairs if size != "m" or pair.first.config.data.bound):
        families[pair.first.key("seed", "model.decomposition", *_follows(pair.first, size))].append(
            pair
        )
    return [
        sorted(family, key=lambda pair: getattr(pair.first.config.data, size))
        for family in families.values()
        if len({getattr(pair.first.config.data, size) for pair in family}) == len(family) > 1
    ]


def _follows(run: FinishedRun, size: str) -> list[str]:
    data = run.config.data
    by_default = size == "m" and data.max_length == default_max_length(data.bound)
    return [f"data.{size}", *["data.max_length"] * by_default]


def against_size(families: Sequence[Sequence[Pair]], size: str) -> Chart:
    panels = []
    for (language, backbone), alike in grouped_by(families, lambda own: own[0].names).items():
        language = " ".join(word for word in language.split() if not word.startswith(f"{size}="))
        for family, own in zip(alike, distinguishing([f[0].first for f in alike]), strict=True):
            title = ", ".join(filter(None, [language, backbone, own]))
            panels.append(_size_panel(title, family, size))
    return Chart(f"against_{size}", f"Test scores against {size}", panels)


def _size_panel(title: str, family: Sequence[Pair], size: str) -> Lines:
    metric = headline_metric(family[0].first.result.test)
    points = {getattr(pair.first.config.data, size): Comparison(pair, metric) for pair in family}
    panel = Lines(title, size, marked(family[0].first, metric), y_range=SHARES)
    panel.x_ticks = {x: str(x) for x in points}
    for name, look in SIDES.items():
        if sides := {x: side for x, point in points.items() if (side := point.side(name))}:
            means, margins, _ = zip(*sides.values(), strict=True)
            panel.lines.append(Line(name, list(sides), means, look, range(len(sides)), margins))
    baselines = [point.reference("baseline") for point in points.values()]
    panel.lines.append(Line("baseline", list(points), baselines, BASELINE))
    return panel


def heat_maps(pair: Pair) -> Chart:
    """It has no panels if no stack was predicted."""
    tables = {name: _slot_by_depth(runs) for name, runs in pair.sides.items() if runs}
    end = "top" if pair.first.config.data.m == UNBOUNDED else "bottom"
    panels = [
        Image(name, table, "depth of the stack", f"slot, from the {end}", "test accuracy")
        for name, table in tables.items()
        if table.size
    ]
    title = f"Accuracy by slot and depth of {pair.label}"
    return Chart(file_name("slots", pair.label), title, panels)


def _slot_by_depth(runs: Sequence[FinishedRun]) -> np.ndarray:
    """The mean over the runs that have each cell."""
    tables = [run.result.breakdown.get("test", {}).get("by_slot_and_depth", {}) for run in runs]
    slots = max(map(len, tables))
    means = np.full((slots, slots + 1), np.nan)
    for slot, depth in np.ndindex(means.shape):
        cells = (table.get(str(slot), {}).get(str(depth)) for table in tables)
        if values := [cell for cell in cells if cell is not None]:
            means[slot, depth] = np.mean(values)
    return means


def example_charts(label: str, run: FinishedRun, examples: Sequence[Example]) -> Iterator[Chart]:
    """Pictures stand one above the other if they run over time, or else side by side."""
    over_time = run.config.definition.pictures_run_over_time
    for example in examples:
        panels = [
            Image(name, np.array(values), "time" * over_time, "location" * (" head " in name))
            for name, values in example.pictures.items()
        ]
        if panels:
            yield Chart("", f"An example of {label}", panels, 1 if over_time else 5)
