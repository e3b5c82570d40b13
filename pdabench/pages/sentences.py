"""Puts verdicts into words, for both the report and the page of a comparison."""

from collections.abc import Callable, Iterable, Sequence

from pdabench.analysis import ranking
from pdabench.analysis.model_scores import ModelScores
from pdabench.runs.finished import FinishedRun
from pdabench.runs.result import SEES_FUTURE
from pdabench.util.wording import counted, listed

Names = Callable[[Sequence[ModelScores]], list[str]]
"""Gives the names by which a sentence lists some models."""

NOT_CONVERGED = "*"
ONLY_IN_DISTRIBUTION = "Only at the lengths of training."
_MOST_LISTED = 3
_ANSWERS = {
    "yes": ("Yes.", ""),
    "partly": ("Only partly.", ""),
    "no": ("No.", ""),
    "needs no memory": ("Not decided.", " This data needs no memory."),
    "needs more training": ("Not decided.", " Longer training may change that."),
}


def marked_name(model: ModelScores) -> str:
    """Return a model's name, with * if it has not converged and † if it is not causal."""
    name = model.name if model.converged else f"{model.name} {NOT_CONVERGED}"
    return with_dagger(name, model.sees_future)


def with_dagger(text: str, sees_future: bool) -> str:
    """Add the † that marks the figures of a model which sees later symbols."""
    return f"{text} †" if sees_future else text


def marked(run: FinishedRun, metric: str) -> str:
    """Return a metric's name, with a † if the run's model sees the symbols that it predicts."""
    return with_dagger(metric, metric in run.result.sees_future)


def terms_of(scored: Iterable[tuple[FinishedRun, str]]) -> dict[str, str]:
    """Return the explanation of each metric, under the name that the tables give it."""
    return {
        marked(run, metric): SEES_FUTURE
        if metric in run.result.sees_future
        else run.config.definition.meaning(metric).explanation
        for run, metric in scored
    }


def paragraph(*sentences: str) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, sentences))


def seed_counts_in_words(counts: Iterable[int]) -> str:
    """Return a text such as "3 or 5 seeds", for rows with these numbers of seeds."""
    *fewer, most = sorted(set(counts)) or [0]
    return " or ".join([*map(str, fewer), counted(most, "seed")])


def answer_of(metric: str, models: Sequence[ModelScores], names_of: Names) -> tuple[str, str]:
    """Return a short answer, such as "Yes.", and a sentence with its evidence.

    `models` has the best first. The short answer is empty for a metric that shows no memory.
    """
    best, score = models[0], models[0].estimate
    seeds = _on_one_seed([best])
    baseline = "" if best.baseline is None else f", against a baseline of {best.baseline:.3f}"
    subject = best.name
    if worse := [model for model in models if model.estimate.mean != score.mean]:
        subject += (
            f", whose mean is better than that of {all_or_each(worse, len(models) - 1, names_of)},"
        )
    if (memory := ranking.ANSWERING_METRICS.get(metric)) is None:
        return "", f"{subject} has {metric} {score.text(3)}{seeds}{baseline}."
    word, remark = _ANSWERS[verdict := ranking.does_any_learn(models)]
    if verdict == "yes" and len(models) > 1:
        learned = ranking.having_learned(models)
        others = [model for model in models if model not in learned]
        sentence = (
            f"{_with_verb(names_of(learned), 'gets', 'get')} {memory} right at "
            f"{ranking.LEARNED} of positions or more{_on_one_seed(learned)}{baseline}."
        )
        if others:
            sentence += f" {_with_verb(names_of(others), 'does', 'do')} not{within(others)}."
        return word, sentence
    share = f"{memory} right at {score.text(3)} of positions"
    limit = within(models) if verdict != "yes" else ""
    return word, f"{subject} gets {share}{limit}{seeds}{baseline}.{remark}"


def _on_one_seed(models: Sequence[ModelScores]) -> str:
    return " on one seed" if all(model.estimate.seeds == 1 for model in models) else ""


def all_or_each(models: Sequence[ModelScores], rival_count: int, names_of: Names) -> str:
    """List the models by name, or as "all 5 others" if they are many and are all the rivals."""
    if len(models) == rival_count > _MOST_LISTED:
        return f"all {rival_count} others"
    return listed(names_of(models))


def within(models: Sequence[ModelScores]) -> str:
    """Return a text such as " within 3,000 steps", or "" if the models had different limits."""
    return f" within {most_steps(models):,} steps" if ranking.shared_limit(models) else ""


def most_steps(models: Sequence[ModelScores]) -> int:
    """Return a number of steps that no seed of these models went past."""
    return max(max(model.step_limit or 0, model.steps_trained) for model in models)


def plain_names(models: Sequence[ModelScores]) -> list[str]:
    return [model.name for model in models]


def _with_verb(names: list[str], singular: str, plural: str) -> str:
    return f"{listed(names)} {singular if len(names) == 1 else plural}"
