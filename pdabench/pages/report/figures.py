"""The report's charts of scores, learning curves, slots and example predictions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pdabench.analysis.comparisons import Comparison
from pdabench.analysis.settings import Setting, distinguishing, side_name
from pdabench.analysis.statistics import BAR_RULE, Estimate
from pdabench.config.identity import data_label
from pdabench.config.languages import UNBOUNDED
from pdabench.config.meaning import Meaning, headline_metric
from pdabench.config.oracle import default_max_length
from pdabench.pages.chart import BASELINE, SHARES, SIDES, Chart, Dot, Dots, Heatmap, Lines, Series
from pdabench.pages.report.all_scores import SettingScores, marked
from pdabench.pages.sentences import marked_name
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import Example
from pdabench.util.grouping import collected, grouped_by
from pdabench.util.wording import file_name

MOST_ROWS = 60
"""The most rows in a chart of dots."""
MOST_PANELS = 18

LossRanges = Mapping[tuple[str, str], tuple[float, float]]
"""The range of the loss axis for each data set and phase, which all its charts share."""


def _range_of(meaning: Meaning) -> tuple[float, float] | None:
    return SHARES if meaning.is_share else None


def _baseline_dot(row: int, value: float | None) -> list[Dot]:
    return [] if value is None else [Dot("baseline", row, Estimate(value), BASELINE)]


def score_chart(comparison: Comparison) -> Chart:
    models = list(grouped_by(comparison.groups, lambda e: e.model).values())[:MOST_ROWS]
    names, dots = [], []
    for row, own in enumerate(models):
        converged = all(group.scores.converged for group in own)
        names.append(marked_name(replace(own[0].scores, name=own[0].model, converged=converged)))
        for group in sorted(own, key=lambda group: group.side):
            label = side_name(group.first) or "mean over seeds"
            dots.append(Dot(label, row, group.scores.estimate, SIDES[group.side]))
        dots += _baseline_dot(row, own[0].scores.baseline)
    panel = Dots(names, f"test {comparison.metric}", dots, _range_of(comparison.meaning))
    name = file_name("scores", comparison.subject, comparison.metric)
    return Chart(name, f"Test scores on {comparison.subject}", [panel])


def overview(all_scores: Sequence[SettingScores]) -> Chart:
    """Return a chart with a row for every setting."""
    dots = []
    for row, scores in enumerate(all_scores):
        sides = {name: scores.side(name) for name in SIDES}
        dots += [Dot(name, row, side, SIDES[name]) for name, side in sides.items() if side]
        dots += _baseline_dot(row, scores.reference("baseline"))
    names = [f"{c.setting.label}: {c.marked_metric}" for c in all_scores]
    are_shares = all(
        c.setting.first.config.definition.meaning(c.metric).is_share for c in all_scores
    )
    panel = Dots(names, "test score", dots, SHARES if are_shares else None)
    return Chart("comparison", "Every setting", [panel], caption=BAR_RULE)


def loss_ranges(runs: Iterable[FinishedRun]) -> LossRanges:
    losses = collected(
        ((data, row.phase_name), row.held_out("loss") or 0)
        for run in runs
        for data in [data_label(run.config)]
        for row in run.history
    )
    return {key: (min(0, *own), 1.05 * max(own)) for key, own in losses.items()}


def learning_curves(label: str, runs: Sequence[FinishedRun], ranges: LossRanges) -> Chart:
    """Return a row of panels for each phase, with a line for each seed."""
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
    families = defaultdict(list)
    for setting in (
        setting for setting in settings if size != "m" or setting.first.config.data.bound
    ):
        families[
            setting.first.key("seed", "model.decomposition", *_follows(setting.first, size))
        ].append(setting)
    return [
        sorted(family, key=lambda setting: getattr(setting.first.config.data, size))
        for family in families.values()
        if len({getattr(setting.first.config.data, size) for setting in family}) == len(family) > 1
    ]


def _follows(run: FinishedRun, size: str) -> list[str]:
    data = run.config.data
    by_default = size == "m" and data.max_length == default_max_length(data.bound)
    return [f"data.{size}", *["data.max_length"] * by_default]


def against_size(families: Sequence[Sequence[Setting]], size: str) -> Chart:
    panels = []
    for (language, backbone), alike in grouped_by(families, lambda own: own[0].names).items():
        language = " ".join(word for word in language.split() if not word.startswith(f"{size}="))
        for family, own in zip(alike, distinguishing([f[0].first for f in alike]), strict=True):
            title = ", ".join(filter(None, [language, backbone, own]))
            panels.append(_size_panel(title, family, size))
    return Chart(f"against_{size}", f"Test scores against {size}", panels, caption=BAR_RULE)


def _size_panel(title: str, family: Sequence[Setting], size: str) -> Lines:
    metric = headline_metric(family[0].first.result.test)
    points = {
        getattr(setting.first.config.data, size): SettingScores(setting, metric)
        for setting in family
    }
    panel = Lines(title, size, marked(family[0].first, metric), y_range=SHARES)
    panel.x_ticks = {x: str(x) for x in points}
    for name, look in SIDES.items():
        if sides := {x: side for x, point in points.items() if (side := point.side(name))}:
            panel.lines.append(Series.of_estimates(name, list(sides.items()), look))
    baselines = [point.reference("baseline") for point in points.values()]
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
    for example in examples:
        panels = [
            Heatmap(name, np.array(values), "time" * over_time, "location" * (" head " in name))
            for name, values in example.pictures.items()
        ]
        if panels:
            yield Chart("", f"An example of {label}", panels, 1 if over_time else 5)
