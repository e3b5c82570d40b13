"""The report's charts of scores, learning curves, slots and example predictions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pdabench.analysis.comparisons import Comparison
from pdabench.analysis.run_scores import reference
from pdabench.analysis.settings import Setting, distinguishing, side_name
from pdabench.analysis.statistics import BAR_RULE, Estimate
from pdabench.config.identity import data_label
from pdabench.config.languages import UNBOUNDED
from pdabench.config.meaning import headline_metric
from pdabench.config.oracle import default_max_length
from pdabench.pages.chart import (
    BASELINE,
    SHARES,
    SIDES,
    Chart,
    Dot,
    Dots,
    Heatmap,
    Lines,
    Series,
    axis_range,
)
from pdabench.pages.sentences import marked, marked_name
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import Example
from pdabench.util.grouping import grouped_by
from pdabench.util.wording import file_name

MOST_ROWS = 60
"""The most rows in a chart of dots."""
MOST_PANELS = 18

LossRanges = Mapping[tuple[str, str], tuple[float, float]]
"""The range of the loss axis for each data set and phase, which all its charts share."""


def _baseline_dot(row: int, value: float | None) -> list[Dot]:
    return [] if value is None else [Dot("baseline", row, Estimate(value), BASELINE)]


def score_chart(comparison: Comparison) -> Chart:
    """Return a chart of dots, in which a model's forced and latent versions share a row."""
    pairs = grouped_by(comparison.models, lambda model: model.pair_name)
    names, dots = [], []
    for row, versions in enumerate(list(pairs.values())[:MOST_ROWS]):
        # The row is marked if either version has not converged.
        least_converged = min(versions, key=lambda model: model.converged)
        names.append(marked_name(replace(least_converged, name=least_converged.pair_name)))
        for model in sorted(versions, key=lambda model: model.side):
            label = side_name(model.runs[0]) or "mean over seeds"
            dots.append(Dot(label, row, model.estimate, SIDES[model.side]))
        dots += _baseline_dot(row, versions[0].baseline)
    panel = Dots(names, f"test {comparison.metric}", dots, axis_range(comparison.meaning))
    name = file_name("scores", comparison.subject, comparison.metric)
    return Chart(name, f"Test scores on {comparison.subject}", [panel])


def overview(scored: Sequence[tuple[Setting, str]]) -> Chart:
    """Return a chart with a row for each setting and metric."""
    dots = []
    for row, (setting, metric) in enumerate(scored):
        for side, look in SIDES.items():
            if mean := setting.estimate(side, metric):
                dots.append(Dot(side, row, mean, look))
        dots += _baseline_dot(row, reference(setting.runs, metric))
    names = [f"{setting.label}: {marked(setting.first, metric)}" for setting, metric in scored]
    are_shares = all(
        setting.first.config.definition.meaning(metric).is_share for setting, metric in scored
    )
    panel = Dots(names, "test score", dots, SHARES if are_shares else None)
    return Chart("comparison", "Every setting", [panel], caption=BAR_RULE)


def loss_ranges(runs: Iterable[FinishedRun]) -> LossRanges:
    """Return one range of the loss axis for each data set and phase."""
    losses = defaultdict(list)
    for run in runs:
        data = data_label(run.config)
        for row in run.history:
            losses[data, row.phase_name].append(row.held_out("loss") or 0)
    return {key: (min(0, *values), 1.05 * max(values)) for key, values in losses.items()}


def learning_curves(label: str, runs: Sequence[FinishedRun], ranges: LossRanges) -> Chart:
    """Return a row of panels for each phase, with a line for each seed."""
    config, panels = runs[0].config, list[Lines]()
    for index, phase in enumerate(config.phases):
        histories = [[row for row in run.history if row.phase == index] for run in runs]
        logged = next((rows[0].logged for rows in histories if rows), {})
        metric = headline_metric(key.rpartition("/")[2] for key in logged if key != "train/lr")
        limits = {metric: axis_range(config.definition.meaning(metric))}
        limits["loss"] = ranges.get((data_label(config), phase))
        for name in dict.fromkeys((metric, "loss") if logged else ()):
            y_label = f"{config.model.select_on} {marked(runs[0], name)}"
            panel = Lines(f"phase {index}: {phase}", "epoch", y_label, y_range=limits[name])
            for run, rows in zip(runs, histories, strict=True):
                side = run.config.model.decomposition
                kept = [result.best_epoch for result in run.result.phases[index : index + 1]]
                line = Series(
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


def size_families(settings: Sequence[Setting], size: str) -> list[list[Setting]]:
    """Return the groups of settings that differ only in `size`, which is `m` or `k`."""

    def size_of(setting: Setting) -> int:
        return getattr(setting.first.config.data, size)

    sized = [setting for setting in settings if size != "m" or setting.first.config.data.bound]
    families = grouped_by(sized, lambda setting: _key_without_size(setting.first, size))
    return [
        sorted(family, key=size_of)
        for family in families.values()
        if len(set(map(size_of, family))) == len(family) > 1
    ]


def _key_without_size(run: FinishedRun, size: str) -> str:
    """Return a run's key without `size`, and without a length that only follows from it."""
    ignored = ["seed", "model.decomposition", f"data.{size}"]
    if size == "m" and run.config.data.max_length == default_max_length(run.config.data.bound):
        ignored.append("data.max_length")
    return run.key(*ignored)


def against_size(families: Sequence[Sequence[Setting]], size: str) -> Chart:
    """Return a chart of test scores against `size`, with a panel for each family of settings."""
    panels = []
    for (language, backbone), alike in grouped_by(families, lambda family: family[0].names).items():
        language = " ".join(word for word in language.split() if not word.startswith(f"{size}="))
        for family, details in zip(alike, distinguishing([f[0].first for f in alike]), strict=True):
            title = ", ".join(filter(None, [language, backbone, details]))
            panels.append(_size_panel(title, family, size))
    return Chart(f"against_{size}", f"Test scores against {size}", panels, caption=BAR_RULE)


def _size_panel(title: str, family: Sequence[Setting], size: str) -> Lines:
    """Return the headline metric of a family of settings against `size`."""
    metric = headline_metric(family[0].first.result.test)
    points = {getattr(setting.first.config.data, size): setting for setting in family}
    panel = Lines(title, size, marked(family[0].first, metric), y_range=SHARES)
    panel.x_ticks = {x: str(x) for x in points}
    for name, look in SIDES.items():
        if sides := {
            x: side for x, point in points.items() if (side := point.estimate(name, metric))
        }:
            panel.lines.append(Series.of_estimates(name, list(sides.items()), look))
    baselines = [reference(point.runs, metric) for point in points.values()]
    panel.lines.append(Series("baseline", list(points), baselines, BASELINE))
    return panel


def heat_maps(setting: Setting) -> Chart:
    """Return accuracy by slot and depth. The chart has no panels if no stack was predicted."""
    tables = {name: _slot_by_depth(runs) for name, runs in setting.sides.items() if runs}
    end = "top" if setting.first.config.data.m == UNBOUNDED else "bottom"
    panels = [
        Heatmap(name, table, "depth of the stack", f"slot, from the {end}", "test accuracy")
        for name, table in tables.items()
        if table.size
    ]
    title = f"Accuracy by slot and depth of {setting.label}"
    return Chart(file_name("slots", setting.label), title, panels)


def _slot_by_depth(runs: Sequence[FinishedRun]) -> np.ndarray:
    """Return (slots, depths) accuracies, each the mean over the runs that have it."""
    tables = [run.result.breakdown.get("test", {}).get("by_slot_and_depth", {}) for run in runs]
    slots = max(map(len, tables))
    means = np.full((slots, slots + 1), np.nan)
    for slot, depth in np.ndindex(means.shape):
        cells = (table.get(str(slot), {}).get(str(depth)) for table in tables)
        if values := [cell for cell in cells if cell is not None]:
            means[slot, depth] = np.mean(values)
    return means


def example_charts(label: str, run: FinishedRun, examples: Sequence[Example]) -> Iterator[Chart]:
    """Yield a chart for each example that has pictures."""
    over_time = run.config.definition.pictures_run_over_time
    x_label = "time" if over_time else ""
    for example in examples:
        panels = [
            Heatmap(name, np.array(values), x_label, "location" if " head " in name else "")
            for name, values in example.pictures.items()
        ]
        if panels:
            yield Chart("", f"An example of {label}", panels, 1 if over_time else 5)
