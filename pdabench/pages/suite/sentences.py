"""Says in words who is ahead on one language, and what is not decided."""

from pdabench.analysis.cells import LanguageResults
from pdabench.pages.sentences import leads_in_words
from pdabench.wording import listed

_WHERE = {"same": "At the lengths of training", "long": "On longer strings"}


def who_is_ahead(results: LanguageResults) -> str:
    sentences = []
    for test, ranking in results.rankings.items():
        rivals = [model for model in ranking.models if model.converged and not model.sees_future]
        if len(rivals) > 1:
            claims = leads_in_words(ranking, lambda models: [model.name for model in models])
            has_seeds = len(rivals[0].by_seed) > 1
            tie = "none is clearly ahead" if has_seeds else "one seed decides nothing"
            sentences.append(f"{_WHERE[test]}, {'; '.join(claims) or tie}.")
    return " ".join(sentences)


def what_is_open(results: LanguageResults) -> str:
    sentences = []
    if unsettled := [cell.name for cell in results.cells if cell.seeds and not cell.converged]:
        sentences.append(f"Not decided for {listed(unsettled)}, which did not converge.")
    if failed := [cell.name for cell in results.cells if cell.error]:
        sentences.append(f"No result for {listed(failed)}.")
    return " ".join(sentences)


def verdict(results: LanguageResults) -> str:
    sentences = f"{who_is_ahead(results)} {what_is_open(results)}".strip()
    return sentences or "No two backbones can be compared."
