"""Shows who is ahead of whom, in the same way on every page."""

from pdabench.analysis.model_scores import ModelScores
from pdabench.analysis.ranking import NO_CLEAR_DIFFERENCE, TOO_FEW_SEEDS, Ranking
from pdabench.pages.sentences import Names, all_or_each, plain_names, within
from pdabench.pages.table import Table

_AHEAD, _TOO_FEW = "ahead of", "too few seeds to compare with"
_PLACE = (
    "A range, since rows that no test tells apart may come in any order. It counts the rows that "
    "may be compared with this one. Where they have enough seeds and neither is ahead, there is no "
    "clear difference."
)


def standing_in_words(model: ModelScores, ranking: Ranking, names_of: Names = plain_names) -> str:
    """Give a model's mean, its place, and whom it is ahead of, behind or not told apart from."""
    place = f", place {_place_of(model, ranking)}" if ranking.rivals_of(model) else ""
    sentences = [f"{model.estimate.mean:.3f}{place}."]
    for relation, rivals in _relations_of(model, ranking, names_of).items():
        sentences.append(f"{relation.capitalize()} {rivals}.")
    return " ".join(sentences)


def standings_table(ranking: Ranking) -> Table:
    """Return a row for each model that may be compared with another."""
    records = []
    for model in filter(ranking.rivals_of, ranking.models):
        relations = _relations_of(model, ranking, plain_names)
        records.append(
            {
                "model": model.name,
                "score": model.estimate,
                "place": _place_of(model, ranking),
                _AHEAD: relations.get(_AHEAD),
                _TOO_FEW: relations.get(_TOO_FEW),
            }
        )
    caption = f"The mean test scores{within(ranking.models)}."
    return Table.of("", records, caption=caption, terms={"place": _PLACE}, is_sortable=False)


def _place_of(model: ModelScores, ranking: Ranking) -> str:
    best, worst, count = ranking.places_of(model)
    return f"{best} to {worst} of {count}" if worst > best else f"{best} of {count}"


def _relations_of(model: ModelScores, ranking: Ranking, names_of: Names) -> dict[str, str]:
    """Return the names of a model's rivals, under how it stands to them."""
    undecided = ranking.undecided(model)
    relations = {
        "behind": ranking.behind(model),
        _AHEAD: ranking.ahead_of[model],
        "no clear difference from": undecided.get(NO_CLEAR_DIFFERENCE),
        _TOO_FEW: undecided.get(TOO_FEW_SEEDS),
    }
    count = len(ranking.rivals_of(model))
    return {
        relation: all_or_each(rivals, count, names_of)
        for relation, rivals in relations.items()
        if rivals
    }
