"""What all live sources share: the pool, the time limit, and failures that tell nothing.

A driver's message can quote the URL or a row, so only its class is ever logged.
"""

import logging
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from accountant_server.engines.dialect import Dialect
from accountant_server.engines.engine import Engine
from accountant_server.engines.live_tables import LiveTable, StoredTable, as_declared, name_parts
from accountant_server.engines.statements import Statement, statements
from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.kernel.schema import Schema
from accountant_server.sql.noisy import Sums
from accountant_server.sql.plan import Plan

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10  # preparing a query may take this long, plus the time limit


class Connection(Protocol):
    """All that a live engine supplies. It serves one request at a time."""

    dialect: Dialect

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


class _Watch:
    """Interrupts a connection that is still in use after some seconds."""

    def __init__(self, connection: Connection, seconds: float) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._stopped = self._fired = False
        self._timer = threading.Timer(seconds, self._fire)
        self._timer.daemon = True
        self._timer.start()

    def _fire(self) -> None:
        with self._lock:
            if not self._stopped:
                self._fired = True
                self._connection.interrupt()

    def stop(self) -> bool:
        """Whether it was in time."""
        self._timer.cancel()
        with self._lock:
            self._stopped = True
            return not self._fired


class LiveSource:
    """One for each URL; thread-safe. It holds no more connections than ran queries at once."""

    def __init__(self, connect: Connect, url: str, seconds: float) -> None:
        self._connect, self._url, self._seconds = connect, url, seconds
        self._idle: list[Connection] = []

    def on(self, schema: Schema) -> Engine:
        return _Tables(self, schema)

    def check(self, schema: Schema, names: Collection[str]) -> None:
        """Refuses tables that cannot be read as declared. It reads no row."""

        def prepare(connection: Connection, tables: Mapping[str, LiveTable]) -> list[Statement]:
            for table in tables.values():
                connection.prepare(f"SELECT * FROM {table.sql} s")
            return []

        with self._prepared(schema, names, prepare):
            pass

    @contextmanager
    def measure(
        self, schema: Schema, plan: Plan, wanted: Sequence[bool]
    ) -> Iterator[Iterable[Sums]]:
        def prepare(connection: Connection, tables: Mapping[str, LiveTable]) -> list[Statement]:
            sql = {name: table.sql for name, table in tables.items()}
            planned = statements(plan, wanted, connection.dialect, sql)
            for statement in planned:
                connection.prepare(statement.sql)
            return planned

        with self._prepared(schema, plan.tables, prepare) as batches:
            yield batches

    @contextmanager
    def _prepared(
        self,
        schema: Schema,
        names: Collection[str],
        prepare: Callable[[Connection, Mapping[str, LiveTable]], list[Statement]],
    ) -> Iterator[Iterable[Sums]]:
        connection = self._pooled()
        while True:
            is_new, watch = connection is None, None
            try:
                connection = connection or self._connect(self._url, self._seconds)
                watch = _Watch(connection, CONNECT_SECONDS + self._seconds)
                tables = {name: _table(connection, schema, name) for name in sorted(names)}
                connection.begin([table.stored for table in tables.values()])
                planned = prepare(connection, tables)
                if not watch.stop():
                    raise TimeoutError
                break
            except Exception as error:
                if watch and connection:
                    watch.stop()
                    connection.close()
                if isinstance(error, InvalidRequest):
                    raise
                if is_new:
                    raise _unavailable(names, error) from None
                connection = None  # the source may have dropped one that was idle
        with self._lent(connection), closing(_read(connection, tables, planned)) as batches:
            yield batches

    def _pooled(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    @contextmanager
    def _lent(self, connection: Connection) -> Iterator[None]:
        watch, ended = _Watch(connection, self._seconds), False
        try:
            yield
            connection.end()
            ended = True
        finally:
            if watch.stop() and ended:
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        while connection := self._pooled():
            connection.close()


def _table(connection: Connection, schema: Schema, name: str) -> LiveTable:
    source = schema.tables[name].source
    stored = connection.describe(name_parts(source.table)) if source else None
    if stored is None:
        raise InvalidRequest(f'The source of "{name}" has no table of the name that is declared.')
    return as_declared(schema, name, stored, connection.dialect)


def _read(
    connection: Connection, tables: Mapping[str, LiveTable], planned: Sequence[Statement]
) -> Generator[Sums]:
    for table in tables.values():
        if table.rehearsal:
            list(connection.rows(table.rehearsal))
    for statement in planned:
        with closing(connection.rows(statement.sql)) as rows:
            yield from statement.read(rows)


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

    def open(self, plan: Plan, wanted: Sequence[bool]) -> AbstractContextManager[Iterable[Sums]]:
        return self.source.measure(self.schema, plan, wanted)
