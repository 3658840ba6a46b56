"""Large tables, beside DuckDB with no privacy."""

from collections.abc import Iterator
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.results import Comparison, Section, compared
from benchmarks.service import ROOMY, bench, events_file
from benchmarks.timing import in_turns, measure
from benchmarks.workload import GROUPED_MEAN, QUERIES, events
from tests.harness import budget_only

ROWS = 10_000_000


_VISITS = """
    [tables.events]
    max_rows_per_unit = 20
    [tables.events.columns]
    patient = { type = "text" }
    ward = { type = "int", min = 0, max = 19, required = true }
    code = { type = "text" }
    cost = { type = "float", min = 0, max = 1000 }
"""
_BY_PATIENT = {
    "top ten of 2,000 private keys": (
        "code, COUNT(*) AS n FROM events GROUP BY 1 ORDER BY n DESC LIMIT 10"
    ),
    "distinct units by group": "ward, COUNT(DISTINCT patient) FROM events GROUP BY 1",
    "median by group": "ward, MEDIAN(cost) FROM events GROUP BY 1",
}


def _by_patient() -> Iterator[Comparison]:
    draw, rows = np.random.default_rng(0), 2_000_000
    columns = {
        "patient": np.char.add("patient-", draw.integers(300_000, size=rows).astype(str)),
        "ward": draw.integers(20, size=rows),
        "code": np.char.add("C", (draw.zipf(1.2, rows) % 2000).astype(str)),
        "cost": draw.exponential(80, rows).round(2),
    }
    with bench() as ours, duckdb.connect() as database:
        ours.client.create_dataset(budget_only("visits", ROOMY, unit='["patient"]') + _VISITS)
        ours.load("visits", columns)
        database.from_arrow(pa.table(columns)).create("events")
        for work, rest in _BY_PATIENT.items():
            sql = f"SELECT {rest}"
            private, plain = in_turns(
                partial(ours.query, "visits", sql),
                partial(measure, lambda sql=sql: database.execute(sql).fetchall()),
            )
            yield Comparison(
                f"{work}, 2M rows, 300k text units", private, "DuckDB, in memory", plain
            )


def run() -> Section:
    with bench() as ours:
        file = ours.folder / "events.csv"
        pyarrow.csv.write_csv(pa.table(events(ROWS)), file)
        ours.client.create_dataset(events_file("rows"))
        reading, sql = "CREATE OR REPLACE TABLE events AS FROM read_csv(?)", QUERIES[GROUPED_MEAN]
        with duckdb.connect() as database:
            imported, read = in_turns(
                lambda: ours.measure(
                    lambda: ours.client.load("rows", file, replace=True), warm=False
                ),
                lambda: measure(lambda: database.execute(reading, [str(file)]), warm=False),
            )
            queried, mean = in_turns(
                lambda: ours.query("rows", sql),
                lambda: measure(lambda: database.execute(sql).fetchall()),
            )
    return compared(
        [
            Comparison("100-group mean, 10M rows", queried, "DuckDB, in memory", mean),
            Comparison("import of 10M CSV rows", imported, "DuckDB, in memory", read),
            *_by_patient(),
        ]
    )
