"""Operators on Arrow arrays or scalars, for public and noisy values. No guarantee rests on them."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.kernel.periods import period_start

Values = Any  # an Arrow array, or an Arrow scalar that stands for every row


def same(values: Values) -> Values:
    """For a cast, which the caller makes of every result."""
    return values


def when(condition: Values, value: Values, otherwise: Values = None) -> Values:
    return pc.if_else(pc.coalesce(condition, False), value, otherwise)


def case(*values: Values) -> Values:
    chosen = values[-1] if len(values) % 2 else pa.scalar(None, values[1].type)
    for condition, value in list(zip(values[::2], values[1::2], strict=False))[::-1]:
        chosen = when(condition, value, chosen)
    return chosen


def is_in(values: Values, listed: Sequence[Any]) -> Values:
    unsigned_zero = pc.add(values, 0.0) if values.type == pa.float64() else values
    found = pc.is_in(unsigned_zero, pa.array(listed, values.type))
    return pc.if_else(pc.is_valid(values), found, None)


def clamp(values: Values, low: Values, high: Values) -> Values:
    below = pc.min_element_wise(values, high, skip_nulls=False)
    return when(pc.equal(values, values), pc.max_element_wise(below, low, skip_nulls=False))


def extreme(function: Callable[..., Values], *values: Values) -> Values:
    """Arrow orders no booleans."""
    return function(*(each.cast(pa.int8()) if each.type == pa.bool_() else each for each in values))


def remainder(left: Values, right: Values) -> Values:
    return pc.subtract(left, pc.multiply(pc.divide(left, right), right))


def modulo(left: Values, right: Values) -> Values:
    return remainder(pc.add(remainder(left, right), right), right)


def date(days: Values) -> Values:
    return days.cast(pa.int32()).cast(pa.date32())


def period(days: Values, name: str) -> Values:
    column = pa.repeat(days, 1) if isinstance(days, pa.Scalar) else days
    starts = pc.if_else(column.is_valid(), period_start(column.fill_null(0).to_numpy(), name), None)
    return starts[0] if isinstance(days, pa.Scalar) else starts
