"""Measures imported tables, and tables in memory, with DuckDB."""

import shutil
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from accountant_server.engines.engine import BATCH_ROWS, Engine, SqlReader
from accountant_server.engines.stored_tables import StoredTables, in_memory_parts
from accountant_server.engines.watchdog import Watch
from accountant_server.kernel.compile_rows import Parts
from accountant_server.kernel.dialect import Dialect, enclosed
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.sums import Columns

DUCKDB = Dialect(
    engine="duckdb",
    quote_name=partial(enclosed, '"'),
    quote_text=partial(enclosed, "'"),
    types={"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN", "text": "TEXT"},
    divide_whole="//",
    collate="",
    read={
        "int": "{0}",
        "float": "{0}",
        "bool": "{0}",
        "text": "{0}",
        "date": "(CASE WHEN {0} BETWEEN DATE '0001-01-01' AND DATE '9999-12-31' THEN {0} END"
        " - DATE '1970-01-01')",
        "timestamp": "EPOCH_US(CASE WHEN {0} BETWEEN TIMESTAMP '0001-01-01 00:00:00'"
        " AND TIMESTAMP '9999-12-31 23:59:59.999999' THEN {0} END)",
    },
    sum="SUM({0}){over}",
    toward_zero="CAST(TRUNC({0}) AS BIGINT)",
    # Four times as fast here as LEAST and GREATEST.
    bounded="CASE WHEN {0} BETWEEN {1} AND {2} THEN {0} WHEN {0} < {1} THEN {1}"
    " WHEN {0} > {2} THEN {2} ELSE 0 END",
    fence="{0}",
    row_number="ROW_NUMBER() OVER ()",
    materialized="MATERIALIZED ",
)
# Each of these plans by the values in the tables, so one unit could change the work on all rows.
_OPTIMIZERS_THAT_LOOK = (
    "statistics_propagation,compressed_materialization,join_filter_pushdown,join_order,"
    "build_side_probe_side"
)
# Above a join it writes each step out again in the next, in time exponential in their number.
_DISABLED_OPTIMIZERS = f"{_OPTIMIZERS_THAT_LOOK},partial_aggregate_pushdown"
_MOST_PARSED = 64  # on each cursor


class _Cursor:
    """Serves one request at a time."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection.cursor()
        # PREPARE would save no more: DuckDB plans again whatever reads a table.
        self.parse = lru_cache(_MOST_PARSED)(self.connection.extract_statements)


class _Reader(SqlReader):
    def __init__(
        self, schema: Schema, tables: Mapping[str, Parts], watch: Watch, cursor: _Cursor
    ) -> None:
        super().__init__(schema, DUCKDB, tables, watch)
        self._cursor = cursor

    def run(self, sql: str, *, is_short: bool) -> Iterator[Columns]:
        [statement], connection = self._cursor.parse(sql), self._cursor.connection
        if is_short:  # Arrow takes longer to start
            result = connection.execute(statement)
            while rows := result.fetchmany(BATCH_ROWS):
                yield list(zip(*rows, strict=True))
            return
        with connection.sql(statement).to_arrow_reader(BATCH_ROWS) as batches:
            yield from (list(map(_values, batch.columns)) for batch in batches if len(batch))


def _values(column: pa.Array) -> Any:
    """Sums come as wide decimals, and mostly need no Python object each."""
    if pa.types.is_decimal(column.type):
        try:
            return column.cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            pass
    return column.to_pylist()


Lend = Callable[[], AbstractContextManager[Mapping[str, Parts]]]


class _Database:
    """An in-memory DuckDB that can reach no file outside `folder`, and its idle cursors."""

    def __init__(
        self, folder: Path | None, time_limit: float, memory_limit: str, spill_bytes: int
    ) -> None:
        spill = str(folder / f"spill-{uuid.uuid4().hex}") if folder else ""
        self.connection = duckdb.connect(
            config={"memory_limit": memory_limit, "temp_directory": spill}
        )
        if folder:
            self.connection.execute("SET allowed_directories = ?", [[str(folder)]])
            # The ledger may be on the same disk, and must always have room.
            most = min(spill_bytes, shutil.disk_usage(folder).free // 2)
            self.connection.execute(f"SET max_temp_directory_size = '{most}B'")
        self.connection.execute("SET enable_external_access = false")
        self.lock = threading.Lock()  # for `connection`, which is not thread-safe
        self._time_limit = time_limit
        self._idle: list[_Cursor] = []

    @contextmanager
    def open(self, schema: Schema, lend: Lend) -> Iterator[SqlReader]:
        with lend() as tables:
            with self.lock:
                if not self._idle:
                    self.connection.execute(f"SET disabled_optimizers = '{_DISABLED_OPTIMIZERS}'")
                cursor = self._idle.pop() if self._idle else _Cursor(self.connection)
            try:
                with Watch(self._time_limit, cursor.connection.interrupt) as watch:
                    yield _Reader(schema, tables, watch, cursor)
            except BaseException:
                cursor.connection.close()
                raise
            self._idle.append(cursor)


@dataclass(frozen=True)
class _Tables:
    database: _Database
    schema: Schema
    lend: Lend

    def open(self) -> AbstractContextManager[SqlReader]:
        return self.database.open(self.schema, self.lend)


def in_memory(schema: Schema, tables: Mapping[str, Any], memory_limit: str = "1GB") -> Engine:
    """An engine over copies of Arrow tables, by their names in the schema. It touches no file."""
    database = _Database(None, 60, memory_limit, 0)
    parts = in_memory_parts(database.connection, schema, tables)
    return _Tables(database, schema, lambda: nullcontext(parts))


class DuckDb:
    """One for a server; thread-safe."""

    def __init__(
        self,
        data_folder: Path,
        time_limit: float = 60,
        memory_limit: str = "2GB",
        spill_bytes: int = 8 << 30,
    ) -> None:
        folder = data_folder.resolve()
        self._database = _Database(folder, time_limit, memory_limit, spill_bytes)
        self.tables = StoredTables(self._database.connection, folder)

    def on(self, schema: Schema, files: Mapping[str, Sequence[str]]) -> Engine:
        return _Tables(self._database, schema, partial(self.tables.lend, schema, files))

    def close(self) -> None:
        with self._database.lock:
            self._database.connection.close()
