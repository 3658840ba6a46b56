"""Noisy results as tables for an outer query, and that query's columns as results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from accountant_server.answers.result import ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.schema import ColumnType
from accountant_server.outer.intervals import Table
from accountant_server.outer.parts import Constant, Values
from accountant_server.outer.traces import CELLS_PER_COLUMN, EXACT, UNKNOWN, Kind, Trace
from accountant_server.sql.aggregation import OutputColumn
from accountant_server.sql.parsing import shown
from accountant_server.sql.selects import MAX_OUTPUTS

MAX_LISTED = 1000  # values of a constant that is a list
ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}
_HIDDEN: dict[str, ColumnType] = {"low": "float", "high": "float", "spread": "float", "cell": "int"}


@dataclass(frozen=True)
class NoisyResult:
    columns: Sequence[ResultColumn]
    # By place, the 95% half-width of a linear column's noise, if no two of its rows share any.
    spreads: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Heading:
    """What a release's plan tells of its result, before any row is read."""

    columns: Sequence[OutputColumn]
    linear: frozenset[int]  # the places of counts and sums, whose noise is added and no more
    is_picked: bool  # noisy values decide which rows it has: selected keys, HAVING or a LIMIT

    @cached_property
    def _names(self) -> list[str]:
        names: dict[str, str] = {}
        for place, column in enumerate(self.columns):
            name = column.name
            while name.casefold() in names:
                name += f"_{place}"
            names[name.casefold()] = name
        return list(names.values())

    def _hidden(self, place: int) -> dict[str, ColumnType]:
        count = 4 if place in self.linear else 2 * self.columns[place].has_interval
        return {f"__{part}_{place}": type for part, type in list(_HIDDEN.items())[:count]}

    def traced(self) -> Table:
        traces = []
        for place, column in enumerate(self.columns):
            kind = Kind.LINEAR if place in self.linear else Kind.BOUNDED
            trace = Trace(kind, *map(exp.column, self._hidden(place)))
            traces.append(trace if trace.low else EXACT if column.is_key else UNKNOWN)
        return Table(list(zip(self._names, traces, strict=True)), self.is_picked)

    def blank(self, hidden: bool) -> pa.Table:
        types = {name: column.type for name, column in zip(self._names, self.columns, strict=True)}
        for place in range(len(self.columns) * hidden):
            types |= self._hidden(place)
        return blank(types)

    def table(self, result: NoisyResult, number: int, hidden: bool) -> pa.Table:
        """`number` tells this release's draws from those of the query's others."""
        arrays = dict(zip(self._names, map(array_of, result.columns), strict=True))
        for place, column in enumerate(result.columns if hidden else ()):
            rows, spread = len(column.values), result.spreads.get(place)
            cells = np.arange(rows) + (number * MAX_OUTPUTS + place) * CELLS_PER_COLUMN
            unknown = column.nulls | (spread is None)
            parts = [(column.low, column.nulls), (column.high, column.nulls)]
            parts += [(np.full(rows, spread or 0.0), unknown), (cells, unknown)]
            for name, (values, nulls) in zip(self._hidden(place), parts, strict=False):
                arrays[name] = pa.array(values, mask=nulls)
        return pa.table(arrays)


def blank(types: Mapping[str, ColumnType]) -> pa.Table:
    return pa.table({name: pa.nulls(1, ARROW_TYPES[type]) for name, type in types.items()})


def array_of(column: ResultColumn) -> pa.Array:
    stored = {"text": pa.string(), "float": pa.float64(), "date": pa.int32()}
    values = pa.array(column.values, stored.get(column.type, pa.int64()), mask=column.nulls)
    return values.cast(ARROW_TYPES[column.type])


def column_of(
    column: OutputColumn, array: pa.Array, low: Floats | None = None, high: Floats | None = None
) -> ResultColumn:
    """A number that is not finite is NULL, and so is a moment outside the years 1 to 9999."""
    if column.type == "float":
        array = pc.if_else(pc.is_finite(array), array, None)
    elif column.type in ("date", "timestamp"):
        day = 1 if column.type == "date" else 86_400_000_000
        array = array.cast(pa.int32() if column.type == "date" else pa.int64()).cast(pa.int64())
        known = pc.and_(pc.greater_equal(array, -719_162 * day), pc.less(array, 2_932_897 * day))
        array = pc.if_else(known, array, None)
    elif column.type == "bool":
        array = array.cast(pa.int64())
    nulls = array.is_null().to_numpy(zero_copy_only=False)
    values = array.fill_null("" if column.type == "text" else 0).to_numpy(zero_copy_only=False)
    if not column.has_interval or low is None or high is None:
        return ResultColumn(column.name, column.type, column.is_key, values, nulls)
    low = np.where(nulls | np.isnan(low), -np.inf, np.minimum(low, values))
    high = np.where(nulls | np.isnan(high), np.inf, np.maximum(high, values))
    return ResultColumn(column.name, column.type, column.is_key, values, nulls, low, high)


def constant_type(constant: Constant, columns: Sequence[OutputColumn]) -> ColumnType:
    if len(columns) != 1:
        raise InvalidRequest(f"The subquery {shown(constant.query.tree)} must have one column.")
    return columns[0].type


def values_of(constant: Constant, column: ResultColumn) -> Values:
    array = array_of(column).unique() if constant.is_list else array_of(column)
    most = MAX_LISTED if constant.is_list else 1
    if len(array) > most:
        raise InvalidRequest(
            f"The subquery {shown(constant.query.tree)} gave {len(array):,} values, where it may"
            f" give {most:,}. Aggregate them, or add ORDER BY and LIMIT {most}."
        )
    return Values(column.type, array.to_pylist())
