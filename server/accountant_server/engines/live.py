"""What all live sources share: the pool, the time limit, and failures that tell nothing.

A driver's message can quote the URL or a row, so only its class is ever logged.
"""

import logging
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from accountant_server.engines.engine import BATCH_ROWS, Engine, SqlReader
from accountant_server.engines.live_tables import (
    Conversions,
    LiveTable,
    StoredTable,
    as_declared,
    name_parts,
)
from accountant_server.engines.watchdog import Watch
from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.kernel.compile_rows import Parts
from accountant_server.kernel.dialect import Dialect
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.sums import Columns

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10  # preparing a query may take this long, plus the time limit


class Connection(Protocol):
    """All that a live engine supplies. It serves one request at a time."""

    dialect: Dialect
    conversions: Conversions

    def describe(self, name: Sequence[str]) -> StoredTable | None: ...

    def begin(self, tables: Collection[str]) -> None:
        """Starts one snapshot of those tables, in UTC."""

    def prepare(self, sql: str) -> None:
        """Raises what it can without reading a row."""

    def rows(self, sql: str) -> Generator[Sequence[Any]]:
        """Streams the result."""

    def end(self) -> None: ...

    def interrupt(self) -> None:
        """Called from another thread: makes whatever is waiting for the source fail."""

    def close(self) -> None: ...


Connect = Callable[[str, float], Connection]  # given the URL and the time limit


class _Reader(SqlReader):
    def __init__(
        self, schema: Schema, connection: Connection, tables: Mapping[str, LiveTable], watch: Watch
    ) -> None:
        parts = {name: Parts(table.sql) for name, table in tables.items()}
        super().__init__(schema, connection.dialect, parts, watch)
        self._connection = connection
        self._rehearsals = [table.rehearsal for table in tables.values() if table.rehearsal]

    def run(self, sql: str, *, is_short: bool) -> Iterator[Columns]:
        while self._rehearsals:
            list(self._connection.rows(self._rehearsals.pop()))
        with closing(self._connection.rows(sql)) as result:
            while rows := list(islice(result, BATCH_ROWS)):
                yield list(zip(*rows, strict=True))


class LiveSource:
    """One for each URL; thread-safe. It holds no more connections than ran queries at once."""

    def __init__(self, connect: Connect, url: str, seconds: float) -> None:
        self._connect, self._url, self._seconds = connect, url, seconds
        self._idle: list[Connection] = []

    def on(self, schema: Schema, names: Collection[str]) -> Engine:
        return _Tables(self, schema, names)

    def check(self, schema: Schema, names: Collection[str]) -> None:
        """Refuses tables that cannot be read as declared. It reads no row."""
        with self.open(schema, names):
            pass

    @contextmanager
    def open(self, schema: Schema, names: Collection[str]) -> Iterator[SqlReader]:
        connection, tables = self._begin(schema, names)
        is_sound = False
        try:
            with Watch(self._seconds, connection.interrupt) as watch:
                yield _Reader(schema, connection, tables, watch)
                if not watch.overdue:
                    connection.end()
            is_sound = not watch.overdue
        finally:
            if is_sound:
                self._idle.append(connection)
            else:
                connection.close()

    def _begin(
        self, schema: Schema, names: Collection[str]
    ) -> tuple[Connection, dict[str, LiveTable]]:
        connection = self._pooled()
        while True:
            is_new = connection is None
            try:
                connection = connection or self._connect(self._url, self._seconds)
                with Watch(CONNECT_SECONDS + self._seconds, connection.interrupt) as watch:
                    tables = {name: _table(connection, schema, name) for name in sorted(names)}
                    connection.begin([table.stored for table in tables.values()])
                    for table in tables.values():
                        connection.prepare(f"SELECT * FROM {table.sql} s")
                watch.require_in_time()
                return connection, tables
            except Exception as error:
                if connection:
                    connection.close()
                if isinstance(error, InvalidRequest):
                    raise
                if is_new:
                    raise _unavailable(names, error) from None
                connection = None  # the source may have dropped one that was idle

    def _pooled(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close(self) -> None:
        while connection := self._pooled():
            connection.close()


def _table(connection: Connection, schema: Schema, name: str) -> LiveTable:
    source = schema.tables[name].source
    stored = connection.describe(name_parts(source.table)) if source else None
    if stored is None:
        raise InvalidRequest(f'The source of "{name}" has no table of the name that is declared.')
    return as_declared(schema, name, stored, connection.dialect, connection.conversions)


def _unavailable(names: Collection[str], error: Exception) -> Unavailable:
    cause = type(error).__name__
    log.warning("a live source is unavailable", extra={"tables": sorted(names), "error": cause})
    return Unavailable(
        f'The source of "{min(names)}" cannot be read just now ({cause}): it may be down, locked,'
        " or refusing the server's account. Nothing was charged."
    )


@dataclass(frozen=True)
class _Tables:
    source: LiveSource
    schema: Schema
    names: Collection[str]

    def open(self) -> AbstractContextManager[SqlReader]:
        return self.source.open(self.schema, self.names)
