"""The sum of one vector a unit, each clipped to an L2 norm: the step of DP-SGD."""

import math

import numpy as np
from numpy.typing import NDArray

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits

# A clipped entry is under 2³⁰ steps, so the sum of 2²³ of them is exact as a float.
_STEP_BITS = 30
_MOST_VECTORS = 2**23
_VALUES_AT_ONCE = 2**15  # the temporaries of one pass stay in the processor's cache


def clipped_sum(vectors: NDArray[np.float64], clip_norm: float) -> NDArray[np.float64]:
    """Adding a row moves the result by at most `clip_norm` in L2, whatever the rows hold.

    Each row is scaled, from its own entries alone, and cut toward zero to whole steps, which are
    summed as integers. A row with a NaN or an infinity counts as zeros.
    """
    limits.check_size("clip_norm", clip_norm)
    if vectors.ndim != 2 or len(vectors) > _MOST_VECTORS:
        raise InvalidRequest(f"Send up to {_MOST_VECTORS:,} vectors of one length, a row for each.")
    step_exponent = math.frexp(clip_norm)[1] - _STEP_BITS
    # Five float operations lie between a row and its steps, and each errs by at most 2⁻⁵³.
    most_steps = math.ldexp(clip_norm, -step_exponent) * (1 - 2.0**-50)

    total = np.zeros(vectors.shape[1], np.int64)
    at_once = max(_VALUES_AT_ONCE // max(vectors.shape[1], 1), 1)
    for start in range(0, len(vectors), at_once):
        total += _steps(vectors[start : start + at_once], step_exponent, most_steps).sum(axis=0)
    exact: NDArray[np.float64] = np.ldexp(total, step_exponent)
    return exact


def _steps(
    vectors: NDArray[np.float64], step_exponent: int, most_steps: float
) -> NDArray[np.int64]:
    rows = np.where(np.isfinite(vectors).all(axis=1, keepdims=True), vectors, np.float64(0))
    # With its largest entry brought to [½, 1), a row's norm can neither overflow nor vanish.
    exponents = np.frexp(np.abs(rows).max(axis=1, initial=0))[1]
    np.ldexp(rows, -exponents[:, None], out=rows)
    norms = np.maximum(_norms_above(rows), 0.5)
    unclipped = np.ldexp(1.0, np.minimum(exponents - step_exponent, 2 * _STEP_BITS))
    rows *= np.minimum(unclipped, most_steps / norms)[:, None]
    return rows.astype(np.int64)


def _norms_above(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """For entries below 1. Summed as integers: the order of a float sum depends on where the row
    lies in memory, which would let one row change how the others are rounded."""
    scale = 2.0 ** (62 - rows.shape[1].bit_length())
    squares = (rows * rows * scale).astype(np.int64).sum(axis=1) + rows.shape[1]
    norms: NDArray[np.float64] = np.sqrt(squares / scale)
    return norms
