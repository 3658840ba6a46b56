"""Measures imported tables, and tables in memory, with DuckDB."""

import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import duckdb

from accountant_server.engines.dialect import Dialect
from accountant_server.engines.engine import Engine
from accountant_server.engines.statements import BATCH_ROWS, Statement, statements
from accountant_server.engines.stored_tables import Parts, StoredTables, in_memory_parts
from accountant_server.engines.unit_split import SURPLUS
from accountant_server.errors import Unavailable
from accountant_server.kernel.schema import Schema
from accountant_server.sql.noisy import Sums
from accountant_server.sql.plan import Plan

DUCKDB = Dialect(
    templates={
        "read_text": "CAST({0} AS {text})",
        "text_literal": "{0}",
        "to_text": "CAST({0} AS {text})",
        "date_to_text": "CAST(DATE '1970-01-01' + CAST({0} AS INTEGER) AS {text})",
        "microseconds": "EPOCH_US({0})",
        "matches": "REGEXP_MATCHES({0}, {1})",
        "numbered": "{0}",
        "lower": "LOWER({0})",
        "upper": "UPPER({0})",
    },
    words={"div": "//"},
)
_MOST_PARSED = 64  # on each cursor


def _parse(connection: duckdb.DuckDBPyConnection, sql: str) -> duckdb.Statement:
    [parsed] = connection.extract_statements(sql)
    connection.sql(parsed)  # binds it and reads no row, so SQL that cannot run is free
    return parsed


class _Cursor:
    """Serves one request at a time."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, time_limit: float) -> None:
        self.connection = connection.cursor()
        self.connection.execute(f"SET max_execution_time = {max(round(time_limit * 1000), 1)}")
        self._time_limit = time_limit
        # PREPARE would save no more: DuckDB plans again whatever reads a table.
        self.parsed = lru_cache(_MOST_PARSED)(partial(_parse, self.connection))

    def read(self, parsed: Iterable[tuple[Statement, duckdb.Statement]]) -> Iterator[Sums]:
        deadline = time.monotonic() + self._time_limit  # DuckDB's own is for each statement
        for statement, execution in parsed:
            if time.monotonic() > deadline:
                raise TimeoutError
            if statement.is_short:  # Arrow takes longer to start
                yield from statement.read(self.connection.execute(execution).fetchall())
            else:
                with self.connection.sql(execution).to_arrow_reader(BATCH_ROWS) as batches:
                    yield from statement.read_arrow(batches)


class _Database:
    """An in-memory DuckDB that can reach no file outside `folder`, and its idle cursors."""

    def __init__(self, folder: Path | None, time_limit: float, memory_limit: str) -> None:
        spill = str(folder / f"spill-{uuid.uuid4().hex}") if folder else ""
        self.connection = duckdb.connect(
            config={"memory_limit": memory_limit, "temp_directory": spill}
        )
        if folder:
            self.connection.execute("SET allowed_directories = ?", [[str(folder)]])
        self.connection.execute("SET enable_external_access = false")
        self.lock = threading.Lock()  # for `connection`, which is not thread-safe
        self._time_limit = time_limit
        self._idle: list[_Cursor] = []

    @contextmanager
    def measure(
        self, plan: Plan, wanted: Sequence[bool], parts: Mapping[str, Parts]
    ) -> Iterator[Iterable[Sums]]:
        tables = {
            name: f"(FROM {light} UNION ALL SELECT * EXCLUDE ({SURPLUS}) FROM {heavy})"
            for name, (light, heavy) in parts.items()
        }
        planned = statements(plan, wanted, DUCKDB, tables)
        try:
            with self.lock:
                cursor = (
                    self._idle.pop() if self._idle else _Cursor(self.connection, self._time_limit)
                )
            parsed = [(statement, cursor.parsed(statement.sql)) for statement in planned]
        except duckdb.Error as error:
            raise _unavailable() from error
        try:
            yield cursor.read(parsed)
        except BaseException:
            cursor.connection.close()
            raise
        self._idle.append(cursor)


def _unavailable() -> Unavailable:
    return Unavailable("The dataset's rows cannot be opened just now. Nothing was charged.")


@dataclass(frozen=True)
class _InMemory:
    database: _Database
    stored: Mapping[str, Parts]

    def open(self, plan: Plan, wanted: Sequence[bool]) -> AbstractContextManager[Iterable[Sums]]:
        return self.database.measure(plan, wanted, self.stored)


def in_memory(schema: Schema, tables: Mapping[str, Any]) -> Engine:
    """An engine over copies of Arrow tables, by their names in the schema. It touches no file."""
    database = _Database(None, time_limit=60, memory_limit="1GB")
    return _InMemory(database, in_memory_parts(database.connection, schema, tables))


class DuckDb:
    """One for a server; thread-safe. Each version of a table is a file that never changes."""

    def __init__(
        self, data_folder: Path, time_limit: float = 60, memory_limit: str = "2GB"
    ) -> None:
        self._folder = data_folder.resolve()
        self._database = _Database(self._folder, time_limit, memory_limit)
        self.tables = StoredTables(self._database.connection, self._folder)

    def on(self, schema: Schema, files: Mapping[str, Sequence[str]]) -> Engine:
        return _Files(self._database, self.tables, schema, files)

    def close(self) -> None:
        with self._database.lock:
            self._database.connection.close()


@dataclass(frozen=True)
class _Files:
    database: _Database
    tables: StoredTables
    schema: Schema
    files: Mapping[str, Sequence[str]]

    @contextmanager
    def open(self, plan: Plan, wanted: Sequence[bool]) -> Iterator[Iterable[Sums]]:
        with (
            self.tables.lend(self.schema, self.files) as parts,
            self.database.measure(plan, wanted, parts) as batches,
        ):
            yield batches
