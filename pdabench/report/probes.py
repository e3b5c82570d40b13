"""The report's sections on probes and interventions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from pdabench.report.page import Picture, Section, Table
from pdabench.report.pairs import Pair
from pdabench.report.plotting import BLUE, GREEN, GREY, ORANGE, grid, legend
from pdabench.report.statistics import by_key, mean_text
from pdabench.runs.probing import COLUMNS, KINDS, SWAPS, Probing, slot_means

_LOOKS = {
    "accuracy": {"color": BLUE, "marker": "o", "label": "the model"},
    "untrained": {"color": ORANGE, "marker": "s", "linestyle": "--", "label": "untrained"},
    "last_tokens": {"color": GREEN, "marker": "^", "linestyle": "-.", "label": "last tokens"},
    "shuffled": {"color": GREY, "marker": "x", "linestyle": ":", "label": "shuffled labels"},
}


def probe_sections(pairs: Sequence[Pair], details: int) -> list[Section]:
    probed = list(_probed(pairs))
    if not probed:
        return [Section("Probes", ["None of these runs has been probed: pdabench probe RUN"])]
    probes, swaps = [], []
    for label, findings in probed:
        for key, rows in by_key(slot_means(f.probes).items() for f in findings).items():
            probes.append([label, *key, *(mean_text(rows, c) for c in COLUMNS), str(len(rows))])
        by_site = by_key(_successes(finding).items() for finding in findings)
        for site, rows in by_site.items():
            swaps.append([label, site, *(mean_text(rows, swap) for swap in SWAPS), str(len(rows))])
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
        notes = {key: text for finding in findings for key, text in finding.notes.items()}.values()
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
            by_phase = by_key(((p.key, p) for p in run.probings) for run in runs)
            for (phase, strings), findings in sorted(by_phase.items()):
                name = pair.first.config.phases[phase]
                label = f"{pair.side_label(side)}, after phase {phase} ({name})"
                yield f"{label}, on {strings:,} strings", findings


def _successes(finding: Probing) -> dict[str, dict[str, float]]:
    sites: dict[str, dict[str, float]] = defaultdict(dict)
    for row in finding.interventions:
        sites[row["site"]][row["swap"]] = row["success"]
    return sites


def _probe_figure(findings: Sequence[Probing]) -> Figure:
    records = by_key(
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
