"""Interval arithmetic, on numbers or on arrays of them.

Rounding is monotone, so the ends, computed in floats as an engine computes values, bound them.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

DAY = 86_400_000_000  # microseconds
# (x + TINY) − TINY is x for all but the smallest x, and is either 0 or above 1e-149 in size.
TINY = 2.0**-440


class ValueRange(NamedTuple):
    """The ends are NaN for text, and for a value that is always NULL."""

    low: Any
    high: Any
    nullable: bool = True

    @property
    def reach(self) -> float:
        return float(max(abs(self.low), abs(self.high)))


ANY = ValueRange(-np.inf, np.inf)


def span_of(operation: str, spans: Sequence[ValueRange], setting: Any, whole: bool) -> ValueRange:
    """Where an operation's result lies. `whole` says that it is an integer."""
    nullable = any(span.nullable for span in spans)
    with np.errstate(all="ignore"):
        match operation:
            case "case":
                branches = [*spans[1::2], *spans[len(spans) & ~1 :]]
                return _hull(branches, not len(spans) % 2 or any(b.nullable for b in branches))
            case "coalesce":
                certain = [index for index, span in enumerate(spans) if not span.nullable]
                return _hull(spans[: certain[0] + 1] if certain else spans, not certain)
            case "least":
                return _least(spans)
            case "greatest":
                return _negated(_least([_negated(span) for span in spans]))
            case "nullif":
                return _without(spans[0], spans[1], whole)
            case "guard":
                return ValueRange(spans[0].low, spans[0].high)
            case "is_null":
                return ValueRange(0.0, 1.0, False)
            case "period":
                start = period_start(np.clip(spans[0][:2], -719162, 2932896), setting)
                return ValueRange(float(start[0]), float(start[1]), nullable)
        low, high = _ENDS[operation](*spans) if operation in _ENDS else ANY[:2]
    return ValueRange(low, high, nullable)


def period_start(days: Any, period: str) -> Any:
    """The first day of the month, quarter or year, in days since 1970."""
    months = np.asarray(days, np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)
    months -= months % {"month": 1, "quarter": 3, "year": 12}[period]
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _hull(spans: Sequence[ValueRange], nullable: bool) -> ValueRange:
    lows, highs, _ = zip(*spans, strict=True)
    return ValueRange(reduce(np.fmin, lows), reduce(np.fmax, highs), nullable)


def _negated(span: ValueRange) -> ValueRange:
    return ValueRange(-span.high, -span.low, span.nullable)


def _least(spans: Sequence[ValueRange]) -> ValueRange:
    """LEAST skips NULL, so only an argument that is never NULL caps it."""
    caps = [span.high for span in spans if not span.nullable]
    hull = _hull(spans, not caps)
    return hull._replace(high=reduce(np.fmin, caps, hull.high))


def _without(span: ValueRange, other: ValueRange, whole: bool) -> ValueRange:
    apart = bool(np.all((span.high < other.low) | (span.low > other.high)))
    if whole and not other.nullable and np.all((other.low == other.high) & (span.low < span.high)):
        return ValueRange(
            span.low + (span.low == other.low),
            span.high - (span.high == other.low),
            span.nullable or not apart,
        )
    return span._replace(nullable=span.nullable or not apart)


def _corners(function: Any, left: ValueRange, right: ValueRange) -> tuple[Any, Any]:
    # 0 × ∞ and ∞ ÷ ∞ are NaN; 0 is as far as either reaches beyond the other corners.
    corners = [function(a, b) for a in left[:2] for b in right[:2]]
    corners = [np.where(np.isnan(corner), 0.0, corner)[()] for corner in corners]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _quotient(left: ValueRange, right: ValueRange) -> tuple[Any, Any]:
    low, high = _corners(np.divide, left, right)
    pole = (right.low <= 0) & (right.high >= 0)
    return np.where(pole, -np.inf, low)[()], np.where(pole, np.inf, high)[()]


def _whole_quotient(left: ValueRange, right: ValueRange) -> tuple[Any, Any]:
    low, high = _quotient(left, right)
    reach = _absolute(left)[1]
    return np.trunc(np.maximum(low, -reach)), np.trunc(np.minimum(high, reach))


def _remainder(left: ValueRange, right: ValueRange) -> tuple[Any, Any]:
    most = _absolute(right)[1] - 1
    return np.clip(left.low, -most, 0), np.clip(left.high, 0, most)


def _absolute(span: ValueRange) -> tuple[Any, Any]:
    return np.maximum(np.maximum(span.low, -span.high), 0), np.maximum(-span.low, span.high)


def _rising(function: Callable[[Any], Any]) -> Callable[[ValueRange], tuple[Any, Any]]:
    return lambda span: (function(span.low), function(span.high))


def _year(days: Any) -> Any:
    dates = np.clip(days, -719162, 2932896).astype(np.int64).astype("M8[D]")
    return np.where(np.isinf(days), days, dates.astype("M8[Y]").astype(np.int64) + 1970)[()]


_ENDS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "add": lambda a, b: (a.low + b.low, a.high + b.high),
    "subtract": lambda a, b: (a.low - b.high, a.high - b.low),
    "multiply": lambda a, b: _corners(np.multiply, a, b),
    "divide": _quotient,
    "divide_whole": _whole_quotient,
    "remainder": _remainder,
    "modulo": lambda _, divisor: (0.0, divisor.high - 1),
    "clamp": lambda x, low, high: (
        np.clip(x.low, low.low, high.high),
        np.clip(x.high, low.low, high.high),
    ),
    "abs": _absolute,
    "square": lambda x: tuple(end * end for end in _absolute(x)),
    "floor": _rising(np.floor),
    "round": _rising(lambda x: np.trunc(x + np.sign(x) * 0.5)),
    "flush": _rising(lambda x: (x + TINY) - TINY),
    "ln": _rising(lambda x: np.log(np.maximum(x, 0))),
    "exp": _rising(np.exp),
    "sqrt": _rising(lambda x: np.sqrt(np.maximum(x, 0))),
    "to_float": lambda x: x[:2],
    "to_int": _rising(np.rint),
    "from_bool": lambda _: (0.0, 1.0),
    "retype": lambda x: x[:2],
    "date_of": _rising(lambda x: np.floor_divide(np.clip(x, -1e30, 1e30), DAY)),
    "year": _rising(_year),
    "month": lambda _: (1.0, 12.0),
    "day": lambda _: (1.0, 31.0),
    "week": lambda _: (1.0, 53.0),
    "length": lambda _: (0.0, np.inf),
    "min": lambda x: x[:2],
    "max": lambda x: x[:2],
}
