"""Tables that name the unit in their own words, reach it through a parent, or have a key."""

import duckdb
import pytest

from accountant_server import errors
from accountant_server.engines.stored_tables import StoredTables
from accountant_server.kernel.schema import read_dataset_file
from privacy_accountant import InvalidRequest
from tests.harness import budget_only
from tests.steward.support import SITE, X, table


def ints(*names):
    return [f'{name} = {{ type = "int" }}' for name in names]


def shop(name):
    return (
        budget_only(name, 1e6, unit='["customer"]', partition_by=["site"])
        + table(
            "notes", *ints("l"), settings='belongs_to = { table = "lines", on = { l = "line" } }'
        )
        + table("orders", *ints("buyer", "id"), SITE, settings='unit = ["buyer"]')
        + table(
            "lines",
            *ints("o", "line"),
            limit=1,
            settings='belongs_to = { table = "orders", on = { o = "id" } }\nkey = ["line"]',
        )
    )


def test_children_follow_their_parents(desk, name, stored, server):
    def rows(table):
        dataset, connection = stored(), duckdb.connect()
        lent = StoredTables(connection, server.home / "data").lend(dataset.schema, dataset.files)
        with lent as parts:
            both = " UNION ALL BY NAME FROM ".join(parts[table])
            sql = f"SELECT * EXCLUDE (__surplus) FROM (FROM {both}) ORDER BY ALL"
            return connection.execute(sql).fetchall()

    def orders(*lines, **options):
        return desk.load("buyer,id,site", *lines, table="orders", **options)

    desk.client.create_dataset(shop(name))
    with pytest.raises(InvalidRequest, match="load that table first"):
        desk.load("l", "1", table="notes")
    orders("1,10,1", "1,11,1", "2,20,2", "3,30,3")
    report = desk.load("o,line", "10,1", "11,2", "20,3", "30,4", "99,5", ",6", table="lines")
    assert (report.rows_loaded, report.orphans, report.units_over_limit) == (4, {"lines": 2}, 1)
    desk.load("l", "1", "2", "3", "4", table="notes")
    assert rows("notes") == [(1, 1, 1), (2, 1, 1), (3, 2, 2), (4, 3, 3)]
    assert (desk.count("notes"), desk.count("notes WHERE l = 3")) == (4, 1)

    with pytest.raises(InvalidRequest, match='two rows would have id "20"'):
        orders("4,20,1", append=True)
    with pytest.raises(InvalidRequest, match="another unit"):
        orders("1,20,1", replace=True)
    before = stored().versions
    assert orders("1,10,2", upsert=True, level=True).orphans == {"lines": 1, "notes": 1}
    assert all(stored().versions[each] != before[each] for each in before)
    assert desk.erase(unit=2).rows_erased == {"orders": 1, "lines": 1, "notes": 1}
    assert rows("lines") == [(10, 1, 1, 2), (30, 4, 3, 3)]
    assert rows("notes") == [(1, 1, 2), (4, 3, 3)]
    assert desk.erase(all_rows=True, table="lines").tables_emptied == ["lines", "notes"]


def test_a_key_is_unique_as_queries_read_it(desk, name):
    def declare(key='key = ["x"]', x=X):
        file = budget_only(name, 1e6) + f"[tables.p]\npublic = true\n{key}\n[tables.p.columns]\n{x}"
        return desk.client.update_dataset(file).tables[0].loaded

    desk.client.create_dataset(budget_only(name, 1e6))
    declare(key="")
    desk.load("x", "1", "9")
    assert declare()
    for value, fault in [("1", "two rows"), ("10", 'two rows would have x "9"'), ("NA", "empty")]:
        with pytest.raises(InvalidRequest, match=fault):
            desk.load("x", "2", value, append=True)
    assert desk.load("x", "1", "2", upsert=True).rows_in_table == 3
    assert not declare(x=X.replace("max = 9", "max = 2"))
    assert declare(key="")
    desk.load("x", "1", append=True)
    assert not declare()
    desk.load("x", "1", replace=True)
    assert desk.client.describe(name).tables[0].loaded


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('table = "orders"', 'table = "notes"', "belongs to itself"),
        ('table = "orders"', 'table = "absent"', "not a private table"),
        ('o = "id"', 'o = "absent"', 'must list "absent"'),
        ('o = { type = "int" }', 'o = { type = "text" }', "as text"),
        ('key = ["line"]', 'key = ["absent"]', "not among the columns"),
        ('key = ["line"]', 'unit = ["line"]', "not both"),
        ('key = ["line"]', 'source = { url_env = "U", table = "t" }', "live"),
        ('unit = ["buyer"]', 'unit = ["buyer"]\nsource = { url_env = "U", table = "t" }', "live"),
        ('unit = ["buyer"]', 'unit = ["buyer", "id"]', "a column for each"),
        ('unit = ["buyer"]', "", 'unit column "customer"'),
        ('unit = ["customer"]', 'unit = "row"', "the unit is a row"),
        ('unit = ["customer"]', 'unit = ["surplus"]', "surplus"),
    ],
)
def test_declarations_that_cannot_be_enforced_are_refused(old, new, fault):
    with pytest.raises(errors.InvalidRequest, match=fault):
        read_dataset_file(shop("d").replace(old, new))
