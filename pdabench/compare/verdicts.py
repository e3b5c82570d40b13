"""Who is ahead of whom, and what is not decided."""

from collections.abc import Sequence

from pdabench.compare.cells import TESTS, Cell
from pdabench.compare.convergence import TOLERANCE
from pdabench.report.statistics import paired_difference

RULE = (
    "One backbone is ahead of another if both have converged, its mean is higher by more than "
    f"{TOLERANCE}, and the 95% interval of the difference, paired by seed, lies above 0."
)


def may_compete(cell: Cell, test: str) -> bool:
    return cell.converged and not cell.sees_future and bool(cell.values(test))


def is_ahead(cell: Cell, other: Cell, test: str) -> bool:
    if cell.language != other.language or not (
        may_compete(cell, test) and may_compete(other, test)
    ):
        return False
    lead = paired_difference(other.values(test), cell.values(test))
    return lead is not None and lead.margin is not None and lead.mean > max(TOLERANCE, lead.margin)


def ahead_of(cell: Cell, cells: Sequence[Cell]) -> dict[str, Sequence[str]]:
    return {test: [o.backbone for o in cells if is_ahead(cell, o, test)] for test in TESTS}


def leads(cell: Cell, cells: Sequence[Cell], test: str) -> bool:
    """It is ahead of another, and behind none."""
    is_behind = any(is_ahead(other, cell, test) for other in cells)
    return bool(ahead_of(cell, cells)[test]) and not is_behind


def verdict(cells: Sequence[Cell]) -> str:
    """A few sentences on the cells of one language."""
    sentences = []
    for test, where in zip(TESTS, ("At the lengths of training", "On longer strings"), strict=True):
        rivals = [cell for cell in cells if may_compete(cell, test)]
        if len(rivals) < 2:
            continue
        winners: dict[tuple[str, ...], list[str]] = {}
        for cell in rivals:
            if beaten := tuple(ahead_of(cell, cells)[test]):
                winners.setdefault(beaten, []).append(cell.backbone)
        claims = [
            f"{listed(names)} {'is' if len(names) == 1 else 'are'} ahead of {listed(beaten)}"
            for beaten, names in sorted(winners.items(), key=lambda item: -len(item[0]))
        ]
        tie = "one seed decides nothing" if len(rivals[0].seeds) < 2 else "none is clearly ahead"
        sentences.append(f"{where}, {'; '.join(claims) or tie}.")
    if unsettled := [cell.backbone for cell in cells if cell.seeds and not cell.converged]:
        sentences.append(f"Not decided for {listed(unsettled)}, which did not converge.")
    if failed := [cell.backbone for cell in cells if cell.error]:
        sentences.append(f"No result for {listed(failed)}.")
    return " ".join(sentences) or "No two backbones can be compared."


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
