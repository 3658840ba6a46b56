"""How exact each residual must be. A precision τ costs p·τ, and adds c/τ to a row's variance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from accountant_server.kernel.noise.sampler import Floats

_ROUNDS = 400
_NEAR_ENOUGH = 1.001
TOLERANCE = 1 + 1e-10  # a variance this close to its goal meets it


def least_precisions(c: Floats, p: Floats, held: Floats, total: float) -> Floats:
    """The cheapest τ ≥ `held` with Σ c/τ ≤ `total`, which is max(held, λ√(c/p)) for some λ.

    With the first i residuals raised and the rest as they are, λ has a closed form. Each such guess
    overstates the variance, so the least λ that they give is the true one.
    """
    ideal = np.sqrt(c / p)
    order = np.argsort(held / ideal)
    with np.errstate(divide="ignore"):
        left_alone = np.append(np.cumsum((c / held)[order][::-1])[-2::-1], 0)
    room = total - left_alone
    levels = np.cumsum(np.sqrt(c * p)[order])[room > 0] / room[room > 0]
    return np.maximum(held, float(levels.min()) * ideal, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Allocation:
    """Several tables over the same residuals."""

    c: Floats  # a row for each table, and a column for each residual
    p: Floats
    rows: Floats  # the weight of each table in the total squared error
    bounds: Floats  # on each table's variance, where every row has one, up to a common factor

    @cached_property
    def difficulty(self) -> float:
        """The least total squared error is the square of this, over μ²."""
        return float(np.sqrt(self.rows @ self.c * self.p).sum())

    @cached_property
    def bounded_afresh(self) -> Floats:
        return self._bounded(np.zeros(len(self.p)), self.bounds)

    @cached_property
    def strength_for_bounds(self) -> float:
        return float(self.p @ self.bounded_afresh)

    def variances(self, precisions: Floats) -> Floats:
        """Of each table's rows, for each row of `precisions`. Huge where a residual is missing."""
        found: Floats = (1 / np.maximum(precisions, 1e-250)) @ self.c.T
        return found

    def for_total(self, held: Floats, total: float) -> Floats:
        return least_precisions(self.rows @ self.c, self.p, held, total)

    def for_bounds(self, held: Floats, factor: float) -> Floats:
        """Never dearer than with nothing held, however far the search has got."""
        found = [np.maximum(held, self.bounded_afresh / factor)]
        found += [self._bounded(held, self.bounds * factor)] if held.any() else []
        return min(found, key=lambda precisions: float(self.p @ precisions))

    def _bounded(self, held: Floats, bounds: Floats) -> Floats:
        """By duality it is the least total error under some weights. A miss gains weight."""
        relative, weights = self.c / bounds[:, None], np.ones(len(bounds))
        for _ in range(_ROUNDS):
            precisions = least_precisions(weights @ relative, self.p, held, weights.sum())
            misses = relative @ (1 / precisions)
            if misses.max() < _NEAR_ENOUGH:
                break
            weights = np.maximum(weights * misses / (weights * misses).max(), 1e-12)
        return precisions * misses.max() if misses.max() > 1 + 1e-13 else precisions
