"""Made-up rows, from the public schema alone, on which a query can be tried for free.

Nothing here opens a file or a live source, so an answer says nothing about the real rows.
"""

from collections.abc import Mapping, Sequence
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
from accountant_server.table_keys import unique_keys

MAX_UNITS = 10_000
MAX_ROWS_PER_UNIT = 5
MAX_VALUES = 2_000_000  # in all private tables together, and again in all public ones
_CHOICES = 1_000  # the most distinct values in a column
_UNDECLARED_CHOICES = 20
_NULL_RATE = 0.02
_OWNER, _PLACE = "__owner", "__place"


def made_up(schema: Schema) -> Engine:
    return in_memory(schema, made_up_rows(schema))


def made_up_rows(schema: Schema) -> dict[str, pa.Table]:
    """The same rows every time, so that two queries can be compared."""
    maker = _Maker(schema)
    units = maker.units() if schema.private_tables else {}
    made: dict[str, pa.Table] = {}
    for name in sorted(schema.tables, key=lambda name: len(schema.ancestors(name))):
        table = schema.tables[name]
        rows = maker.public_rows(table) if table.public else maker.private_rows(name, units, made)
        for key in unique_keys(schema, name):
            rows = _unique_by(rows, key)
        made[name] = rows
    return {name: made[name].select(list(table.columns)) for name, table in schema.tables.items()}


def _unique_by(rows: pa.Table, key: Sequence[str]) -> pa.Table:
    numbered = rows.select(key).append_column(_PLACE, pa.array(np.arange(len(rows)))).drop_null()
    firsts = numbered.group_by(key, use_threads=False).aggregate([(_PLACE, "min")])
    return rows.take(firsts[f"{_PLACE}_min"].sort())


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
        columns, keys = schema.unit_columns, {}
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

    def private_rows(
        self, name: str, units: dict[str, pa.Array], made: Mapping[str, pa.Table]
    ) -> pa.Table:
        """With one more column, which numbers each row's unit. Rows come in its order."""
        schema, table = self._schema, self._schema.tables[name]
        count = len(next(iter(units.values()))) if units else self._unit_count
        owners = np.repeat(
            np.arange(count), self._random.integers(_most_rows(table), size=count) + 1
        )
        inherited = {}
        if link := table.belongs_to:  # each row takes one of its unit's rows there as its parent
            parents = made[link.table][_OWNER].to_numpy()
            owners = owners[np.isin(owners, parents)]
            places = self._random.integers(
                np.searchsorted(parents, owners), np.searchsorted(parents, owners, "right")
            )
            inherited = {own: made[link.table][key].take(places) for own, key in link.on.items()}
        stored = {part if link else schema.stored_name(name, part): part for part in units}
        given = {own: units[part].take(owners) for own, part in stored.items()} | inherited
        for key in unique_keys(schema, name):
            for own in set(key) - given.keys():
                choices = _choices(table.columns[own], len(owners), len(owners))
                given[own] = choices.take(np.arange(len(owners)) % len(choices))
        columns = {
            own: given[own] if own in given else self._draw(own, column, len(owners))
            for own, column in table.columns.items()
        }
        return pa.table(columns | {_OWNER: owners})

    def public_rows(self, table: Table) -> pa.Table:
        """One row for each value of the key, or else of a shared column or the first."""
        choices = {name: self._shared_choices(name, c) for name, c in table.columns.items()}
        shared = [name for name in choices if name.casefold() in self._private_names]
        most = MAX_VALUES // (len(self._schema.tables) * len(choices))
        rows = np.arange(min(most, len(choices[(table.key or shared or list(choices))[0]])))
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
