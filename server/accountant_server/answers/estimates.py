"""Counts, sums and ratios of noisy measurements, with intervals that cover the noise."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.ranges import ValueRange
from accountant_server.sql.expression import Expression, node

CONFIDENCE = 0.95


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, slots=True)
class Totals:
    values: Sequence[Floats]  # by measurement, with a row for each row of the answer
    noises: Sequence[Noise]
    # By measurement, each row's variance as a multiple of its noise's. Left out, it is 1.
    spreads: Sequence[Any] = ()
    lost_rows: Any = 0.0  # that a limit may have left out of each row of the answer

    def spread(self, measurement: int) -> Any:
        return self.spreads[measurement] if self.spreads else 1.0

    def deviations_for(self, confidence: float) -> float:
        return _deviations(self.noises[0].kind, confidence)


@functools.lru_cache(maxsize=256)
def _deviations(kind: NoiseKind, confidence: float) -> float:
    """A half-width, in standard deviations. A sum of Laplace noises needs a little less."""
    noise = Noise(kind, 1.0)
    return noise.half_width(confidence) / noise.standard_deviation


def estimate_leaf(index: int) -> Expression:
    """Stands for a plan's estimate in an expression that is evaluated after the noise."""
    return node("estimate", "float", setting=index, span=ValueRange(-1e150, 1e150))


class Estimate(Protocol):
    def estimate(self, totals: Totals, confidence: float) -> Interval: ...


@dataclass(frozen=True)
class Linear:
    """A count or a sum: a multiple of each of some noisy numbers, whose noises are independent."""

    terms: Mapping[tuple[int, int], float]  # by measurement and column
    is_count: bool = False
    asked_for: bool = True  # by the query itself, and not as a part of a variance

    def times(self, factor: float) -> "Linear":
        return Linear({place: factor * term for place, term in self.terms.items()})

    def plus(self, other: "Linear") -> "Linear":
        places = {**self.terms, **other.terms}
        return Linear({at: self.terms.get(at, 0) + other.terms.get(at, 0) for at in places})

    def value(self, totals: Totals) -> Floats:
        parts = [totals.values[index][:, at] * term for (index, at), term in self.terms.items()]
        return sum(parts[1:], parts[0])

    def covariance(self, other: "Linear", totals: Totals) -> Any:
        total = 0.0
        for place, term in self.terms.items():
            deviation = totals.noises[place[0]].standard_deviation
            product = (term * deviation) * (other.terms.get(place, 0) * deviation)
            total = total + product * totals.spread(place[0])
        return total

    def half_width(self, totals: Totals, confidence: float) -> Any:
        return totals.deviations_for(confidence) * self.covariance(self, totals) ** 0.5

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        value, half_width = self.value(totals), self.half_width(totals, confidence)
        return Interval(value, value - half_width, value + half_width)


@dataclass(frozen=True)
class Ratio:
    numerator: Linear
    denominator: Linear

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        """Fieller's interval: every θ for which numerator − θ·denominator could be noise alone.

        It is exact for Gaussian noise, and endless where the denominator could be zero.
        """
        above, below = self.numerator, self.denominator
        top, bottom = above.value(totals), below.value(totals)
        spread = totals.deviations_for(confidence) ** 2
        top_noise = spread * above.covariance(above, totals)
        bottom_noise = spread * below.covariance(below, totals)
        shared = spread * above.covariance(below, totals)

        # Solved for the distance from the estimate, so that small noise is not lost to rounding.
        value = top / bottom
        tilt = value * bottom_noise - shared
        certainty = bottom * bottom - bottom_noise
        certainty[certainty <= 0] = np.nan
        error = np.maximum(top_noise + value * (tilt - shared), 0)
        centre = value + tilt / certainty
        half_width = np.sqrt(tilt * tilt + certainty * error) / certainty
        return Interval(
            value, np.fmax(centre - half_width, -np.inf), np.fmin(centre + half_width, np.inf)
        )


@dataclass(frozen=True)
class Mean:
    offset: Ratio  # from the centre
    centre: float
    low: float
    high: float

    def half_width(self, rows: float, totals: Totals) -> float:
        """For a group of that many rows, wherever in its range the mean lies."""
        offsets, count = self.offset.numerator, self.offset.denominator
        ends = (offsets.plus(count.times(self.centre - end)) for end in (self.low, self.high))
        widest = max(each.half_width(totals, CONFIDENCE) for each in ends)
        return float(min(widest / rows, self.high - self.low))

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        ends = np.array(self.offset.estimate(totals, confidence))
        ends += self.centre
        # fmax also turns the NaN of 0 ÷ 0 into a bound.
        return Interval(*np.fmin(np.fmax(ends, self.low), self.high))
