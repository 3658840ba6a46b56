"""Made-up rows keep to the schema, and answer queries with nothing loaded."""

import pyarrow.parquet
import pytest

from accountant_server.engines.sandbox import MAX_VALUES, made_up_rows
from tests.ingest.loads import schema_of

COLUMNS = {
    "patient": "text",
    "month": {"type": "date", "min": "2024-01-15", "max": "2024-12-31", "period": "month"},
    "site": {"type": "int", "values": [10, 20, 30], "required": True},
    "ward": "int",
    "huge": {"type": "int", "min": 1 - 2**63, "max": 2**63 - 1},
    "age": {"type": "float", "min": 0.1, "max": 65},
    "seen": {"type": "timestamp", "min": "0001-01-01T00:00:00", "max": "9999-01-01T00:00:00"},
    "sick": "bool",
}
SITES = {"public": True, "columns": {"label": {"type": "text"}, "site": {"type": "int"}}}


@pytest.mark.parametrize("unit", [["patient"], ["patient", "month"], ["huge"]])
def test_made_up_rows_would_load_with_nothing_to_report(folder, unit):
    schema = schema_of(COLUMNS, unit, ["site", "sick"], limit=3, others={"u": None})
    tables = made_up_rows(schema)
    for name, rows in tables.items():
        # The load also holds each unit to one cell across both tables.
        write = lambda path, rows=rows: pyarrow.parquet.write_table(rows, path)  # noqa: E731
        report = folder.load(schema, write, "f.parquet", table=name)
        assert report.rows_loaded == len(rows) > 5_000
        assert (report.outside_bounds, report.undeclared_values) == ({}, {})
        assert report.units_over_limit == 0
    assert tables["t"][unit[0]].unique() == tables["u"][unit[0]].unique()


def test_a_public_table_has_one_row_for_each_key():
    tables = made_up_rows(schema_of(COLUMNS, others={"sites": SITES}))
    assert tables["sites"]["site"].to_pylist() == [10, 20, 30]
    assert set(tables["t"]["site"].to_pylist()) == {10, 20, 30}


def test_a_wide_schema_gets_fewer_rows():
    columns = {f"c{number}": "int" for number in range(1000)}
    rows = made_up_rows(schema_of(columns, ["c0"], limit=1_000_000))["t"]
    assert 0 < rows.num_rows * rows.num_columns <= MAX_VALUES
