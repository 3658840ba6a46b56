"""Which cells a query can reach.

The kernel reads only the cells that it is given, so were this analysis wrong, an answer would miss
rows, and none would be read uncharged.
"""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import date
from functools import reduce

import numpy as np

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.arrays import Values
from accountant_server.kernel.cells import MOST_TESTS, Mask, boxes_of, count_tests, to_cells
from accountant_server.kernel.periods import to_constant
from accountant_server.kernel.schema import Schema, Value
from accountant_server.sql.domains import follows_from
from accountant_server.sql.evaluation import as_column, column_of, evaluate, product
from accountant_server.sql.expression import Expression
from accountant_server.sql.relation import Rows, Subquery, Union

_MOST_WORK = 200_000_000  # cells × operations; past it, a condition may be true anywhere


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


def reached_cells(schema: Schema, rows: Rows) -> int | None:
    """A bit for each cell, or None for all of them."""
    if not schema.partition:
        return None
    mask = np.ones(tuple(map(len, schema.cell_keys)), bool) & _Reach(schema).of(rows)
    for axis, (name, keys) in enumerate(zip(schema.partition, schema.cell_keys, strict=True)):
        opened = set(open_keys(schema, name))
        mask[(slice(None),) * axis + ([key not in opened for key in keys],)] = False
    return to_cells(mask if count_tests(boxes_of(mask)) <= MOST_TESTS else _box(mask))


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
            elif isinstance(inner, Union):
                own = reduce(np.logical_or, map(self.of, inner.branches))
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
