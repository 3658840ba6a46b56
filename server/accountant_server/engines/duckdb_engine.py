"""Measures imported tables, and tables in memory, with DuckDB."""

import threading
import time
import uuid
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from accountant_server.engines.dialect import Dialect
from accountant_server.engines.engine import Engine
from accountant_server.engines.heavy_units import Facts, read_facts, write_facts
from accountant_server.engines.statements import BATCH_ROWS, Statement, statements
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
_MOST_ATTACHED = 64  # apart from those in use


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


class _Stored(NamedTuple):
    place: str  # the SQL name of what holds a table's `rows`, `facts` and `heavy`
    facts: Facts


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
        self, plan: Plan, wanted: Sequence[bool], stored: Mapping[str, _Stored]
    ) -> Iterator[Iterable[Sums]]:
        tables, within_limits, heavy = {}, [], {}
        for scan in plan.rows.scans():
            place, facts = stored[scan.table]
            tables[scan.table] = f"{place}.rows"
            if facts.most_rows <= (scan.limit or 0):
                within_limits.append(scan.table)
            elif facts.most_light_rows <= (scan.limit or 0):
                heavy[scan.table] = f"{place}.heavy"
        planned = statements(plan, wanted, DUCKDB, tables, within_limits, heavy)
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
    stored: Mapping[str, _Stored]

    def open(self, plan: Plan, wanted: Sequence[bool]) -> AbstractContextManager[Iterable[Sums]]:
        return self.database.measure(plan, wanted, self.stored)


def in_memory(schema: Schema, tables: Mapping[str, Any]) -> Engine:
    """An engine over copies of Arrow tables, by their names in the schema. It touches no file."""
    database = _Database(None, time_limit=60, memory_limit="1GB")
    connection, stored = database.connection, {}
    for index, (name, table) in enumerate(tables.items()):
        place = f"place{index}"
        connection.execute(f"CREATE SCHEMA {place}; USE {place}")
        connection.from_arrow(table).create("rows")
        write_facts(connection, schema, schema.tables[name])
        stored[name] = _Stored(place, read_facts(connection, place))
    return _InMemory(database, stored)


class DuckDb:
    """One for a server; thread-safe. Each version of a table is a file that never changes."""

    def __init__(
        self, data_folder: Path, time_limit: float = 60, memory_limit: str = "2GB"
    ) -> None:
        self._folder = data_folder.resolve()
        self._database = _Database(self._folder, time_limit, memory_limit)
        self._attached: OrderedDict[str, _Stored] = OrderedDict()
        self._users: Counter[str] = Counter()

    def on(self, versions: Mapping[str, str]) -> Engine:
        return _Versions(self, versions)

    def close(self) -> None:
        with self._database.lock:
            self._database.connection.close()

    @contextmanager
    def measure(
        self, plan: Plan, wanted: Sequence[bool], versions: Mapping[str, str]
    ) -> Iterator[Iterable[Sums]]:
        used = {name: versions[name] for name in plan.tables}
        with self._database.lock:
            stored = {name: self._attach(version, used.values()) for name, version in used.items()}
            self._users.update(used.values())
        try:
            with self._database.measure(plan, wanted, stored) as batches:
                yield batches
        finally:
            with self._database.lock:
                self._users.subtract(used.values())

    def _file(self, version: str) -> Path:
        return self._folder / f"{version}.duckdb"

    def _attach(self, version: str, needed: Collection[str]) -> _Stored:
        if version not in self._attached:
            connection, alias = self._database.connection, _alias(version)
            path = DUCKDB.quote_text(str(self._file(version)))
            try:
                self._detach_unused(needed)
                connection.execute(f"ATTACH IF NOT EXISTS {path} AS {alias} (READ_ONLY)")
                self._attached[version] = _Stored(alias, read_facts(connection, alias))
            except duckdb.Error as error:
                raise _unavailable() from error
        self._attached.move_to_end(version)
        return self._attached[version]

    def _detach_unused(self, needed: Collection[str]) -> None:
        """Those that a later load has replaced, and those least recently used."""
        unused = [v for v in self._attached if not self._users[v] and v not in needed]
        for age, version in enumerate(reversed(unused)):
            if age >= _MOST_ATTACHED or not self._file(version).exists():
                self._database.connection.execute(f"DETACH {_alias(version)}")
                del self._attached[version], self._users[version]


def _alias(version: str) -> str:
    return DUCKDB.quote_name(f"v{version}")


@dataclass(frozen=True)
class _Versions:
    duckdb: DuckDb
    versions: Mapping[str, str]

    def open(self, plan: Plan, wanted: Sequence[bool]) -> AbstractContextManager[Iterable[Sums]]:
        return self.duckdb.measure(plan, wanted, self.versions)
