"""The rows of a version, and how they are made durable."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from accountant_server.engines.dialect import enclosed
from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import listed
from accountant_server.ingest.files.converting import ARROW_TYPES
from accountant_server.kernel.schema import Table
from accountant_server.locations import sync_to_disk

_SQL_TYPES = {
    "int": "BIGINT",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "text": "VARCHAR",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
}


def identifier(name: str) -> str:
    """Only declared names come here. A file's own names never reach SQL."""
    return enclosed('"', name)


def one_row(connection: duckdb.DuckDBPyConnection, sql: str) -> tuple[Any, ...]:
    return tuple(connection.execute(sql).fetchall()[0])


def create_rows(connection: duckdb.DuckDBPyConnection, table: Table) -> None:
    columns = (f"{identifier(name)} {_SQL_TYPES[c.type]}" for name, c in table.columns.items())
    connection.execute(f"CREATE TABLE rows ({', '.join(columns)})")


def require_same_columns(connection: duckdb.DuckDBPyConnection, table: Table) -> None:
    stored = {row[0]: row[1] for row in connection.execute("DESCRIBE rows").fetchall()}
    declared = {name: _SQL_TYPES[column.type] for name, column in table.columns.items()}
    if changed := sorted({name for name, _ in stored.items() ^ declared.items()}):
        raise InvalidRequest(
            f"The rows already loaded were read under other declarations of {listed(changed)},"
            " so these cannot be added to them. Load the whole table again, without --append."
        )


def insert_rows(
    connection: duckdb.DuckDBPyConnection, table: Table, batches: Iterable[pa.RecordBatch]
) -> None:
    """One statement, so that DuckDB compresses and writes batches while later ones are read."""
    failures: list[Exception] = []

    def watched() -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except Exception as failure:  # DuckDB would keep only its text
            failures.append(failure)

    layout = pa.schema({name: ARROW_TYPES[column.type] for name, column in table.columns.items()})
    connection.register("incoming", pa.RecordBatchReader.from_batches(layout, watched()))
    names = ", ".join(map(identifier, table.columns))
    connection.execute(f"INSERT INTO rows ({names}) SELECT * FROM incoming")
    connection.unregister("incoming")
    if failures:
        raise failures[0]


def move_durably(source: Path, target: Path) -> None:
    sync_to_disk(source)
    source.replace(target)
    sync_to_disk(target.parent)
