"""Measures tables where they live in Spark, 4.0 or later, through Spark Connect."""

import atexit
import re
import threading
from collections.abc import Collection, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql.connect.session import SparkSession

from accountant_server.engines.engine import BATCH_ROWS
from accountant_server.engines.live_tables import Conversions, Kind, StoredColumn, StoredTable
from accountant_server.kernel.dialect import Dialect, enclosed

_RELEASE_SECONDS = 2
_LIMB = "CAST(SUM({}){{over}} AS DECIMAL(19, 0))"

SPARK = Dialect(
    engine="spark",
    quote_name=partial(enclosed, "`"),
    # In hexadecimal, no setting of the parser can give a character a meaning.
    quote_text=lambda text: f"CAST(X'{text.encode().hex()}' AS STRING)",
    types={"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN", "text": "STRING"},
    divide_whole="DIV",
    collate="",
    read={
        "int": "CAST({0} AS BIGINT)",
        # Adding 0 turns −0 into 0. A Parquet filter tells them apart, and would skip a row or
        # not according to the rows beside it.
        "float": "(CAST({0} AS DOUBLE) + 0D)",
        "bool": "{0}",
        "text": "TRY_VALIDATE_UTF8(CAST({0} AS STRING) COLLATE UTF8_BINARY)",
        "date": "CAST(UNIX_DATE(CASE WHEN {0} BETWEEN DATE '0001-01-01' AND DATE '9999-12-31'"
        " THEN {0} END) AS BIGINT)",
        "timestamp": "UNIX_MICROS(CAST(CASE WHEN {0} BETWEEN TIMESTAMP '0001-01-01 00:00:00'"
        " AND TIMESTAMP '9999-12-31 23:59:59.999999' THEN {0} END AS TIMESTAMP))",
    },
    # SUM wraps at 64 bits, and is slow on decimals. Three parts hold out for 2⁴² rows.
    sum=f"({_LIMB.format('SHIFTRIGHT({0}, 42)')} * {2**42}"
    f" + {_LIMB.format(f'SHIFTRIGHT({{0}}, 21) & {2**21 - 1}')} * {2**21}"
    f" + {_LIMB.format(f'{{0}} & {2**21 - 1}')})",
    toward_zero="CAST({0} AS BIGINT)",
    bounded="LEAST(GREATEST(COALESCE({0}, 0), {1}), {2})",
    fence="SELECT * FROM ({0}) fenced WHERE MONOTONICALLY_INCREASING_ID() >= 0",
    row_number="MONOTONICALLY_INCREASING_ID()",
    materialized="",  # Spark computes a common table once where it is not deterministic
)
_CONVERSIONS = Conversions(
    padded="RTRIM(CAST({0} AS STRING) COLLATE UTF8_BINARY)",
    zoned="{0}",
    decimal_to_float="CAST({0} AS DOUBLE)",
    decimal_to_key="TRY_CAST({0} AS BIGINT)",
    decimal_to_int="CASE WHEN {0} IS NOT NULL THEN COALESCE(TRY_CAST({0} AS BIGINT),"
    " CAST(CAST({0} AS DOUBLE) AS BIGINT)) END",
    touch="MAX({0})",
)
_KINDS: dict[str, Kind] = {
    "tinyint|smallint|int|bigint": "int",
    "float|double": "float",
    r"decimal\(\d+,0\)": "decimal",
    "decimal.*": "fraction",
    "boolean": "bool",
    "string.*|varchar.*": "text",
    "char.*": "padded",
    "date": "date",
    "timestamp_ntz": "timestamp",
    "timestamp|timestamp_ltz": "zoned",
}
_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "false",  # no operand needs it, but nothing may raise for a row
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.variable.substitute": "false",
}


def _column(name: str, type: str) -> StoredColumn:
    kind = next((kind for form, kind in _KINDS.items() if re.fullmatch(form, type)), None)
    return StoredColumn(name, type, kind, not re.search(r"collate (?!\S*UTF8_BINARY$)", type))


class SparkConnection:
    dialect, conversions = SPARK, _CONVERSIONS

    def __init__(self, url: str, seconds: float) -> None:
        self._session = SparkSession(url)
        client = self._session.client
        # A broken stream ends the query. Run again, it would give some keys a second draw.
        client.disable_reattachable_execute().set_retry_policies([])
        atexit.unregister(client._on_exit)  # which would keep every client for ever
        self._is_set = False
        self._prepared: dict[str, Any] = {}

    def describe(self, name: Sequence[str]) -> StoredTable | None:
        if not self._is_set:
            for setting, value in _SETTINGS.items():
                self._session.conf.set(setting, value)
            self._is_set = True
        sql = ".".join(map(SPARK.quote_name, name))
        try:
            # A session lists a table's files once. That is its snapshot, until this renews it.
            self._session.sql(f"REFRESH TABLE {sql}")
            rows = self._session.sql(f"DESCRIBE TABLE EXTENDED {sql}").collect()
        except AnalysisException as error:
            if error.getCondition() in ("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND"):
                return None
            raise
        # Sections about the table follow its columns, each under a heading that has no type.
        count = next((at for at, row in enumerate(rows) if not row[1]), len(rows))
        facts = {row[0]: row[1] for row in rows[count:]}
        is_table = facts.get("Type") in ("MANAGED", "EXTERNAL")
        return StoredTable(sql, [_column(*row[:2]) for row in rows[:count]], not is_table)

    def begin(self, tables: Collection[str]) -> None:
        """`describe` has taken the snapshot."""

    def prepare(self, sql: str) -> None:
        self._prepared[sql] = self._session.sql(sql)

    def rows(self, sql: str) -> Generator[Sequence[Any]]:
        """As `toLocalIterator` does, but without its slow `Row` for each row."""
        if sql not in self._prepared:
            self.prepare(sql)
        client = self._session.client
        plan = self._prepared[sql]._plan.to_proto(client)
        for part in client.to_table_as_iterator(plan, {}):
            if isinstance(part, pa.Table):
                for batch in part.to_batches(BATCH_ROWS):
                    yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def end(self) -> None:
        self._prepared.clear()

    def close(self) -> None:
        """Releasing the session ends its jobs, if Spark still answers."""
        release = threading.Thread(target=self._release, daemon=True)
        release.start()
        release.join(_RELEASE_SECONDS)
        self._session.client.close()

    interrupt = close

    def _release(self) -> None:
        with suppress(Exception):
            self._session.client.release_session()
