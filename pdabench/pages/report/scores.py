"""The report's sections on the scores at the settings that validation picked, and on the search."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pdabench.analysis.comparisons import Comparison, ModelGroup
from pdabench.analysis.lengths import longest_string, longest_test
from pdabench.analysis.run_scores import parameter_count, validated
from pdabench.analysis.settings import settings_text
from pdabench.analysis.statistics import BAR_RULE, estimate
from pdabench.pages.page import PageSection
from pdabench.pages.report import figures
from pdabench.pages.report.all_scores import marked, terms_of
from pdabench.pages.report.answer import named_notes
from pdabench.pages.sentences import NOT_CONVERGED, marked_name, most_steps
from pdabench.pages.table import Table
from pdabench.util.wording import counted, file_name

_TERMS = {
    "test": "The mean over seeds ± their standard deviation. One seed has none.",
    "baseline": "What a simple rule, such as one with no memory, scores on the same data.",
    "validation": "At the kept epoch, on the split that picks epochs and settings.",
    "longer": "The score on the longest strings that were tested. The same seeds' short scores "
    "stand beside it further down.",
    "picked": "The searched settings that validation picked.",
}


def comparison_section(comparison: Comparison, has_chart: bool) -> PageSection:
    records = list(map(_score_record, comparison.groups))
    name = file_name("scores", comparison.subject, comparison.metric)
    table = Table.of(name, records)
    table.terms = {comparison.metric: comparison.meaning.explanation}
    table.terms |= {term: text for term, text in _TERMS.items() if term in table.columns}
    if not all(group.scores.converged for group in comparison.groups):
        table.terms |= {NOT_CONVERGED: "Not converged, so more steps may change it."}
    table.terms |= terms_of((e.first, e.metric) for e in comparison.groups if e.scores.sees_future)
    table.caption, table.footnotes = _caption(comparison), named_notes(comparison.groups)
    table.constants = {"data": comparison.subject, "metric": comparison.metric}
    table.records = [
        record
        | {
            "max_length": longest_string(group.runs[0].result) or None,
            "step_limit": group.scores.step_limit,
        }
        for record, group in zip(table.records, comparison.groups, strict=True)
    ]
    caption = f"{table.caption} {BAR_RULE}"
    charts = [replace(figures.score_chart(comparison), caption=caption)] if has_chart else []
    return PageSection(f"{comparison.subject}: {comparison.metric}", [*charts, table])


def _caption(comparison: Comparison) -> str:
    groups = comparison.groups
    longest = max(longest_string(run.result) for group in groups for run in group.runs)
    lengths = f", at lengths of up to {longest:,}" if longest else ""
    sentences = [f"Test {comparison.metric} on {comparison.subject}{lengths}: {_means_of(groups)}."]
    if not all(group.scores.converged for group in groups):
        sentences.append(f"{NOT_CONVERGED} has not converged.")
    if any(group.scores.sees_future for group in groups):
        sentences.append("† sees later symbols.")
    return " ".join(sentences)


def _means_of(groups: Sequence[ModelGroup]) -> str:
    *fewer, most = sorted({len(group.runs) for group in groups})
    seeds = " or ".join([*map(str, fewer), counted(most, "seed")])
    steps = most_steps([group.scores for group in groups])
    spread = " ± their standard deviation" if most > 1 else ""
    return f"the mean over {seeds}{spread}" + (f", within {steps:,} steps" if steps else "")


def _score_record(group: ModelGroup) -> dict[str, Any]:
    validations = (validated(run, group.metric) for run in group.runs)
    validation = estimate([value for value in validations if value is not None])
    longer = longest_test(group.runs, group.metric)
    return {
        "model": marked_name(group.scores),
        "test": group.scores.estimate,
        "baseline": group.scores.baseline,
        "longer": longer.other if longer else None,
        "validation": validation.mean if validation else None,
        "seeds": len(group.runs),
        "converged seeds": group.converged_seeds,
        "picked": settings_text(group.picked.values, group.varied_keys),
        "parameters": parameter_count(group.runs[0], group.metric),
        "longer up to": longer.longest if longer else None,
    }


def sides_table(comparisons: Sequence[Comparison]) -> Table:
    pairs = [(comparison, sides) for comparison in comparisons for sides in comparison.sides]
    records = [
        {
            "model": sides.forced.model,
            "verdict": sides.verdict,
            "forced": sides.forced.scores.estimate,
            "latent": sides.latent.scores.estimate,
            "latent − forced": sides.difference,
            "paired seeds": sides.difference.seeds if sides.difference else 0,
            "baseline": sides.forced.scores.baseline,
            "data": comparison.subject,
            "metric": marked(sides.forced.first, comparison.metric),
        }
        for comparison, sides in pairs
    ]
    terms = terms_of((sides.forced.first, comparison.metric) for comparison, sides in pairs) | {
        "forced": "Each stack slot is read from its own part of the model's output.",
        "latent": "Each slot is read from the whole output.",
        "latent − forced": "Over the seeds that both sides have, each side at its own pick.",
    }
    groups = [group for _, sides in pairs for group in (sides.forced, sides.latent)]
    caption = f"Test scores as {_means_of(groups)}." if groups else ""
    return Table.of("forced_against_latent", records, terms=terms, caption=caption)


def search_table(comparisons: Sequence[Comparison]) -> Table:
    """Return the table of what was searched. It has no test scores, so none are picked on."""
    records = [
        {
            "model": group.name,
            "searched": settings_text(candidate.values, group.varied_keys),
            "validation": group.validation(candidate),
            "validation loss": group.validation(candidate, "loss"),
            "outcome": "picked"
            if candidate is group.picked
            else "diverged" * candidate.has_diverged,
            "shared seeds": len(group.shared_seeds),
            "data": comparison.subject,
            "metric": comparison.metric,
        }
        for comparison in comparisons
        for group in comparison.groups
        for candidate in group.candidates
        if group.varied_keys
    ]
    picks = [(row, 1) for row, record in enumerate(records) if record["outcome"] == "picked"]
    about = (
        "The mean at the kept epoch, over the seeds that all of a model's settings share. A tie "
        "goes to more seeds, then to a rate inside the range, and then to the lower loss. "
        "A setting that diverged is out. Where runs have a target, those that reach it come first, "
        "and longer validation strings decide among them."
    )
    return Table.of("search", records, 4, bold=picks, terms={"validation": about})
