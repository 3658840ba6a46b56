"""The light and heavy parts of a stored table, against counting in Python."""

import random
from collections import Counter
from datetime import date

import duckdb
import pyarrow as pa
import pytest

from accountant_server.engines.stored_tables import StoredTables, in_memory_parts
from accountant_server.engines.unit_split import write_segment
from accountant_server.errors import Unavailable
from tests.ingest.loads import schema_of

MONTH = {"type": "date", "min": "2024-01-01", "max": "2024-03-01", "period": "month"}
COLUMNS = {"id": "int", "day": MONTH, "x": "int"}
SCHEMA = schema_of(COLUMNS, ["id", "day"], limit=2)


def write(folder, batches):
    with duckdb.connect() as connection:
        for at, rows in enumerate(batches):
            connection.register("given", pa.table(list(zip(*rows, strict=True)), list(COLUMNS)))
            connection.execute(f"ATTACH '{folder}/{at}' AS s{at}")
            write_segment(connection, f"s{at}", SCHEMA, "t", "given", [f"s{n}" for n in range(at)])
    return {"t": [str(at) for at in range(len(batches))]}


def unit(row):
    return row[0], row[1].month


@pytest.mark.parametrize("segments", [1, 4])
def test_each_unit_is_whole_in_one_part(tmp_path, segments):
    draw = random.Random(segments)
    batches = [
        [
            (int(draw.paretovariate(0.5)), date(2024, draw.randint(1, 2), draw.randint(1, 28)), x)
            for x in range(400 // segments)
        ]
        for _ in range(segments)
    ]
    rows = [row for batch in batches for row in batch]
    counts, connection = Counter(map(unit, rows)), duckdb.connect()
    with StoredTables(connection, tmp_path).lend(SCHEMA, write(tmp_path, batches)) as parts:
        light, heavy = (connection.execute(f"FROM {part}").fetchall() for part in parts["t"])
    assert sorted(light) == sorted(row for row in rows if counts[unit(row)] <= 2)
    assert Counter(map(unit, heavy)) == {u: min(n, 32) for u, n in counts.items() if n > 2}
    assert {(unit(row), row[3]) for row in heavy} == {
        (u, max(n - 32, 0)) for u, n in counts.items() if n > 2
    }
    assert max(counts.values()) > 32

    # The cut depends on the unit's own rows alone, in whatever order and loads they came.
    alone = [row for row in reversed(rows) if row[0] == 1]
    table = pa.table(list(zip(*alone, strict=True)), list(COLUMNS))
    kept = connection.execute(
        f"FROM {in_memory_parts(connection, SCHEMA, {'t': table})['t'].heavy}"
    )
    assert sorted(kept.fetchall()) == sorted(row for row in heavy if row[0] == 1)


def test_the_cut_does_not_favour_one_of_two_repeated_rows():
    connection, schema = duckdb.connect(), schema_of({"id": "int", "x": "int"}, ["id"], limit=10)
    table = pa.table({"id": [1] * 2000, "x": [0, 1] * 1000})
    heavy = in_memory_parts(connection, schema, {"t": table})["t"].heavy
    [(rows, ones)] = connection.execute(f"SELECT count(*), sum(x) FROM {heavy}").fetchall()
    assert rows == 160
    assert 50 < ones < 110


def test_the_join_stays_where_no_unit_is_heavy(tmp_path):
    day, connection = date(2024, 1, 1), duckdb.connect()
    files = write(tmp_path, [[(n, day, 0) for n in range(100)], [(1, day, 0)]])
    with StoredTables(connection, tmp_path).lend(SCHEMA, files) as parts:
        [(_, plan)] = connection.execute(f"EXPLAIN FROM {parts['t'].light}").fetchall()
    assert "ANTI" in plan.upper()


def test_a_new_column_is_null_and_another_limit_is_refused(tmp_path):
    files, connection = write(tmp_path, [[(1, date(2024, 1, 1), 5)]]), duckdb.connect()
    stored = StoredTables(connection, tmp_path)
    with stored.lend(schema_of(COLUMNS | {"y": "text"}, ["id", "day"]), files) as parts:
        assert connection.execute(f"SELECT x, y FROM {parts['t'].light}").fetchall() == [(5, None)]
    lowered = schema_of(COLUMNS, ["id", "day"], limit=1)
    with pytest.raises(Unavailable, match="row limit"), stored.lend(lowered, files):
        pass
