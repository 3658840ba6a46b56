"""Evaluates expressions on public or noisy values, as an engine would on rows.

It folds constants, lists keys, finds cells and finishes answers. No sensitivity relies on it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from accountant_server.kernel.arrays import Values
from accountant_server.kernel.operators import OPERATORS
from accountant_server.kernel.schema import ColumnType
from accountant_server.sql import effort
from accountant_server.sql.expression import Expression

_TYPES = {"float": pa.float64(), "bool": pa.bool_(), "text": pa.string()}


def arrow_type(type: ColumnType) -> Any:
    return _TYPES.get(type, pa.int64())


def column_of(values: Iterable[Any], type: ColumnType) -> Values:
    column = pa.array(values, arrow_type(type))
    return pc.add(column, 0.0) if type == "float" else column  # no -0.0


def as_column(values: Values, length: int) -> Values:
    return pa.repeat(values, length) if isinstance(values, pa.Scalar) else values


def product(columns: Sequence[Values]) -> list[Values]:
    """Columns that run through every combination of values, in the order of `itertools.product`."""
    places = np.meshgrid(*(np.arange(len(column)) for column in columns), indexing="ij")
    return [column.take(at.ravel()) for column, at in zip(columns, places, strict=True)]


def sort_order(columns: Sequence[tuple[Values, bool, bool]]) -> NDArray[np.int64]:
    """A stable order of the rows by (column, descending, nulls first). Text sorts by code point."""
    keys = []
    for column, descending, nulls_first in columns:
        keys += [(column.is_null(), nulls_first), (column, descending)]
    table = pa.table({str(index): column for index, (column, _) in enumerate(keys)})
    directions = ["descending" if descending else "ascending" for _, descending in keys]
    order = pc.sort_indices(table, list(zip(table.column_names, directions, strict=True)))
    return np.asarray(order, np.int64)


def evaluate(expression: Expression, given: Mapping[Expression, Values]) -> Values:
    known = dict(given)

    def value_of(part: Expression) -> Values:
        if part not in known:
            known[part] = _apply(part, [value_of(argument) for argument in part.arguments])
            effort.spend(effort.BUILDING * (1 + len(part.arguments)))
        return known[part]

    return value_of(expression)


def _apply(expression: Expression, values: list[Values]) -> Values:
    setting, result = expression.setting, arrow_type(expression.type)
    if expression.is_literal:
        return pa.scalar(setting, result)
    function = OPERATORS[expression.operation].evaluate
    if function is None:
        raise ValueError(f"{expression.operation} needs rows")
    return pc.cast(function(*values, *[setting] * (setting is not None)), result, safe=False)
