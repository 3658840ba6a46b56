"""What a person reads as the same is the same, and what a person reads as no data is not data."""

from datetime import date, datetime

import pytest

from tests.ingest.loads import schema_of
from tests.ingest.test_typed_files import workbook

COSTS = schema_of({"cost": "float"})


def test_a_no_break_space_does_not_split_a_unit(folder):
    report = folder.load(schema_of({"id": "text"}, ["id"], limit=1), "id\nAB 1\nAB\u00a01\n")
    assert report.units_over_limit == 1


def test_typeset_punctuation_matches_headers_and_declared_values(folder):
    schema = schema_of({"mother's age": {"type": "text", "values": ["18-24", "don't know"]}})
    rows = folder.rows(schema, "Mother’s age\n18–24\nDon’t know\n")
    assert rows == [("18-24",), ("don't know",)]


@pytest.mark.parametrize("ending", ["Total,,7.5\n", 'GRAND TOTAL:,,"7.5"', ",Sum,7.5\n,,\n\n"])
def test_a_closing_row_of_totals_is_refused(folder, ending):
    message = folder.refusal(COSTS, "name,ward,cost\nAda,a,3\nBen,b,4.5\n" + ending)
    assert message.startswith("Line 4, the last,")


def test_totals_are_refused_in_a_workbook(folder):
    book = workbook(S=[["name", "cost"], ["Ada", 3], ["Total", 3]])
    assert folder.refusal(COSTS, book, "f.xlsx").startswith("Row 3, the last,")


@pytest.mark.parametrize("rows", ["Total,,1\nDirect,,2\n", "Direct,,1\nTotal,bilirubin,2\n"])
def test_total_may_be_a_value(folder, rows):
    assert folder.rows(COSTS, "test,of,cost\n" + rows) == [(1,), (2,)]


def test_an_accent_late_in_a_file_tells_its_encoding(folder):
    text = "name,cost\n" + "Ada,1\n" * 50_000 + "Zürich,2\n"
    assert folder.rows(COSTS, text.encode("cp1252")) == folder.rows(COSTS, text)


def test_a_change_of_encoding_shows_where(folder):
    start = "name,cost\nGenève,1\n" + "Ada,1\n" * 50_000
    assert r"Z\xfcrich" in folder.refusal(COSTS, start.encode() + "Zürich,2\n".encode("cp1252"))


@pytest.mark.parametrize("note", ['"big" one', r'"a \"b\" c"'])
def test_a_stray_quote_is_refused_and_not_dropped(folder, note):
    message = folder.refusal(schema_of({"note": "text"}), f"id,note\n1,{note}\n2,plain\n")
    assert message.startswith("Line 2 has a quote")


def test_dates_as_sas_writes_them(folder):
    schema = schema_of({"day": "date", "at": "timestamp"})
    rows = folder.rows(schema, "day,at\n31JAN2024,1FEB2024:13:45:00\n")
    assert rows == [(date(2024, 1, 31), datetime(2024, 2, 1, 13, 45))]
