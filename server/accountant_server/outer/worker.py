"""The program that runs outer queries, each in a new DuckDB that holds only what was sent with it.

It is a process apart because DuckDB's own limits do not reach into a function: one call can take
minutes or gigabytes. The operating system holds it to its memory, and the server ends it on time.
"""

import json
import math
import resource
import signal
import sys
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

import duckdb
import pyarrow as pa

from accountant_server.outer.allowed import CLOCK_FUNCTIONS, first_forbidden
from accountant_server.outer.messages import Job, Reply, receive, send

_OWN_MEMORY = 512 << 20  # Python and its libraries, on top of a query's
_BATCH_ROWS = 8192
_MOST_COLUMNS = 5000  # with those of intervals
_TYPES = {
    **dict.fromkeys(("tinyint", "smallint", "integer", "bigint", "hugeint", "null"), "BIGINT"),
    **dict.fromkeys(("utinyint", "usmallint", "uinteger", "ubigint"), "BIGINT"),
    **dict.fromkeys(("float", "double", "decimal"), "DOUBLE"),
    **dict.fromkeys(("timestamp", "timestamp with time zone", "timestamp_s"), "TIMESTAMP"),
    **dict.fromkeys(("timestamp_ms", "timestamp_ns"), "TIMESTAMP"),
    **dict.fromkeys(("varchar", "enum"), "TEXT"),
    "boolean": "BOOLEAN",
    "date": "DATE",
}


class _Stopped(Exception):
    """Its arguments are the problem and the detail of a reply."""


def _database(job: Job, tables: Mapping[str, pa.Table]) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "threads": 1,  # so that sums, ties and the order of rows are the same each time
            "memory_limit": f"{job.memory_bytes}B",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
    database.execute("SET lock_configuration = true")
    # A clock would show how long private rows took to read, before the answer is held.
    refusal = "error('The clock cannot be read. Pass the date as a parameter.')"
    database.execute(";".join(f'CREATE MACRO "{n}"() AS {refusal}' for n in CLOCK_FUNCTIONS))
    for name, table in tables.items():
        quoted = name.replace('"', '""')
        database.register("__input", table)
        database.execute(f'CREATE TABLE "{quoted}" AS FROM __input')
        database.unregister("__input")
    return database


def _bound(database: duckdb.DuckDBPyConnection, job: Job, inputs: list[str]) -> Any:
    [(text,)] = database.execute("SELECT json_serialize_sql(?)", [job.sql]).fetchall()
    tree = json.loads(text)
    if tree["error"] or len(tree["statements"]) != 1:
        raise _Stopped("sql", tree.get("error_message", "it is not one SELECT"))
    if name := first_forbidden(tree, inputs):
        raise _Stopped("forbidden", name)
    return database.sql(job.sql)


def _typed(rows: Any) -> Any:
    if len(rows.columns) > _MOST_COLUMNS:
        raise _Stopped("size", "")
    casts = []
    for place, (name, found) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        if found.id not in _TYPES:
            raise _Stopped("type", f'"{name[:60]}" is of the type {found}')
        casts.append(f"TRY_CAST(#{place} AS {_TYPES[found.id]}) AS c{place}")
    return rows.project(", ".join(casts))


def _within_size(batches: pa.RecordBatchReader, job: Job) -> Iterator[pa.RecordBatch]:
    rows = size = 0
    for batch in batches:
        rows, size = rows + len(batch), size + batch.nbytes
        if rows > job.most_rows or size > job.most_bytes:
            raise _Stopped("size", "")
        yield batch


def _answer(job: Job, tables: Mapping[str, pa.Table]) -> pa.Table:
    with _database(job, tables) as database:
        rows = _bound(database, job, list(tables))
        typed = _typed(rows)
        with (typed if job.runs else typed.limit(0)).to_arrow_reader(_BATCH_ROWS) as batches:
            answer = pa.Table.from_batches(_within_size(batches, job), batches.schema)
        return answer.rename_columns(rows.columns)


def _serve(connection: Connection) -> None:
    while True:
        connection.send_bytes(b"ready")  # so that the time to start counts against no query
        header, tables = receive(connection)
        job = Job(**header)
        signal.alarm(math.ceil(job.seconds) + 5)  # ends it even if the server is gone
        try:
            send(connection, Reply(), {"answer": _answer(job, tables)})
        except _Stopped as stop:
            send(connection, Reply(*stop.args), {})
        except (duckdb.Error, pa.ArrowException, OSError, MemoryError, RecursionError) as error:
            # Through Arrow's reader, DuckDB's errors arrive as text alone.
            message = str(error).partition("\nLINE ")[0][:500]
            is_memory = isinstance(error, MemoryError) or message.startswith("Out of Memory")
            send(connection, Reply("memory" if is_memory else "sql", message), {})
        del tables
        signal.alarm(0)


def main(descriptor: int, memory_bytes: int) -> None:
    most, (_, hard) = memory_bytes + _OWN_MEMORY, resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and (hard == resource.RLIM_INFINITY or most < hard):
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(5000)  # for the JSON of the deepest expression that DuckDB takes
    try:
        _serve(Connection(descriptor))
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
