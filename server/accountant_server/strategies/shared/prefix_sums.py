"""Noise that suits running totals (Fichtenberger, Henzinger & Upadhyay 2023).

With A the matrix of prefix sums, it measures √A times the groups. A total over n groups then has a
deviation that grows as log n, where independent noise gives √n.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular, toeplitz

from accountant_server.kernel.noise.sampler import Floats

_WHOLE = 2**16  # what 1 is, in the matrix of integers


@dataclass(frozen=True)
class PrefixRoot:
    """Along one of a query's keys."""

    place: int
    size: int
    descending: bool
    has_null: bool  # which comes last in either direction

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """It is its own inverse."""
        order, known = np.arange(self.size), self.size - self.has_null
        order[:known] = order[:known][:: -1 if self.descending else 1].copy()
        return order

    @cached_property
    def _column(self) -> NDArray[np.int64]:
        """The coefficients of (1 − x)^(−1/2)."""
        series = np.cumprod([1, *(1 - 0.5 / np.arange(1, self.size))])
        column: NDArray[np.int64] = np.rint(series * _WHOLE).astype(np.int64)
        return column

    @cached_property
    def norm(self) -> float:
        """Of the matrix's longest column."""
        return float(np.linalg.norm(self._column))

    def _triangle(self) -> NDArray[np.int64]:
        triangle: NDArray[np.int64] = toeplitz(self._column, np.zeros(self.size, np.int64))
        return triangle

    def matrix(self) -> NDArray[np.int64]:
        return self._triangle()[:, self._order]

    def groups(self, measured: Floats) -> Floats:
        """Undoes the matrix, in an array with a dimension for each key."""
        moved = np.moveaxis(measured, self.place, 0)
        solved = self._solved(moved.reshape(self.size, -1))
        return np.moveaxis(solved[self._order].reshape(moved.shape), 0, self.place)

    @cached_property
    def _inverse_column(self) -> Floats:
        return self._solved(np.eye(self.size, 1) * self.norm)[:, 0]

    def _solved(self, columns: Floats) -> Floats:
        return np.asarray(solve_triangular(self._triangle(), columns, lower=True), np.float64)

    @cached_property
    def group_variances(self) -> Floats:
        """As multiples of what independent noise has at the same cost."""
        return np.cumsum(self._inverse_column**2)[self._order]

    @cached_property
    def total_variances(self) -> Floats:
        """Likewise, of the total that ends at each group."""
        return np.cumsum(np.cumsum(self._inverse_column) ** 2)[self._order]
