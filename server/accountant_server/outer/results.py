"""Noisy results as tables for an outer query, and that query's columns as results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from accountant_server.answers.result import ResultColumn
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.schema import ColumnType
from accountant_server.outer.intervals import Table
from accountant_server.outer.traces import CELLS_PER_COLUMN, EXACT, UNKNOWN, Kind, Trace
from accountant_server.sql.aggregation import OutputColumn
from accountant_server.sql.selects import MAX_OUTPUTS

ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}
_AS_NUMBERS = {"date": pa.int32(), "timestamp": pa.int64()}
_DAYS = range(-719_162, 2_932_897)  # since 1970, of the years 1 to 9999
_HIDDEN: dict[str, ColumnType] = {  # as in a `Trace`
    "low": "float",
    "high": "float",
    "spread": "float",
    "cell": "int",
    "running": "float",
}


@dataclass(frozen=True)
class NoisyResult:
    columns: Sequence[ResultColumn]
    # For each column, the 95% half-width of its noise, where no two of its rows share any.
    spreads: Sequence[float | None]
    running: Mapping[int, Floats]  # by place, that of each running total, where it is known


@dataclass(frozen=True)
class Shape:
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
        count = len(_HIDDEN) if place in self.linear else 2 * self.columns[place].has_interval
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
        arrays = {}
        for name, planned, column in zip(self._names, self.columns, result.columns, strict=False):
            arrays[name] = arrow_of(column).cast(ARROW_TYPES[planned.type])
        for place, column in enumerate(result.columns[: len(self.columns) * hidden]):
            if not self._hidden(place):
                continue
            rows, spread, values = len(column.values), result.spreads[place], column.values
            low, high = (values if end is None else end for end in (column.low, column.high))
            cells = np.arange(rows) + (number * MAX_OUTPUTS + place) * CELLS_PER_COLUMN
            running = result.running.get(place)
            # A side of the interval may allow for a bias too, which no sum makes any smaller.
            own = np.minimum(np.minimum(values - low, high - values), spread or np.inf)
            parts = [low, high, own, None if spread is None else cells, running]
            for (name, type), part in zip(self._hidden(place).items(), parts, strict=False):
                known = pa.nulls(rows) if part is None else pa.array(part, mask=column.nulls)
                arrays[name] = known.cast(ARROW_TYPES[type])
        return pa.table(arrays)


def blank(types: dict[str, ColumnType]) -> pa.Table:
    return pa.table({name: pa.nulls(1, ARROW_TYPES[type]) for name, type in types.items()})


def array_of(values: Any, type: ColumnType, nulls: Any = None) -> pa.Array:
    """From values as engines and results hold them, where a date or a timestamp is a number."""
    array = pa.array(values, mask=nulls)
    return array.cast(_AS_NUMBERS.get(type, ARROW_TYPES[type])).cast(ARROW_TYPES[type])


def arrow_of(column: ResultColumn) -> pa.Array:
    return array_of(column.values, column.type, column.nulls)


def column_of(
    column: OutputColumn, array: pa.Array, low: Floats | None = None, high: Floats | None = None
) -> ResultColumn:
    """A number that is not finite is NULL, and so is a moment outside the years 1 to 9999."""
    if column.type == "float":
        array = pc.if_else(pc.is_finite(array), array, None)
    elif column.type in _AS_NUMBERS:
        day = 1 if column.type == "date" else 86_400_000_000
        array = array.cast(_AS_NUMBERS[column.type]).cast(pa.int64())
        after, before = pc.greater_equal(array, _DAYS.start * day), pc.less(array, _DAYS.stop * day)
        array = pc.if_else(pc.and_(after, before), array, None)
    elif column.type == "bool":
        array = array.cast(pa.int64())
    nulls = array.is_null().to_numpy(zero_copy_only=False)
    values = array.fill_null("" if column.type == "text" else 0).to_numpy(zero_copy_only=False)
    if low is None or high is None:
        return ResultColumn(column.name, column.type, column.is_key, values, nulls)
    low = np.where(nulls | np.isnan(low), -np.inf, np.minimum(low, values))
    high = np.where(nulls | np.isnan(high), np.inf, np.maximum(high, values))
    return ResultColumn(column.name, column.type, column.is_key, values, nulls, low, high)
