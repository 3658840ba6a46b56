"""How a query reads a declared column, whatever the table holds."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from accountant_server.kernel.arrays import Values
from accountant_server.kernel.periods import to_constant
from accountant_server.kernel.ranges import TYPE_RANGES, ValueRange
from accountant_server.kernel.schema import MAX_BOUND, Column, Value
from accountant_server.sql import dates
from accountant_server.sql import operations as build
from accountant_server.sql.evaluation import column_of
from accountant_server.sql.expression import Expression, Origin, node


def stored(position: int, name: str, column: Column) -> Expression:
    """As it is in the table. A float may be NaN, so no analyst's expression is given one."""
    return node("column", column.type, setting=(position, name), span=TYPE_RANGES[column.type])


def unit_part(raw: Expression, column: Column) -> Expression:
    """Neither clamped nor mapped, which would merge units."""
    return dates.truncate(column.period, raw) if column.period else raw


def has_unit_part(raw: Expression) -> Expression:
    if raw.type == "float":  # NaN sorts above infinity
        return build.at_most(raw, build.real(math.inf))
    return build.negation(build.is_null(raw))


def read(raw: Expression, column: Column) -> Expression:
    """Clamped to its bounds, with NaN and undeclared values as NULL."""
    if column.values is not None:
        values = _declared(column)
        span = raw.span if raw.type == "text" else ValueRange(float(values[0]), float(values[-1]))
        return node("declared", raw.type, raw, setting=values, span=span)
    if column.min is not None:
        clamped = build.clamp(raw, to_constant(column.min), to_constant(column.max))
        return dates.truncate(column.period, clamped) if column.period else clamped
    return build.clamp(raw, -MAX_BOUND, MAX_BOUND) if raw.type == "float" else raw


def _declared(column: Column) -> tuple[Any, ...]:
    return tuple(map(to_constant, sorted(column.values or ())))


def origin_of(
    value: Expression,
    column: Column,
    keys: Callable[[], Sequence[Value | None] | None],
    axis: int | None,
) -> Origin:
    """`keys` lists its values, if they are declared. `axis` is its place among the partitions."""
    declared = column.values or column.min is not None or column.type in ("bool", "text")
    low, high = value.span[:2] if declared else (-math.inf, math.inf)

    @cache
    def values() -> Values | None:
        listed = keys()
        return None if listed is None else column_of(list(map(to_constant, listed)), column.type)

    cell = None if axis is None else node("cell", column.type, setting=axis, span=value.span)
    return Origin(ValueRange(low, high, not column.required), values, cell)
