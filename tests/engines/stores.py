"""Puts the same Arrow tables in each engine, and reads a plan's exact sums back."""

import uuid
from datetime import date, datetime, timedelta
from itertools import product

import psycopg
import pyarrow as pa
import pyarrow.parquet

from accountant_server.engines.duckdb_engine import in_memory
from accountant_server.engines.live import LiveSource
from accountant_server.kernel.dialect import enclosed
from accountant_server.kernel.schema import Schema
from accountant_server.sql.planner import QueryOptions, plan_query
from tests.query.exact import Recording


def unique_name():
    return f"t{uuid.uuid4().hex[:12]}"


def made_live(schema, names=None):
    """The schema, with each table read from the one that `names` gives."""
    record = schema.to_record()
    for name, table in record["tables"].items():
        table.pop("key", None)  # nothing would enforce it
        table["source"] = {"url_env": "SOURCE_URL", "table": names[name] if names else name}
    return Schema.model_validate(record)


def schema_of(columns, unit="row", limit=None):
    """With one table, t."""
    table = {"columns": columns, "max_rows_per_unit": limit}
    budget = {"epsilon": 1.0, "delta": 1e-6}
    return Schema(name="test", unit=unit, budget=budget, tables={"t": table})


def plan_of(schema, sql, **options):
    """Planned as for live tables, of which nothing is assumed."""
    return plan_query(made_live(schema), sql, QueryOptions(**options))


def batches_of(engine, plan):
    return Recording(engine, plan)


def groups_of(recording):
    return recording.groups


def vectors(plan, *results):
    """For each result, the vectors that would get noise. Private keys are those of any result."""
    groups = set().union(*map(groups_of, results)) if plan.selects_keys else None
    return [[vector.tolist() for vector in each.vectors(groups)] for each in results]


def counts(engine, schema, sql, **options):
    """The last measurement of a query, by group, without its scale or its empty groups."""
    plan = plan_of(schema, sql, **options)
    recording = batches_of(engine, plan)
    groups = list(
        recording.groups if plan.selects_keys else product(*(k.values for k in plan.keys))
    )
    found = zip(groups, recording.vectors(groups)[-1].tolist(), strict=True)
    return {group: n / plan.measurements[-1].scale for group, n in found if n or not group}


class DuckDbStore:
    def put(self, schema, tables):
        return in_memory(schema, tables)


class LiveStore:
    def __init__(self, connect, url):
        self.url, self.source = url, LiveSource(connect, url, 240)

    def put(self, schema, tables):
        names = {name: self.create(table) for name, table in tables.items()}
        return self.on(schema, **names)

    def on(self, schema, **names):
        return self.source.on(made_live(schema, names), list(names))


class PostgresStore(LiveStore):
    def __init__(self, url):
        from accountant_server.engines.postgres import PostgresConnection

        super().__init__(PostgresConnection, url)
        self.connection = psycopg.connect(url, autocommit=True)
        # Settings that a source may have, and that must not matter.
        for setting in ("TimeZone = 'Asia/Kathmandu'", "standard_conforming_strings = off"):
            self.execute(f"ALTER DATABASE {self.connection.info.dbname} SET {setting}")
        self.execute("SET synchronous_commit = off; CREATE EXTENSION citext")
        self.execute(
            "CREATE COLLATION any_case"
            " (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )

    def execute(self, sql):
        cursor = self.connection.execute(sql)
        return cursor.fetchall() if cursor.description else None

    def create(self, table):
        types = {"int64": "bigint", "double": "float8", "string": 'text COLLATE "en-x-icu"'}
        types |= {"bool": "bool", "date32[day]": "date", "timestamp[us]": "timestamp"}
        name = unique_name()
        columns = [
            enclosed('"', field.name) + " " + types[str(field.type)] for field in table.schema
        ]
        self.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
        with self.connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in zip(*map(_for_postgres, table.columns), strict=True):
                copy.write_row(row)
        return name


def _for_postgres(column):
    if column.type == pa.date32():
        start, step, numbers = date(1970, 1, 1), timedelta(days=1), column.cast(pa.int32())
    elif pa.types.is_timestamp(column.type):
        start, step, numbers = datetime(1970, 1, 1), timedelta.resolution, column.cast(pa.int64())
    else:
        return column.to_pylist()

    def moment(number):
        try:
            return None if number is None else start + step * number
        except OverflowError:
            return "infinity" if number > 0 else "-infinity"

    return list(map(moment, numbers.to_pylist()))


class SparkStore(LiveStore):
    def __init__(self, server):
        from accountant_server.engines.spark import SparkConnection

        super().__init__(SparkConnection, server.url)
        self.folder, self.execute = server.folder, server.execute

    def create(self, table):
        name = unique_name()
        (self.folder / name).mkdir()
        pyarrow.parquet.write_table(table, self.folder / name / "rows.parquet")
        self.execute(f"CREATE TABLE {name} USING parquet LOCATION '{self.folder / name}'")
        return name
