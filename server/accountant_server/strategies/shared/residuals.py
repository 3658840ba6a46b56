"""A table as the sum of its residuals (Xiao, He, Zhang & Kifer 2023).

The residual of some axes is their table, centred along each. Residuals of different axes are
orthogonal, so independent noise on each adds up by variance in any sum of cells. Arrays here have
one more dimension, the first, for blocks of periods.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from accountant_server.kernel.maps import LinearMap
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.shared.views import Axes, Table

_BITS = 46


def subsets(axes: Axes) -> Iterator[Axes]:
    return (part for size in range(len(axes) + 1) for part in combinations(axes, size))


def size(axes: Axes) -> int:
    return math.prod(map(len, axes))


def cost(residual: Axes) -> float:
    """p: the μ² of a unit of precision, where a unit adds 1 in all."""
    return math.prod(1 - 1 / len(axis) for axis in residual)


def variance(table: Table, residual: Axes) -> float:
    """c: what the residual adds to the variance of one row of the table, at a precision of 1.

    A row adds up m of an axis's n values. That vector has the squared length m(1 − m/n) once it is
    centred, and takes m/n of a total.
    """
    product = 1.0
    for axis, places, key in table.choices:
        count = len(places) if key is None else 1
        part = count / len(axis)
        product *= count * (1 - part) if axis in residual else part**2
    return product


def centring(axes: Axes, residual: Axes, block_keys: int) -> LinearMap:
    """From the table of `axes` to `size(residual)` times the residual, in integers.

    Each column of n·I − 11ᵀ has the squared norm n(n − 1), so noise of deviation `size`/√τ costs
    τ·p, and leaves the precision τ.
    """
    matrices = [
        n * np.eye(n, dtype=np.int64) - 1 if axis in residual else np.ones((1, n), np.int64)
        for axis, n in zip(axes, map(len, axes), strict=True)
    ]
    return LinearMap(across=(*[None] * block_keys, *matrices))


def centred(table: Floats) -> Floats:
    for axis in range(1, table.ndim):
        table = table - table.mean(axis=axis, keepdims=True)
    return table


def rebuilt(axes: Axes, residuals: Mapping[Axes, Floats]) -> Floats:
    total = np.zeros((len(residuals[()]), *map(len, axes)))
    for part in subsets(axes):
        shape = [len(axis) if axis in part else 1 for axis in axes]
        total += residuals[part].reshape(len(total), *shape) * (size(part) / size(axes))
    # The last bits hold only rounding, which would part cells that are equal.
    largest = abs(total).max(axis=tuple(range(1, total.ndim)), keepdims=True)
    step = np.ldexp(1.0, np.frexp(largest)[1] - _BITS)
    table: Floats = np.rint(total / step) * step
    return table


def chosen(table: Table, whole: Floats) -> Floats:
    """What is left has a dimension for each key that is shown."""
    for at, (_, places, key) in reversed(list(enumerate(table.choices, start=1))):
        whole = whole.take(places, axis=at)
        whole = whole.sum(axis=at) if key is None else whole
    return whole
