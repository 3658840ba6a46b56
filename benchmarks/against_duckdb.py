"""Ten million rows, beside DuckDB with no privacy."""

import duckdb
import pyarrow as pa
import pyarrow.csv

from benchmarks.results import Comparison, Section, compared
from benchmarks.service import bench, events_file
from benchmarks.timing import in_turns, measure
from benchmarks.workload import GROUPED_MEAN, QUERIES, events

ROWS = 10_000_000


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
            Comparison("100-group mean, 10M rows", queried, "DuckDB, in memory", mean, 1 / 2.5),
            Comparison("import of 10M CSV rows", imported, "DuckDB, in memory", read, 1 / 3),
        ]
    )
