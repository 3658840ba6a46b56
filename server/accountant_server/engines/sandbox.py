"""Made-up rows, from the public schema alone, on which a query can be tried for free.

Nothing here opens a file or a live source, so an answer says nothing about the real rows.
"""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from accountant_server.engines.duckdb_engine import in_memory
from accountant_server.engines.engine import Engine
from accountant_server.ingest.files.converting import ARROW_TYPES
from accountant_server.kernel.schema import Column, Schema, Table

MAX_UNITS = 10_000
MAX_ROWS_PER_UNIT = 5
MAX_VALUES = 2_000_000  # in all private tables together, and again in all public ones
_CHOICES = 1_000  # the most distinct values in a column
_UNDECLARED_CHOICES = 20
_NULL_RATE = 0.02


def made_up(schema: Schema) -> Engine:
    return in_memory(schema, made_up_rows(schema))


def made_up_rows(schema: Schema) -> dict[str, pa.Table]:
    """The same rows every time, so that two queries can be compared."""
    maker = _Maker(schema)
    units = maker.units() if schema.private_tables else {}
    return {
        name: maker.public_rows(table) if table.public else maker.private_rows(table, units)
        for name, table in schema.tables.items()
    }


class _Maker:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._random = np.random.default_rng(0)  # makes up rows, and never noise
        private = schema.private_tables.values()
        self._private_names = {name.casefold() for table in private for name in table.columns}
        values_per_unit = sum(len(table.columns) * _most_rows(table) for table in private)
        self._unit_count = min(MAX_UNITS, MAX_VALUES // max(1, values_per_unit))
        self._declared = {
            (name.casefold(), column.type): column
            for table in schema.tables.values()
            for name, column in table.columns.items()
            if _is_declared(column)
        }

    def units(self) -> dict[str, pa.Array]:
        """Each unit's key and cell, which all of its rows in all tables share."""
        schema, count = self._schema, self._unit_count
        columns = next(iter(schema.private_tables.values())).columns
        keys = {}
        for name in schema.unit:
            if name == schema.unit[0] and not _is_declared(columns[name]):
                # In a key such as patient and month, a patient comes back in other months.
                people = _choices(columns[name], count, count // len(schema.unit) or 1)
                keys[name] = people.take(np.arange(count) % len(people))
            else:
                choices = _choices(columns[name], count)
                keys[name] = choices.take(self._random.integers(len(choices), size=count))
        if not keys:
            return {}
        distinct = pa.table(keys).group_by(list(keys), use_threads=False).aggregate([])
        cells = {
            name: self._draw(name, column, len(distinct))
            for name, column in schema.partition.items()
        }
        return cells | {name: distinct[name].combine_chunks() for name in keys}

    def private_rows(self, table: Table, units: dict[str, pa.Array]) -> pa.Table:
        count = len(next(iter(units.values()))) if units else self._unit_count
        owners = np.repeat(
            np.arange(count), self._random.integers(_most_rows(table), size=count) + 1
        )
        return pa.table(
            {
                name: units[name].take(owners)
                if name in units
                else self._draw(name, column, len(owners))
                for name, column in table.columns.items()
            }
        )

    def public_rows(self, table: Table) -> pa.Table:
        """One row for each value of the likely key: a column shared by name, or the first."""
        choices = {name: self._shared_choices(name, c) for name, c in table.columns.items()}
        shared = [name for name in choices if name.casefold() in self._private_names]
        most = MAX_VALUES // (len(self._schema.tables) * len(choices))
        rows = np.arange(min(most, len(choices[(shared or list(choices))[0]])))
        return pa.table({name: each.take(rows % len(each)) for name, each in choices.items()})

    def _shared_choices(self, name: str, column: Column) -> pa.Array:
        """A column that declares nothing borrows from its namesake, so that a join matches."""
        if not _is_declared(column):
            column = self._declared.get((name.casefold(), column.type), column)
        return _choices(column, _CHOICES)

    def _draw(self, name: str, column: Column, count: int) -> pa.Array:
        choices = self._shared_choices(name, column)
        is_amount = column.min is not None and column.type in ("int", "float")
        places: NDArray[np.float64] = (
            self._random.beta(1.5, 2.5, count) if is_amount else self._random.random(count)
        )
        values = choices.take(np.minimum(places * len(choices), len(choices) - 1).astype(np.int64))
        if column.required:
            return values
        return pc.if_else(self._random.random(count) < _NULL_RATE, None, values)


def _most_rows(table: Table) -> int:
    return min(table.max_rows_per_unit or 1, MAX_ROWS_PER_UNIT)


def _is_declared(column: Column) -> bool:
    return column.values is not None or column.min is not None


def _choices(column: Column, most: int, undeclared: int = _UNDECLARED_CHOICES) -> pa.Array:
    """Distinct values that the column may hold: at most `most` of those that it declares."""
    values: Sequence[Any]
    if column.values or column.type == "bool":
        values = column.values or (False, True)
    elif column.period:
        values = [max(start, column.min) for start in column.cell_keys or () if start]
    elif column.min is not None:
        values = _spread(column.min, column.max, most)
    else:
        values = [_numbered(column, number) for number in range(1, undeclared + 1)]
    return pa.array(values[:: -(-len(values) // most)], ARROW_TYPES[column.type]).unique()


def _spread(low: Any, high: Any, count: int) -> list[Any]:
    steps = max(1, count - 1)
    if isinstance(low, int):
        return [low + (high - low) * step // steps for step in range(count)]
    return [min(high, low + (high - low) * (step / steps)) for step in range(count)]


def _numbered(column: Column, number: int) -> object:
    return {
        "text": f"made-up {number}",
        "date": date(2020, 1, 1) + timedelta(number),
        "timestamp": datetime(2020, 1, 1) + timedelta(number),
    }.get(column.type, number)
