"""A unit lives in one cell, for ever."""

import pytest

from tests.ingest.loads import schema_of

SITE = {"type": "int", "values": [1, 2]}
MONTH = {"type": "date", "min": "2024-01-15", "max": "2024-03-15", "period": "month"}


def by_site(site=SITE, **more):
    return schema_of({"id": "int", "site": site}, ["id"], ["site"], **more)


def test_a_load_that_splits_a_unit_is_refused(folder):
    message = folder.refusal(by_site(), "id,site\n1,1\n5,1\n5,2\n")
    assert 'id "5" has rows in two cells: site "1" and site "2"' in message


def test_a_unit_is_remembered_across_tables_appends_and_replacements(folder):
    schema = by_site(others={"u": None})
    first = folder.load(schema, "id,site\n1,1\n")
    assert "earlier load" in folder.refusal(schema, "id,site\n1,2\n", append_to=first)
    assert "earlier load" in folder.refusal(schema, "id,site\n1,2\n", table="u")
    folder.load(schema, "id,site\n2,2\n")
    for version in folder.data.glob("*.duckdb"):
        version.unlink()
    assert "earlier load" in folder.refusal(schema, "id,site\n3,1\n1,\n")
    # The refused load did not place unit 3.
    assert folder.load(schema, "id,site\n1,1\n3,2\n", table="u").rows_loaded == 2


@pytest.mark.parametrize(
    ("site", "one_cell", "another"),
    [
        (SITE, ["8", "9", ""], "1"),
        ({"type": "int", "min": -2, "max": 2}, ["-2", "-3", "-100"], ""),
        ({"type": "text", "values": ["it's", "b"]}, ["it's", " IT'S"], "z"),
        ({"type": "date", "values": ["2024-01-01"]}, ["2024-01-02", ""], "2024-01-01"),
        ("bool", ["yes", "true"], ""),
    ],
)
def test_cells_are_those_that_queries_read(folder, site, one_cell, another):
    content = "id,site\n" + "".join(f"1,{value}\n" for value in one_cell)
    assert folder.load(by_site(site), content).rows_loaded == len(one_cell)
    assert "another cell" in folder.refusal(by_site(site), f"id,site\n1,{another}\n")


def test_other_changes_to_the_schema_keep_the_record(folder):
    folder.load(by_site(), "id,site\n1,1\n")
    site = {"type": "int", "values": [2, 1], "required": True}
    changed = schema_of({"x": "int", "site": site, "id": "int"}, ["id"], ["site"], limit=9)
    assert "another cell" in folder.refusal(changed, "id,site,x\n1,2,0\n")


def test_a_unit_with_a_period_may_move_between_periods_only(folder):
    columns = {"id": "int", "day": MONTH, "site": SITE}
    schema = schema_of(columns, ["id", "day"], ["day", "site"])
    folder.load(schema, "id,day,site\n1,2024-01-20,1\n1,2024-02-01,2\n")
    assert "another cell" in folder.refusal(schema, "id,day,site\n1,2024-02-29,1\n")


@pytest.mark.parametrize(
    ("period", "before", "first", "last", "after"),
    [
        ("day", "2024-01-14", "2024-01-15", "2024-03-15", "2024-03-16"),
        ("week", "2024-01-14", "2024-01-15", "2024-03-17", "2024-03-18"),
        ("month", "2023-12-31", "2024-01-01", "2024-03-31", "2024-04-01"),
        ("quarter", "2023-12-31", "2024-01-01", "2024-03-31", "2024-04-01"),
        ("year", "2023-12-31", "2024-01-01", "2024-12-31", "2025-01-01"),
    ],
)
def test_a_date_outside_the_periods_is_refused(folder, period, before, first, last, after):
    schema = schema_of({"id": "int", "day": MONTH | {"period": period}}, ["id", "day"], ["day"])
    assert folder.load(schema, f"id,day\n1,{first}\n1,{last}\n").rows_loaded == 2
    for day in (before, after):
        message = folder.refusal(schema, f"id,day\n1,{first}\n1,{day}\n")
        assert message.startswith(f'Line 3, column "day": "{day}" is outside the declared periods')
