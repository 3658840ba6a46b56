"""Ten million rows in PostgreSQL and in Spark, beside the same query there with no privacy."""

from collections.abc import Callable
from functools import partial

import psycopg

from benchmarks.results import Comparison, Section, compared, table
from benchmarks.service import bench, events_file
from benchmarks.timing import Timing, in_turns, measure
from benchmarks.workload import GROUPED_MEAN, GROUPS, QUERIES
from tests.engines.spark_server import SparkServer
from tests.harness import PostgresServer

ROWS = 10_000_000
_WARM_UPS = 3  # Spark's compiler needs a few runs of each query
_COLUMNS = f"CAST(i / 10 AS BIGINT) AS uid, i * 7919 % {GROUPS} AS g, i * 104729 % 100003 / 1000"


def run(rows: int = ROWS) -> Section:
    sizes = {"tenth": rows // 10, "events": rows}
    with PostgresServer() as cluster, psycopg.connect(cluster.url(), autocommit=True) as database:
        for name, size in sizes.items():
            database.execute(
                f"CREATE TABLE {name} AS SELECT {_COLUMNS}::float8 AS x"
                f" FROM generate_series(1::bigint, {size}) i"
            )
        database.execute("VACUUM (FREEZE, ANALYZE)")
        database.execute("CHECKPOINT")
        postgres = _compare(cluster.url(), lambda sql: database.execute(sql).fetchall())
    with SparkServer() as server:
        for name, size in sizes.items():
            server.execute(
                f"CREATE TABLE {name} USING parquet AS SELECT {_COLUMNS} AS x"
                f" FROM range({size}) AS numbers(i)"
            )
        spark = _compare(server.url, server.execute)

    results = {"PostgreSQL": postgres, "Spark": spark}
    section = compared(
        [
            Comparison(f"{GROUPED_MEAN}, {rows:,} live rows", ours, name, plain)
            for name, (_, ours, plain) in results.items()
        ]
    )
    memory = table(
        ["The service's peak MB", *(f"{size:,} rows" for size in sizes.values())],
        [
            [name, *(f"{each.peak_bytes / 1e6:,.0f}" for each in timings[:2])]
            for name, timings in results.items()
        ],
    )
    note = "CPU and memory here leave out the source's own processes."
    return section._replace(table=f"{section.table}\n\n{memory}\n\n{note}")


def _compare(url: str, execute: Callable[[str], object]) -> tuple[Timing, Timing, Timing]:
    """Through the service on a tenth of the rows and on all of them, then in the source itself."""
    sql = QUERIES[GROUPED_MEAN]
    with bench(SOURCE_URL=url) as ours:
        for name in ("tenth", "events"):
            source = f'[tables.events.source]\nurl_env = "SOURCE_URL"\ntable = "{name}"\n'
            ours.client.create_dataset(events_file(name) + source)
            for _ in range(_WARM_UPS):
                ours.client.query(name, sql, epsilon=1)
                execute(sql)
            if name == "tenth":
                tenth = ours.query(name, sql)
        whole, plain = in_turns(
            partial(ours.query, "events", sql), partial(measure, partial(execute, sql))
        )
    return tenth, whole, plain
