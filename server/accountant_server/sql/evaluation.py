"""Evaluates expressions on public or noisy values, as an engine would on rows.

It folds constants, lists keys, finds cells and finishes answers. No sensitivity relies on it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from accountant_server.kernel.schema import ColumnType
from accountant_server.sql import effort
from accountant_server.sql.expression import Expression
from accountant_server.sql.ranges import DAY, TINY, period_start

Values = Any  # an Arrow array, or an Arrow scalar that stands for every row

# Engines may differ in the last bit of these, so their results cannot be listed beforehand.
INEXACT = ("ln", "exp")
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
    match expression.operation:
        case "literal":
            return pa.scalar(setting, result)
        case "in":
            found = pc.is_in(_without_negative_zero(values[0]), pa.array(setting, values[0].type))
            return pc.if_else(pc.is_valid(values[0]), found, None)
        case "like":
            return pc.match_like(values[0], setting)
        case "matches":
            return pc.match_substring_regex(values[0], setting)
        case "substring":
            start, length = setting
            return pc.utf8_slice_codeunits(values[0], start - 1, start - 1 + length)
        case "period":
            days = as_column(values[0], 1)
            starts = period_start(days.fill_null(0).to_numpy(), setting)
            column = pc.if_else(days.is_valid(), starts, None)
            return column[0] if isinstance(values[0], pa.Scalar) else column
        case "case":
            chosen = values[-1] if len(values) % 2 else pa.scalar(None, result)
            for condition, value in list(zip(values[::2], values[1::2], strict=False))[::-1]:
                chosen = _when(condition, value, chosen)
            return chosen
    return pc.cast(_FUNCTIONS[expression.operation](*values), result, safe=False)


def _when(condition: Values, value: Values, otherwise: Values = None) -> Values:
    return pc.if_else(pc.coalesce(condition, False), value, otherwise)


def _without_negative_zero(values: Values) -> Values:
    return pc.add(values, 0.0) if values.type == pa.float64() else values


def _remainder(left: Values, right: Values) -> Values:
    return pc.subtract(left, pc.multiply(pc.divide(left, right), right))


def _modulo(left: Values, right: Values) -> Values:
    return _remainder(pc.add(_remainder(left, right), right), right)


def _date(days: Values) -> Values:
    return days.cast(pa.int32()).cast(pa.date32())


_FUNCTIONS: dict[str, Callable[..., Values]] = {
    "add": pc.add,
    "subtract": pc.subtract,
    "multiply": pc.multiply,
    "divide": pc.divide,
    "divide_whole": pc.divide,
    "remainder": _remainder,
    "modulo": _modulo,
    "clamp": lambda x, low, high: pc.max_element_wise(
        pc.min_element_wise(x, high, skip_nulls=False), low, skip_nulls=False
    ),
    "guard": lambda x, condition: _when(condition, x),
    "abs": pc.abs,
    "square": lambda x: pc.multiply(x, x),
    "floor": pc.floor,
    "round": lambda x: pc.round(x, round_mode="half_towards_infinity"),
    "flush": lambda x: pc.subtract(pc.add(x, TINY), TINY),
    "ln": pc.ln,
    "exp": pc.exp,
    "sqrt": pc.sqrt,
    "least": pc.min_element_wise,
    "greatest": pc.max_element_wise,
    "coalesce": pc.coalesce,
    "nullif": lambda x, other: _when(pc.equal(x, other), None, x),
    "to_float": lambda x: x,
    "to_int": lambda x: pc.round(x, round_mode="half_to_even"),
    "to_text": lambda x: x,
    "date_to_text": _date,
    "parse_int": lambda x: x,
    "parse_float": lambda x: x,
    "from_bool": lambda x: x,
    "retype": lambda x: x,
    "equal": pc.equal,
    "less": pc.less,
    "at_most": pc.less_equal,
    "and": lambda *values: reduce(pc.and_kleene, values),
    "or": lambda *values: reduce(pc.or_kleene, values),
    "not": pc.invert,
    "is_null": pc.is_null,
    "lower": pc.utf8_lower,
    "upper": pc.utf8_upper,
    "trim": lambda x: pc.utf8_trim(x, " "),
    "length": pc.utf8_length,
    "concatenate": lambda left, right: pc.binary_join_element_wise(left, right, ""),
    "date_of": lambda x: pc.divide(pc.subtract(x, _modulo(x, DAY)), DAY),
    "year": lambda days: pc.year(_date(days)),
    "month": lambda days: pc.month(_date(days)),
    "day": lambda days: pc.day(_date(days)),
    "week": lambda days: pc.iso_week(_date(days)),
}
