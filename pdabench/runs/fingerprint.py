"""What a user's class computes, as a few numbers that a run stores.

They show a change that the source does not, such as in an environment variable that it reads.
"""

from pdabench.runs.result import Stored


class Fingerprint(Stored):
    """A backbone's results from a fixed seed and on fixed inputs, whatever the run's own are."""

    input_size: int
    width: int
    tolerance: float
    """How far rounding may move a result on the device that computed it, relative to its norm."""
    results: dict[str, tuple[float, float]]
    """The norm of each result, and its product with a fixed random vector."""

    def difference_from(self, other: "Fingerprint") -> str:
        """Name the first result that differs, or return "" if none does."""
        tolerance = max(self.tolerance, other.tolerance)
        for name in self.results | other.results:
            ours, theirs = (each.results.get(name, (0, 0)) for each in (self, other))
            slack = tolerance * max(ours[0], theirs[0])
            if any(abs(first - second) > slack for first, second in zip(ours, theirs, strict=True)):
                return name
        return ""


def are_other_models(first: Fingerprint | None, second: Fingerprint | None) -> bool:
    """Return whether two runs are known to have classes that compute otherwise."""
    if first is None or second is None:
        return False
    is_same_size = (first.input_size, first.width) == (second.input_size, second.width)
    return is_same_size and bool(first.difference_from(second))
