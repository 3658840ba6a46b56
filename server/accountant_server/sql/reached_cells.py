"""Which cells a query can reach, and the condition that holds its tables to them.

All of a unit's rows share one cell, so leaving out a cell leaves out whole units. Privacy rests on
the restriction alone: were the analysis wrong, an answer would miss rows, and none would be read
uncharged.
"""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import date
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Column, Schema, Value
from accountant_server.sql import columns, dates
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import from_value
from accountant_server.sql.domains import follows_from
from accountant_server.sql.evaluation import Values, as_column, column_of, evaluate, product
from accountant_server.sql.expression import FALSE, TRUE, Expression, literal, to_constant
from accountant_server.sql.relation import Rows, Subquery

_MOST_WORK = 200_000_000  # cells × operations; past it, a condition may be true anywhere
_MOST_TESTS = 500  # in a restriction; past it, a box around the cells is charged

Mask = NDArray[np.bool_]  # an axis for each partition column, of length 1 where it is no matter


def open_keys(schema: Schema, name: str) -> Sequence[Value | None]:
    """A partition column's keys, without the periods that are yet to be loaded."""
    column = schema.partition[name]
    keys, loaded = column.cell_keys or (), schema.budget.loaded_through
    if not column.period:
        return keys
    if loaded is None:
        raise InvalidRequest(
            f'The dataset is partitioned by the period "{name}", and no period is open yet. An'
            " administrator must set loaded_through in [budget] to the last date that is loaded."
        )
    starts = [key for key in keys if isinstance(key, date)]
    has_null = keys[-1] is None and name not in schema.unit  # a row without a unit is never read
    return [*starts[: bisect_right(starts, loaded)], *[None] * has_null]


def analyse(schema: Schema, rows: Rows) -> tuple[int | None, Expression]:
    """The cells as a bitmask, or None for all, and the condition on a private table's rows."""
    if not schema.partition:
        return None, TRUE
    mask = np.ones(tuple(map(len, schema.cell_keys)), bool) & _Reach(schema).of(rows)
    for axis, (name, keys) in enumerate(zip(schema.partition, schema.cell_keys, strict=True)):
        opened = set(open_keys(schema, name))
        mask[(slice(None),) * axis + ([key not in opened for key in keys],)] = False
    restriction = _Restriction(schema)
    try:
        condition = TRUE if mask.all() else restriction.of(mask)
    except InvalidRequest:
        mask = _box(mask)
        condition = _Restriction(schema).of(mask)
    bits = int.from_bytes(np.packbits(mask, axis=None, bitorder="little").tobytes(), "little")
    return None if mask.all() else bits, build.conjunction([condition, restriction.in_calendar()])


def _box(mask: Mask) -> Mask:
    axes = set(range(mask.ndim))
    sides = [mask.any(axis=tuple(axes - {axis}), keepdims=True) for axis in axes]
    return reduce(np.logical_and, sides, np.ones_like(mask))


def _axes(value: Expression) -> set[int] | None:
    """The partition columns that settle its value; None where more than those is needed."""
    if value.operation == "cell":
        return {value.setting}
    axes: set[int] = set()
    for part in (origins := value.origins):
        inner = _axes(part.origin.in_cell) if part.origin and part.origin.in_cell else None
        if inner is None:
            return None
        axes.update(inner)
    return axes if follows_from(value, set(origins)) else None


def follows_from_cell(value: Expression) -> bool:
    return _axes(value) is not None


class _Reach:
    def __init__(self, schema: Schema) -> None:
        self._keys = [
            column_of(list(map(to_constant, column.cell_keys or ())), column.type)
            for column in schema.partition.values()
        ]
        self._everywhere: Mask = np.ones((1,) * len(self._keys), bool)
        self._work = 0

    def of(self, rows: Rows) -> Mask:
        """The cells whose units may own one of these rows."""
        mask = self._everywhere
        for source in rows.sources:
            own = self._everywhere
            if isinstance(inner := source.relation, Subquery):
                own = self.of(inner.rows) & self._may_be(True, inner.having)
            if source.kind == "inner":
                mask = mask & own & self._may_be(True, source.condition)
            elif source.kind != "left":
                mask = own if source.kind == "right" else mask | own
        return mask & self._may_be(True, rows.condition)

    def _may_be(self, truth: bool, test: Expression) -> Mask:
        if test.origin and test.origin.in_cell and test.origin.in_cell.operation != "cell":
            return self._may_be(truth, test.origin.in_cell)
        if test.operation == "not":
            return self._may_be(not truth, test.arguments[0])
        if test.operation in ("and", "or"):
            combine = np.logical_and if (test.operation == "and") == truth else np.logical_or
            return reduce(combine, (self._may_be(truth, part) for part in test.arguments))
        axes = _axes(test)
        if axes is None:
            return self._everywhere
        shape = [len(keys) if axis in axes else 1 for axis, keys in enumerate(self._keys)]
        self._work += (count := int(np.prod(shape))) * test.size
        if self._work > _MOST_WORK:
            return self._everywhere
        grid = dict(zip(sorted(axes), product([self._keys[a] for a in sorted(axes)]), strict=True))
        found = as_column(self._value(test, grid), count).fill_null(not truth)
        mask: Mask = found.to_numpy(zero_copy_only=False).reshape(shape) == truth
        return mask

    def _value(self, value: Expression, grid: dict[int, Values]) -> Values:
        if value.operation == "cell":
            return grid[value.setting]
        given = {
            part: self._value(part.origin.in_cell, grid)
            for part in value.origins
            if part.origin and part.origin.in_cell
        }
        return evaluate(value, given)


class _Restriction:
    """A row's cell is a function of its stored partition values alone: that of `columns.read`."""

    def __init__(self, schema: Schema) -> None:
        self._columns = list(schema.partition.values())
        self._stored = [columns.stored(0, *item) for item in schema.partition.items()]
        self._read = list(map(columns.read, self._stored, self._columns))
        self._tests = 0

    def of(self, mask: Mask, axis: int = 0) -> Expression:
        """Keys along the first axis that have the same cells beyond them are tested together."""
        if not mask.any() or not mask.ndim:
            return TRUE if mask.any() else FALSE
        packed = np.packbits(mask.reshape(len(mask), -1), axis=1)
        _, firsts, kinds = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        return build.disjunction(
            build.conjunction([self._along(axis, kinds == kind), self.of(mask[first], axis + 1)])
            for kind, first in enumerate(firsts)
            if mask[first].any()
        )

    def _along(self, axis: int, chosen: Mask) -> Expression:
        self._tests += 1
        if self._tests > _MOST_TESTS:
            raise InvalidRequest("The cells that the query reaches are too scattered to list.")
        column, value = self._columns[axis], self._read[axis]
        keys: Sequence[Any] = column.cell_keys or ()
        if keys[-1] is None and chosen.all():
            return TRUE
        with_null = keys[-1] is None and bool(chosen[-1])
        places = np.flatnonzero(chosen[: len(keys) - with_null]).tolist()
        tests = [build.is_null(value)] * with_null
        if places and column.period and places[-1] - places[0] < len(places):
            tests.append(self._in_periods(axis, keys[places[0]], keys[places[-1]]))
        elif places:
            tests.append(build.one_of(value, [to_constant(keys[place]) for place in places]))
        return build.disjunction(tests)

    def _in_periods(self, axis: int, first: date, last: date) -> Expression:
        """As a range of stored dates, which is quicker. Earlier dates are in the first period."""
        stored, column = self._stored[axis], self._columns[axis]
        start = [build.at_most(from_value(first), stored)] if first > column.min else []
        return build.conjunction([*start, build.at_most(stored, _last_day(column, last))])

    def in_calendar(self) -> Expression:
        """A date past the last period is in no cell, as it could never be told to be loaded."""
        return build.conjunction(
            build.disjunction(
                [build.at_most(stored, _last_day(column, column.max)), build.is_null(stored)]
            )
            for stored, column in zip(self._stored, self._columns, strict=True)
            if column.period
        )


def _last_day(column: Column, day: date) -> Expression:
    """Of the period that holds the day."""
    period = column.period or "day"
    following = dates.shift(dates.truncate(period, from_value(day)), build.whole(1), period)
    return from_value(date.max) if following.is_null else literal(following.setting - 1, "date")
