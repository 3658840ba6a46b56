"""Integer linear maps of a tally's sums, and how far one unit can move the result."""

import hashlib
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.check import MOST_SUMS, unit_bound
from accountant_server.kernel.plan import Tally
from accountant_server.kernel.sums import Integers
from accountant_server.kernel.totality import require

_LARGEST_ENTRY, _MOST_ROWS = 2**20, 2**22  # so that a column's squares add up within 64 bits
_LIMB = 2**16


class LinearMap(NamedTuple):
    """Each matrix is of integers, dense or sparse, with a column for each sum that it reads."""

    # One for each listed key, or one for the selected groups. None keeps that axis as it is.
    across: Sequence[Any] = ()
    # For each group's bins, terms or edges. With three dimensions, each group has its own.
    within: Any = None

    def copied(self) -> "LinearMap":
        """Checked, and safe from any change between its pricing and its use."""
        return LinearMap(tuple(map(_copied, self.across)), _copied(self.within))

    def digest(self) -> bytes:
        found = hashlib.sha256()
        for matrix in (*self.across, self.within):
            is_sparse = isinstance(matrix, csr_array)
            parts = (matrix.indptr, matrix.indices, matrix.data) if is_sparse else (matrix,)
            found.update(repr(np.shape(matrix)).encode())
            for part in parts if matrix is not None else ():
                found.update(np.ascontiguousarray(part).data)
        return found.digest()


IDENTITY = LinearMap()


def _copied(matrix: Any) -> Any:
    if matrix is None:
        return None
    matrix = csr_array(matrix, copy=True) if issparse(matrix) else np.array(matrix)
    require(matrix.dtype.kind in "iub" and matrix.ndim in (2, 3), "a map is not of integers")
    ends = (matrix.min(), matrix.max()) if matrix.size else ()
    is_small = all(abs(int(end)) <= _LARGEST_ENTRY for end in ends)
    require(is_small and max(matrix.shape) <= _MOST_ROWS, "a map is too large")
    return matrix.astype(np.int64, copy=False)


def _largest(matrix: Any, power: int, axis: int) -> int:
    return int(np.max((abs(matrix) ** power).sum(axis=matrix.ndim + axis), initial=0))


def sensitivity(tally: Tally, noise: NoiseKind, linear: LinearMap = IDENTITY) -> float:
    """In L2 for Gaussian noise and in L1 for Laplace, rounded up.

    A unit adds some vector v, and ‖Mv‖ ≤ (the greatest column norm of M) · ‖v‖₁. Column norms
    multiply in a Kronecker product. A map within groups needs only each group's own ‖v‖₁, which a
    size by rows bounds in either norm. Where nothing is mixed, ‖v‖₂ ≤ ‖v‖₁ serves as it is.
    """
    power, own = 2 if noise == "gaussian" else 1, 1 if tally.edges else tally.power
    across = [matrix for matrix in linear.across if matrix is not None]
    within = [] if linear.within is None else [linear.within]
    mixes_terms = bool(within) and len(tally.terms) > 1
    require(own == 1 or not (power == 1 or across or mixes_terms), "a tally has no bound in L1")
    moved = unit_bound(tally) ** (power // own)
    moved *= math.prod(max(_largest(matrix, power, -2), 1) for matrix in (*across, *within))
    root = float(moved) if power == 1 else math.sqrt(moved)
    while Fraction(root) ** power < moved:
        root = math.nextafter(root, math.inf)
    return root


def apply(linear: LinearMap, sums: Integers, shape: Sequence[int]) -> Integers:
    """`sums` has a row for each group, and `shape` gives the groups' axes. So has the result."""
    if (within := linear.within) is not None:
        fits = within.shape[-1] == sums.shape[1] and within.shape[:-2] in ((), sums.shape[:1])
        require(fits and len(sums) * within.shape[-2] <= MOST_SUMS, "a map does not fit its sums")
        if within.ndim == 3:
            sums = _exactly(within, lambda part: np.einsum("gow,gw->go", within, part), sums)
        else:
            sums = _along(within, sums, 1)
    require(len(linear.across) in (0, len(shape)), "a map does not fit its keys")
    table = sums.reshape(*shape, sums.shape[1])
    for axis, matrix in enumerate(linear.across):
        if matrix is not None:
            require(matrix.shape[1:] == (table.shape[axis],), "a map does not fit its keys")
            require(
                table.size * matrix.shape[0] <= MOST_SUMS * matrix.shape[1], "a map is too large"
            )
            table = _along(matrix, table, axis)
    return table.reshape(math.prod(table.shape[:-1]), table.shape[-1])


def _along(matrix: Any, table: Integers, axis: int) -> Integers:
    moved = np.moveaxis(table, axis, 0)
    flat = moved.reshape(len(moved), math.prod(moved.shape[1:]))
    result = _exactly(matrix, lambda part: matrix @ part, flat)
    return np.moveaxis(result.reshape(len(result), *moved.shape[1:]), 0, axis)


def _exactly(matrix: Any, multiply: Callable[[Integers], Integers], values: Integers) -> Integers:
    """Values that could overflow 64 bits are multiplied in pieces, with the same result."""
    largest = max(-int(values.min(initial=0)), int(values.max(initial=0)))
    if largest * max(_largest(matrix, 1, -1), 1) < 2**63:
        return multiply(values.astype(np.int64, copy=False))
    high, low = (
        _exactly(matrix, multiply, values // _LIMB),
        _exactly(matrix, multiply, values % _LIMB),
    )
    result: Integers = high.astype(object) * _LIMB + low
    return result
