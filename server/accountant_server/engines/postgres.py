"""Measures tables where they live in PostgreSQL, 14 or later."""

import math
import socket
from collections.abc import Collection, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.rows import namedtuple_row

from accountant_server.engines.engine import BATCH_ROWS
from accountant_server.engines.live import CONNECT_SECONDS
from accountant_server.engines.live_tables import (
    Conversions,
    Kind,
    StoredColumn,
    StoredTable,
    best_match,
)
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.dialect import Dialect, enclosed

POSTGRES = Dialect(
    engine="postgres",
    quote_name=partial(enclosed, '"'),
    quote_text=partial(enclosed, "'"),
    types={"int": "BIGINT", "float": "DOUBLE PRECISION", "bool": "BOOLEAN", "text": "TEXT"},
    divide_whole="/",
    collate=' COLLATE "C"',
    read={
        "int": "CAST({0} AS BIGINT)",
        "float": "CAST({0} AS DOUBLE PRECISION)",
        "bool": "{0}",
        "text": '(CAST({0} AS TEXT) COLLATE "C")',
        "date": "CAST(CASE WHEN {0} BETWEEN DATE '0001-01-01' AND DATE '9999-12-31' THEN {0} END"
        " - DATE '1970-01-01' AS BIGINT)",
        "timestamp": "CAST(EXTRACT(EPOCH FROM CASE WHEN {0} BETWEEN TIMESTAMP '0001-01-01 00:00:00'"
        " AND TIMESTAMP '9999-12-31 23:59:59.999999' THEN {0} END) * 1000000 AS BIGINT)",
    },
    sum="SUM({0}){over}",
    toward_zero="CAST(TRUNC({0}) AS BIGINT)",
    bounded="LEAST(GREATEST(COALESCE({0}, 0), {1}), {2})",
    fence="SELECT * FROM ({0} OFFSET 0) fenced",
    row_number="ROW_NUMBER() OVER ()",
    materialized="MATERIALIZED ",
)
_CONVERSIONS = Conversions(
    padded="{0}",
    zoned="({0} AT TIME ZONE 'UTC')",
    decimal_to_float="CASE WHEN ABS({0}) BETWEEN 1e-300 AND 1e300 THEN CAST({0} AS FLOAT8)"
    " ELSE CAST(SIGN(TRUNC({0})) AS FLOAT8) * 1e300 END",
    decimal_to_key="CASE WHEN {0} = TRUNC({0})"
    f" AND {{0}} BETWEEN {-(2**63)} AND {2**63 - 1} THEN CAST({{0}} AS BIGINT) END",
    decimal_to_int="CASE WHEN {0} = TRUNC({0}) AND {0} <> 'NaN'"
    f" THEN CAST(LEAST(GREATEST({{0}}, {-(2**63)}), {2**63 - 1}) AS BIGINT) END",
    touch="COUNT({0})",
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("int2", "int4", "int8"), "int"),
    **dict.fromkeys(("float4", "float8"), "float"),
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "citext", "uuid", "enum"), "text"),
    "numeric": "decimal",
    "bool": "bool",
    "date": "date",
    "timestamp": "timestamp",
    "timestamptz": "zoned",
}
_SETTINGS = {
    "TimeZone": "UTC",
    "standard_conforming_strings": "on",
    "extra_float_digits": "3",  # a float key arrives exactly
    "jit": "off",  # compiling a long expression cannot be interrupted
    "enable_nestloop": "off",  # clamps spoil the estimates, and every join has an equality
    "client_connection_check_interval": "1s",
}
_COLUMNS = """
SELECT n.nspname AS schema, c.relname AS "table", a.attname AS name,
  format_type(a.atttypid, a.atttypmod) AS type,
  CASE WHEN b.typtype = 'e' THEN 'enum' ELSE b.typname END AS base,
  format_type(b.oid, GREATEST(a.atttypmod, t.typtypmod)) ~ '^numeric.*,[1-9]' AS has_fraction,
  b.typname <> 'citext' AND l.collisdeterministic IS NOT FALSE AS exact,
  c.relkind IN ('v', 'f') OR a.attgenerated = 'v' OR c.relrowsecurity OR EXISTS (
    WITH RECURSIVE part AS (
      SELECT c.oid UNION SELECT i.inhrelid FROM pg_inherits i JOIN part ON i.inhparent = part.oid
    )
    SELECT FROM part JOIN pg_class p ON p.oid = part.oid WHERE p.relkind = 'f'
  ) AS computed
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_type b ON b.oid = COALESCE(NULLIF(t.typbasetype, 0), t.oid)
LEFT JOIN pg_collation l ON l.oid = a.attcollation
WHERE c.relkind IN ('r', 'p', 'm', 'v', 'f') AND lower(c.relname) = lower(%(table)s::name)
  AND COALESCE(lower(n.nspname) = lower(%(schema)s::name), pg_table_is_visible(c.oid))
"""


class PostgresConnection:
    dialect, conversions = POSTGRES, _CONVERSIONS

    def __init__(self, url: str, seconds: float) -> None:
        self._connection = psycopg.connect(
            "postgresql://" + url.partition("://")[2],
            autocommit=True,
            prepare_threshold=None,
            client_encoding="UTF8",
            connect_timeout=CONNECT_SECONDS,
            fallback_application_name="accountant",
        )
        self._socket = socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        self._settings = _SETTINGS | {"statement_timeout": f"{math.ceil(seconds * 1000)}ms"}

    def describe(self, name: Sequence[str]) -> StoredTable | None:
        if self._connection.info.parameter_status("server_encoding") != "UTF8":
            # In another, sending some row's text could fail.
            raise InvalidRequest("A PostgreSQL source must have the encoding UTF8.")
        if len(name) > 2:
            return None
        asked = {"schema": name[0] if len(name) == 2 else None, "table": name[-1]}
        rows = self._connection.cursor(row_factory=namedtuple_row).execute(_COLUMNS, asked)
        found: list[Any] = rows.fetchall()
        for field, wanted in asked.items():
            if wanted:
                match = best_match(wanted, (getattr(row, field) for row in found))
                found = [row for row in found if getattr(row, field) == match]
        if not found:
            return None
        columns = [
            StoredColumn(
                r.name, r.type, "fraction" if r.has_fraction else _KINDS.get(r.base), r.exact
            )
            for r in found
        ]
        sql = ".".join(map(POSTGRES.quote_name, (found[0].schema, found[0].table)))
        return StoredTable(sql, columns, any(row.computed for row in found))

    def begin(self, tables: Collection[str]) -> None:
        """It does not wait for a lock: a snapshot from before a TRUNCATE would see no rows."""
        self._connection.execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
            + "".join(f"SET LOCAL {name} = '{value}';" for name, value in self._settings.items())
            + "SET LOCAL lock_timeout = '1ms';"
            + f"EXPLAIN {' UNION ALL '.join(f'SELECT FROM {table}' for table in tables)};"
            + "SET LOCAL lock_timeout = 0"
        )

    def prepare(self, sql: str) -> None:
        self._connection.execute(f"EXPLAIN {sql}")

    def rows(self, sql: str) -> Generator[Sequence[Any]]:
        """In chunks, but not through a cursor on the server, which would get no parallel plan."""
        yield from self._connection.cursor().stream(sql, size=BATCH_ROWS)

    def end(self) -> None:
        self._connection.execute("ROLLBACK")

    def interrupt(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()
        self._socket.close()
