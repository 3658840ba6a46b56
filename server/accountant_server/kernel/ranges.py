"""Interval arithmetic, on numbers or on arrays of them.

Rounding is monotone, so the ends, computed in floats as an engine computes values, bound them.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from accountant_server.kernel.periods import DAY, FIRST_DAY, LAST_DAY
from accountant_server.kernel.schema import ColumnType

Ends = tuple[Any, Any]


class ValueRange(NamedTuple):
    """The ends are NaN for text, and for a value that is always NULL."""

    low: Any
    high: Any
    nullable: bool = True

    @property
    def magnitude(self) -> float:
        return float(max(abs(self.low), abs(self.high)))


ANY = ValueRange(-math.inf, math.inf)
TYPE_RANGES: dict[ColumnType, ValueRange] = {
    "int": ValueRange(-(2.0**63), 2.0**63),
    "float": ANY,
    "bool": ValueRange(0.0, 1.0),
    "text": ValueRange(math.nan, math.nan),
    "date": ValueRange(float(FIRST_DAY), float(LAST_DAY)),
    # `facts.is_in_calendar` lets one start a moment early.
    "timestamp": ValueRange(float(FIRST_DAY * DAY - 2000), float((LAST_DAY + 1) * DAY)),
}


def of_type(found: ValueRange, type: ColumnType) -> ValueRange:
    if type == "float":
        return found
    most = TYPE_RANGES[type]
    if type == "text":
        return most._replace(nullable=found.nullable)
    # Past 2⁵³ a float cannot hold every integer, so the ends move outward.
    slack = min(size, 2.0**64) * 2.0**-50 if (size := found.magnitude) >= 2.0**53 else 0.0
    low, high = float(found.low) - slack, float(found.high) + slack
    return ValueRange(max(low, most.low), min(high, most.high), found.nullable)


def of_constant(value: float | str | None) -> ValueRange:
    if value is None or isinstance(value, str):
        return ValueRange(math.nan, math.nan, value is None)
    return ValueRange(float(value), float(value), False)


def widened(found: ValueRange) -> ValueRange:
    """For a function that engines may compute a few bits apart."""
    low, high, nullable = found
    return ValueRange(
        min(low * (1 - 1e-12), low * (1 + 1e-12)),
        max(high * (1 - 1e-12), high * (1 + 1e-12)),
        nullable,
    )


def hull(ranges: Sequence[ValueRange], nullable: bool) -> ValueRange:
    lows, highs, _ = zip(*ranges, strict=True)
    return ValueRange(reduce(np.fmin, lows), reduce(np.fmax, highs), nullable)


def of_case(ranges: Sequence[ValueRange]) -> ValueRange:
    branches = [*ranges[1::2], *ranges[len(ranges) & ~1 :]]
    return hull(branches, not len(ranges) % 2 or any(branch.nullable for branch in branches))


def of_coalesce(ranges: Sequence[ValueRange]) -> ValueRange:
    certain = [index for index, each in enumerate(ranges) if not each.nullable]
    return hull(ranges[: certain[0] + 1] if certain else ranges, not certain)


def of_least(ranges: Sequence[ValueRange]) -> ValueRange:
    """LEAST skips NULL, so only an argument that is never NULL caps it."""
    caps = [each.high for each in ranges if not each.nullable]
    whole = hull(ranges, not caps)
    return whole._replace(high=reduce(np.fmin, caps, whole.high))


def of_greatest(ranges: Sequence[ValueRange]) -> ValueRange:
    return _negated(of_least(list(map(_negated, ranges))))


def _negated(found: ValueRange) -> ValueRange:
    return ValueRange(-found.high, -found.low, found.nullable)


def without(found: ValueRange, other: ValueRange, whole: bool) -> ValueRange:
    low, high, nullable = found
    nullable = nullable or not np.all((high < other.low) | (low > other.high))
    if whole and not other.nullable and np.all((other.low == other.high) & (low < high)):
        return ValueRange(low + (low == other.low), high - (high == other.low), nullable)
    return ValueRange(low, high, nullable)


def corners(function: Any, left: ValueRange, right: ValueRange) -> Ends:
    # 0 × ∞ and ∞ ÷ ∞ are NaN; 0 is as far as either reaches beyond the other corners.
    found = np.array(np.broadcast_arrays(*(function(a, b) for a in left[:2] for b in right[:2])))
    found[np.isnan(found)] = 0
    return found.min(axis=0), found.max(axis=0)


def quotient(left: ValueRange, right: ValueRange) -> Ends:
    low, high = corners(np.divide, left, right)
    pole = (right.low <= 0) & (right.high >= 0)
    return np.where(pole, -np.inf, low)[()], np.where(pole, np.inf, high)[()]


def whole_quotient(left: ValueRange, right: ValueRange) -> Ends:
    low, high = quotient(left, right)
    most = absolute(left)[1]
    return np.trunc(np.maximum(low, -most)), np.trunc(np.minimum(high, most))


def remainder(left: ValueRange, right: ValueRange) -> Ends:
    most = absolute(right)[1] - 1
    return np.clip(left.low, -most, 0), np.clip(left.high, 0, most)


def absolute(found: ValueRange) -> Ends:
    low, high, _ = found
    return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)


def rising(function: Callable[[Any], Any]) -> Callable[[ValueRange], Ends]:
    return lambda found: (function(found.low), function(found.high))


def year_of(days: Any) -> Any:
    dates = np.clip(days, FIRST_DAY, LAST_DAY).astype(np.int64).astype("M8[D]")
    return np.where(np.isfinite(days), dates.astype("M8[Y]").astype(np.int64) + 1970, days)[()]
