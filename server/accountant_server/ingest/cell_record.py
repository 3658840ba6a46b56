"""Keeps each unit in one cell, for ever.

Queries on different cells cost their maximum and not their sum, which holds only if no unit was
ever readable in two cells. So the record spans all of a dataset's tables and all of its loads,
and forgets no unit, even one whose rows have since been replaced.
"""

import hashlib
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet
from pyarrow import RecordBatchReader

from accountant_server.engines.heavy_units import unit_key
from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import quoted
from accountant_server.ingest.storage import identifier
from accountant_server.kernel.schema import Column, Schema


def _unit_columns(schema: Schema) -> dict[str, Column]:
    table = next(iter(schema.private_tables.values()))
    return {name: table.columns[name] for name in sorted(schema.unit)}


def _movable_columns(schema: Schema) -> dict[str, Column]:
    """The partition columns along which a unit could move: those outside its key."""
    names = sorted(set(schema.partition) - set(schema.unit)) if schema.unit else []
    return {name: schema.partition[name] for name in names}


def record_name(schema: Schema) -> str | None:
    """None where no unit can move. Only what decides a unit's key and cell changes the name."""
    if not (movable := _movable_columns(schema)):
        return None
    declarations = (
        schema.name,
        [(name, column.type, column.period) for name, column in _unit_columns(schema).items()],
        [
            (name, column.type, [str(key) for key in column.cell_keys or () if key is not None])
            for name, column in movable.items()
        ],
    )
    return f"{hashlib.sha256(ascii(declarations).encode()).hexdigest()[:32]}.cells"


def write_record(
    connection: duckdb.DuckDBPyConnection, schema: Schema, record: Path, new_record: Path
) -> None:
    """Writes the units of `record` and of `rows` to `new_record`, unless one has two cells."""
    units, movable = _unit_columns(schema), _movable_columns(schema)
    unit_fields = [f"unit_{index}" for index in range(len(units))]
    cell_fields = [f"cell_{index}" for index in range(len(movable))]
    parameters: list[Any] = []
    expressions = [unit_key(name, column) for name, column in units.items()]
    expressions += [_cell_key(name, column, parameters) for name, column in movable.items()]
    connection.execute(
        f"CREATE TEMPORARY TABLE homes ({', '.join([*unit_fields, *cell_fields])}) AS"
        f" SELECT DISTINCT {', '.join(expressions)} FROM rows",
        parameters,
    )
    homes = "SELECT * FROM homes"
    _refuse_two_cells(connection, schema, homes, unit_fields, "has rows in two cells")
    if record.exists():
        # Through a stream, as DuckDB would read [ ] * and ? in a path as a pattern.
        with record.open("rb") as stream:
            recorded = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            batches = RecordBatchReader.from_batches(recorded.schema_arrow, recorded.iter_batches())
            connection.register("recorded", batches)
            connection.execute("INSERT INTO homes SELECT * FROM recorded")
            connection.unregister("recorded")
        homes = "SELECT DISTINCT * FROM homes"
        _refuse_two_cells(
            connection, schema, homes, unit_fields, "was in another cell in an earlier load"
        )
    connection.execute(f"COPY ({homes}) TO ? (FORMAT parquet)", [str(new_record)])


def _cell_key(name: str, column: Column, parameters: list[Any]) -> str:
    """SQL for the cell along one column, as queries read it."""
    value = identifier(name)
    if column.values:
        parameters.append(list(column.values))
        return f"CASE WHEN {value} IN (SELECT unnest(?)) THEN {value} END"
    if column.min is not None:
        return (
            f"CASE WHEN {value} < {column.min} THEN {column.min}"
            f" WHEN {value} > {column.max} THEN {column.max} ELSE {value} END"
        )
    return value


def _refuse_two_cells(
    connection: duckdb.DuckDBPyConnection,
    schema: Schema,
    homes: str,
    unit_fields: list[str],
    fault: str,
) -> None:
    keys = ", ".join(unit_fields)
    split = f"SELECT {keys} FROM ({homes}) GROUP BY {keys} HAVING count(*) > 1 ORDER BY ALL LIMIT 1"
    rows = connection.execute(
        f"SELECT * FROM ({homes}) JOIN ({split}) USING ({keys}) ORDER BY ALL LIMIT 2"
    ).fetchall()
    if not rows:
        return
    unit = _described(_unit_columns(schema), rows[0][: len(unit_fields)])
    cells = (_described(_movable_columns(schema), row[len(unit_fields) :]) for row in rows)
    raise InvalidRequest(
        f"The unit with {unit} {fault}: {' and '.join(cells)}. Each cell has a budget of its own,"
        " so a unit must stay in the cell where it was first loaded. Give all of its rows that"
        " cell, or leave them out."
    )


def _described(columns: dict[str, Column], values: tuple[Any, ...]) -> str:
    return ", ".join(
        f"{name} {'empty or undeclared' if value is None else quoted(str(value))}"
        for name, value in zip(columns, values, strict=True)
    )
