"""What pdabench's own code computes for a config, as a few numbers that a run stores.

Two versions of the code count as the same for a run if they give the same numbers. So an edit to a
comment keeps every result, and an edit to a loss keeps none that used it.
"""

import math

from pdabench.runs.result import Stored


class Behaviour(Stored):
    """The outcome of a rehearsal: a few steps of training on a small sample, from a fixed seed."""

    recipe: int
    """The version of the rehearsal itself."""
    data_seed: int
    data: str
    """A digest of the sample."""
    tolerance: float
    values: dict[str, float]

    def is_comparable_to(self, other: "Behaviour") -> bool:
        return (self.recipe, self.data_seed) == (other.recipe, other.data_seed)

    def change_since(self, stored: "Behaviour") -> str:
        """Say what the code now computes otherwise than it did, or return "" if nothing.

        A value that only one of them has does not count, so a release may add a metric.
        """
        if self.data != stored.data:
            return "pdabench now draws or labels other examples"
        tolerance = max(self.tolerance, stored.tolerance)
        for name, value in self.values.items():
            before = stored.values.get(name, value)
            if not math.isclose(value, before, rel_tol=tolerance, abs_tol=tolerance / 100):
                return (
                    "pdabench's code now computes something else: in a few seeded steps, "
                    f"{name} was {before:.6g} and is {value:.6g}"
                )
        return ""
