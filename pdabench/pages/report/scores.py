"""The report's tables of scores: at the selected settings, of the search, and of every setting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pdabench.analysis.comparisons import Comparison
from pdabench.analysis.lengths import longest_string, longest_test
from pdabench.analysis.model_scores import Candidate, ModelScores, Search
from pdabench.analysis.run_scores import parameter_count, reference, validated
from pdabench.analysis.settings import DECOMPOSITIONS, Setting, settings_text
from pdabench.analysis.statistics import BAR_RULE, Estimate, estimate
from pdabench.pages.page import PageSection
from pdabench.pages.report import figures
from pdabench.pages.report.answer import named_notes
from pdabench.pages.sentences import (
    NOT_CONVERGED,
    marked,
    marked_name,
    most_steps,
    seed_counts_in_words,
    terms_of,
)
from pdabench.pages.standings import standings_table
from pdabench.pages.table import Table
from pdabench.util.wording import file_name

_TERMS = {
    "test": "The mean over seeds ± their standard deviation. One seed has none.",
    "baseline": "What a simple rule, such as one with no memory, scores on the same data.",
    "validation": "At the kept epoch, on the split that picks epochs and settings.",
    "longer": "The score on the longest strings that were tested. The same seeds' short scores "
    "stand beside it further down.",
    "picked": "The searched settings that validation picked.",
}


def comparison_section(comparison: Comparison, has_chart: bool) -> PageSection:
    """Return the table of a comparison's models, each at its selected setting, and its chart."""
    records = list(map(_score_record, comparison.models))
    name = file_name("scores", comparison.subject, comparison.metric)
    table = Table.of(name, records)
    table.terms = {comparison.metric: comparison.meaning.explanation}
    table.terms |= {term: text for term, text in _TERMS.items() if term in table.columns}
    if not all(model.converged for model in comparison.models):
        table.terms |= {NOT_CONVERGED: "Not converged, so more steps may change it."}
    table.terms |= terms_of(
        (model.runs[0], model.metric) for model in comparison.models if model.sees_future
    )
    table.caption, table.footnotes = _caption(comparison), named_notes(comparison.models)
    table.constants = {"data": comparison.subject, "metric": comparison.metric}
    table.records = [
        record
        | {
            "max_length": longest_string(model.runs[0].result) or None,
            "step_limit": model.step_limit,
        }
        for record, model in zip(table.records, comparison.models, strict=True)
    ]
    caption = f"{table.caption} {BAR_RULE}"
    charts = [replace(figures.score_chart(comparison), caption=caption)] if has_chart else []
    section = PageSection(f"{comparison.subject}: {comparison.metric}", [*charts, table])
    if (standings := standings_table(comparison.ranking)).rows:
        section.blocks.append(PageSection("Who is ahead", [standings], folded=True))
    return section


def _caption(comparison: Comparison) -> str:
    models = comparison.models
    longest = max(longest_string(run.result) for model in models for run in model.runs)
    lengths = f", at lengths of up to {longest:,}" if longest else ""
    sentences = [f"Test {comparison.metric} on {comparison.subject}{lengths}: {_means_of(models)}."]
    if not all(model.converged for model in models):
        sentences.append(f"{NOT_CONVERGED} has not converged.")
    if any(model.sees_future for model in models):
        sentences.append("† sees later symbols.")
    return " ".join(sentences)


def _means_of(models: Sequence[ModelScores]) -> str:
    seeds = seed_counts_in_words(len(model.runs) for model in models)
    steps = most_steps(models)
    spread = " ± their standard deviation" if any(len(model.runs) > 1 for model in models) else ""
    return f"the mean over {seeds}{spread}" + (f", within {steps:,} steps" if steps else "")


def _score_record(model: ModelScores) -> dict[str, Any]:
    """Return a model's row in the table of a comparison."""
    validations = (validated(run, model.metric) for run in model.runs)
    validation = estimate([value for value in validations if value is not None])
    longer = longest_test(model.runs, model.metric)
    return {
        "model": marked_name(model),
        "test": model.estimate,
        "baseline": model.baseline,
        "longer": longer.score if longer else None,
        "validation": validation.mean if validation else None,
        "seeds": len(model.runs),
        "converged seeds": model.converged_seeds,
        "picked": settings_text(model.search.picked.values, model.search.varied_keys),
        "parameters": parameter_count(model.runs[0], model.metric),
        "longer up to": longer.longest if longer else None,
    }


def sides_table(comparisons: Sequence[Comparison]) -> Table:
    """Return a row for each model that was trained both forced and latent."""
    pairs = [(comparison, sides) for comparison in comparisons for sides in comparison.sides]
    records = [
        {
            "model": sides.forced.pair_name,
            "verdict": sides.verdict,
            "forced": sides.forced.estimate,
            "latent": sides.latent.estimate,
            "latent − forced": sides.difference,
            "paired seeds": sides.difference.seeds if sides.difference else 0,
            "baseline": sides.forced.baseline,
            "data": comparison.subject,
            "metric": marked(sides.forced.runs[0], comparison.metric),
        }
        for comparison, sides in pairs
    ]
    terms = terms_of((sides.forced.runs[0], comparison.metric) for comparison, sides in pairs) | {
        "forced": "Each stack slot is read from its own part of the model's output.",
        "latent": "Each slot is read from the whole output.",
        "latent − forced": "Over the seeds that both sides have, each side at its own pick.",
    }
    models = [model for _, sides in pairs for model in (sides.forced, sides.latent)]
    caption = f"Test scores as {_means_of(models)}." if models else ""
    return Table.of("forced_against_latent", records, terms=terms, caption=caption)


def search_table(comparisons: Sequence[Comparison]) -> Table:
    """Return the table of what was searched. It has no test scores, so none are picked on."""
    records = [
        {
            "model": model.name,
            "searched": settings_text(candidate.values, model.search.varied_keys),
            "validation": candidate.mean_validation(model.search.shared_seeds, model.metric),
            "validation loss": candidate.mean_validation(
                model.search.shared_seeds, model.metric, "loss"
            ),
            "outcome": _outcome(candidate, model.search),
            "shared seeds": len(model.search.shared_seeds),
            "data": comparison.subject,
            "metric": comparison.metric,
        }
        for comparison in comparisons
        for model in comparison.models
        for candidate in model.search.candidates
        if model.search.varied_keys
    ]
    picks = [(row, 1) for row, record in enumerate(records) if record["outcome"] == "picked"]
    about = (
        "The mean at the kept epoch, over the seeds that all of a model's settings share. A tie "
        "goes to more seeds, then to a rate inside the range, and then to the lower loss. "
        "A setting that diverged is out. Where runs have a target, those that reach it come first, "
        "and longer validation strings decide among them."
    )
    return Table.of("search", records, 4, bold=picks, terms={"validation": about})


def _outcome(candidate: Candidate, search: Search) -> str:
    if candidate is search.picked:
        return "picked"
    return "diverged" if candidate.has_diverged else ""


def _figures_of(value: Estimate | None) -> dict[str, Any]:
    if value is None:
        return {"mean": None, "std": None, "seeds": 0}
    return {"mean": value.mean, "std": value.std, "seeds": value.seeds}


def _four_digits(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _references(setting: Setting, metric: str) -> dict[str, float | None]:
    return {name: reference(setting.runs, metric, name) for name in ("baseline", "ceiling")}


def _sides_row(setting: Setting, metric: str) -> tuple[dict[str, str], dict[str, Any]]:
    """Return one metric of one setting, as the page's texts and as the CSV file's values."""
    language, backbone = setting.names
    names = {"language": language, "backbone": backbone, "settings": setting.details}
    means = {side: setting.estimate(side, metric) for side in DECOMPOSITIONS}
    difference = setting.difference(metric)
    references = _references(setting, metric)
    sizes = {
        side: runs[0].result.parameters if runs else None for side, runs in setting.sides.items()
    }
    texts = {
        **names,
        "metric": marked(setting.first, metric),
        **{side: mean.text() if mean else "" for side, mean in means.items()},
        "latent − forced": difference.text(signed=True) if difference else "",
        "baseline": _four_digits(references["baseline"]),
        "causal best": _four_digits(references["ceiling"]),
        "seeds": " / ".join(str(mean.seeds if mean else 0) for mean in means.values()),
        "parameters": " / ".join(f"{size:,}" if size else "–" for size in sizes.values()),
        "paired seeds": str(difference.seeds if difference else 0),
    }
    record: dict[str, Any] = {
        **names,
        "metric": metric,
        "sees_future": metric in setting.first.result.sees_future,
    }
    for name, mean in (means | {"difference": difference}).items():
        record |= {f"{name}_{part}": figure for part, figure in _figures_of(mean).items()}
    record |= references | {f"{side}_parameters": size for side, size in sizes.items()}
    return texts, record


def with_every_metric(settings: Sequence[Setting]) -> list[tuple[Setting, str]]:
    """Pair each setting with each of its test metrics."""
    return [(setting, metric) for setting in settings for metric in setting.first.result.test]


def sides_by_setting(name: str, scored: Sequence[tuple[Setting, str]]) -> Table:
    """Return a row for each setting and metric, with its forced and its latent score."""
    texts, records = zip(*(_sides_row(setting, metric) for setting, metric in scored), strict=True)
    columns = [
        column
        for column in texts[0]
        if column not in ("settings", "causal best") or any(row[column] for row in texts)
    ]
    rows = [[row[column] for column in columns] for row in texts]
    terms = terms_of((setting.first, metric) for setting, metric in scored)
    terms["seeds, parameters"] = "They read forced / latent."
    if "causal best" in columns:
        terms["causal best"] = "The most that a model which sees no later symbol can get."
    return Table(name, columns, rows, columns.index("metric") + 1, list(records), terms=terms)


def task_table(task: str, settings: Sequence[Setting]) -> Table:
    """Return the table of all metrics for a task that has no forced and latent runs."""
    scored = with_every_metric(settings)
    records: list[dict[str, Any]] = []
    rows = []
    for setting, metric in scored:
        if (mean := setting.estimate("forced", metric)) is None:
            continue
        names = {"setting": setting.label, "metric": marked(setting.first, metric)}
        size = parameter_count(setting.first, metric)
        references = _references(setting, metric)
        records.append(names | _figures_of(mean) | references | {"parameters": size})
        texts = map(_four_digits, references.values())
        rows.append([*names.values(), mean.text(), *texts, str(mean.seeds), f"{size:,}"])
    columns = ["setting", "metric", "test", "baseline", "best possible", "seeds", "parameters"]
    terms = terms_of((setting.first, metric) for setting, metric in scored)
    return Table(task, columns, rows, 2, records, terms=terms)
