"""The report's sections on probes, interventions and longer strings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib.figure import Figure

from pdabench.analysis.page import Picture, Section, Table
from pdabench.analysis.plotting import BLUE, GREEN, GREY, ORANGE, PINK, grid, legend
from pdabench.analysis.probing.findings import COLUMNS, KINDS, SWAPS, slot_means
from pdabench.analysis.runs import Pair, Probing, Run
from pdabench.analysis.statistics import estimate

Key = TypeVar("Key")

_LOOKS = {
    "accuracy": {"color": BLUE, "marker": "o", "label": "the model"},
    "untrained": {"color": ORANGE, "marker": "s", "linestyle": "--", "label": "untrained"},
    "last_tokens": {"color": GREEN, "marker": "^", "linestyle": "-.", "label": "last tokens"},
    "shuffled": {"color": GREY, "marker": "x", "linestyle": ":", "label": "shuffled labels"},
}
_SIDES = {"forced": BLUE, "latent": ORANGE, "": PINK}


def probe_sections(pairs: Sequence[Pair], details: int) -> list[Section]:
    probed = list(_probed(pairs))
    if not probed:
        return [Section("Probes", ["None of these runs has been probed: pdabench probe RUN"])]
    probes, swaps = [], []
    for label, findings in probed:
        for key, rows in _by_key(slot_means(f.probes).items() for f in findings).items():
            probes.append([label, *key, *(_mean(rows, c) for c in COLUMNS), str(len(rows))])
        by_site = _by_key(_successes(finding).items() for finding in findings)
        for site, rows in by_site.items():
            swaps.append([label, site, *(_mean(rows, swap) for swap in SWAPS), str(len(rows))])
    columns = ["setting", "site", "probe", "target", *COLUMNS, "seeds"]
    section = Section(
        "Probes",
        [
            "Test accuracy of probes on the frozen model. A slot counts where it holds a symbol. "
            "The controls are the same model untrained, a probe fitted to shuffled labels, and a "
            "probe on the last three tokens alone.",
            Section("As a table", [Table("probes", columns, probes, 4)], folded=True),
        ],
    )
    for number, (label, findings) in enumerate(probed[:details], start=1):
        picture = Picture.of(_probe_figure(findings), f"probes_{number}", f"Probes of {label}")
        notes = dict.fromkeys(note for finding in findings for note in finding.notes)
        section.blocks.append(Section(label, [picture, *notes], folded=True, open=number == 1))
    if not swaps:
        return [section]
    columns = ["setting", "site", "slot's subspace", "random subspace", "whole vector", "nothing"]
    about = (
        "Part of the model's memory is swapped between two strings. The share of trials in which "
        "it then closes the swapped bracket, and all others rightly, by what was swapped. Layer 0 "
        "is the input."
    )
    table = Table("interventions", [*columns, "seeds"], swaps, 2)
    return [section, Section("Interventions", [about, table])]


def _probed(pairs: Sequence[Pair]) -> Iterator[tuple[str, list[Probing]]]:
    for pair in pairs:
        for side, runs in pair.sides.items():
            by_phase = _by_key(((p.phase, p) for p in run.probings) for run in runs)
            for phase, findings in sorted(by_phase.items()):
                name = pair.first.config.phases[phase]
                yield f"{pair.label}, {side}, after phase {phase} ({name})", findings


def _successes(finding: Probing) -> dict[str, dict[str, float]]:
    sites: dict[str, dict[str, float]] = defaultdict(dict)
    for row in finding.interventions:
        sites[row["site"]][row["swap"]] = row["success"]
    return sites


def _by_key(of_each_seed: Iterable[Iterable[tuple[Key, Any]]]) -> dict[Key, list[Any]]:
    groups = defaultdict(list)
    for items in of_each_seed:
        for key, value in items:
            groups[key].append(value)
    return groups


def _mean(rows: Sequence[Any], column: str) -> str:
    value = estimate([row[column] for row in rows if column in row])
    return value.text(3) if value else ""


def _probe_figure(findings: Sequence[Probing]) -> Figure:
    records = _by_key(
        (((r["site"], r["probe"], r["target"]), r) for r in finding.probes) for finding in findings
    )
    sites, _, targets = (list(dict.fromkeys(column)) for column in zip(*records, strict=True))
    figure, panels = grid(len(sites), len(KINDS), 5, 1.7, sharex=True, sharey=True)
    # A gap between the kinds of target, so that a line joins slots alone.
    firsts = [t.split()[0] for t in targets]
    places = np.arange(len(targets)) + np.cumsum([0, *map(str.__ne__, firsts, firsts[1:])])
    for (row, column), axes in np.ndenumerate(panels):
        for name, look in _LOOKS.items():
            line = np.full(places[-1] + 1, np.nan)
            for place, target in zip(places, targets, strict=True):
                rows = records.get((sites[row], KINDS[column], target))
                line[place] = np.mean([r[name] for r in rows]) if rows else np.nan
            axes.plot(line, **look)
        axes.set(title=f"{sites[row]}, {KINDS[column]} probe", ylim=(-0.03, 1.05))
        shown = slice(None, None, -(-len(targets) // 22))
        axes.set_xticks(places[shown], targets[shown], rotation=60, ha="right")
    legend(figure)
    return figure


def length_section(
    pairs: Sequence[tuple[int, Pair]], metrics_of: Callable[[Run], Iterable[str]]
) -> Section:
    section = Section(
        "Scores against length",
        [
            "A line for each seed, with neighbouring lengths pooled. Lengths that the run trained "
            "on are shaded. To add longer strings: "
            "pdabench test RUN --data.min_length 200 --data.max_length 400"
        ],
    )
    for number, pair in pairs:
        if (figure := _length_figure(pair, metrics_of(pair.first))) is not None:
            picture = Picture.of(figure, f"lengths_{number}", f"Scores by length of {pair.label}")
            is_first = len(section.blocks) == 1
            section.blocks.append(Section(pair.label, [picture], folded=True, open=is_first))
    if rows := list(_other_test_rows([pair for _, pair in pairs], metrics_of)):
        columns = ["setting", "other data", "metric", "test", "baseline", "seeds"]
        table = Table("other_tests", columns, rows, 3)
        section.blocks.append(Section("Tests on other data", [table], folded=True))
    return section


def _other_test_rows(
    pairs: Sequence[Pair], metrics_of: Callable[[Run], Iterable[str]]
) -> Iterator[list[str]]:
    for pair in pairs:
        for side, runs in pair.sides.items():
            label = f"{pair.label}, {side}" if pair.has_sides else pair.label
            tests = _by_key(((test.label, test) for test in run.other_tests) for run in runs)
            for data, same in sorted(tests.items()):
                for name in (*metrics_of(pair.first), "excess_cross_entropy"):
                    if name in same[0].test:
                        ours, baselines = [t.test for t in same], [t.baseline for t in same]
                        cells = [_mean(ours, name), _mean(baselines, name), str(len(same))]
                        yield [label, data, name + _mark(pair, name), *cells]


def _mark(pair: Pair, metric: str) -> str:
    return " †" * (metric in pair.first.result.sees_future)


def _length_figure(pair: Pair, metrics: Iterable[str]) -> Figure | None:
    curves = {
        metric: lines
        for metric in metrics
        if (lines := [(run, line) for run in pair.runs if (line := _curve(run, metric)).size])
    }
    if not curves:
        return None
    figure, (panels,) = grid(1, len(curves), 3.6, 2.3)
    trained = [int(n) for n in pair.first.result.data.get("train", {}).get("lengths", ())]
    for axes, (metric, lines) in zip(panels, curves.items(), strict=True):
        for run, line in lines:
            side = run.config.model.decomposition if pair.has_sides else ""
            axes.plot(*line.T, ".-", color=_SIDES[side], alpha=0.75, label=side or "the model")
        if (baseline := _curve(lines[0][0], metric, "baseline")).size:
            axes.plot(*baseline.T, ":", color=GREY, label="baseline")
        if trained:
            axes.axvspan(min(trained), max(trained), color=GREY, alpha=0.1, linewidth=0)
        across = "symbols since the bracket opened" if metric == "closing_memory" else "length"
        axes.set(xlabel=across, ylabel=metric + _mark(pair, metric))
    legend(figure)
    return figure


def _curve(run: Run, metric: str, of: str = "test") -> np.ndarray:
    """Points from the run's own test split and its tests at other lengths, pooled in bins."""
    grouping = "by_distance" if metric == "closing_memory" else "by_length"
    counted = {"closing_memory": "closings", "classification_accuracy": "strings"}
    points = []
    others = (test.breakdown for test in run.other_tests if test.changes_length_alone)
    for breakdown in (run.result.breakdown, *others):
        table = breakdown.get(of, {}).get(grouping, {})
        counts = table.get(counted.get(metric, "entries"), {})
        points += [(int(x), y, counts.get(x, 1)) for x, y in table.get(metric, {}).items()]
    if not points:
        return np.zeros((0, 2))
    x, y, weights = np.array(points).T
    # Bins widen with the length, since long strings are spread thinly.
    bins = np.unique(np.floor(np.log(x + 8) * 12), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    return np.column_stack([np.bincount(bins, weights * v) / totals for v in (x, y)])
