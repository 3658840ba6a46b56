"""Parquet and xlsx store types of their own, which are converted exactly or refused."""

import io
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.ingest.loads import schema_of

NOON = datetime(2024, 2, 1, 12)


def parquet(values):
    return lambda path: pyarrow.parquet.write_table(pa.table({" X": values, "y": values}), path)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("stored", "declared", "value"),
    [
        (pa.array([2**53 + 1], pa.uint64()), "int", 2**53 + 1),
        (pa.array([3.0]), "int", 3),
        (pa.array([Decimal("3.00")]), "int", 3),
        (pa.array([Decimal("1.234")]), "float", 1.234),
        (pa.array([7], pa.int8()), "float", 7.0),
        (pa.array([2**53 + 1]), "text", "9007199254740993"),
        (pa.array([UUID(int=1).bytes], pa.uuid()), "text", str(UUID(int=1))),
        (pa.array([" a"]).dictionary_encode(), {"type": "text", "values": ["A"]}, "A"),
        (pa.array(["1e+05"], pa.large_string()), "int", 100_000),
        (pa.array([1]), "bool", True),
        (pa.array([None]), "date", None),
        (pa.array([datetime(2024, 2, 1)], pa.timestamp("ns")), "date", date(2024, 2, 1)),
        (pa.array([date(2024, 2, 1)]), "timestamp", datetime(2024, 2, 1)),
        (
            pa.array([NOON.replace(tzinfo=timezone(timedelta(hours=2)))]),
            "timestamp",
            NOON.replace(hour=10),
        ),
    ],
)
def test_a_parquet_column_is_converted(folder, stored, declared, value):
    assert folder.rows(schema_of({"x": declared}), parquet(stored), "f.parquet") == [(value,)]


@pytest.mark.parametrize(
    ("stored", "declared"),
    [
        (pa.array([1.0, 2.6]), "int"),
        (pa.array([1.0, 2.0**60]), "int"),
        (pa.array([1, 2**63], pa.uint64()), "int"),
        (pa.array([1, 2**53 + 1]), "float"),
        (pa.array([1, 2**53 + 1], pa.uint64()), "float"),
        (pa.array([1.0, 250.1]), "text"),
        (pa.array([1, 2]), "bool"),
        (pa.array([None, NOON]), "date"),
        (pa.array([0, 1], pa.timestamp("ns")), "timestamp"),
        (pa.array([0, 2**31 - 1], pa.date32()), "date"),
    ],
)
def test_a_parquet_value_that_would_change_is_refused(folder, stored, declared):
    message = folder.refusal(schema_of({"x": declared}), parquet(stored), "f.parquet")
    assert message.startswith('Row 2, column "x"')


def test_unusable_typed_files_are_refused(folder):
    schema = schema_of({"x": "int"})
    assert "stored as" in folder.refusal(schema, parquet(pa.array([[1]])), "f.parquet")
    assert "lacks" in folder.refusal(schema_of({"z": "int"}), parquet([1]), "f.parquet")
    assert "Parquet" in folder.refusal(schema, "x\n1\n", "f.parquet")
    assert "xlsx" in folder.refusal(schema, "x\n1\n", "f.xlsx")


def test_a_workbook_is_read_by_the_declared_types(folder):
    schema = schema_of({"id": "text", "x": "float", "day": "date"})
    rows = [
        ["Admissions"],
        [],
        [None, "ID ", "x", "Day"],
        [None, "007", 1.234, date(2024, 2, 1)],
        [],
        [None, 7, "2,5", "25.03.2024"],
        [None, 8],
    ]
    assert folder.rows(schema, workbook(Notes=[["Read me"]], Data=rows), "f.xlsx") == [
        ("007", 1.234, date(2024, 2, 1)),
        ("7", 2.5, date(2024, 3, 25)),
        ("8", None, None),
    ]


def test_several_sheets_need_a_choice(folder):
    schema, book = schema_of({"x": "int"}), workbook(Old=[["x"], [1]], New=[["x"], [2]])
    assert '"Old", "New". Choose one with --sheet' in folder.refusal(schema, book, "f.xlsx")
    assert "--sheet takes" in folder.refusal(schema, book, "f.xlsx", sheet="Newer")
    assert folder.rows(schema, book, "f.xlsx", sheet="new") == [(2,)]


@pytest.mark.parametrize(
    ("declared", "cell"),
    [("int", 2.6), ("int", 2**53 + 1), ("text", 2**53 + 1), ("float", "#DIV/0!"), ("date", 45323)],
)
def test_a_cell_that_may_be_wrong_is_refused(folder, declared, cell):
    message = folder.refusal(schema_of({"x": declared}), workbook(S=[[], ["x"], [cell]]), "f.xlsx")
    assert message.startswith('Row 3, column "x"')
