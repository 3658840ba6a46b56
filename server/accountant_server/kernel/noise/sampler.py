"""Exact Gaussian and Laplace noise.

The released value is g · round((f + scale · Z) / g), where f is exact, Z is a real random number
and g is a power of two that depends on the scale alone. That is post-processing of the mechanism
over the reals, so its price is exact and the low bits of a float reveal nothing (Mironov 2012).
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.accounting.mechanisms import (
    SCALE_NAMES,
    NoiseKind,
    check_noise_kind,
)
from accountant_server.kernel.noise.exact import UNIFORM_BITS, round_exactly
from accountant_server.kernel.noise.streams import RandomBytes

Floats = NDArray[np.float64]

_GRID_BITS = 13  # a scale is at least 2¹² grid steps, and fewer than 2¹³
_CHUNK = 2**13  # the temporaries of one pass stay in the processor's cache
_LARGEST_VALUE = 1e150  # so that value / g stays finite
# The noise is under 37 scales, so under 2¹⁹ steps. This allows it a relative error of 2⁻⁴⁰,
# a thousand times what `ndtri` and `log` are known to make.
_FLOAT_ERROR = 2.0**-21


@dataclass(frozen=True, slots=True)
class Noise:
    kind: NoiseKind
    scale: float  # σ, or the Laplace scale

    def __post_init__(self) -> None:
        check_noise_kind(self.kind)
        limits.check_size(SCALE_NAMES[self.kind], self.scale)

    @property
    def grid(self) -> float:
        """g: every noisy value is a multiple of it."""
        return math.ldexp(1.0, math.frexp(self.scale)[1] - _GRID_BITS)

    @property
    def standard_deviation(self) -> float:
        return self.scale if self.kind == "gaussian" else self.scale * math.sqrt(2)

    def half_width(self, confidence: float = 0.95) -> float:
        """The noise is within this of zero with that probability. Proportional to the scale."""
        if not 0 < confidence < 1:
            raise InvalidRequest(f"confidence must be above 0 and below 1, not {confidence}.")
        return self.scale * abs(float(lower_quantile(self.kind, 1 - confidence)))


def lower_quantile(kind: NoiseKind, tail: Any) -> Any:
    """−z, where noise of scale 1 is larger than z in size with probability `tail`."""
    return ndtri(tail * 0.5) if kind == "gaussian" else np.log(tail)


class Sampler:
    """Holds no state, so threads can share one and a fork repeats nothing."""

    def __init__(self, random_bytes: Callable[[int], bytes] = os.urandom) -> None:
        self._random_bytes = random_bytes

    def add_noise(
        self, values: NDArray[Any], noise: Noise, sources: Sequence[RandomBytes] = ()
    ) -> Floats:
        """`values` are floats, integers, or Python ints and Fractions; all are taken exactly.

        `sources` gives each value random bytes of its own.
        """
        flat, grid = values.ravel(), noise.grid
        noisy = np.empty(flat.size)
        for start in range(0, flat.size, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            noisy[chunk] = self._perturb(flat[chunk], noise.kind, noise.scale, grid, sources[chunk])
        return noisy.reshape(values.shape)

    def _perturb(
        self,
        values: NDArray[Any],
        kind: NoiseKind,
        scale: float,
        grid: float,
        sources: Sequence[RandomBytes] = (),
    ) -> Floats:
        floats = values.astype(np.float64, copy=False)
        if not np.abs(floats).max(initial=0) < _LARGEST_VALUE:
            raise InvalidRequest("Every value must be finite, and below 1e100 in size.")
        # f/g = whole + rest. Dividing by a power of two and splitting are both exact.
        rest = floats / grid
        whole = np.trunc(rest)
        rest -= whole
        wide_wholes = {}
        for index in _not_floats(values, floats):
            numerator, denominator = _in_steps(values.item(index), grid)
            wide_wholes[index], remainder = divmod(numerator, denominator)
            rest[index] = remainder / denominator

        drawn = b"".join([read(8) for read in sources]) or self._random_bytes(8 * values.size)
        words = np.frombuffer(drawn, dtype="<i8")
        steps, undecided = round_quickly(kind, rest, scale / grid, words)
        # The sum of two floats is their exact sum, rounded once, as `float` of an int is. So each
        # path returns the same function of round((f + scale·Z)/g). Adding zero turns -0.0 to 0.0.
        total: Floats = whole + steps + 0.0
        for index, wide in wide_wholes.items():
            total[index] = float(wide + int(steps[index]))
        for index in undecided:
            centre = Fraction(*_in_steps(values.item(index), grid))
            spread, word = Fraction(scale / grid), int(words[index]) % 2**64
            more = sources[index] if sources else self._random_bytes
            total[index] = float(round_exactly(kind, centre, spread, word, more))
        total *= grid
        return total


def round_quickly(
    kind: NoiseKind, rest: Floats, spread: float, words: NDArray[np.int64]
) -> tuple[Floats, list[int]]:
    """round(rest + spread · Z) in floats, and the indices at which that is not certain.

    The undrawn bits leave u within half a unit of `middle`, in units of 2⁻⁵². Both magnitudes have
    |dZ/du| ≤ 1.26/u (for the Gaussian, by Mills' ratio), so Z is within 0.63/(middle − ½), which is
    less than 1/middle, of its value there. The one exception, middle = ½, never passes the test.
    """
    middle = (words & (2**UNIFORM_BITS - 1)) + 0.5
    signs = words.view("<f8")  # a float's sign is its top bit too
    position = np.copysign(lower_quantile(kind, middle * 2.0**-UNIFORM_BITS), signs)
    position *= spread
    position += rest
    steps = np.rint(position)
    reach = np.abs(position - steps) + spread / middle
    return steps, (reach >= 0.5 - _FLOAT_ERROR).nonzero()[0].tolist()


def _not_floats(values: NDArray[Any], floats: Floats) -> list[int]:
    """The indices of values that a float may not hold exactly."""
    if values.dtype == np.float64:
        return []
    # Python compares ints and Fractions with floats exactly; numpy's integers round first.
    inexact = values != floats if values.dtype == object else np.abs(floats) >= 2.0**53
    indices: list[int] = inexact.nonzero()[0].tolist()
    return indices


def _in_steps(value: float | Fraction, grid: float) -> tuple[int, int]:
    (numerator, denominator), (step, per) = value.as_integer_ratio(), grid.as_integer_ratio()
    return numerator * per, denominator * step
