"""The table of all runs, and the view of each that a click on its row opens."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pdabench.config.identity import decomposition_label
from pdabench.config.keys import flatten
from pdabench.report import figures, lengths, probes
from pdabench.report.chart import Chart
from pdabench.report.comparison import marked, terms_of
from pdabench.report.convergence import validation_curve, why_not_converged
from pdabench.report.entrants import has_converged, headline_metrics, validated, was_trained
from pdabench.report.other_tests import longest_test, view_link
from pdabench.report.page import Block, Section, Stacks
from pdabench.report.pairs import Pair, settings_text
from pdabench.report.table import Table
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import kept_values

_ORDER = ["setting", "decomposition", "seed", "test", "longer", "validation", "baseline", "picked"]
_TERMS = {
    "test, validation": "The run's metric, at its kept epoch. The CSV file has every metric.",
    "longer": "The same on the longest strings that it was tested on.",
    "picked": "Whether validation picked its settings.",
}


def runs_table(pairs: Sequence[Pair], picked: Collection[str] | None = None) -> Table:
    """`picked` has the keys of the runs whose settings validation picked."""
    runs = [(pair, run) for pair in pairs for run in pair.runs]
    table = Table.of("runs", [_run_record(pair, run, picked) for pair, run in runs])
    table.records = [
        record
        | {
            name.replace("/", "_"): value
            for name, value in kept_values(run.result.kept_epochs).items()
            if name.startswith("val/")
        }
        | {f"test_{name}": value for name, value in run.result.test.items()}
        for record, (_, run) in zip(table.records, runs, strict=True)
    ]
    table.page_order = [*_ORDER, *(name for name in table.columns if name != "folder")]
    if not any(pair.has_sides for pair in pairs):
        table.page_order.remove("decomposition")
    table.keywords = [_keywords(run) for _, run in runs]
    table.terms = terms_of((run, m) for _, run in runs for m in headline_metrics(run)[:1]) | {
        term: text for term, text in _TERMS.items() if term.split(",")[0] in table.columns
    }
    return table


def _keywords(run: FinishedRun) -> str:
    settings = flatten(run.result.config)
    usual = ("model.lr", "model.layers", "model.backbone")
    return settings_text(settings, {*run.identity, *usual} & settings.keys())


def _run_record(pair: Pair, run: FinishedRun, picked: Collection[str] | None) -> dict[str, Any]:
    record: dict[str, Any] = {
        "setting": view_link(run, pair.label),
        "decomposition": decomposition_label(run.config),
        "folder": str(run.folder.path),
        "seed": run.config.seed,
    }
    for metric in headline_metrics(run)[:1]:
        phase, longer = (
            run.result.phases[run.result.from_phase[metric]],
            longest_test([run], metric),
        )
        record |= {
            "metric": marked(run, metric),
            "test": run.result.test[metric],
            "longer": longer.other.mean if longer else None,
            "validation": validated(run, metric),
            "baseline": run.result.baseline.get(metric),
            "picked": None if picked is None else run.key() in picked,
            "converged": has_converged(run, metric),
            "kept epoch": phase.best_epoch + 1,
            "epochs": phase.epochs,
        }
    return record


def run_views(pairs: Sequence[Pair]) -> dict[str, Section]:
    """By the target of the links to them."""
    return {
        view_link(run, "").target: _view(f"{pair.side_label(side)}, seed {run.config.seed}", run)
        for pair in pairs
        for side, runs in pair.sides.items()
        for run in runs
    }


def _view(title: str, run: FinishedRun) -> Section:
    view = Section(title, [f"In {run.folder.path}, with {run.result.parameters:,} parameters."])
    for metric in (metric for metric in headline_metrics(run) if was_trained(run, metric)):
        cause = why_not_converged(validation_curve(run, metric))
        view.blocks.append(f"{metric} has {f'not converged: {cause}' if cause else 'converged'}.")
    view.blocks += run.result.notes.values()
    charts = [
        figures.learning_curves(title, [run], {}),
        Chart("", "Test scores by length", lengths.length_panels({"this run": [run]})),
    ]
    parts: dict[str, Sequence[Block]] = {
        "Scores": [_scores(run)],
        "Curves": [chart for chart in charts if chart.panels],
        "Probes": _probes(run),
        "Predictions on the test split": _examples(title, run),
        "Settings": [_settings(run)],
    }
    view.blocks += [Section(name, [*map(_unsaved, own)]) for name, own in parts.items() if own]
    return view


def _unsaved(block: Block) -> Block:
    """Files for every view would make the page large, and slow to write."""
    return replace(block, name="") if isinstance(block, Table | Chart) else block


def _scores(run: FinishedRun) -> Table:
    result = run.result
    records = [
        {
            "metric": marked(run, metric),
            "test": value,
            "validation": validated(run, metric) if metric in result.from_phase else None,
            "baseline": result.baseline.get(metric),
        }
        | {test.label: test.test.get(metric) for test in run.other_tests}
        for metric, value in result.test.items()
    ]
    terms = terms_of((run, metric) for metric in result.test)
    return Table.of("", records, 4, terms=terms, is_sortable=False)


def _probes(run: FinishedRun) -> list[Block]:
    probed = [(f"after phase {finding.phase}", [finding]) for finding in run.probings]
    charts = (probes.probe_chart(label, findings) for label, findings in probed)
    return [*probes.verdict_tables(probed), *charts] if probed else []


def _examples(title: str, run: FinishedRun) -> list[Block]:
    examples = run.result.examples
    if stacks := [Stacks(e.tokens, e.true, e.predicted) for e in examples if not e.pictures]:
        return ["Stacks read bottom first, · is an empty slot, and mistakes are marked.", *stacks]
    pictures = list(figures.example_charts(title, run, examples))
    return ["Black is 0 and white is 1.", *pictures] if pictures else []


def _settings(run: FinishedRun) -> Table:
    """Those that differ from the defaults come first, in bold."""
    settings = sorted(flatten(run.result.config).items(), key=lambda s: s[0] not in run.identity)
    rows = [[key, v if isinstance(v, str) else json.dumps(v)] for key, v in settings]
    bold = [(row, 1) for row, (key, _) in enumerate(settings) if key in run.identity]
    return Table("", ["key", "value"], rows, 2, bold=bold, terms={"bold": "Not the default."})
